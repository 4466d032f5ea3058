import io
import operator

import pytest
import torch
from torch.utils.data import BatchSampler, RandomSampler, WeightedRandomSampler
from torchdata import nodes
from torchdata.stateful_dataloader import StatefulDataLoader

from fixtures.functions import Numbers, listed, position_of
from tonicdp import Loader, stacked_batch_loader
from tonicdp.transforms import DropEvent, SliceByEventCount

LOADERS = {
    "plain": lambda data, **more: Loader(data, 4, shuffle=True, **more),
    "even": lambda data, **more: Loader(data, 4, shuffle=True, drop_last=True, **more),
    "one rank": lambda data, **more: Loader(data, 3, shuffle=True, seed=5, shard=(1, 2), **more),
    "sampler": lambda data, **more: Loader(data, 4, sampler=WeightedRandomSampler(range(1, 15), 10), **more),
    "batches": lambda data, **more: Loader(data, batch_sampler=BatchSampler(RandomSampler(data), 5, False), **more),
    "stacked": lambda data, **more: stacked_batch_loader(data, 3, 4, subset_size=9, replacement=True, **more),
}


def through_a_file(state):
    file = io.BytesIO()
    torch.save(state, file)
    file.seek(0)
    return torch.load(file, weights_only=True)


@pytest.mark.parametrize("build", LOADERS.values(), ids=LOADERS)
def test_resuming_at_every_step_repeats_the_rest_and_decodes_only_that(build):
    torch.manual_seed(1)
    loader, epochs, states = build(Numbers(14), num_workers=2), [], {}
    for epoch in range(4):
        epochs.append([])
        states[epoch, 0] = loader.state_dict()
        for step, batch in enumerate(loader, 1):
            epochs[epoch] += listed([batch])
            states[epoch, step] = loader.state_dict()
    assert epochs[1] != epochs[2]

    for (epoch, step), state in states.items():
        if epoch in (1, 2):
            torch.manual_seed(100 + step)
            data = Numbers(14)
            resumed = build(data, num_workers=step % 2 * 3)
            resumed.load_state_dict(through_a_file(state))
            rest = epochs[epoch][step:]
            assert listed(resumed) == rest
            assert sorted(data.read) == sorted(i for ids, _ in rest for i in torch.tensor(ids).flatten().tolist())
            assert listed(resumed) == epochs[epoch + 1]


@pytest.mark.parametrize(
    ("other", "reason"),
    [
        (Loader(range(11), 4), "dataset length.* was 10 and is 11"),
        (Loader(range(11), 5), r"settings: the dataset length \(length\) was 10 and is 11\. Build"),
        (Loader(range(10), 4, shuffle=True, seed=0, shard=(0, 2)), "shuffle was False and is True"),
        (stacked_batch_loader(range(10), 2, 4), "ncopies was None and is 2"),
    ],
)
def test_the_state_of_another_loader_is_refused(other, reason):
    with pytest.raises(ValueError, match=reason):
        other.load_state_dict(Loader(range(10), 4).state_dict())


@pytest.mark.parametrize("state", [{}, None, Loader(range(10), 4).state_dict() | {"version": 99}])
def test_what_is_no_state_of_this_release_is_refused(state):
    with pytest.raises(ValueError, match="not a loader's state|Upgrade"):
        Loader(range(10), 4).load_state_dict(state)


def test_a_stored_state_of_format_1_keeps_its_meaning():
    state = {"version": 1, "seed": 7, "epoch": 2, "step": 1, "length": 10, "batch_size": 4, "shuffle": True}
    state |= {"drop_last": False, "exactly_once": False, "member": 0, "world_size": 1}
    loader = Loader(range(10), 4, shuffle=True)
    loader.load_state_dict(state)
    assert [batch.tolist() for batch in loader] == [[0, 2, 3, 6], [5, 8]]


def test_a_stored_state_of_format_2_keeps_its_meaning():
    """The state, and the batches that follow it, are those of release 0.2.0."""
    state = {"version": 2, "seed": 11, "epoch": 4, "step": 1, "length": 10, "batch_size": 3, "shuffle": True}
    state |= {"drop_last": False, "exactly_once": False, "member": 0, "world_size": 2}
    loader = Loader(range(10), 3, shuffle=True, shard=(1, 2))
    loader.load_state_dict(state)
    assert [batch.tolist() for batch in loader] == [[3, 5]]
    assert [batch.tolist() for batch in loader] == [[9, 2, 1], [3, 6]]


