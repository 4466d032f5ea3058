"""At 1280 x 720, beside the fastest other library, each starting from its own event type"""

import os

os.environ["POLARS_MAX_THREADS"] = os.environ["RAYON_NUM_THREADS"] = "1"

import eventcv
import evlib
import evutils
import numpy as np
import polars

from benchmarks.harness import large_recording, race, report
from tonicdp.transforms import Denoise, RefractoryPeriod, ToFrame, ToVoxelGrid

BINS = 10


def compare(title, ours, peers, agree):
    for name, run in peers.items():
        if not agree(ours(), run()):
            raise SystemExit(f"{title}: {name} gives another result.")
    seconds = race({"ours": ours, **peers})
    best = min(peers, key=seconds.get)
    report(title, 1e3 * seconds["ours"], 1e3 * seconds[best], best, "ms", target=1)


def same_counts(ours, theirs):
    """Each library rounds the bins' edges its own way, which moves a few events to the next bin."""
    return np.allclose(ours.sum(axis=(1, 2, 3)), theirs.sum(axis=(1, 2, 3)), rtol=0.01)


def same_length(ours, theirs):
    return len(ours) == len(theirs)


def main():
    events, sensor = large_recording()
    width, height, _ = sensor
    span = int(np.ptp(events["t"]))
    packed = events[list(evutils.Event_dtype.names)].astype(evutils.Event_dtype)
    stream = eventcv.from_numpy(events.view(np.int64).reshape(-1, 4), sensor_size=(width, height), time_unit="us")
    columns = {name: events[name].astype(np.int16) for name in "xy"}
    times = polars.Series(events["t"]).cast(polars.Duration("us"))
    table = polars.DataFrame(columns | {"t": times, "polarity": (2 * events["p"] - 1).astype(np.int8)})

    frames = ToFrame(sensor, n_time_bins=BINS, dtype=np.uint8)
    peers = {
        "evutils": lambda: evutils.dense.voxel_histogram(packed, width, height, BINS, span + 1),
        "evlib": lambda: evlib.densify_event_frame(
            evlib.create_event_frame(table, height, width, BINS), BINS, 2, height, width
        ),
    }
    compare("10 frames of uint8", lambda: frames(events), peers, same_counts)

    voxels = ToVoxelGrid(sensor, BINS, dtype=np.float32)
    peers = {"eventcv": lambda: stream.voxel(bins=BINS, window_us=span).numpy()}
    compare("A float32 voxel grid", lambda: voxels(events), peers, lambda a, b: np.allclose(a[:, 0], b, atol=1e-3))

    peers = {"eventcv": lambda: stream.background_activity_filter(9_999, neighbourhood="cross")}
    compare("Denoise", lambda: Denoise(10_000)(events), peers, same_length)

    peers = {
        "evutils": lambda: evutils.transforms.RefractoryPeriod(1_000)(packed),
        "eventcv": lambda: stream.refractory_filter(1_001, refresh="all"),
        "evlib": lambda: evlib.filtering.filter_noise(table, "refractory", 1_000).collect(),
    }
    compare(
        "RefractoryPeriod",
        lambda: RefractoryPeriod(1_000)(events),
        peers,
        lambda a, b: abs(len(a) - len(b)) < 1e-3 * len(a),
    )
