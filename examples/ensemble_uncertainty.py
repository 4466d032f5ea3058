"""Train an ensemble in one vmap step, and read the spread of its predictions as uncertainty.

    python examples/ensemble_uncertainty.py [--root data]

The figure needs the `plot` extra.
"""

import argparse
import tempfile

import torch
from matplotlib.figure import Figure
from torch import nn
from torch.func import functional_call, stack_module_state, vmap

import tonicdp
from tonicdp.datasets import NMNIST, SyntheticNMNIST
from tonicdp.transforms import Compose, DropEvent, ToFrame

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--root", help="use the real N-MNIST in ROOT/NMNIST, downloading it if need be")
parser.add_argument("--no-verify", action="store_true", help="accept a subset of N-MNIST")
parser.add_argument("--members", type=int, default=10)
parser.add_argument("--epochs", type=int, default=5)
parser.add_argument("--output", default="uncertainty.png")
options = parser.parse_args()

if options.root:
    train, test = (NMNIST(options.root, split, verify=not options.no_verify) for split in ("train", "test"))
else:
    scratch = tempfile.TemporaryDirectory()
    train, test = SyntheticNMNIST(scratch.name, "train", 600), SyntheticNMNIST(scratch.name, "test", 300)

torch.manual_seed(0)
to_frames = ToFrame(n_time_bins=3, clip=1)
augmented = train.map(Compose([DropEvent(0.1), to_frames]))
loader = tonicdp.stacked_batch_loader(augmented, options.members, batch_size=32, subset_size=len(train) // 2)

networks = [
    nn.Sequential(nn.Flatten(), nn.Linear(3 * 2 * 34 * 34, 32), nn.ReLU(), nn.Linear(32, 10))
    for _ in range(options.members)
]
weights, _ = stack_module_state(networks)


def forward(member_weights, frames):
    return functional_call(networks[0], member_weights, frames)


optimizer = torch.optim.Adam(weights.values(), 2e-3)
for epoch in range(options.epochs):
    for frames, labels in loader:  # (members, batch, ...)
        loss = nn.functional.cross_entropy(vmap(forward)(weights, frames).flatten(0, 1), labels.flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"Epoch {epoch}: loss {loss.item():.3f}")


@torch.no_grad()
def probabilities(events):
    """(members, samples, classes), with every member seeing the same batch."""
    batches = tonicdp.Loader(events.map(to_frames), 256)
    return torch.cat([vmap(forward, (0, None))(weights, frames).softmax(-1) for frames, _ in batches], dim=1)


votes = probabilities(test)
prediction = votes.mean(0).argmax(-1)
spread = votes.std(0)[torch.arange(len(test)), prediction]
right = prediction == torch.tensor(test.targets)
print(f"Test accuracy of the mean: {right.float().mean():.1%}")
print(f"Spread: {spread[right].mean():.3f} where it is right, {spread[~right].mean():.3f} where it is wrong")

# Each training sample is judged by the members that never saw it, so no validation set is needed.
unseen = torch.zeros(options.members, len(train), dtype=torch.bool)
for member in range(options.members):
    unseen[member, loader.out_of_bag(member)] = True
out_of_bag = (probabilities(train) * unseen[..., None]).sum(0).argmax(-1) == torch.tensor(train.targets)
print(f"Out-of-bag accuracy: {out_of_bag[unseen.any(0)].float().mean():.1%}")

figure = Figure(figsize=(6, 3.5), layout="constrained")
axes = figure.subplots()
axes.hist([spread[right].numpy(), spread[~right].numpy()], bins=15, label=["right", "wrong"])
axes.set(xlabel="Spread of the members' probability for the prediction", ylabel="Test samples")
axes.legend()
figure.savefig(options.output)
print(f"Saved {options.output}")
