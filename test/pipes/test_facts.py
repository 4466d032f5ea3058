"""What a pipe knows flows along its chain: transforms take their size from it, and are checked against it."""

import inspect
import pickle
import random

import numpy as np
import pytest
import torch

import tonicdp
from fixtures.events import random_events
from fixtures.functions import ENCODERS, Listed
from tonicdp import graph
from tonicdp import transforms as T
from tonicdp.datasets import NMNIST, SyntheticNMNIST
from tonicdp.pipes.probing import augmentation_in

SENSOR = (12, 10, 2)
#: The other arguments of each transform that has a `sensor_size`.
ARGUMENTS = {
    "CenterCrop": {"size": 4},
    "Cutout": {"length": 4},
    "Downsample": {"target_size": (6, 5)},
    "DropEventByArea": {},
    "DropOffSensor": {},
    "EventDownsampling": {"target_size": (6, 5)},
    "EventDrop": {},
    "RandomCrop": {"target_size": (5, 4)},
    "RandomDropPixel": {"p": 0.3},
    "RandomFlipLR": {},
    "RandomFlipUD": {},
    "RandomRotation": {"degrees": 30},
    "RandomShear": {"degrees": 30},
    "RandomShift": {"max_shift": 2},
    "RandomZoom": {"factors": (0.7, 1.2)},
    "Resize": {"target_size": (24, 20)},
    "SpatialJitter": {},
    "ToAveragedTimesurface": {},
    "ToERGO12": {},
    "ToFrame": {"n_time_bins": 3},
    "ToGraph": {"radius": 2, "n_nodes": 20},
    "ToImage": {},
    "ToMixedDensityStack": {},
    "ToPointCloud": {"n_points": 20},
    "ToSparseTensor": {"n_time_bins": 3},
    "ToStackedHistogram": {"n_time_bins": 3, "pixel_step": 2},
    "ToTORE": {},
    "ToTimestampImage": {},
    "ToTimesurface": {"dt": 250, "tau": 100},
    "ToSpikeList": {},
    "ToTokens": {},
    "ToVoxelGrid": {"n_time_bins": 3},
    "UniformNoise": {"n": 20},
}
BUILT_IN = {name: kind for name in T.__all__ if isinstance(kind := getattr(T, name), type)}
SIZED = sorted(
    name
    for name, kind in BUILT_IN.items()
    if issubclass(kind, T.Transform) and kind is not T.SpatialTransform and name not in ENCODERS
    if "sensor_size" in inspect.signature(kind).parameters
)
#: These pad, or only look up what they are given, so a larger size does no harm.
HARMLESS = {name for name in SIZED if name.startswith("To")} | {"DropOffSensor", "RandomDropPixel"}
CONTAINERS = {
    "map": lambda step: step,
    "Compose": lambda step: T.Compose([T.DropEvent(0.1), T.Compose([step])]),
    "SameDraw": T.SameDraw,
    "RandomApply": lambda step: T.RandomApply(step, p=1),
    "RandomChoice": lambda step: T.RandomChoice([step, step]),
}


@pytest.fixture
def pipe():
    made = Listed([(random_events(seed, sensor=SENSOR), seed % 2) for seed in range(4)])
    made.sensor_size = SENSOR
    return made


def plain(value):
    if isinstance(value, dict):
        return {name: plain(part) for name, part in value.items()}
    if isinstance(value, tuple | list):
        return [plain(part) for part in value]
    if isinstance(value, torch.Tensor):
        return value.to_dense().tolist()
    return value.tolist() if isinstance(value, np.ndarray) else value


def results(chain):
    np.random.seed(0)
    return plain([chain[0], *tonicdp.Loader(chain, 4, seed=0, collate_fn=list)])


@pytest.mark.parametrize("name", SIZED)
def test_a_size_that_is_left_out_is_the_pipes_in_every_container(pipe, name):
    kind, arguments = BUILT_IN[name], ARGUMENTS[name]
    for contained in CONTAINERS.values():
        short = pipe.map(contained(kind(**arguments)))
        typed = pipe.map(contained(kind(sensor_size=SENSOR, **arguments)))
        assert short.sensor_size == typed.sensor_size
        assert results(pickle.loads(pickle.dumps(short))) == results(typed)


@pytest.mark.parametrize("name", sorted(set(SIZED) - {"RandomDropPixel"}))
def test_a_size_that_nothing_fills_in_is_asked_for(pipe, name):
    step = BUILT_IN[name](**ARGUMENTS[name])
    with pytest.raises(ValueError, match=f"{name} needs sensor_size="):
        pipe.map(lambda events: events, input_col=0).map(step)
    with pytest.raises(ValueError, match="pass sensor_size="):
        step(pipe[0][0])


