"""Mixing on the batch, padding and tokens."""

import numpy as np
import pytest
import torch

import tonicdp
from fixtures.events import make, random_events
from fixtures.functions import Listed
from tonicdp import Loader, collate, stacked_batch_loader
from tonicdp import transforms as T

SENSOR = (8, 6, 2)
MIXERS = [T.MixUp(8, p=1), T.CutMix(8), T.CutMix(8, along="time"), T.EventMix(8, p=1)]


def constant(count=8, steps=lambda label: 20):
    """Each sample's cells hold its label plus one, so that a mixed one shows where its cells came from."""
    return Listed([(np.full((steps(label), 2, 6, 8), label + 1, np.int16), label) for label in range(count)])


@pytest.mark.parametrize("mixer", MIXERS, ids=repr)
@pytest.mark.parametrize("batch_first", [True, False])
def test_each_label_has_the_share_that_its_sample_has(mixer, batch_first):
    loader, own_shares = Loader(constant(), 8, seed=0, batch_first=batch_first, batch_transform=mixer), []
    for _ in range(10):
        [(x, y)] = loader
        assert x.is_contiguous() and (y.shape, y.dtype) == ((8, 8), torch.float32)
        means = (x if batch_first else x.transpose(0, 1)).flatten(1).mean(1)
        tolerance = 7 / 20 if getattr(mixer, "along", "") == "time" else 1e-4  # It pastes whole frames.
        torch.testing.assert_close(y @ torch.arange(1.0, 9), means, atol=tolerance, rtol=0)
        torch.testing.assert_close(y.sum(1), torch.ones(8))
        own_shares.append(y.diagonal().mean())
    assert 0.2 < np.mean(own_shares) < 0.9


def test_mixup_pairs_the_batch_with_its_reverse_and_leaves_it_unchanged():
    x, y = torch.randn(4, 3, 5), torch.tensor([0, 1, 2, 3])
    before = x.clone()
    mixed, soft = T.MixUp(4, p=1, smoothing=0.2)((x, y))
    own = (soft[0, 0] - 0.05) / 0.8
    torch.testing.assert_close(mixed, own * x + (1 - own) * x.flip(0))
    torch.testing.assert_close(soft, 0.05 + 0.8 * (own * torch.eye(4) + (1 - own) * torch.eye(4).flip(0)))
    assert torch.equal(x, before) and torch.equal(T.MixUp(4, p=0)((x, y))[1], torch.eye(4))


def test_a_box_is_the_same_in_every_frame_and_a_region_in_both_polarities():
    [(x, _)] = Loader(constant(), 8, seed=1, batch_transform=T.CutMix(8))
    assert (x == x[:, :1, :1]).all() and len(x.unique(dim=-1).unique(dim=-2)[0, 0, 0].flatten()) <= 4
    [(x, _)] = Loader(constant(), 8, seed=1, batch_transform=T.EventMix(8, p=1))
    assert (x[:, :, 0] == x[:, :, 1]).all() and not (x == x[:, :1]).all()


def test_event_mix_weighs_by_events_and_passes_over_empty_samples():
    x = torch.zeros(2, 4, 2, 6, 8)
    x[0] = 1
    assert torch.equal(T.EventMix(2, p=1)((x, torch.tensor([0, 1])))[1], torch.eye(2))
    np.random.seed(0)
    x[1] = 5
    mixed, y = T.EventMix(2, p=1)((x, torch.tensor([0, 1])))
    torch.testing.assert_close(y[0, 1], (mixed[0] == 5).float().mean())


def test_a_run_of_events_replaces_those_of_its_time():
    pipe = Listed([(make(np.arange(0, 300, label + 2), label), label) for label in range(8)])
    [(batch, y, lengths)] = Loader(pipe, 8, seed=2, with_lengths=True, batch_transform=T.CutMix(8, along="events"))
    assert lengths.tolist() == list(map(len, batch)) and (y.diagonal() < 1).any()
    for label, events in enumerate(batch):
        assert y[label].tolist() == pytest.approx(np.bincount(events["x"], minlength=8) / len(events), abs=1e-6)
        if len(run := events["t"][events["x"] != label]):
            own = [t for t in range(0, 300, label + 2) if not run[0] <= t <= run[-1]]
            assert events["t"].tolist() == sorted([*own, *run])


