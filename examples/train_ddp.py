"""Train on several ranks. Stop it at any moment and run it again: it ends with the same weights.

torchrun --standalone --nproc-per-node 2 examples/train_ddp.py [--root data]
"""

import argparse
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

import tonicdp
from tonicdp.datasets import NMNIST, SyntheticNMNIST
from tonicdp.transforms import Compose, DropEvent, ToFrame

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--root", help="use the real N-MNIST in ROOT/NMNIST, downloading it if need be")
parser.add_argument("--no-verify", action="store_true", help="accept a subset of N-MNIST")
parser.add_argument("--epochs", type=int, default=5)
parser.add_argument("--checkpoint", type=Path, default=Path("checkpoint.pt"))
parser.add_argument("--save-every", type=int, default=7, help="steps between checkpoints")
options = parser.parse_args()

dist.init_process_group("gloo")
if options.root:
    train, test = (NMNIST(options.root, split, verify=not options.no_verify) for split in ("train", "test"))
else:
    scratch = tempfile.TemporaryDirectory()
    train, test = SyntheticNMNIST(scratch.name, "train", 401), SyntheticNMNIST(scratch.name, "test", 101)

torch.manual_seed(0)
to_frames = ToFrame(n_time_bins=3, clip=1)
# No sampler is needed: each rank gets its share.
loader = tonicdp.Loader(train.map(Compose([DropEvent(0.1), to_frames])), 16, shuffle=True, seed=0, num_workers=1)
network = nn.Sequential(nn.Flatten(), nn.Linear(3 * 2 * 34 * 34, 32), nn.ReLU(), nn.Linear(32, 10))
optimizer = torch.optim.Adam(network.parameters())
parts = {"network": network, "optimizer": optimizer, "loader": loader}


def say(text):
    if dist.get_rank() == 0:
        print(text, flush=True)


def save():
    if dist.get_rank() == 0:
        unfinished = options.checkpoint.with_name(options.checkpoint.name + ".partial")
        torch.save({name: part.state_dict() for name, part in parts.items()}, unfinished)
        unfinished.replace(options.checkpoint)


if options.checkpoint.exists():
    saved = torch.load(options.checkpoint, weights_only=True)
    for name, part in parts.items():
        part.load_state_dict(saved[name])
    say(f"Resuming epoch {loader.epoch} after step {saved['loader']['step']}")

# This keeps DDP from regrouping its gradients after a run's first step, which would change how sums round.
parallel = nn.parallel.DistributedDataParallel(network, find_unused_parameters=True)
for epoch in range(loader.epoch, options.epochs):
    for step, (frames, labels) in enumerate(loader, 1):
        optimizer.zero_grad()
        nn.functional.cross_entropy(parallel(frames), labels).backward()
        optimizer.step()
        if step % options.save_every == 0:
            save()
    say(f"Epoch {epoch} is done")
save()

correct = torch.tensor(0)
with torch.no_grad():
    for frames, labels in tonicdp.Loader(test.map(to_frames), 64, exactly_once=True):
        correct += (network(frames).argmax(-1) == labels).sum()
dist.all_reduce(correct)
say(f"Test accuracy: {correct.item() / len(test):.1%}")
dist.destroy_process_group()
