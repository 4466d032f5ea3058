"""Converting a synthetic AEDAT 4 file of 20 million events against faery, and the memory for 200 million"""

import functools
import tempfile
import warnings
from pathlib import Path

import faery

from benchmarks.harness import in_fresh_process, peak_added_mb, race, report
from benchmarks.windows import CLIP_EVENTS, WRITERS, clip
from tonicdp.io import open_recording, write_events
from tonicdp.transforms import Compose, Denoise, DropPixel

TARGETS = {"evt2": "raw", "evt3": "raw", "dat": "dat", "aedat4": "aedat4", "csv": "csv"}
SOURCES = {"AEDAT 4": "long.aedat4", "ROS bag": "long.bag"}


def with_ours(source, target, format):
    with warnings.catch_warnings(action="ignore"):  # CSV holds no sensor size.
        write_events(target, open_recording(source), format=format, overwrite=True)


def with_faery(source, target, format):
    version = {"evt2": "evt2", "evt3": "evt3", "dat": "dat2"}.get(format)
    faery.events_stream_from_file(source).to_file(target, version=version)


def cleaned(source, target, format):
    recording = open_recording(source)
    clean = recording.map(Compose([DropPixel(recording.hot_pixels()), Denoise(10_000)]))
    write_events(target, clean, format=format, overwrite=True)


def memory_added(way, source, target):
    # So that loading the compiler is not counted.
    way(write_events(target.with_name("short.h5"), clip()[:9], overwrite=True), target, "hdf5")
    return peak_added_mb(lambda: way(source, target, "hdf5"))


def main(timed_clips=19, long_clips=191):
    with tempfile.TemporaryDirectory() as folder:
        WRITERS["AEDAT 4"](source := Path(folder, "timed.aedat4"), timed_clips)
        for format, suffix in TARGETS.items():
            target = Path(folder, f"out.{suffix}")
            ways = {"ours": with_ours, "faery": with_faery}
            seconds = race({name: functools.partial(way, source, target, format) for name, way in ways.items()}, 2)
            ours, theirs = (1e9 * seconds[name] / timed_clips / CLIP_EVENTS for name in ways)
            report(f"AEDAT 4 to {format}, per event", ours, theirs, "faery", "ns", target=1)
            target.unlink()
    for title, name in SOURCES.items():
        with tempfile.TemporaryDirectory() as folder:
            WRITERS[title](source := Path(folder, name), long_clips)
            for way, how in {with_ours: "", cleaned: ", without hot pixels and denoised,"}.items():
                added = in_fresh_process(memory_added, way, source, Path(folder, "out.h5"))
                verdict = f"target under 300 MB{'' if added < 300 else ': MISSED'}"
                print(f"{title} of {long_clips * CLIP_EVENTS:,} events to HDF5{how} adds {added:,.0f} MB  ({verdict})")
