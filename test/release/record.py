"""Writes `stored/<version>/` by running the cases on a release. On Linux, with Python 3.11:

    git worktree add ../release <the release's commit>
    PYTHONPATH=../release:test python test/release/record.py

To record a release while it is being made, raise the version and run this in its own checkout:

    PYTHONPATH=test python test/release/record.py --this-checkout

Run it once for each release, and to add cases. It keeps every pin and file that is already there, so it cannot make a
test pass. A case that the release cannot run is reported and left out.

`stored/inputs.tar.xz` holds the synthetic archives and recordings that the cases start from. Keys and notes depend on
their bytes, so they never change.
"""

import json
import sys
import warnings
from pathlib import Path

import tonicdp
from fixtures.archives import tar_bytes
from fixtures.inputs import SENSOR
from release import file_cases, order_cases, portable_cases
from release.disk import ROOT, STORED, file_states, fixed_folder
from release.pinning import digest

FOLDER = STORED / tonicdp.__version__


def store(name, paths):
    archive = FOLDER / f"{name}.tar.xz"
    if not archive.exists():
        archive.write_bytes(tar_bytes({path: (ROOT / path).read_bytes() for path in sorted(paths)}, "xz"))


def files(name):
    with fixed_folder():
        use = file_cases.FILES[name]()
        inputs = file_states()
        result = digest(use())
        store(name, file_states().keys() - inputs.keys())
    return result


def recordings(format):
    with fixed_folder(), warnings.catch_warnings(action="ignore"):  # Some formats cannot state the size.
        name = file_cases.WRITTEN[format]
        tonicdp.io.write_events(ROOT / name, file_cases.written_events(), format=format, sensor_size=SENSOR)
        store(f"written_{format}", [name])
        return {"sensor_size": tonicdp.io.open_recording(ROOT / name).sensor_size}


def checkpoints(case):
    name, moment = case.split(": ")
    state = order_cases.saved_state(name, moment)
    return {"state": state, "then": order_cases.resumed(name, state)}


def orders(name):
    return order_cases.ORDERS[name]()


def saved(name):
    with fixed_folder():
        pipe = portable_cases.windows_with_boxes(ROOT)
        inputs = file_states()
        pipe.save_to_disk(ROOT / "saved")
        store(name, file_states().keys() - inputs.keys())
        return portable_cases.contents(pipe)


def reshaped(shape):
    state = portable_cases.state_after_a_change_of_ranks()
    return {"state": state, "then": portable_cases.resumed_in(shape, state)}


def chains(name):
    chain = portable_cases.CHAINS[name]()
    return {"data": chain.to_dict(), "result": portable_cases.result_of(chain)}


PARTS = {
    files: file_cases.FILES,
    recordings: file_cases.WRITTEN,
    checkpoints: [f"{name}: {moment}" for name in order_cases.CHECKPOINTED for moment in order_cases.MOMENTS],
    orders: order_cases.ORDERS,
    saved: ["saved_windows_with_boxes"],
    reshaped: portable_cases.SHAPES,
    chains: portable_cases.CHAINS,
}


def record(part, names):
    path = FOLDER / f"{part.__name__}.json"
    pins = json.loads(path.read_text()) if path.exists() else {}
    for name in names:
        if name in pins:
            continue
        try:
            pins[name] = part(name)
        except (AttributeError, ImportError, TypeError) as error:
            print(f"Left out: {name}: {error!r}")
    if pins:
        lines = [f"{json.dumps(name)}:{json.dumps(pin, separators=(',', ':'))}" for name, pin in pins.items()]
        path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    is_this_checkout = Path(__file__).resolve().parents[2] in Path(tonicdp.__file__).resolve().parents
    if is_this_checkout and "--this-checkout" not in sys.argv:
        sys.exit(
            "This would record the working tree. Put a checkout of the release on PYTHONPATH, or pass "
            "--this-checkout if this is the release."
        )
    FOLDER.mkdir(exist_ok=True)
    for part, names in PARTS.items():
        record(part, names)