@pytest.mark.parametrize("step", [*MIXERS, T.KeepFrames(5)], ids=repr)
def test_lengths_reach_to_the_last_frame_that_holds_anything(step):
    loader = Loader(constant(steps=lambda label: 2 + 3 * label), 8, seed=0, with_lengths=True, batch_transform=step)
    for x, _, lengths in (batch for _ in range(5) for batch in loader):
        used = (x.flatten(2).any(2) * torch.arange(1, x.shape[1] + 1)).amax(1)
        assert (used <= lengths).all() and (lengths <= x.shape[1]).all()
        assert isinstance(step, T.EventMix) or torch.equal(used, lengths) or getattr(step, "along", "") == "space"


def test_frames_are_kept_once_for_the_batch():
    pipe = Listed([(np.arange(9)[:, None], 0)] * 4)
    for batch_first in True, False:
        [(x, _)] = Loader(pipe, 4, batch_first=batch_first, batch_transform=T.KeepFrames(3))
        rows = x[..., 0] if batch_first else x[..., 0].T
        assert rows.shape == (4, 3) and (rows == rows[0]).all() and (rows.diff() > 0).all()


def test_mixed_batches_do_not_depend_on_workers_or_on_a_resume():
    def loader(**options):
        mixing = T.RandomChoice(MIXERS)
        return Loader(constant(), 2, shuffle=True, seed=5, batch_transform=mixing, **options)

    whole, broken, resumed = loader(), loader(num_workers=2), loader()
    first = next(iter(broken))
    resumed.load_state_dict(broken.state_dict())
    torch.testing.assert_close([first, *resumed, *resumed], [*whole, *whole], rtol=0, atol=0)


def test_each_batch_rank_and_member_has_a_generator_of_its_own():
    def drawn(batch):
        return torch.tensor(tonicdp.rng().random()), batch[1]

    ranks = [Loader(constant(), 2, seed=0, shard=(rank, 2), batch_transform=drawn) for rank in (0, 1)]
    assert len({x.item() for loader in ranks * 2 for x, _ in loader}) == 8
    stacked = stacked_batch_loader(constant(), 3, 4, seed=0, batch_transform=MIXERS[0], batch_first=False)
    member = list(stacked.member_loader(2))
    torch.testing.assert_close([(x[2], y[2]) for x, y in stacked], member, rtol=0, atol=0)


def test_mixing_in_the_wrong_place_says_where_it_belongs():
    with pytest.raises(TypeError, match="batch_transform="):
        constant().map(MIXERS[0])[0]
    with pytest.raises(TypeError, match='along="events"'):
        list(Loader(Listed([(make([0]), 0)]), batch_transform=MIXERS[0]))
    with pytest.raises(ValueError, match="from 0 to 2"):
        list(Loader(constant(), 8, batch_transform=T.MixUp(3)))
    with pytest.raises(ValueError, match='along="time"'):
        T.CutMix(2)((torch.ones(2, 5, 700), torch.tensor([0, 1])))
    with pytest.raises(ValueError, match="Check batch_first"):
        T.MixUp(2)((torch.ones(5, 2, 700), torch.tensor([0, 1])))


@pytest.mark.parametrize("dtype", [torch.float32, torch.int16, torch.bfloat16])
@pytest.mark.parametrize("batch_first", [True, False])
def test_padding_has_its_value_and_width_and_spares_the_targets(dtype, batch_first):
    pipe = Listed([(make(range(0, 10 * n + 1, 5)), np.ones(n)) for n in (1, 5)]).map(
        T.ToFrame((1, 1, 1), 10, include_incomplete=False, flatten=True)
    )
    options = {"batch_first": batch_first, "dtype": dtype, "pad_value": -1, "pad_to_multiple": 4, "target_pad_value": 0}
    for x, y in *Loader(pipe, 2, **options), collate(list(pipe), **options):
        assert (x if batch_first else x.transpose(0, 1))[..., 0].tolist() == [[2] + [-1] * 7, [2] * 5 + [-1] * 3]
        assert x.dtype == dtype and y.tolist() == [[1, 0, 0, 0, 0], [1] * 5]


def test_padding_that_does_not_fit_is_refused():
    with pytest.raises(ValueError, match="pad_value=-1 does not fit"):
        collate([np.ones(2, np.uint8), np.ones(1, np.uint8)], dtype=None, pad_value=-1)