@pytest.mark.parametrize("step", [1, 63, 64, 65, 129])
def test_a_long_epoch_resumes_with_the_same_draws_at_any_batch_size(step):
    def samples(batches):
        return [pair for indices, draws in listed(batches) for pair in zip(indices, draws, strict=True)]

    whole = samples(Loader(Numbers(300), 300, shuffle=True, seed=0))
    loader = Loader(Numbers(300), 2, shuffle=True, seed=0)
    loader.load_state_dict(loader.state_dict() | {"step": step})
    assert samples(loader) == whole[2 * step :]
    assert len({draw for _, draw in whole}) == 300


def test_set_epoch_keeps_a_checkpoint_of_that_epoch():
    first, second = (Loader(range(10), 4, shuffle=True, seed=0) for _ in range(2))
    batches = iter(first)
    next(batches)
    second.load_state_dict(first.state_dict())
    second.set_epoch(0)
    assert listed(second) == listed(batches)


def test_a_framework_can_set_the_epoch_after_making_its_iterator():
    first, second = (Loader(range(10), 4, shuffle=True, seed=0) for _ in range(2))
    batches = iter(second)
    second.sampler.set_epoch(1)
    assert listed(batches) == [listed(first), listed(first)][1]


@pytest.mark.parametrize("steps", range(5))
def test_a_loader_resumes_as_a_node(steps):
    def build():
        return nodes.Loader(Loader(Numbers(14), 4, shuffle=True, seed=0).as_node())

    plain = Loader(Numbers(14), 4, shuffle=True, seed=0)
    wanted = listed(plain) + listed(plain) + listed(plain)
    first, second = build(), build()
    seen = listed(first)
    batches = iter(first)
    seen += listed(next(batches) for _ in range(steps))
    second.load_state_dict(through_a_file(first.state_dict()))
    while len(seen) < len(wanted):
        seen += listed(second)
    assert seen == wanted


@pytest.mark.filterwarnings("ignore:.*set_vital")
@pytest.mark.parametrize("workers", [0, 2])
def test_pipes_resume_under_torchdatas_loader(dataset, workers):
    def build():
        firsts = dataset.map(position_of, input_col=0).map(operator.itemgetter(0))
        return StatefulDataLoader(firsts, 4, shuffle=True, num_workers=workers)

    loader, resumed = build(), build()
    batches = iter(loader)
    seen = listed([next(batches), next(batches)])
    resumed.load_state_dict(loader.state_dict())
    rest = listed(resumed)
    assert rest == listed(batches)
    assert sorted(time for batch in seen + rest for time in batch) == list(range(23))


def test_a_state_of_format_1_is_refused_on_a_split_that_is_now_grouped(dataset):
    slices = dataset.slice(SliceByEventCount(50))

    def loader(**options):
        return Loader(slices.split([0.9, 0.1], stratify=True, **options)[0].map(DropEvent(0.1)), 4)

    grouped, by_sample = loader(), loader(by="sample")
    grouped.load_state_dict(grouped.state_dict())
    with pytest.raises(ValueError, match='by="sample"'):
        grouped.load_state_dict(grouped.state_dict() | {"version": 1})
    by_sample.load_state_dict(by_sample.state_dict() | {"version": 1, "epoch": 3})
    assert by_sample.epoch == 3


def pair_of_loaders():
    return [Loader(Numbers(12), 4, shuffle=True, seed=seed) for seed in (0, 1)]


def zipped_epoch(pair):
    return [listed(batches) for batches in zip(*pair, strict=False)]


@pytest.mark.parametrize("saved_at", [1, 2, 3, "after the loop"])
def test_zipped_loaders_resume_together(saved_at):
    unbroken, resumed, states, epoch = pair_of_loaders(), pair_of_loaders(), {}, []
    for step, batches in enumerate(zip(*unbroken, strict=False), 1):
        epoch.append(listed(batches))
        states[step] = [loader.state_dict() for loader in unbroken]
    states["after the loop"] = [loader.state_dict() for loader in unbroken]
    for loader, state in zip(resumed, states[saved_at], strict=True):
        loader.load_state_dict(state)
    if saved_at != "after the loop":
        assert zipped_epoch(resumed) == epoch[saved_at:]
    assert [loader.epoch for loader in resumed] == [1, 1]
    assert zipped_epoch(resumed) == zipped_epoch(unbroken) != []


def test_an_iterator_that_is_dropped_does_not_use_up_the_empty_rest_of_an_epoch():
    first, second = pair_of_loaders()
    states = [first.state_dict() for _ in first]
    second.load_state_dict(states[-1])
    second.set_epoch(0)
    iter(second)
    assert [len(list(second)), len(list(second))] == [0, 3]
