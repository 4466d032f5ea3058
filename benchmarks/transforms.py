"""Direct calls on one thread: times Tonic's speed, and the growth of our time at ten times the events"""

import functools

import numpy as np
import tonic

import tonicdp
from benchmarks.harness import large_recording, nmnist, race
from tonicdp import transforms

# Tonic's loops in Python take minutes on the large recording, so they get its start, and we do too.
SLOW = dict.fromkeys(["Decimation", "Denoise", "RefractoryPeriod"], 1_000_000)
SLOW |= dict.fromkeys(["ToAveragedTimesurface", "EventDownsampling"], 100_000)
RANDOM = {"DropEvent", "DropEventByArea", "DropEventByTime", "EventDrop", "RandomCrop", "RandomDropPixel"}
RANDOM |= {"SpatialJitter", "TimeJitter", "UniformNoise"}
#: The arguments with which ours gives Tonic's result.
LIKE_TONIC = {name: {"legacy": True} for name in ("Denoise", "ToFrame", "ToVoxelGrid")}
LIKE_TONIC["ToTimesurface"] = {"include_incomplete": False}
CORRECTED = {"EventDownsampling", "ToSparseTensor", "SliceByTimeBins", "SliceByEventBins"}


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
        "RandomTimeCrop": (span // 2,),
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
        "ToSpikeList": (sensor,),
        "ToStackedHistogram": (sensor, 10),
        "ToTensor": (),
        "SliceByTime": (span // 10,),
        "SliceByTimeBins": (10,),
        "SliceByEventCount": (len(events) // 10,),
        "SliceByEventBins": (10,),
        "SliceAtIndices": ([0, 100], [100, 900]),
        "SliceAtTimePoints": ([first, first + span // 2], [first + span // 2, first + span]),
        "SliceEvenly": (10, span // 5),
    }


def inputs_for(name, sensor, recordings):
    if name in ("Repeat", "ToOneHotEncoding"):
        return [3] * 100
    if name in ("ToBinaRep", "ToTensor"):
        return [transforms.ToFrame(sensor, n_time_bins=8)(events) for events in recordings]
    return (
        recordings * 12 if name == "EventDrop" and len(recordings) == 1 else recordings
    )  # It draws one of four drops.


def build(package, name, arguments, **options):
    """The transform, or for a slicer a function that gives its first slice, having cut them all."""
    if not name.startswith("Slice"):
        return getattr(package.transforms, name)(*arguments, **options)
    slicer = getattr(getattr(package, "slicers", package.transforms), name)(*arguments)
    return lambda events: slicer.slice(events, None)[0][0]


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
    ours = build(tonicdp, name, arguments, **LIKE_TONIC.get(name, {}))
    contenders = {"ours": functools.partial(each, ours, inputs)}
    if hasattr(tonic.transforms, name) or hasattr(tonic.slicers, name):
        theirs = build(tonic, name, arguments)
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
        transform = build(tonicdp, name, cases(sensor, recording)[name])
        runs[size] = functools.partial(each, transform, inputs_for(name, sensor, [recording]))
    seconds = race(runs, 3)
    return seconds["tenfold"] / seconds["once"]


def main():
    with nmnist() as (dataset, _):
        small = [events for events, _ in dataset.subset(range(0, len(dataset), 5))]
    large, sensor = large_recording()
    print(f"{'':<22}{'N-MNIST':>22}{'1280 x 720':>22}{'growth':>8}   (* on its start)")
    for name, arguments in cases((34, 34, 2), small[0]).items():
        few = small[:3] if name == "ToAveragedTimesurface" else small[:20] if name in SLOW else small
        on_small = versus_tonic(name, arguments, inputs_for(name, (34, 34, 2), few), 3)
        events = large[: SLOW.get(name)]
        on_large = versus_tonic(
            name, cases(sensor, events)[name], inputs_for(name, sensor, [events]), 1 if name in SLOW else 3
        )
        tenfold = growth(name, sensor, large[:500_000])
        print(f"{name:<22}{on_small}{on_large}{' *'[name in SLOW]}{tenfold:6.1f}×", flush=True)
