"""What a loader is asked for is done, refused or warned about, and a run is what it seems."""

import inspect
import pickle
import random
import warnings

import numpy as np
import pytest
import torch
from torchdata import nodes

import tonicdp
from fixtures.functions import Listed, Numbers, listed
from tonicdp.datasets import SyntheticNMNIST
from tonicdp.errors import LimitError
from tonicdp.loading.ensemble import stacked_batch_loader
from tonicdp.loading.loader import Loader
from tonicdp.loading.order import mixing
from tonicdp.loading.order.mixing import MultiDatasetBatchSampler, MultiDatasetSampler
from tonicdp.pipes import Mapper
from tonicdp.pipes.ops.multi import MultiDataset
from tonicdp.transforms import Compose, ToFrame

FRAMES = [(np.ones((5, 3), np.float32), 0)] * 2
GLOBAL_DRAWS = {"torch": lambda: torch.rand(()).item(), "numpy": lambda: np.random.rand(), "random": random.random}


@pytest.mark.parametrize(
    "argument",
    [
        {"batch_first": False},
        {"with_lengths": True},
        {"dtype": torch.float16},
        {"dtype": torch.float32},
        {"pad_value": -1},
        {"pad_to_multiple": 4},
        {"target_pad_value": 0},
        {"step_targets": True},
    ],
    ids=str,
)
def test_an_argument_that_a_collate_fn_overrides_is_refused(argument):
    with pytest.raises(ValueError, match=f"{next(iter(argument))} has no effect"):
        Loader(FRAMES, 2, collate_fn=tonicdp.collate, **argument)


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        ({"batch_sampler": [[0, 1]], "batch_size": 2}, "batch_size has no effect"),
        ({"batch_sampler": [[0, 1]], "drop_last": True}, "Leave out drop_last"),
        ({"batch_sampler": [[0, 1]], "random_rows": 1}, "needs sequential"),
        ({"sampler": torch.utils.data.DistributedSampler(FRAMES, 3, 0), "exactly_once": True}, "Leave out the sampler"),
    ],
)
def test_an_argument_that_a_sampler_overrides_is_refused(arguments, remedy):
    with pytest.raises(ValueError, match=remedy):
        Loader(FRAMES, **arguments)


def test_a_context_for_threads_is_warned_about():
    with pytest.warns(UserWarning, match="no effect"):
        Loader(FRAMES, 2, multiprocessing_context="spawn")


def test_assigning_an_argument_takes_effect_or_is_refused():
    class Counting(Loader):
        def count(self):
            return len(self)

    take_effect = {"num_workers", "method", "persistent_workers", "device", "batch_transform"}
    for name in inspect.signature(Loader).parameters.keys() - take_effect:
        for loader in Loader(FRAMES), Counting(FRAMES):
            with pytest.raises(AttributeError):
                setattr(loader, name, None)


def test_a_device_can_be_assigned(dataset):
    loader = Loader(dataset.map(ToFrame(n_time_bins=2)), 2, device="meta")
    loader.device = None
    assert next(iter(loader))[0].is_cpu
    loader.device = "meta"
    assert next(iter(loader))[0].is_meta


