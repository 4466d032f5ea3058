"""Events from a synthetic video, against evlib's and EventCV's simulators, in CPU time

All three have thresholds of 0.2, and no noise, refractory period or frames in between. evlib stamps an event with its
frame's time, so it does not interpolate, and its frames' events are not joined here. EventCV first undoes sRGB, which
would about double its events. It is therefore given the same light in sRGB, encoded before the clock starts.
"""

import functools
import time

import eventcv
import numpy as np
from evlib.simulation import ESIMConfig
from evlib.simulation.esim import ESIMSimulator

from benchmarks.harness import race, report
from tonicdp.transforms import SimulateEvents

THRESHOLD = 0.2
#: Frames, height, width, microseconds between frames, and the pixels that the scene moves in that time.
VIDEOS = [(100, 260, 346, 1_000, 0.5), (30, 480, 640, 33_333, 3), (300, 34, 34, 1_000, 0.5)]


def drifting_waves(n_frames, height, width, speed):
    """A video from 25 to 255. Below 20, EventCV's response is no longer logarithmic."""
    frame, y, x = np.ogrid[:n_frames, :height, :width]
    x = x + speed * frame
    pattern = np.sin(x / 9 + 2 * np.sin(y / 23)) * np.cos(y / 13 + x / 41)
    return 140 + 115 * pattern


def in_srgb(video):
    """What EventCV turns back into the video: whole numbers to 255, or floats to 1."""
    encoded = 1.055 * (video / 255) ** (1 / 2.4) - 0.055
    return np.round(255 * encoded).astype(np.uint8) if video.dtype == np.uint8 else encoded.astype(video.dtype)


def with_evlib(video, dt):
    simulator = ESIMSimulator(ESIMConfig(THRESHOLD, THRESHOLD, refractory_period_ms=0, device="cpu", dtype="float32"))
    return sum(len(simulator.process_frame(frame, number * dt / 1e6)[0]) for number, frame in enumerate(video))


def with_eventcv(encoded, dt):
    ideal = {"sigma_thres": 0, "refractory_us": 0, "cutoff_hz": 0, "leak_rate_hz": 0, "shot_noise_rate_hz": 0}
    thresholds = {"pos_thres": THRESHOLD, "neg_thres": THRESHOLD}
    return len(eventcv.simulate(encoded, fps=1e6 / dt, upsample="off", device="cpu", **thresholds, **ideal))


def with_ours(video, dt):
    return len(SimulateEvents(dt, THRESHOLD, THRESHOLD)(video))


def compare(video, dt):
    contenders = {
        "ours": functools.partial(with_ours, video, dt),
        "evlib": functools.partial(with_evlib, video, dt),
        "EventCV": functools.partial(with_eventcv, in_srgb(video), dt),
    }
    counts = {name: run() for name, run in contenders.items()}
    print(", ".join(f"{name} {count:,} events" for name, count in counts.items()))
    np.testing.assert_allclose(list(counts.values()), counts["ours"], rtol=0.05)
    seconds = race(contenders, rounds=5, clock=time.process_time)
    n_frames, height, width = video.shape
    workload = f"{n_frames} frames of {width} x {height}, {video.dtype}"
    for peer in ("evlib", "EventCV"):
        report(workload, 1e3 * seconds["ours"], 1e3 * seconds[peer], peer, "ms", target=1)


def main():
    for n_frames, height, width, dt, speed in VIDEOS:
        video = drifting_waves(n_frames, height, width, speed)
        compare(video.round().astype(np.uint8), dt)
        compare(video.astype(np.float32), dt)
