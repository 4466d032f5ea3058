"""`Pipe.fixed_steps` gives a chain of training without its augmentations."""

import numpy as np
import pytest
import torch

from tonicdp import Live, as_events, as_pipe
from tonicdp import transforms as T
from tonicdp.datasets import Gen1, SyntheticNMNIST
from tonicdp.io import open_recording, write_events
from tonicdp.pipes import Pipe

SENSOR = (16, 12, 2)
BOX_FIELDS = [("t", "i8"), ("x", "f4"), ("y", "f4"), ("w", "f4"), ("h", "f4"), ("class_id", "u4")]


@pytest.fixture
def recording(tmp_path):
    random = np.random.default_rng(0)
    x, y, p, t = (random.integers(size, size=2_000) for size in (*SENSOR, 10_000))
    write_events(tmp_path / "events.npz", as_events({"x": x, "y": y, "t": np.sort(t), "p": p}))
    return open_recording(tmp_path / "events.npz", sensor_size=SENSOR)


def names(chain):
    return [getattr(step, "__name__", type(step).__name__) for step in chain.transforms]


def test_the_chain_of_training_goes_through_a_checkpoint_to_live(recording, tmp_path):
    windows = recording.map(T.DropPixel([(1, 1)])).windows(1_000).map(T.RefractoryPeriod(50)).map(T.Denoise(300, 8))
    shrink = T.Downsample(spatial_factor=0.5)
    histogram = T.ToStackedHistogram(n_time_bins=2)
    training, _ = windows.split([0.8, 0.2])
    training = training.shuffle().map(T.Compose([T.RandomFlipLR(), shrink, T.DropEvent(0.1)])).map(histogram)
    steps = training.map(len, input_col=1).fixed_steps()
    assert names(steps) == ["DropPixel", "RefractoryPeriod", "Denoise", "Downsample", "ToStackedHistogram"]

    torch.save({"steps": steps.to_dict()}, tmp_path / "model.pt")
    live = Live(T.from_dict(torch.load(tmp_path / "model.pt", weights_only=True)["steps"]), 1_000)
    samples = [sample for packet in recording.packets(170) for sample in live.push(packet)] + live.flush()
    np.testing.assert_equal(samples, list(windows.map(shrink).map(histogram)))


def test_steps_are_found_through_clips_caches_and_joins(recording):
    windows = recording.windows(1_000).map(T.Denoise(300))
    histogram = T.ToStackedHistogram(n_time_bins=2)
    for pipe in (windows.clips(2), windows.in_memory(), windows + windows):
        assert names(pipe.map(histogram).fixed_steps()) == ["Denoise", "ToStackedHistogram"]


def test_a_datasets_transform_counts_and_its_decoding_does_not(tmp_path):
    frames = T.ToFrame(n_time_bins=2)
    transform = T.Compose([T.RandomFlipLR(), frames])
    dataset = SyntheticNMNIST(tmp_path, "train", 10, transform=transform, target_transform=str)
    steps = dataset.map(np.sqrt, input_col=0).map(lambda x: x * np.random.random(), input_col=0).fixed_steps()
    assert names(steps) == ["ToFrame", "sqrt"]
    assert steps.transforms[0].sensor_size == (34, 34, 2)


def test_gen1_drops_its_strays_first(tmp_path, recording):
    (tmp_path / "Gen1/train").mkdir(parents=True)
    write_events(tmp_path / "Gen1/train/a_td.dat", recording.between(0, 10_000), sensor_size=(304, 240, 2))
    np.save(tmp_path / "Gen1/train/a_bbox.npy", np.array([(9_000, 1, 1, 5, 5, 0)], BOX_FIELDS))
    transform = T.Compose([T.RandomFlipLR(), T.ToStackedHistogram(n_time_bins=2)])
    steps = Gen1(tmp_path, download=False, verify=False, transform=transform).fixed_steps()
    assert steps.transforms == (T.DropOffSensor((304, 240, 2)), T.ToStackedHistogram((304, 240, 2), 2))


class Doubled(Pipe):
    def __init__(self, source):
        self.source = source

    def __getitem__(self, index):
        events, target = self.source[index]
        return events.repeat(2), target


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda windows: windows.map(T.RandomCrop(target_size=(8, 8))), "validate with"),
        (lambda windows: windows.map(lambda sample: sample), "input_col=0"),
        (lambda windows: windows + windows.map(T.Denoise(10)), "different steps"),
        (Doubled, "cannot tell what Doubled does"),
    ],
)
def test_a_chain_with_no_fixed_form_is_refused(recording, build, message):
    pipe = build(recording.windows(1_000))
    with pytest.raises(ValueError, match=message):
        pipe.fixed_steps()


def test_a_pipe_with_no_steps_gives_an_empty_chain():
    assert as_pipe([(1, 0)]).fixed_steps().transforms == ()
