"""Train a spiking network on an ordinary image dataset, which an encoder turns into events. It needs snntorch.

python examples/train_on_images.py
"""

import argparse

import snntorch
import torch
from torch import nn

import tonicdp
from tonicdp.transforms import RandomShift, RateEncode, ToFrame

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--epochs", type=int, default=5)
options = parser.parse_args()


class Bars(torch.utils.data.Dataset):
    """Noisy pictures of a bar in one of four directions. Any dataset of (picture, label) can take its place."""

    def __len__(self):
        return 600

    def __getitem__(self, index):
        label = index % 4
        y, x = torch.meshgrid(torch.arange(12), torch.arange(12), indexing="ij")
        distance = (y - 6, x - 6, x - y, x + y - 11)[label].abs()
        noise = torch.rand(12, 12, generator=torch.Generator().manual_seed(index))
        return 0.7 * (distance <= 1) + 0.3 * noise, label


torch.manual_seed(0)
spikes = tonicdp.as_pipe(Bars()).map(RateEncode(n_steps=10, dt=1000))
train, test = spikes.split([0.8, 0.2], seed=0)
# The pipe knows the pictures' size and the encoder's steps, so every sample has 10 frames of 12 x 12.
to_frames = ToFrame(time_window=1000)
train = train.map(RandomShift(max_shift=1)).map(to_frames)
test = test.map(to_frames)

hidden = nn.Linear(12 * 12, 32)
neurons = snntorch.Leaky(beta=0.9)
readout = nn.Linear(32, 4)
optimizer = torch.optim.Adam([*hidden.parameters(), *readout.parameters()], lr=0.005)


def scores(frames):
    """Run the network over frames of shape (T, B, P, H, W), and average its output."""
    membrane = neurons.reset_mem()
    outputs = []
    for frame in frames:
        fired, membrane = neurons(hidden(frame.flatten(1)), membrane)
        outputs.append(readout(fired))
    return torch.stack(outputs).mean(0)


loader = tonicdp.Loader(train, 32, shuffle=True, seed=0, batch_first=False)
for epoch in range(options.epochs):
    for frames, labels in loader:
        loss = nn.functional.cross_entropy(scores(frames), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"Epoch {epoch}: loss {loss.item():.3f}")

correct = 0
with torch.no_grad():
    for frames, labels in tonicdp.Loader(test, 64, seed=0, batch_first=False):
        correct += (scores(frames).argmax(-1) == labels).sum().item()
print(f"Test accuracy: {correct / len(test):.1%}")
