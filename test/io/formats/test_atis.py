import pytest

from fixtures import formats
from fixtures.events import assert_same, make, random_events
from tonicdp.errors import CorruptFileError
from tonicdp.io import decode_atis


@pytest.mark.parametrize("n", [0, 1, 500, 20_000])
def test_written_events_come_back(n):
    events = random_events(n, n, (256, 240, 2), 2**23)
    assert_same(decode_atis(formats.atis(events)), events)


def test_an_overflow_record_moves_the_clock():
    data = formats.atis(make([5, 0, 6, 0, 7], y=[1, 240, 2, 240, 3]))
    assert_same(decode_atis(data), make([5, 6 + 2**13, 7 + 2**14], y=[1, 2, 3]))


def test_file_order_is_kept_unless_asked():
    data = formats.atis(make([9, 5, 5], x=[0, 1, 2]))
    assert decode_atis(data)["x"].tolist() == [0, 1, 2]
    assert decode_atis(data, sort=True)["x"].tolist() == [1, 2, 0]


def test_a_partial_record_is_an_error():
    with pytest.raises(CorruptFileError, match="multiple of 5"):
        decode_atis(bytes(7))
