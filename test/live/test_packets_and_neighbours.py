"""What other libraries hand over as events, and the noise filter that their users know."""

import numpy as np
import pytest

from tonicdp import as_events
from tonicdp.errors import EventError
from tonicdp.io import read_events
from tonicdp.transforms import Denoise

COLUMNS = {"x": [1, 2], "y": [3, 4], "t": [5, 1_700_000_000_000_001], "p": [1, 0]}
ROWS = [(1, 3, 5, 1), (2, 4, 1_700_000_000_000_001, 0)]


def test_diagonals_count_with_eight_neighbours():
    t = [100_000, 100_005, 100_016, 100_026, 100_030]
    events = as_events({"x": [1, 2, 2, 3, 3], "y": [1, 2, 2, 2, 3], "t": t, "p": [1] * 5})
    assert Denoise(10, neighbours=8)(events)["t"].tolist() == [100_005, 100_030]
    assert Denoise(10)(events)["t"].tolist() == [100_030]
    with pytest.raises(ValueError, match="neighbours must be one of 4, 8"):
        Denoise(10, 6)
    with pytest.raises(ValueError, match="legacy=False"):
        Denoise(10, 8, legacy=True)


def test_eight_neighbours_match_a_plain_loop():
    random = np.random.default_rng(0)
    x, y, t = (random.integers(size, size=1_000) for size in (9, 7, 5_000))
    events = as_events({"x": x, "y": y, "t": np.sort(t), "p": x % 2})
    around = [(right, down) for right in (-1, 0, 1) for down in (-1, 0, 1) if right or down]
    latest = {}
    expected = []
    for x, y, t, p in events.tolist():
        if any(t - latest.get((x + right, y + down), -np.inf) < 30 for right, down in around):
            expected.append((x, y, t, p))
        latest[x, y] = t
    assert Denoise(30, 8)(events).tolist() == expected


def test_eight_neighbours_keep_what_dv_processing_does_of_a_real_file(samples):
    assert len(Denoise(10_000, 8)(read_events(samples / "evt3" / "triggers_vga.raw"))) == 167_552


@pytest.mark.parametrize(("unit", "factor"), [("us", 1), ("ns", 1_000)])
def test_times_may_be_durations(unit, factor):
    times = (np.array(COLUMNS["t"]) * factor).astype(f"m8[{unit}]")
    assert as_events(COLUMNS | {"t": times}).tolist() == ROWS
    times[0] = np.timedelta64("NaT", unit)
    with pytest.raises(EventError, match="missing values"):
        as_events(COLUMNS | {"t": times})


def test_tables_of_arrow_are_taken():
    arrow = pytest.importorskip("pyarrow")
    assert as_events(arrow.table(COLUMNS)).tolist() == as_events(arrow.record_batch(COLUMNS)).tolist() == ROWS


def test_a_table_of_polars_with_durations_is_taken():
    polars = pytest.importorskip("polars")
    table = polars.DataFrame(COLUMNS).cast({"t": polars.Duration("us")}).rename({"p": "polarity"})
    assert as_events(table).tolist() == ROWS


def test_a_store_of_dv_processing_is_taken():
    store = pytest.importorskip("dv_processing").EventStore()
    assert as_events(store).tolist() == []
    for x, y, t, p in ROWS:
        store.push_back(t, x, y, bool(p))
    assert as_events(store).tolist() == as_events(store.numpy()).tolist() == ROWS


def test_an_array_of_evutils_is_taken():
    types = pytest.importorskip("evutils.types")
    assert as_events(types.EventArray(**{name: np.array(column) for name, column in COLUMNS.items()})).tolist() == ROWS
