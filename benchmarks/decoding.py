"""Decoding a file to events, per event, against the fastest peer that gives the same events"""

import contextlib
import functools
import io
import tempfile
from pathlib import Path

import evt3
import evutils.io
import expelliarmus
import faery
import numpy as np

from benchmarks.harness import SAMPLES, large_recording, race, report
from fixtures import formats
from tonicdp.io import read_events


def with_evutils(path, encoding):
    with evutils.io.EventReader(path, max_events=50_000_000) as reader:
        return reader.read_all()


def with_evt3(path, encoding):
    decoded = evt3.decode_file(str(path))
    return {"x": decoded.x, "y": decoded.y, "t": decoded.timestamp, "p": decoded.polarity}


def with_expelliarmus(path, encoding):
    return expelliarmus.Wizard(encoding=encoding).read(path)


def with_faery(path, encoding):
    return faery.events_stream_from_file(path, dimensions_fallback=(1280, 720)).to_array()


PEERS = {"evutils": with_evutils, "evt3": with_evt3, "expelliarmus": with_expelliarmus, "faery": with_faery}


def agrees(read, events):
    try:
        with contextlib.redirect_stderr(io.StringIO()):
            theirs = read()
        return all(np.array_equal(np.asarray(theirs[field]).astype(np.int64), events[field]) for field in "xytp")
    except Exception:
        return False


def compare(title, path, encoding):
    events = read_events(path)
    peers = {name: functools.partial(read, path, encoding) for name, read in PEERS.items()}
    right = {name: read for name, read in peers.items() if agrees(read, events)}
    seconds = race(right | {"ours": lambda: read_events(path)}, rounds=21)
    each = {name: 1e9 * total / len(events) for name, total in seconds.items()}
    fastest = min(right, key=each.get)
    report(f"{title} (right: {', '.join(right)})", each["ours"], each[fastest], fastest, "ns", target=1)


def main():
    with tempfile.TemporaryDirectory() as folder:
        events, _ = large_recording()
        for encoding, suffix in ("dat", "dat"), ("evt2", "raw"), ("evt3", "raw"):
            path = Path(folder, f"{encoding}.{suffix}")
            path.write_bytes(getattr(formats, encoding)(events))
            compare(encoding.upper(), path, encoding)
    for name in ("evt2/evt2_sample.raw", "evt3/evt3_sample.raw", "evt3/triggers_vga.raw") if SAMPLES else ():
        compare(Path(name).stem, SAMPLES / name, name[:4])
