"""Shifting, blending and framing recordings of SHD's size, against the same in NumPy. The times are CPU times."""

import statistics
import tempfile
import time

import numpy as np

from benchmarks.harness import drain, report
from tonicdp import Loader, MultiDataset, as_events
from tonicdp import transforms as T
from tonicdp.pipes import Pipe

CHANNELS = 700
N_FRAMES = 100
FRAME_US = 10_000
MAX_SHIFT = 40
BATCH = 64


class Words(Pipe):
    """Synthetic recordings in 20 classes. Each has 6,000 to 10,000 spikes about a centre of its own."""

    sensor_size = (CHANNELS, 1, 1)

    def __init__(self, count):
        self.targets = np.arange(count) % 20

    def __len__(self):
        return len(self.targets)

    def __getitem__(self, index):
        random = np.random.default_rng(index)
        count = random.integers(6_000, 10_001)
        x = random.normal(random.uniform(250, 450), 130, count).astype(int) % CHANNELS
        t = np.sort(random.beta(2, 3, count) * random.uniform(600_000, 1_100_000)).astype(int)
        return as_events({"x": x, "t": t, "p": np.ones(count, int)}), int(self.targets[index])


def aligned(own, partner):
    """The columns `(x, t)` of two recordings end to end, each moved halfway to the other."""
    dx = int((partner[0].mean() - own[0].mean()) / 2)
    dt = int((partner[1].mean() - own[1].mean()) / 2)
    return np.concatenate([own[0] + dx, partner[0] - dx]), np.concatenate([own[1] + dt, partner[1] - dt])


def count_into(frames, cells):
    frames[:] = np.bincount(cells, minlength=frames.size).reshape(frames.shape)


def step_by_step(own, partner, keep, shift, random, frames):
    """A blend, a shift and frames, which hand each other sorted events, as the stages of a chain do."""
    x, t = aligned(own, partner)
    is_kept = (x >= 0) & (x < CHANNELS) & (t >= 0) & (random.random(len(x), np.float32) < keep)
    x, t = x[is_kept], t[is_kept]
    order = np.argsort(t, kind="stable")
    x, t = x[order], t[order]

    x = x + shift
    is_kept = (x >= 0) & (x < CHANNELS)
    x, t = x[is_kept], t[is_kept]

    stop = np.searchsorted(t, N_FRAMES * FRAME_US)
    count_into(frames, t[:stop] // FRAME_US * CHANNELS + x[:stop])


def all_at_once(own, partner, keep, shift, random, frames):
    """The same frames from one function, which applies one mask and sorts nothing, as frames need no order."""
    x, t = aligned(own, partner)
    is_kept = (x >= 0) & (x < CHANNELS) & (t >= 0) & (random.random(len(x), np.float32) < keep)
    x += shift
    is_kept &= (x >= 0) & (x < CHANNELS) & (t < N_FRAMES * FRAME_US)
    count_into(frames, (t // FRAME_US * CHANNELS + x)[is_kept])


def numpy_batches(numpy_frames, columns, labels, random):
    """An epoch of batches, from columns `(x, t)` that are in memory."""
    classes = [np.flatnonzero(labels == label) for label in range(20)]
    order = random.permutation(len(labels))
    for start in range(0, len(order), BATCH):
        indices = order[start : start + BATCH]
        batch = np.empty((len(indices), N_FRAMES, CHANNELS), np.float32)
        for frames, index in zip(batch, indices, strict=True):
            members = classes[labels[index]]
            partner = members[random.integers(len(members))]
            shift = random.integers(-MAX_SHIFT, MAX_SHIFT + 1)
            numpy_frames(columns[index], columns[partner], 0.5, shift, random, frames)
        yield batch, labels[indices]


def require_same_frames(numpy_frames, events, columns, to_frames):
    """With every event kept and no shift, each of our samples has to be NumPy's blend with one of its class."""
    frames, _ = next(iter(Loader(events.blend(keep=1).map(to_frames), 8)))
    expected = np.empty((N_FRAMES, CHANNELS), np.float32)
    for index, ours in enumerate(frames.numpy()):
        for partner in np.flatnonzero(events.targets == events.targets[index]):
            numpy_frames(columns[index], columns[partner], 1, 0, np.random.default_rng(0), expected)
            if np.array_equal(ours, expected) and ours.dtype == expected.dtype:
                break
        else:
            raise AssertionError(f"Sample {index} is no blend that NumPy makes.")


def cpu_race(contenders, rounds=7):
    """The median CPU seconds of each callable in a dict. They take turns, after one round to warm up."""
    seconds = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, run in contenders.items():
            started = time.process_time()
            run()
            seconds[name].append(time.process_time() - started)
    return {name: statistics.median(times[1:]) for name, times in seconds.items()}


def main(count=1280):
    print(f"{count:,} synthetic recordings of SHD's size")
    with tempfile.TemporaryDirectory() as folder:
        events = Words(count).cache(folder)
        columns = [(spikes["x"].astype(np.int32), spikes["t"].astype(np.int32)) for spikes, _ in events]
        shift = T.RandomShift(max_shift=MAX_SHIFT)
        to_frames = T.ToFrame(time_window=FRAME_US, start_time=0, end_time=N_FRAMES * FRAME_US, flatten=True)
        for numpy_frames in step_by_step, all_at_once:
            require_same_frames(numpy_frames, events, columns, to_frames)
        blend_first = Loader(events.blend().map(shift).map(to_frames), BATCH, shuffle=True, seed=0)
        shift_first = Loader(events.map(shift).blend().map(to_frames), BATCH, shuffle=True, seed=0)
        parts = [part.map(shift).map(to_frames) for part in (events, events.blend())]
        appended = Loader(MultiDataset(*parts), BATCH, shuffle=True, seed=0)
        unblended = Loader(events.map(shift).map(to_frames), BATCH, shuffle=True, seed=0)
        random = np.random.default_rng(0)
        seconds = cpu_race(
            {
                "blend first": lambda: drain(blend_first),
                "shift first": lambda: drain(shift_first),
                "appended": lambda: drain(appended),
                "unblended": lambda: drain(unblended),
                "steps": lambda: drain(numpy_batches(step_by_step, columns, events.targets, random)),
                "at once": lambda: drain(numpy_batches(all_at_once, columns, events.targets, random)),
            }
        )
    each = {name: 1e6 * epoch / count for name, epoch in seconds.items()}
    report("Blend, shift, 100 frames; NumPy step by step", each["blend first"], each["steps"], "NumPy", target=10)
    report("The same; NumPy in one function, with no sort", each["blend first"], each["at once"], "NumPy", target=10)
    print(f"With the shift before the blend: {each['shift first']:.1f} µs")
    print(f"The recordings and as many blends: {each['appended'] / 2:.1f} µs")
    print(f"The shift and the frames with no blend: {each['unblended']:.1f} µs")


if __name__ == "__main__":
    main()