def test_tokens_are_the_same_from_a_pipe_a_cache_and_a_batch_of_events(tmp_path):
    recordings = [random_events(seed, count, SENSOR) for seed, count in enumerate([9, 0, 1, 30])]
    pipe, step = Listed([(events, 0) for events in recordings]), T.ToTokens(SENSOR)
    options = {"pad_value": -1, "pad_to_multiple": 16, "with_lengths": True}
    loaders = [Loader(each, 4, **options) for each in (pipe.map(step), pipe.map(step).cache(tmp_path))]
    for x, _, lengths in (
        batch for loader in [*loaders, Loader(pipe, 4, batch_transform=step, **options)] for batch in loader
    ):
        assert (x["tokens"].dtype, x["steps"].dtype, lengths.tolist()) == (torch.int32, torch.float32, [8, 0, 0, 29])
        for events, tokens, steps in zip(recordings, x["tokens"], x["steps"], strict=True):
            own = [(p * 6 + y) * 8 + column for column, y, _, p in events.tolist()[:-1]]
            assert tokens.tolist() == own + [-1] * (32 - len(own))
            assert steps.tolist() == pytest.approx([*np.diff(events["t"]) / 1000] + [0] * (32 - len(own)))


@pytest.mark.parametrize(("ratio", "size", "first"), [(0.9, 10, 9), (0.55, 100, 56), (0.9, 31, 28), (0.7, 10, 7)])
def test_an_ordered_split_takes_the_first_of_each_class(ratio, size, first):
    pipe = Listed([(index, 1 - index % 2) for index in range(2 * size)])
    train, test = (
        [index for index, _ in part] for part in pipe.split([ratio, 1 - ratio], stratify=True, shuffle=False)
    )
    odd, even = range(1, 2 * size, 2), range(0, 2 * size, 2)
    assert (train, test) == ([*odd[:first], *even[:first]], [*odd[first:], *even[first:]])
    parts = pipe.split([0.5, 0.25, 0.25], shuffle=False)
    assert [index for part in parts for index, _ in part] == list(range(2 * size)) and len(parts[0]) == size


@pytest.mark.parametrize("batch_first", [True, False])
def test_steps_for_one_sample_treat_each_of_a_batch_by_itself(batch_first):
    pipe = Listed([(make(range(0, 100, 5), 1, 2), label) for label in range(8)])
    steps = [T.CutMix(8, along="events"), T.ToFrame(SENSOR, n_time_bins=4), T.RandomFlipLR(SENSOR), T.RandomMask(3)]
    [(x, _, lengths)] = Loader(
        pipe, 8, seed=0, batch_first=batch_first, with_lengths=True, batch_transform=T.Compose(steps)
    )
    x = x if batch_first else x.transpose(0, 1)
    assert (x.shape, x.dtype, lengths.tolist()) == ((8, 4, 2, 6, 8), torch.float32, [4] * 8)
    assert set(x.sum((1, 2, 3)).argmax(1).tolist()) == {1, 6} and 2 <= x.flatten(2).any(2).sum(1).min() < 4


def test_a_batch_transform_takes_the_pipes_size_and_reads_back_as_given(dataset):
    step = T.ToFrame(n_time_bins=2)
    expected, _ = next(iter(Loader(dataset.map(step), 3)))
    given, assigned = Loader(dataset, 3, batch_transform=step), Loader(dataset, 3)
    assigned.batch_transform = step
    for loader in given, assigned:
        assert loader.batch_transform is step
        assert torch.equal(next(iter(loader))[0], expected)
    with pytest.raises(ValueError, match="Leave out sensor_size"):
        assigned.batch_transform = T.RandomFlipLR((5, 5, 2))
    with pytest.raises(ValueError, match="needs sensor_size"):
        Loader(dataset, 3, collate_fn=collate, batch_transform=step)


def test_after_a_collate_fn_a_mixer_says_where_the_samples_are():
    def time_first(samples):
        return collate(samples, batch_first=False)

    mixed = Loader(constant(), 8, seed=0, collate_fn=time_first, batch_transform=T.MixUp(10, batch_first=False))
    expected = Loader(constant(), 8, seed=0, batch_first=False, batch_transform=T.MixUp(10))
    torch.testing.assert_close(next(iter(mixed)), next(iter(expected)))
