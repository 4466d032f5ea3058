"""Trains a spiking network with snnTorch, with geometry and mixing, on synthetic digits or, with --root, on N-MNIST."""

import argparse

import snntorch
import torch
from torch import nn

import tonicdp
from tonicdp.datasets import NMNIST, SyntheticNMNIST
from tonicdp.transforms import Denoise, MixUp, RandomChoice, RandomRotation, RandomShift, ToFrame


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden, self.output = nn.Linear(2 * 34 * 34, 128), nn.Linear(128, 10)
        self.neurons = snntorch.Leaky(beta=0.8)

    def forward(self, frames):
        """From (T, B, P, H, W) to a score for each class, read from the neurons' firing rates."""
        currents = self.hidden(frames.flatten(2))
        potential, spikes = torch.zeros_like(currents[0]), []
        for current in currents:
            fired, potential = self.neurons(current, potential)
            spikes.append(fired)
        return self.output(torch.stack(spikes).mean(0))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", help="use the real N-MNIST in ROOT/NMNIST")
    parser.add_argument("--no-verify", action="store_true", help="accept a subset of it")
    parser.add_argument("--epochs", type=int, default=6)
    options = parser.parse_args()

    def events(split):
        if options.root:
            return NMNIST(options.root, split, verify=not options.no_verify).map(Denoise(10_000))
        return SyntheticNMNIST("data", split, 600 if split == "train" else 200).map(Denoise(10_000))

    torch.manual_seed(0)
    to_frames = ToFrame(time_window=20_000)
    geometry = RandomChoice([None, RandomShift(max_shift=1), RandomRotation(degrees=10)])
    train = events("train").map(to_frames).in_memory().map(geometry)
    network = Network()
    optimizer = torch.optim.Adam(network.parameters(), 3e-3)
    loader = tonicdp.Loader(train, 32, shuffle=True, batch_first=False, num_workers=1, batch_transform=MixUp(10, 0.2))
    for epoch in range(options.epochs):
        for frames, labels in loader:
            loss = nn.functional.cross_entropy(network(frames), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"Epoch {epoch}: loss {loss.item():.2f}")

    test = tonicdp.Loader(events("test").map(to_frames), 100, batch_first=False)
    with torch.no_grad():
        right = torch.cat([network(frames).argmax(1) == labels for frames, labels in test])
    print(f"Test accuracy on {'N-MNIST' if options.root else 'synthetic digits'}: {right.float().mean():.1%}")


if __name__ == "__main__":
    main()
