from collections import namedtuple

import numpy as np
import pytest
import torch

from fixtures.events import make
from tonicdp import EventBatch, collate
from tonicdp.batch import Labels, Rows
from tonicdp.loading.collation.collator import Collator, checked_layout
from tonicdp.transforms import Drawing

RAGGED = [(np.int16([[1, 2]]), 3), (np.int16([[3, 4], [5, 6]]), 4)]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.uint8, None])
@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_padding_goes_at_the_end(dtype, convert):
    samples = [(convert(data), label) for data, label in RAGGED]
    x, y, lengths = collate(samples, dtype=dtype, with_lengths=True)
    assert (x.dtype, y.dtype) == (dtype or torch.int16, torch.int64)
    assert (x.tolist(), y.tolist(), lengths.tolist()) == ([[[1, 2], [0, 0]], [[3, 4], [5, 6]]], [3, 4], [1, 2])
    time_first = collate(samples, dtype=dtype, batch_first=False)[0]
    assert time_first.is_contiguous()
    assert time_first.tolist() == [[[1, 2], [3, 4]], [[0, 0], [5, 6]]]


@pytest.mark.parametrize("members", [None, 2])
@pytest.mark.parametrize("with_lengths", [False, True])
@pytest.mark.parametrize("options", [{}, {"batch_first": False, "pad_value": float("nan"), "pad_to_multiple": 3}])
def test_an_array_of_labels_gives_the_batch_that_its_samples_do(members, with_lengths, options):
    labels = np.array([3, 4])
    rows = Rows(Drawing.of(np.concatenate([data for data, _ in RAGGED]), [1, 2]), Labels(labels))
    collator = Collator(checked_layout(**options), with_lengths, members=members)
    batch = collator(rows)
    assert type(batch) is tuple and not np.shares_memory(batch[1].numpy(), labels)
    torch.testing.assert_close(batch, collator(Rows(RAGGED)), rtol=0, atol=0, equal_nan=True)
    with pytest.raises(ValueError, match="target_pad_value has no effect"):
        Collator(checked_layout(target_pad_value=0))(rows)


def test_targets_of_every_kind():
    pair = namedtuple("pair", "left right")
    target = {
        "text": "cat",
        "hot": np.eye(3)[1],
        "weight": 0.5,
        "pair": pair(1, None),
        "list": [1, 2],
        "0d": np.array(2),
    }
    _, joined = collate([(np.zeros(1), target)] * 2)
    assert joined["text"] == ["cat", "cat"]
    assert (joined["hot"].shape, joined["hot"].dtype, joined["weight"].dtype) == ((2, 3), torch.float64, torch.float64)
    assert (joined["pair"].left.tolist(), joined["pair"].right) == ([1, 1], [None, None])
    assert (joined["list"].tolist(), joined["0d"].tolist()) == ([[1, 2]] * 2, [2, 2])


def test_events_keep_exact_times():
    batch, _, lengths = collate([(make([2**24 + 1]), 0), (make([1, 2]), 1)], with_lengths=True)
    assert isinstance(batch, EventBatch)
    assert (batch.t.tolist(), lengths.tolist()) == ([2**24 + 1, 1, 2], [1, 2])
    assert collate([torch.tensor([2**24 + 1])]).tolist() == [[2**24 + 1]]


def test_sparse_samples_stay_sparse_and_untouched():
    samples = [torch.from_numpy(data).to_sparse() for data, _ in RAGGED]
    batch = collate(samples)
    assert batch.is_sparse
    assert batch.to_dense().tolist() == [[[1, 2], [0, 0]], [[3, 4], [5, 6]]]
    assert samples[0].shape == (1, 2)


@pytest.mark.parametrize(
    "samples",
    [
        [np.zeros((1, 2)), np.zeros((1, 3))],
        [np.zeros(2), make([1])[0]],
        [make([1]), np.zeros(2)],
        [(1, 2), (1, 2, 3)],
        [(1, 2), (1, "two")],
        [{"a": 1}, {"b": 1}],
    ],
)
def test_samples_that_do_not_match(samples):
    with pytest.raises(ValueError, match="sample 1 of the batch has.*where sample 0"):
        collate(samples)


def test_values_never_wrap():
    with pytest.raises(ValueError, match="sample 0.*wider dtype"):
        collate([np.int16([300])], dtype=torch.uint8)