@pytest.mark.parametrize("name", sorted(set(SIZED) - HARMLESS))
@pytest.mark.parametrize("wrong", [(13, 10, 2), (12, 9, 2)])
def test_a_geometric_size_that_contradicts_the_pipe_is_refused(pipe, name, wrong):
    step = BUILT_IN[name](sensor_size=wrong, **ARGUMENTS[name])
    for contained in CONTAINERS.values():
        with pytest.raises(ValueError, match=rf"{name} is made for .*\(12, 10, 2\)"):
            pipe.map(contained(step))
    with pytest.raises(ValueError, match=f"{name} is made for"):
        T.Compose([T.CenterCrop((40, 40, 2), SENSOR[:2]), step])


def test_a_rectify_map_of_another_sensor_is_refused(pipe):
    with pytest.raises(ValueError, match=r"shape \(4, 4, 2\).*\(12, 10, 2\)"):
        pipe.map(T.Rectify(np.zeros((4, 4, 2))))


def test_frames_may_be_larger_than_the_sensor_and_none_still_fits_each_sample(pipe):
    assert pipe.map(T.ToImage((16, 16, 2)))[0][0].shape == (2, 16, 16)
    corner = pipe.map(T.DropOffSensor((3, 2, 2)))
    corner.sensor_size = SENSOR
    assert corner.map(T.ToImage(None))[0][0].shape == (2, 2, 3)


def test_the_other_arguments_are_asked_for_as_keywords():
    with pytest.raises(TypeError, match=r"RandomShift\(max_shift=\.\.\.\)"):
        T.RandomShift(2)
    with pytest.raises(TypeError, match=r"ToStackedHistogram\(n_time_bins=\.\.\.\)"):
        T.ToStackedHistogram(5)
    with pytest.raises(ValueError, match="n_time_bins must be at least 1"):
        T.ToFrame(n_time_bins=0)


def test_a_stage_keeps_its_transform_as_given_and_an_edit_fits_it_again(pipe):
    frames = T.ToFrame(n_time_bins=2)
    chain = pipe.map(frames)
    assert chain.fn is frames and frames.sensor_size is T.FROM_PIPE
    cropped = graph.insert_dp(chain, pipe, lambda source: source.map(T.CenterCrop(size=4)))
    assert (chain[0][0].shape, cropped[0][0].shape) == ((2, 2, 10, 12), (2, 2, 4, 4))
    with pytest.raises(ValueError, match="RandomFlipLR is made for"):
        graph.insert_dp(pipe.map(T.RandomFlipLR(SENSOR)), pipe, lambda source: source.map(T.CenterCrop(size=4)))


def test_a_compose_fills_in_from_its_own_earlier_steps(pipe):
    steps = [T.CenterCrop(SENSOR, 4), T.Denoise(100), T.ToImage()]
    assert T.Compose(steps).transforms == tuple(steps)
    assert T.Compose(steps)(pipe[0][0]).shape == (2, 4, 4)


def test_a_datasets_transform_is_filled_in(tmp_path):
    digits = SyntheticNMNIST(tmp_path, n_samples=2, transform=T.Compose([T.CenterCrop(size=20), T.ToImage()]))
    assert digits[0][0].shape == (2, 20, 20) and digits.sensor_size == (20, 20, 2)


def test_a_users_geometric_transform_may_leave_out_its_size(pipe):
    class Mirror(T.SpatialTransform):
        def draw(self, draws):
            return [[-1, 0, self.sensor_size[0] - 1], [0, 1, 0]]

    assert pipe.map(Mirror())[0][0]["x"].tolist() == (11 - pipe[0][0]["x"]).tolist()


@pytest.mark.parametrize(("input_col", "keeps_size", "keeps_kinds"), [(None, 0, 0), (0, 0, 1), (1, 1, 0), (2, 1, 1)])
def test_a_function_takes_away_only_the_facts_of_what_it_is_given(pipe, input_col, keeps_size, keeps_kinds):
    pipe.target_kinds = {"eye": "points"}
    after = pipe.map(lambda item: item, input_col).shuffle()
    assert after.sensor_size == (SENSOR if keeps_size else None)
    assert after.target_kinds == ({"eye": "points"} if keeps_kinds else {})


