"""Each transform on one thread: times Tonic's speed, and the growth of our time at ten times the events"""

import functools

import numpy as np
import tonic

from benchmarks.harness import large_recording, nmnist, race
from tonicdp import transforms

# Tonic's loops in Python take minutes on the large recording, so they get its start, and we do too.
SLOW = {"Decimation", "Denoise", "RefractoryPeriod", "ToAveragedTimesurface", "EventDownsampling"}
RANDOM = {"DropEvent", "DropEventByArea", "DropEventByTime", "EventDrop", "RandomCrop", "RandomDropPixel"}
RANDOM |= {"SpatialJitter", "TimeJitter", "UniformNoise"}
LEGACY = {"Denoise", "ToFrame", "ToVoxelGrid"}
CORRECTED = {"ToSparseTensor", "SliceByTimeBins", "SliceByEventBins"}


def cases(sensor, events):
    width, height, _ = sensor
    first, span = int(events["t"][0]), int(np.ptp(events["t"]))
    half = (width // 2, height // 2)
    return {
        "CenterCrop": (sensor, half),
        "CropTime": (first + span // 4, first + span // 2),
        "Decimation": (3,),
        "Denoise": (10_000,),
        "Downsample": (0.5, 0.5),
        "DropEvent": (0.2,),
        "DropEventByArea": (sensor, 0.2),
        "DropEventByTime": (0.2,),
        "DropPixel": ([(3, 4), (10, 10), (20, 7)],),
        "EventDownsampling": (sensor, half, "integrator", max(span // 10_000, 1), 2),
        "EventDrop": (sensor,),
        "MergePolarities": (),
        "NumpyAsType": (np.float64,),
        "RandomCrop": (sensor, half),
        "RandomDropPixel": (0.01 if width < 100 else 1e-5, sensor),
        "RandomFlipLR": (sensor, 1),
        "RandomFlipPolarity": (1,),
        "RandomFlipUD": (sensor, 1),
        "RandomTimeReversal": (1,),
        "RefractoryPeriod": (1_000,),
        "SpatialJitter": (sensor, 1, 1, 0, True),
        "TimeAlignment": (),
        "TimeJitter": (100, True, True),
        "TimeSkew": (1.5, 10),
        "UniformNoise": (sensor, len(events) // 10),
        "ToAveragedTimesurface": (sensor,),
        "ToFrame": (sensor, None, None, 10),
        "ToImage": (sensor,),
        "ToSparseTensor": (sensor, None, None, 10),
        "ToTimesurface": (sensor, span // 10, span // 10),
        "ToVoxelGrid": (sensor, 10),
        "ToBinaRep": (1, 8),
        "Repeat": (5,),
        "ToOneHotEncoding": (10,),
        "ToPointCloud": (sensor, 1024),
        "ToStackedHistogram": (sensor, 10),
        "ToTensor": (),
    }


def inputs_for(name, sensor, recordings):
    if name in ("Repeat", "ToOneHotEncoding"):
        return [3] * 100
    if name in ("ToBinaRep", "ToTensor"):
        return [transforms.ToFrame(sensor, n_time_bins=8)(events) for events in recordings]
    return recordings


def each(transform, inputs):
    np.random.seed(0)
    for value in inputs:
        transform(value)


def require_same(name, ours, theirs):
    if ours.dtype.names:
        same = all(np.array_equal(ours[field], theirs[field]) for field in ours.dtype.names)
    else:
        same = np.allclose(ours, theirs, atol=1e-4)
    if not same:
        raise SystemExit(f"{name} differs from Tonic.")


def versus_tonic(name, arguments, inputs, rounds):
    ours = getattr(transforms, name)(*arguments, **{"legacy": True} if name in LEGACY else {})
    contenders = {"ours": functools.partial(each, ours, inputs)}
    if hasattr(tonic.transforms, name):
        theirs = getattr(tonic.transforms, name)(*arguments)
        contenders["Tonic"] = functools.partial(each, theirs, inputs)
        if name not in RANDOM | CORRECTED:
            require_same(name, ours(inputs[0]), theirs(inputs[0]))
    seconds = race(contenders, rounds)
    ratio = f"{seconds['Tonic'] / seconds['ours']:7.1f}×" if "Tonic" in seconds else " " * 8
    return f"{1e6 * seconds['ours'] / len(inputs):>10,.1f} µs {ratio}"


def growth(name, sensor, events):
    """A recording and one ten times as dense, both too large for the processor's cache."""
    runs = {}
    for size, recording in ("once", events), ("tenfold", events.repeat(10)):
        transform = getattr(transforms, name)(*cases(sensor, recording)[name])
        runs[size] = functools.partial(each, transform, inputs_for(name, sensor, [recording]))
    seconds = race(runs, 1)
    return seconds["tenfold"] / seconds["once"]


def main():
    with nmnist() as (dataset, _):
        small = [events for events, _ in dataset.subset(range(0, 750, 25))]
    large, sensor = large_recording()
    print(f"{'':<22}{'N-MNIST':>22}{'1280 x 720':>22}{'growth':>8}   (* on the first 100,000 events)")
    for name, arguments in cases((34, 34, 2), small[0]).items():
        on_small = versus_tonic(name, arguments, inputs_for(name, (34, 34, 2), small[: 3 if name in SLOW else None]), 5)
        events = large[:100_000] if name in SLOW else large
        on_large = versus_tonic(
            name, cases(sensor, events)[name], inputs_for(name, sensor, [events]), 1 if name in SLOW else 3
        )
        print(
            f"{name:<22}{on_small}{on_large}{' *'[name in SLOW]}{growth(name, sensor, large[:1_000_000]):6.1f}×",
            flush=True,
        )
