"""8 members x 32 samples of 10 ms frames, one thread, per sample"""

import functools

import tonic
import torch

from benchmarks import tonic_peer
from benchmarks.harness import drain, nmnist, race, report
from tonicdp import Loader, stacked_batch_loader
from tonicdp.transforms import ToFrame

SENSOR, MEMBERS, BATCH_SIZE = (34, 34, 2), 8, 32


def joined(loaders):
    for batches in zip(*loaders, strict=True):
        frames, labels = zip(*batches, strict=True)
        longest = max(x.shape[1] for x in frames)
        frames = [x if x.shape[1] == longest else pad(x, longest) for x in frames]
        yield torch.stack(frames), torch.stack(labels)


def pad(frames, length):
    return torch.nn.functional.pad(frames, (0,) * 7 + (length - frames.shape[1],))


def main():
    with nmnist() as (events, paths):
        frames = events.map(ToFrame(SENSOR, time_window=10_000, include_incomplete=False))
        files = tonic_peer.Files(paths, tonic.transforms.ToFrame(SENSOR, time_window=10_000))
        theirs = [tonic_peer.loader(files, BATCH_SIZE, shuffle=True) for _ in range(MEMBERS)]
        as_many = frames.subset(list(range(len(frames))) * MEMBERS)
        loaders = {
            "stacked": stacked_batch_loader(frames, MEMBERS, BATCH_SIZE),
            BATCH_SIZE: Loader(as_many, BATCH_SIZE, shuffle=True),
            MEMBERS * BATCH_SIZE: Loader(as_many, MEMBERS * BATCH_SIZE, shuffle=True),
        }
        runs = {name: functools.partial(drain, loader) for name, loader in loaders.items()}
        seconds = race(runs | {"Tonic": lambda: drain(joined(theirs))}, 3)
        each = {name: 1e6 * epoch / len(as_many) for name, epoch in seconds.items()}
        report("Beside 8 loaders and torch.stack", each["stacked"], each["Tonic"], target=5)
        for size in BATCH_SIZE, MEMBERS * BATCH_SIZE:
            report(f"Beside a plain Loader of {size}", each["stacked"], each[size], "Loader", target=0.87)
