"""An epoch from a warm cache to padded float32 batches of 64, per sample, each side at its best of 0 and 2 workers"""

import tempfile
from pathlib import Path

import tonic

from benchmarks import tonic_peer
from benchmarks.harness import SENSOR, nmnist, per_sample, report, require_equal_batches
from tonicdp import Loader
from tonicdp.transforms import Compose, Denoise, ToFrame


def compare(title, pipe, dataset, rounds, target):
    require_equal_batches(Loader(pipe, 64), tonic_peer.loader(dataset))
    loaders = [Loader(pipe, 64, shuffle=True, num_workers=count) for count in (0, 2)]
    loaders += [tonic_peer.loader(dataset, shuffle=True, num_workers=n, persistent_workers=n > 0) for n in (0, 2)]
    each = list(per_sample(dict(enumerate(loaders)), rounds).values())
    report(title, min(each[:2]), min(each[2:]), target=target)


def megabytes(folder):
    return sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file()) / 1e6


def main():
    with nmnist() as (events, paths), tempfile.TemporaryDirectory() as folder:
        uncached = tonic_peer.Files(paths, tonic.transforms.ToFrame(SENSOR, time_window=10_000))
        to_frames = ToFrame(SENSOR, time_window=10_000, include_incomplete=False)
        compare("Cached events to 10 ms frames; Tonic uncached", events.cache(folder).map(to_frames), uncached, 11, 25)
        compare("Cached 10 ms frames; Tonic uncached", events.map(to_frames).cache(folder), uncached, 11, None)

        to_frames = ToFrame(SENSOR, time_window=1_000, include_incomplete=False)
        ours = events.map(Compose([Denoise(10_000, legacy=True), to_frames]))
        steps = [tonic.transforms.Denoise(10_000), tonic.transforms.ToFrame(SENSOR, time_window=1_000)]
        theirs = tonic.DiskCachedDataset(tonic_peer.Files(paths, tonic.transforms.Compose(steps)), f"{folder}/theirs")
        compare("Cached Denoise and 1 ms frames; Tonic cached", ours.cache(f"{folder}/ours"), theirs, 3, 15)
        report("Their size on disk", megabytes(f"{folder}/ours"), megabytes(f"{folder}/theirs"), unit="MB", target=1)