@pytest.mark.parametrize("workers", [{}, {"num_workers": 1, "method": "process", "persistent_workers": True}])
def test_a_loader_follows_a_dataset_that_grows_or_shrinks(workers):
    pool = torch.utils.data.Subset(range(20), [0, 1, 2])
    loader = Loader(pool, 4, shuffle=True, seed=0, **workers)
    for length in 3, 10, 5:
        pool.indices = list(range(length))
        assert (len(loader), len(loader.sampler)) == (-(-length // 4), length)
        assert loader.state_dict()["length"] == length
        assert sorted(torch.cat(list(loader)).tolist()) == list(range(length))
    loader.close()


def test_an_order_that_rests_on_the_old_length_refuses_a_new_one():
    windows = Labelled(slow=SLOW)
    loaders = [Loader(windows, sequential=True), stacked_batch_loader(windows, 2, 2)]
    resumed = Loader(windows)
    resumed.load_state_dict(resumed.state_dict() | {"step": 2})
    windows.samples.append("slow")
    for loader in loaders:
        with pytest.raises(ValueError, match="6 samples now.*new loader"):
            list(loader)
    with pytest.raises(ValueError, match=r"set_epoch\(1\)"):
        list(resumed)
    resumed.set_epoch(1)
    assert len(list(resumed)) == 6


@pytest.mark.parametrize("draw", GLOBAL_DRAWS.values(), ids=GLOBAL_DRAWS)
def test_a_global_draw_in_a_worker_thread_is_warned_about(draw):
    with pytest.warns(UserWarning, match=r"tonicdp\.rng"):
        list(Loader(Mapper(range(8), lambda _: draw()), 2, num_workers=2))


def test_the_global_generators_are_watched_only_around_a_users_code(dataset, monkeypatch):
    looks = []
    monkeypatch.setattr("tonicdp.loading.workers.manager.global_states", lambda: looks.append(1) or "unchanged")
    frames = dataset.map(tonicdp.transforms.DropEvent(0.1)).map(ToFrame(n_time_bins=2))
    assert len(list(Loader(frames, 8, num_workers=1))) == 3 and not looks
    assert list(Loader(frames, 8, num_workers=1, collate_fn=len)) == [8, 8, 7] and looks


def test_the_training_steps_own_draws_are_not_taken_for_a_workers():
    with warnings.catch_warnings(action="error"):
        steps = [[draw() for draw in GLOBAL_DRAWS.values()] for _ in Loader(Numbers(20), 2, num_workers=2)]
    assert len(steps) == 10


class Shuffled:
    def __init__(self, draw):
        self.draw = draw

    def __len__(self):
        return 50

    def __iter__(self):
        return iter(sorted(range(50), key=lambda _: self.draw()))


@pytest.mark.parametrize("draw", [*GLOBAL_DRAWS.values(), lambda: tonicdp.rng().random()])
def test_ranks_share_out_one_sequence_whichever_generator_a_sampler_uses(draw):
    seen = []
    for rank in range(3):
        for seed in torch.manual_seed, np.random.seed, random.seed:
            seed(rank)
        loader = Loader(range(50), 4, sampler=Shuffled(draw), seed=0, shard=(rank, 3), exactly_once=True)
        seen += torch.cat(list(loader)).tolist()
        assert np.random.rand() == np.random.RandomState(rank).rand()
    assert sorted(seen) == list(range(50))


def test_alone_a_sampler_keeps_following_numpys_seed_and_is_warned_about():
    np.random.seed(3)
    with pytest.warns(UserWarning, match="does not follow the loader's seed"):
        (order,) = Loader(range(50), 50, sampler=Shuffled(np.random.rand), seed=0)
    assert order.tolist() == np.argsort(np.random.RandomState(3).rand(50)).tolist()


@pytest.mark.parametrize(
    "loader",
    [
        Loader(range(11), 4, shuffle=True, seed=0, shard=(1, 2)),
        Loader(range(11), 4, drop_last=True),
        Loader(range(11), 2, sampler=[4, 2, 0]),
        Loader(range(11), batch_sampler=[[1], [5, 3]]),
        stacked_batch_loader(range(11), 2, 3, subset_size=7),
    ],
)
def test_the_sampler_lists_the_indices_of_the_next_pass(loader):
    loader.sampler.set_epoch(3)
    indices, length = list(loader.sampler), len(loader.sampler)
    assert indices == [index for batch in loader for index in batch.flatten().tolist()]
    assert (length, loader.epoch) == (len(indices), 4)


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


@pytest.mark.parametrize("seed", [None, 1])
def test_members_that_were_named_cannot_change_in_a_resume(seed):
    saved = stacked_batch_loader(range(20), 2, 5, subset_size=10, seed=0)
    bags = stacked_batch_loader(range(20), 2, 5, subset_size=10, seed=seed)
    bags.out_of_bag(0)
    with pytest.raises(ValueError, match="Pass seed=0"):
        bags.load_state_dict(saved.state_dict())

    bags = stacked_batch_loader(range(20), 2, 5, subset_size=10, seed=seed)
    bags.as_node().reset(saved.state_dict())
    with pytest.raises(ValueError, match="Pass seed=0"):
        bags.out_of_bag(0)
    bags.load_state_dict(saved.state_dict())
    assert bags.out_of_bag(0).tolist() == saved.out_of_bag(0).tolist()


def test_more_members_than_the_limit_are_refused():
    with pytest.raises(LimitError, match="100,000"):
        stacked_batch_loader(range(20), 10**9, 5)


@pytest.mark.parametrize("argument", ["sampler", "batch_sampler"])
def test_the_first_batch_shuffles_only_the_laps_that_it_reaches(monkeypatch, argument):
    shuffles, permutation = [], mixing.permutation
    monkeypatch.setattr(mixing, "permutation", lambda *key: shuffles.append(key) or permutation(*key))
    mix = MultiDataset(range(1_000), range(2), output_strict=False)
    if argument == "sampler":
        loader = Loader(mix, 8, sampler=MultiDatasetSampler(mix, (1, 7), num_samples=80_000))
    else:
        loader = Loader(mix, batch_sampler=MultiDatasetBatchSampler(mix, 8, (1, 7), num_batches=10_000))
    assert len(next(iter(nodes.Loader(loader.as_node())))) == 8
    assert len(shuffles) <= 6


class Labelled(Listed):
    """Windows of 50 µs that end at each sequence's label times."""

    def __init__(self, **times):
        super().__init__([name for name, ends in times.items() for _ in ends])
        self.ends = np.concatenate(list(times.values()))

    @property
    def metadata(self):
        return {"sequence": np.array(self.samples), "start_us": self.ends - 50, "end_us": self.ends}


SLOW, FAST = [1_000, 2_000, 3_000, 4_000, 9_000], range(100, 2_000, 100)


def test_a_sequences_resets_do_not_depend_on_its_neighbours():
    for pipe in Labelled(slow=SLOW), Labelled(fast=FAST, slow=SLOW):
        begins = [flags.item() for name, flags in Loader(pipe, sequential=True) if name == "slow"]
        assert begins == [True, False, False, False, True]


def test_a_checkpoint_that_pooled_the_steps_resumes_as_it_ran():
    loader = Loader(Labelled(fast=FAST, slow=SLOW), sequential=True)
    with pytest.warns(UserWarning, match="all sequences together"):
        loader.load_state_dict(loader.state_dict() | {"starts": 6, "step": 19})
    assert [flags.item() for _, flags in loader] == [True] * 5


@pytest.mark.parametrize("draw", [lambda: tonicdp.rng().random(), np.random.rand], ids=["own", "global"])
def test_a_transform_that_draws_for_only_some_samples_is_not_frozen_in_memory(tmp_path, draw):
    digits = SyntheticNMNIST(tmp_path, n_samples=10)
    probed = {len(digits[index][0]) for index in (0, 5, 9)}
    shorten = lambda events: events if len(events) in probed else events[: int(draw() * 999)]  # noqa: E731
    transform = Compose([shorten, ToFrame((34, 34, 2), n_event_bins=1)])
    data = tonicdp.DataModule(SyntheticNMNIST, tmp_path, transform=transform, n_samples=10)
    loader = data.get_in_memory_dataloader(10, shuffle=False, to_device=True)
    (one, _), (other, _) = *loader, *loader
    assert not torch.equal(one, other)


def test_a_lambda_that_cannot_reach_a_spawned_worker_is_explained():
    loader = Loader(
        Mapper(range(4), lambda index: index), num_workers=1, method="process", multiprocessing_context="spawn"
    )
    with pytest.raises(pickle.PicklingError, match="top level of a module"):
        list(loader)


def test_float64_goes_to_apples_gpus_as_float32(monkeypatch):
    sent, to = [], torch.Tensor.to
    monkeypatch.setattr(
        torch.Tensor,
        "to",
        lambda tensor, where: sent.append(tensor.dtype) if "mps" in str(where) else to(tensor, where),
    )
    list(Loader([(np.ones(2), {"pose": np.ones(7)})], device="mps"))
    assert sent == [torch.float32] * 2
