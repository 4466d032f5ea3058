"""A running camera: packets through `Live`, against dv-processing's noise filter."""

import collections
import datetime
import functools
import time

import numpy as np

from benchmarks.harness import SAMPLES, memory_mb, race, report
from tonicdp import Live, as_events
from tonicdp.io import read_events
from tonicdp.transforms import Compose, Denoise, ToStackedHistogram

SENSOR = (640, 480, 2)
PACKET_US = 1_000
EVENTS_A_PACKET = 20_000
N_PACKETS = 200
FILTER_US = 10_000
START_US = 1_000_000
#: The layout of the arrays that dv-processing's drivers give.
DRIVER_DTYPE = np.dtype([("timestamp", "i8"), ("x", "i2"), ("y", "i2"), ("polarity", "i1")], align=True)


def scenes():
    """Pixels and polarities for all the packets, by the name of the scene."""
    count = N_PACKETS * EVENTS_A_PACKET
    random = np.random.default_rng(0)
    x, y, p = (random.integers(size, size=count) for size in SENSOR)
    found = {"noise": {"x": x, "y": y, "p": p}}
    if SAMPLES:
        clip = read_events(SAMPLES / "evt2" / "evt2_sample.raw")
        found["real clip, retimed"] = {name: np.resize(clip[name], count) for name in "xyp"}
    return found


def packets_of(scene):
    events = np.zeros(N_PACKETS * EVENTS_A_PACKET, DRIVER_DTYPE)
    events["timestamp"] = START_US + np.arange(len(events)) * PACKET_US // EVENTS_A_PACKET
    events["x"] = scene["x"]
    events["y"] = scene["y"]
    events["polarity"] = scene["p"]
    return np.split(events, N_PACKETS)


def stores_of(dv, packets):
    stores = []
    for packet in packets:
        store = dv.EventStore()
        for event in packet.tolist():
            store.push_back(*event[:3], bool(event[3]))
        stores.append(store)
    return stores


def through_live(live, packets):
    """One `Live` serves every round, so that it has its memory already, as it does a moment after a camera starts."""
    for packet in packets:
        for x, _ in live.push(packet):
            yield x
    for x, _ in live.flush():
        yield x


def through_dv(dv, stores):
    noise_filter = dv.noise.BackgroundActivityNoiseFilter(SENSOR[:2], datetime.timedelta(microseconds=FILTER_US))
    for store in stores:
        noise_filter.accept(store)
        yield noise_filter.generateEvents()


def consume(results, *arguments):
    collections.deque(results(*arguments), maxlen=0)


def memory_growth_mb(transform, packets, laps=25):
    """What the process gains from the second lap through the packets to the last, on a clock that runs on."""
    live = Live(transform, 50_000, sensor_size=SENSOR)
    sizes = []
    for lap in range(laps):
        for packet in packets:
            later = packet.copy()
            later["timestamp"] += lap * N_PACKETS * PACKET_US
            live.push(later)
        sizes.append(memory_mb("VmRSS"))
    return sizes[-1] - sizes[1]


def main(clock=time.perf_counter):
    try:
        import dv_processing as dv
    except ImportError:
        dv = None
        print("dv-processing is not installed, so only our own rates are shown.")
    denoise = Denoise(FILTER_US, neighbours=8)
    histogram = Compose([denoise, ToStackedHistogram(n_time_bins=10)])
    for scene_name, scene in scenes().items():
        print(f"{scene_name}: {N_PACKETS} packets of {EVENTS_A_PACKET:,} events and 1 ms at 640 x 480; time a packet")
        packets = packets_of(scene)
        contenders = {}
        for window_us in (1_000, 50_000):
            for name, transform in {"Denoise": denoise, "Denoise and a histogram": histogram}.items():
                workload = f"{name}, windows of {window_us // 1000} ms"
                live = Live(transform, window_us, sensor_size=SENSOR)
                contenders[workload] = functools.partial(consume, through_live, live, packets)
        if dv:
            stores = stores_of(dv, packets)
            theirs = np.concatenate([as_events(store) for store in through_dv(dv, stores)])
            for window_us in (1_000, 50_000):
                ours = np.concatenate(list(through_live(Live(denoise, window_us), packets)))
                np.testing.assert_array_equal(ours, theirs)
            contenders["dv-processing"] = functools.partial(consume, through_dv, dv, stores)
        micros = {name: 1e6 * seconds / N_PACKETS for name, seconds in race(contenders, clock=clock).items()}
        for name, each in micros.items():
            if dv and name.startswith("Denoise,"):
                report(name, each, micros["dv-processing"], "dv-processing", target=1)
        for name, each in micros.items():
            print(f"{name:<52} keeps up with {EVENTS_A_PACKET / each:,.0f} million events a second")
    print(f"Memory gained over 100 million events: {memory_growth_mb(histogram, packets):.1f} MB")
