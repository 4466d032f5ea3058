import numpy as np
import pytest
import torch
from torchdata import nodes

from tonicdp.nodes import Header, Stack


class Epochs:
    """A sampler whose values tell its epoch."""

    def __init__(self, length):
        self.length, self.epoch = length, 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        return iter(range(100 * self.epoch, 100 * self.epoch + self.length))


def stack_of(*sources, **options):
    return Stack(*map(nodes.IterableWrapper, sources), **options)


def values(loader):
    return [item.tolist() for item in loader]


def test_structures_are_stacked_leaf_by_leaf_and_frames_padded():
    items = [({"x": np.ones((n, 2)), "name": f"n{n}"}, torch.tensor(n)) for n in (1, 2)]
    data, labels = next(stack_of(items[:1], items[1:]))
    assert data["x"].tolist() == [[[1, 1], [0, 0]], [[1, 1], [1, 1]]]
    assert (data["name"], labels.tolist()) == (["n1", "n2"], [1, 2])


def test_it_stays_exhausted_until_it_is_reset():
    node = stack_of([1, 2], [3, 4], strict=True)
    assert values(node) == [[1, 3], [2, 4]]
    assert values(node) == []
    node.reset()
    assert values(node) == [[1, 3], [2, 4]]


@pytest.mark.parametrize("lengths", [(2, 3), (3, 2), (0, 2)])
def test_uneven_sources_end_with_the_shortest_and_keep_their_epochs_in_step(lengths):
    loader = nodes.Loader(Stack(*(nodes.SamplerWrapper(Epochs(n)) for n in lengths)))
    for first in 0, 100, 200:
        assert values(loader) == [[first + step] * 2 for step in range(min(lengths))]
    with pytest.raises(ValueError, match=rf"sources \[{np.argmin(lengths)}\] ended"):
        values(stack_of(*map(range, lengths), strict=True))


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ((1, 2), (1, 2, 3), "2 items in source 0, but 3 items in source 1"),
        ({"a": (1, 2)}, {"a": (1, "b")}, r"item\['a'\]\[1\] is numbers"),
        ({"a": 1}, {"b": 1}, "a dict of"),
        (np.ones(3), np.ones(4), "one batch size"),
        (np.ones((2, 2, 3)), np.ones((2, 2, 4)), "one sensor size"),
    ],
)
def test_mismatched_items_are_explained(first, second, message):
    with pytest.raises(ValueError, match=message):
        next(stack_of([first], [second]))


def test_an_error_in_a_source_arrives_with_the_sources_number():
    node = Stack(nodes.IterableWrapper([1, 2]), nodes.Mapper(nodes.IterableWrapper([1, 0]), lambda n: 1 // n))
    assert next(node).tolist() == [1, 1]
    with pytest.raises(ZeroDivisionError, match="source 1 of Stack"):
        next(node)


def test_bad_sources_and_states_are_refused():
    node = nodes.IterableWrapper([1])
    for sources, error in ((), ValueError), ((node, node), ValueError), (([1],), TypeError):
        with pytest.raises(error):
            Stack(*sources)
    with pytest.raises(ValueError, match="Stack of 1 sources"):
        stack_of([1], [2]).reset(stack_of([1]).state_dict())
    with pytest.raises(ValueError, match="format version 2"):
        Header(node, 1).reset({"version": 2})


@pytest.mark.parametrize("limit", [2, 9])
@pytest.mark.parametrize("steps", range(4))
def test_a_pipeline_of_nodes_resumes_anywhere(steps, limit):
    def member(shift):
        batches = nodes.Batcher(nodes.SamplerWrapper(Epochs(6)), 2)
        return nodes.ParallelMapper(batches, lambda batch: torch.tensor(batch) + shift, num_workers=1)

    first, second = (nodes.Loader(Header(Stack(member(0), member(10)), limit)) for _ in range(2))
    starts = [epoch + step for epoch in (0, 100, 200) for step in (0, 2, 4)[:limit]]
    wanted = [[[n, n + 1], [n + 10, n + 11]] for n in starts]
    seen = values(first)
    items = iter(first)
    seen += values(next(items) for _ in range(min(steps, limit)))
    second.load_state_dict(first.state_dict())
    while len(seen) < len(wanted):
        seen += values(second)
    assert seen == wanted


def test_a_short_batch_is_not_padded_with_targets_of_zeros():
    sources = (nodes.IterableWrapper([(torch.ones(size, 3), torch.ones(size, 10))]) for size in (2, 4))
    with pytest.raises(ValueError, match="one batch size"):
        list(nodes.Loader(Stack(*sources)))
