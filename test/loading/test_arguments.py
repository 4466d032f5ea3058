"""Each argument of a loader takes effect, is refused or is warned about."""

import inspect

import numpy as np
import pytest
import torch

import tonicdp
from fixtures.functions import Listed
from tonicdp import Loader, stacked_batch_loader
from tonicdp.transforms import ToFrame

FRAMES = [(np.ones((5, 3), np.float32), 0)] * 2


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


class Labelled(Listed):
    """Windows of 50 µs that end at each sequence's label times."""

    def __init__(self, **times):
        super().__init__([name for name, ends in times.items() for _ in ends])
        self.ends = np.concatenate(list(times.values()))

    @property
    def metadata(self):
        return {"sequence": np.array(self.samples), "start_us": self.ends - 50, "end_us": self.ends}


SLOW, FAST = [1_000, 2_000, 3_000, 4_000, 9_000], range(100, 2_000, 100)
