import pytest
from torch.utils.data.datapipes import iter as iterable
from torch.utils.data.datapipes.map import SequenceWrapper

from fixtures.events import assert_same
from fixtures.functions import Listed
from tonicdp import MultiDataset
from tonicdp.graph import find_dp, find_dps, insert_dp, list_dps, remove_dp, replace_dp
from tonicdp.pipes import FileReader, Index, Mapper, ZipArchiveLoader
from tonicdp.transforms import CenterCrop, Denoise, ToFrame


def double(number):
    return 2 * number


def successor(number):
    return number + 1


@pytest.mark.parametrize("wrap", [Listed, SequenceWrapper, iterable.IterableWrapper])
def test_edits_at_the_head_the_middle_and_the_tail(wrap):
    head = wrap([1, 2])
    middle = head.map(double)
    tail = middle.map(str)
    assert list_dps(tail) == [tail, middle, head]
    for edited, expected in [
        (insert_dp(tail, head, lambda pipe: pipe.map(successor)), ["4", "6"]),
        (insert_dp(tail, middle, lambda pipe: pipe.map(successor).map(double).map(successor)), ["7", "11"]),
        (insert_dp(tail, tail, lambda pipe: pipe.map(double)), ["22", "44"]),
        (replace_dp(tail, head, wrap([5])), ["10"]),
        (replace_dp(tail, middle, middle.map(successor)), ["3", "5"]),
        (replace_dp(tail, [middle, tail], lambda pipe: pipe.map(successor)), [2, 3]),
        (remove_dp(tail, middle), ["1", "2"]),
        (remove_dp(tail, tail), [2, 4]),
        (remove_dp(tail, [tail, middle]), [1, 2]),
        (tail, ["2", "4"]),
    ]:
        assert list(edited) == expected


def test_a_branch_used_twice_stays_one():
    shared = Listed([1, 2]).map(double)
    multi = MultiDataset(shared, shared.map(successor))
    longer = replace_dp(multi, shared.source, Listed([1, 2, 3]))
    assert (list(longer), longer.offsets, list(multi)) == ([2, 4, 6, 3, 5, 7], (0, 3, 6), [2, 4, 3, 5])
    assert len(list_dps(longer)) == 4


def test_torchs_forks_and_shufflers():
    source = iterable.IterableWrapper([1, 2])
    left, right = source.fork(2)
    both = left.zip(right.map(double))
    assert list(insert_dp(both, source, lambda pipe: pipe.map(successor))) == [(2, 4), (3, 6)]
    assert list(both) == [(1, 2), (2, 4)]
    shuffled = (source := SequenceWrapper([1, 2])).shuffle()
    assert sorted(replace_dp(shuffled, source, SequenceWrapper([7, 8, 9]))) == [7, 8, 9]


def test_inside_a_dataset_the_index_and_what_follows_are_rebuilt(dataset, recordings, tmp_path):
    chain = dataset.map(lambda label: label + 1, 1).filter(lambda label: label % 2, 1).cache(tmp_path)
    before = chain.targets.tolist()
    edited = insert_dp(
        chain, find_dp(chain, ZipArchiveLoader), lambda pipe: pipe.filter(lambda file: "/2/" in file.name)
    )
    kept = [events for name, events in recordings.items() if "/2/" in name]
    assert edited.targets.tolist() == [3] * len(kept) and chain.targets.tolist() == before
    for (events, _), written in zip(edited, kept, strict=True):
        assert_same(events, written)


def test_denoise_before_cached_frames(dataset, tmp_path):
    chain = dataset.map(ToFrame((34, 34, 2), n_time_bins=1)).cache(tmp_path)
    edited = insert_dp(chain, find_dp(chain, ToFrame).source, lambda pipe: pipe.map(Denoise(9_000)))
    assert edited[1][0].sum() == len(Denoise(9_000)(dataset[1][0])) < chain[1][0].sum() == len(dataset[1][0])


def test_the_sensor_follows_an_edit_inside_a_dataset(dataset):
    edited = insert_dp(dataset, dataset.source, lambda pipe: pipe.map(CenterCrop((34, 34, 2), 17)))
    assert (edited.shuffle().sensor_size, dataset.shuffle().sensor_size) == ((17, 17, 2), (34, 34, 2))


def test_errors(dataset):
    chain = dataset.map(Denoise(5))
    assert len(find_dps(chain, Mapper)) == 2
    for edit, cause in [
        (lambda: find_dp(chain, ToFrame), "no ToFrame.*Denoise"),
        (lambda: find_dp(chain, Mapper), "2 of Mapper"),
        (lambda: remove_dp(chain, dataset.map(Denoise(5))), "not in the chain"),
        (lambda: remove_dp(chain, list_dps(chain)[-1]), "is a source"),
        (lambda: remove_dp(multi := MultiDataset(chain, dataset), multi), "joins 2"),
        (lambda: remove_dp(chain, [chain, find_dp(chain, FileReader)]), "does not directly follow"),
        (lambda: remove_dp(chain, find_dp(chain, Index)), "needs indexing"),
        (lambda: insert_dp(chain, dataset, lambda pipe: None), "must be a pipe"),
    ]:
        with pytest.raises((ValueError, TypeError), match=cause):
            edit()
