"""One epoch from disk to padded float32 batches of 64, per sample"""

import tonic

from benchmarks import tonic_peer
from benchmarks.harness import SENSOR, nmnist, per_sample, report, require_equal_batches
from tonicdp import Loader
from tonicdp.transforms import Compose, Denoise, ToFrame


def compare(title, pipe, dataset, rounds, targets):
    require_equal_batches(Loader(pipe, 64), tonic_peer.loader(dataset))
    loaders = {
        "ours": Loader(pipe, 64, shuffle=True),
        "Tonic": tonic_peer.loader(dataset, shuffle=True),
        "ours, 2": Loader(pipe, 64, shuffle=True, num_workers=2),
        "Tonic, 2": tonic_peer.loader(dataset, shuffle=True, num_workers=2, persistent_workers=True),
    }
    each = per_sample(loaders, rounds)
    report(f"{title}, one thread each", each["ours"], each["Tonic"], target=targets[0])
    report(
        f"{title}, 2 threads / best of 0, 2", each["ours, 2"], min(each["Tonic"], each["Tonic, 2"]), target=targets[1]
    )


def main():
    with nmnist() as (events, paths):
        compare(
            "10 ms frames",
            events.map(ToFrame(SENSOR, time_window=10_000, include_incomplete=False)),
            tonic_peer.Files(paths, tonic.transforms.ToFrame(SENSOR, time_window=10_000)),
            rounds=11,
            targets=(7, 7),
        )
        # `legacy` changes only the filter's starting state, and lets the outputs be compared exactly.
        ours = Compose([Denoise(10_000, legacy=True), ToFrame(SENSOR, time_window=1_000, include_incomplete=False)])
        theirs = tonic.transforms.Compose(
            [tonic.transforms.Denoise(10_000), tonic.transforms.ToFrame(SENSOR, time_window=1_000)]
        )
        compare("Denoise, 1 ms frames", events.map(ours), tonic_peer.Files(paths, theirs), rounds=3, targets=(43, None))
