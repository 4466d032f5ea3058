"""Each error about a table that suggests an argument suggests one that reads the table."""

import re

import h5py
import numpy as np
import pytest
import scipy.io

from fixtures import formats
from fixtures.events import assert_same, make
from tonicdp.errors import CorruptFileError
from tonicdp.io import decode_events
from tonicdp.io.tables.segment_table import segment_table

N = np.arange(40)
T = 2_000 + 150_125 * N
X = 10 + N % 7
Y = 20 + N % 5
P = N % 2
EVENTS = make(T, X, Y, P)
UNIX_US = 1_700_000_000 * 10**6
UNIX_EVENTS = make(T + UNIX_US, X, Y, P)
WITHOUT_Y = make(T, X, None, P)
EARLY_EVENTS = make(N // 10, X, Y, P)
FROM_A_SECOND_ON = make(1_001_000 + 1_000 * N, X, Y, P)
FROM_A_MILLISECOND_ON = make(1_001 + N, X, Y, P)
THREE_DECIMALS = [f"1.{n + 1:03}" for n in N]
SEGMENT_COLUMNS = ("file", "start", "end", "label")


def text(*columns, head=""):
    rows = (",".join(map(str, row)) + "\n" for row in zip(*columns, strict=True))
    return "text", (head + "".join(rows)).encode()


def npy(*columns):
    return "npy", formats.npy(np.column_stack(columns))


def npz(*unnamed, **named):
    return "npz", formats.saved(np.savez, *unnamed, **named)


def mat(**variables):
    return "mat", formats.saved(scipy.io.savemat, variables)


def hdf5(**arrays):
    def save(target):
        with h5py.File(target, "w") as file:
            file.update(arrays)

    return "hdf5", formats.saved(save)


def in_each_container(name, cause, events, **arrays):
    files = [text(*arrays.values(), head=",".join(arrays) + "\n"), npz(**arrays), mat(**arrays), hdf5(**arrays)]
    return [pytest.param(file, cause, events, {}, id=f"{name}, {file[0]}") for file in files]


def case(file, cause, events=EVENTS, **options):
    return pytest.param(file, cause, events, options, id=f"{cause}, {file[0]}")


TABLE = np.column_stack([T, X, Y, P])
WIDE_TABLE = np.column_stack([X, Y, P, T, N / 4])
CASES = [
    *in_each_container("milliseconds", "no step below", EVENTS, t=T / 1_000, x=X, y=Y, p=P),
    *in_each_container("fractions of µs", "no step below", EVENTS, t=T + 0.25, x=X, y=Y, p=P),
    *in_each_container("Unix ns", "beyond any date", UNIX_EVENTS, t=(T + UNIX_US) * 1_000, x=X, y=Y, p=P),
    *in_each_container("Unix µs", "beyond any date", UNIX_EVENTS, t=T + UNIX_US + 0.25, x=X, y=Y, p=P),
    *in_each_container("Unix ms", "beyond any date", UNIX_EVENTS, t=(T + UNIX_US) / 1_000, x=X, y=Y, p=P),
    *in_each_container("two times", "could each be t", EVENTS, p=P, t=T, timestamp=N, x=X, y=Y),
    *in_each_container("a label", "is y", WITHOUT_Y, label=N, p=P, t=T, x=X),
    case(npy(X, Y, P, T / 1_000), "no step below"),
    case(hdf5(events=TABLE / [1_000, 1, 1, 1]), "no step below"),
    case(
        hdf5(**{"events/t": (T + UNIX_US) * 1_000, "events/x": X, "events/y": Y, "events/p": P}),
        "beyond any date",
        UNIX_EVENTS,
    ),
    case(text(T, X, Y, P, head="t (ticks),x,y,p\n"), "unit of time is unknown"),
    case(text(THREE_DECIMALS, X, Y, P), "decimals or thousands", FROM_A_SECOND_ON),
    case(text(THREE_DECIMALS, X, Y, P, head="t_ms,x,y,p\n"), "decimals or thousands", FROM_A_MILLISECOND_ON),
    case(text(T, X, Y, P, N * 0 + 1, head="#!events.txt\n"), "more than 4 values"),
    case(text(N, X, Y, P, T, head=",0,1,2,3\n"), "more than 4 values"),
    case(text(X, Y, T, P, head="Var1,Var2,Var3,Var4\n"), "neither an event nor a header"),
    case(npy(*WIDE_TABLE.T), "5 columns without names"),
    case(("npy", formats.npy(WIDE_TABLE.T)), "5 columns without names"),
    case(npz(flow=WIDE_TABLE, size=[64, 64]), "5 columns without names"),
    case(mat(flow=WIDE_TABLE, size=[64, 64]), "5 columns without names"),
    case(hdf5(events=WIDE_TABLE), "5 columns without names"),
    case(npz(X, Y, T, P, N), "no events by name"),
    case(text(X, Y, N // 10, P), "looks like the time", EARLY_EVENTS),
    case(npy(X, Y, N // 10, P), "looks like the time", EARLY_EVENTS),
    case(text(X, Y, N * 0 + 1, T), "orders that fit", make(T, X, Y, 1)),
    case(npy(X, Y, N * 0 + 1, T), "orders that fit", make(T, X, Y, 1)),
    case(npz(left=TABLE, right=TABLE), "each hold events"),
    case(mat(left=TABLE, right=TABLE), "each hold events"),
    case(npz(left=TABLE), "no events under", group="right"),
]


def suggestions_in(message):
    """Return each argument that a message suggests: "a='b' or 'c'" is two, and so is "group=... one of ['b', 'c']"."""
    found = []
    for name, values in re.findall(r"""(time_unit|columns|group)=((?:['"][^'"]+['"](?:, | or )?)+)""", message):
        found += [{name: value} for value in re.findall(r"""['"]([^'"]+)['"]""", values)]
    listed = re.search(r"Pass one of \[(.*)]", message)
    if listed:
        return [{"group": value} for value in re.findall(r"'([^']+)'", listed[1])]
    return found


@pytest.mark.parametrize(("file", "cause", "events", "options"), CASES)
def test_an_argument_that_an_error_suggests_reads_the_events(file, cause, events, options):
    format, data = file
    with pytest.raises(CorruptFileError, match=cause) as refusal:
        decode_events(data, format=format, **options)
    results = []
    for suggestion in suggestions_in(str(refusal.value)):
        try:
            results.append(decode_events(data, format=format, **suggestion))
        except CorruptFileError:
            assert "time_unit" in suggestion  # The units are a list to choose from, but each order has to fit.
    right = [result for result in results if result.tolist() == events.tolist()]
    assert right, refusal.value
    assert_same(right[0], events)


@pytest.mark.parametrize(
    ("table", "cause", "edges"),
    [
        ("file,start,end,label\na,1.250,2.500,wave\n", "decimals or thousands", [1_250_000, 2_500_000]),
        ("file;start_ms;end_ms;label\na;1,250;2,500;wave\n", "decimals or thousands", [1_250, 2_500]),
        ("file,start,end,label\na,1,3,wave\n", "no segment would last", [1_000_000, 3_000_000]),
        ("file,start (ticks),end (ticks),label\na,10000,30000,wave\n", "unit of time is unknown", [10_000, 30_000]),
    ],
)
def test_a_unit_that_an_error_suggests_reads_the_segments(table, cause, edges):
    with pytest.raises(CorruptFileError, match=cause) as refusal:
        segment_table(table.encode(), SEGMENT_COLUMNS, None)
    units = [suggestion["time_unit"] for suggestion in suggestions_in(str(refusal.value))]
    assert [edges] in [segment_table(table.encode(), SEGMENT_COLUMNS, unit).edges.tolist() for unit in units]


def test_naming_a_column_of_segments_reads_them():
    table = b"file,start,end,gesture\na,0.5,1,wave\n"
    with pytest.raises(CorruptFileError, match="label="):
        segment_table(table, SEGMENT_COLUMNS, None)
    assert segment_table(table, ("file", "start", "end", "gesture"), None).labels == ["wave"]


@pytest.mark.parametrize(
    "file", [text(T, X, Y, head="t,x,y\n"), text(T, X, Y, Y, head="t,x,y,p\n"), npy(T, X, Y, Y, Y)]
)
def test_no_order_is_suggested_where_none_fits(file):
    format, data = file
    with pytest.raises(CorruptFileError) as refusal:
        decode_events(data, format=format)
    assert suggestions_in(str(refusal.value)) == []
