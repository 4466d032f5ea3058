"""Shifting, blending and framing recordings of SHD's size, against the same in NumPy. The times are CPU times."""

import tempfile
import time

import numpy as np

from benchmarks.harness import drain, race, report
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


def on_event_arrays(own, partner, keep, shift, random, frames):
    """The three stages on arrays of events, which is the form in which Tonic and tonicdp hand them to a function."""
    dx = int((partner["x"].mean() - own["x"].mean()) / 2)
    dt = int((partner["t"].mean() - own["t"].mean()) / 2)
    events = np.concatenate([own, partner])
    for field, distance in ("x", dx), ("t", dt):
        events[field][: len(own)] += distance
        events[field][len(own) :] -= distance
    stays = (events["x"] >= 0) & (events["x"] < CHANNELS) & (events["t"] >= 0)
    events = events[stays & (random.random(len(events), np.float32) < keep)]
    events = events[np.argsort(events["t"], kind="stable")]

    events["x"] += shift
    events = events[(events["x"] >= 0) & (events["x"] < CHANNELS)]

    events = events[: np.searchsorted(events["t"], N_FRAMES * FRAME_US)]
    count_into(frames, events["t"] // FRAME_US * CHANNELS + events["x"])


def step_by_step(own, partner, keep, shift, random, frames):
    """The same stages on two columns of int32, which were taken from the events beforehand."""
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
    """An epoch of batches, from recordings that are in memory."""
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


def main(count=1280):
    print(f"{count:,} synthetic recordings of SHD's size")
    with tempfile.TemporaryDirectory() as folder:
        events = Words(count).cache(folder)
        arrays = [spikes for spikes, _ in events]
        columns = [(spikes["x"].astype(np.int32), spikes["t"].astype(np.int32)) for spikes in arrays]
        shift = T.RandomShift(max_shift=MAX_SHIFT)
        to_frames = T.ToFrame(time_window=FRAME_US, start_time=0, end_time=N_FRAMES * FRAME_US, flatten=True)
        require_same_frames(on_event_arrays, events, arrays, to_frames)
        for numpy_frames in step_by_step, all_at_once:
            require_same_frames(numpy_frames, events, columns, to_frames)
        blend_first = Loader(events.blend().map(shift).map(to_frames), BATCH, shuffle=True, seed=0)
        shift_first = Loader(events.map(shift).blend().map(to_frames), BATCH, shuffle=True, seed=0)
        parts = [part.map(shift).map(to_frames) for part in (events, events.blend())]
        appended = Loader(MultiDataset(*parts), BATCH, shuffle=True, seed=0)
        unblended = Loader(events.map(shift).map(to_frames), BATCH, shuffle=True, seed=0)
        random = np.random.default_rng(0)
        seconds = race(
            {
                "blend first": lambda: drain(blend_first),
                "shift first": lambda: drain(shift_first),
                "appended": lambda: drain(appended),
                "unblended": lambda: drain(unblended),
                "arrays": lambda: drain(numpy_batches(on_event_arrays, arrays, events.targets, random)),
                "steps": lambda: drain(numpy_batches(step_by_step, columns, events.targets, random)),
                "at once": lambda: drain(numpy_batches(all_at_once, columns, events.targets, random)),
            },
            clock=time.process_time,
        )
    each = {name: 1e6 * epoch / count for name, epoch in seconds.items()}
    report("Blend, shift, 100 frames; NumPy on event arrays", each["blend first"], each["arrays"], "NumPy", target=10)
    report("The same; NumPy on two columns of int32", each["blend first"], each["steps"], "NumPy")
    report("The same; those in one function, with no sort", each["blend first"], each["at once"], "NumPy")
    print(f"With the shift before the blend: {each['shift first']:.1f} µs")
    print(f"The recordings and as many blends: {each['appended'] / 2:.1f} µs")
    print(f"The shift and the frames with no blend: {each['unblended']:.1f} µs")


if __name__ == "__main__":
    main()