def test_events_as_a_target_are_not_taken_for_a_second_camera(pipe):
    pairs = pipe.map(lambda sample: (sample[0], sample[0]))
    with pytest.raises(ValueError, match="input_col=0"):
        pairs.map(T.TimeSkew(2))[0]
    with pytest.raises(ValueError, match="input_col=0"):
        next(iter(tonicdp.Loader(pairs.map(T.TimeSkew(2)), 2)))
    assert pairs.map(T.TimeSkew(2), input_col=0)[0][1].tolist() == pipe[0][0].tolist()


RANDOM = {
    "Cutout",
    "DropEventByArea",
    "EventDrop",
    "SpatialJitter",
    "UniformNoise",
    *(name for name in SIZED if name.startswith("Random")),
}


@pytest.mark.parametrize("name", SIZED)
def test_only_augmentations_count_as_augmenting(pipe, name):
    chain = pipe.map(BUILT_IN[name](**ARGUMENTS[name])).map(lambda sample: sample)
    assert bool(augmentation_in(chain)) == (name in RANDOM)


@pytest.mark.parametrize(
    "draw",
    [
        lambda: tonicdp.rng().random(),
        random.random,
        np.random.random,
        lambda: torch.rand(()).item(),
        lambda: np.random.default_rng().random(),
    ],
)
def test_a_users_draws_are_found_from_any_generator(pipe, draw):
    np.random.seed(0)
    assert augmentation_in(pipe.map(lambda _: draw(), input_col=1))
    assert np.random.random() == np.random.RandomState(0).random()


@pytest.mark.parametrize("step", [T.RandomFlipUD(p=1), T.RandomFlipLR(p=0), T.TimeSkew(2), T.RefractoryPeriod(100)])
def test_a_step_that_leaves_nothing_to_chance_does_not_augment(pipe, step):
    assert augmentation_in(pipe.map(step)) is None


def test_one_augmented_member_among_many_is_found(pipe):
    joined = tonicdp.MultiDataset(pipe, pipe.subset([0]).map(T.DropEvent(0.5)), pipe, pipe)
    with pytest.raises(ValueError, match="draws random numbers"):
        joined.split([0.5, 0.5])


def test_the_targets_of_a_pipe_are_those_that_its_samples_hold(pipe):
    pupils = pipe.map(lambda _: np.array([1.0, 2.0]), input_col=1)
    pupils.target_kinds = {1: "points"}
    assert pupils.map(T.RandomFlipLR(p=1)).targets.tolist() == [[10, 2]] * 4


def test_a_step_that_is_given_the_data_alone_is_not_refused_for_the_target(pipe):
    pipe.target_kinds = {1: "track"}
    with pytest.raises(ValueError, match="TimeSkew"):
        pipe.map(T.TimeSkew(2))
    assert pipe.map(T.TimeSkew(2), input_col=0)[0][0]["t"].tolist() == (2 * pipe[0][0]["t"]).tolist()


def test_aligning_a_clip_does_not_start_each_of_its_windows_at_zero(tmp_path):
    path = tonicdp.io.write_events(tmp_path / "a.npz", random_events(0, sensor=SENSOR))
    windows = tonicdp.io.open_recording(path).windows(100)
    frames = T.ToFrame(SENSOR, n_time_bins=2, start_time=0, end_time=100)
    with pytest.raises(ValueError, match="from_zero"):
        windows.clips(2).map(T.TimeAlignment()).map(frames)
    assert windows.map(T.TimeAlignment()).clips(2).map(frames)[1][0].sum() == len(windows[2][0]) + len(windows[3][0])


def test_a_chain_with_no_size_typed_learns_real_digits(samples):
    def frames(events):
        return events.map(T.ToFrame(n_time_bins=10))

    train, _ = NMNIST(samples, "train", download=False, verify=False).split([0.9, 0.1])
    train = frames(train.map(T.Denoise(10_000)).map(T.RandomShift(max_shift=2)))
    test = frames(NMNIST(samples, "test", download=False, verify=False).map(T.Denoise(10_000)))
    torch.manual_seed(0)
    network = torch.nn.Sequential(
        torch.nn.Flatten(1, 2),
        torch.nn.Conv2d(20, 16, 5, stride=2),
        torch.nn.BatchNorm2d(16),
        torch.nn.ReLU(),
        torch.nn.MaxPool2d(3, stride=2),
        torch.nn.Flatten(),
        torch.nn.Linear(16 * 7 * 7, 10),
    )
    optimizer = torch.optim.Adam(network.parameters(), 3e-3)
    loader = tonicdp.Loader(train, 32, shuffle=True, seed=0)
    for _ in range(8):
        for x, y in loader:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(network(x), y).backward()
            optimizer.step()
    x, y = next(iter(tonicdp.Loader(test, len(test))))
    assert (network.eval()(x).argmax(1) == y).float().mean() > 0.85
