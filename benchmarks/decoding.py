"""Decoding a file to events, per event, against the fastest peer that gives the same events"""

import contextlib
import functools
import io
import tempfile
from pathlib import Path

import eventcv
import evlib
import evt3
import evutils.io
import expelliarmus
import faery
import numpy as np

from benchmarks.harness import SAMPLES, large_recording, race, report
from fixtures import formats
from fixtures.ecf import metavision_hdf5
from tonicdp.io import read_events, write_events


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


def with_eventcv(path, encoding):
    return dict(zip("xytp", eventcv.load(str(path)).numpy().T, strict=True))


def with_evlib(path, encoding):
    return evlib.load_events(str(path), sort=False).collect()


def columns_of(result):
    """evlib gives a data frame, whose times are durations and whose polarity is -1 or 1."""
    if not hasattr(result, "columns"):
        return result
    return {"x": result["x"], "y": result["y"], "t": result["t"].dt.total_microseconds(), "p": result["polarity"] > 0}


PROPHESEE_PEERS = {"evutils": with_evutils, "evt3": with_evt3, "expelliarmus": with_expelliarmus, "faery": with_faery}
PEERS = {
    **dict.fromkeys(["dat", "evt2", "evt3"], PROPHESEE_PEERS),
    "aedat4": {"EventCV": with_eventcv, "faery": with_faery},
    "ecf": {"evlib": with_evlib},
}


def agrees(read, events):
    try:
        with contextlib.redirect_stderr(io.StringIO()):
            theirs = columns_of(read())
        return all(np.array_equal(np.asarray(theirs[field]).astype(np.int64), events[field]) for field in "xytp")
    except Exception:
        return False


def compare(title, path, encoding):
    events = read_events(path)
    peers = {name: functools.partial(read, path, encoding) for name, read in PEERS[encoding].items()}
    right = {name: read for name, read in peers.items() if agrees(read, events)}
    if not right:
        print(f"{title}: no peer gives the right events")
    seconds = race(right | {"ours": lambda: read_events(path)}, rounds=21)
    each = {name: 1e9 * total / len(events) for name, total in seconds.items()}
    if right:
        fastest = min(right, key=each.get)
        report(f"{title} (right: {', '.join(right)})", each["ours"], each[fastest], fastest, "ns", target=1)


def compare_with_evt3(title, path, evt3_path):
    seconds = race({"ours": lambda: read_events(path), "EVT3": lambda: read_events(evt3_path)}, rounds=21)
    count = len(read_events(path))
    report(title, 1e9 * seconds["ours"] / count, 1e9 * seconds["EVT3"] / count, "our EVT3", "ns", target=0.5)


def main():
    with tempfile.TemporaryDirectory() as folder:
        events, sensor_size = large_recording()
        for encoding, suffix in ("dat", "dat"), ("evt2", "raw"), ("evt3", "raw"):
            path = Path(folder, f"{encoding}.{suffix}")
            path.write_bytes(getattr(formats, encoding)(events))
            compare(encoding.upper(), path, encoding)
        path = Path(folder, "large.aedat4")
        write_events(path, events, sensor_size=sensor_size)
        compare("AEDAT 4", path, "aedat4")
        # evlib refuses the same events if their times start near 0.
        events["t"] += 10_000_000
        for mode in range(3):
            path = Path(folder, f"ecf{mode}.hdf5")
            path.write_bytes(metavision_hdf5(events, mode=mode, geometry="1280x720"))
            compare(f"ECF, mode {mode}", path, "ecf")
            compare_with_evt3(f"ECF, mode {mode}", path, Path(folder, "evt3.raw"))
    if SAMPLES:
        for name in "evt2/evt2_sample.raw", "evt3/evt3_sample.raw", "evt3/triggers_vga.raw":
            compare(Path(name).stem, SAMPLES / name, name[:4])
        compare("dvxplorer_sample", SAMPLES / "aedat4/dvxplorer_sample.aedat4", "aedat4")
        for mode in range(3):
            compare(f"ecf_mode{mode}", SAMPLES / f"field/ecf_mode{mode}.hdf5", "ecf")
