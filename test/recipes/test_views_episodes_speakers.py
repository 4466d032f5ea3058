"""The recipes for views, episodes and speakers, on synthetic copies of their datasets."""

import functools

import numpy as np
import pytest

import tonicdp
from fixtures import datasets as copies
from fixtures import formats
from fixtures.archives import write
from fixtures.events import make
from fixtures.recipes import code_of


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(heading, dataset):
        offline = functools.partial(getattr(tonicdp.datasets, dataset), download=False, verify=False)
        monkeypatch.setattr(tonicdp.datasets, dataset, offline)
        scope = {}
        exec(code_of(heading), scope)
        return scope

    return run


def test_each_view_is_the_recording_shifted_and_thinned(run, tmp_path):
    # All the events are at one pixel, so a view shows its shift.
    events = make(np.arange(500) * 100, x=17, y=17)
    for number in range(8):
        write(tmp_path / f"data/NMNIST/Train/{number}/{number}.bin", formats.atis(events))
    views, labels = next(iter(run("Two views", "NMNIST")["loader"]))
    assert sorted(labels.tolist()) == list(range(8))
    places = []
    for view in views:
        assert view.shape == (8, 10, 2, 34, 34)
        totals = view.sum((1, 2)).numpy()
        samples, *pixels = np.nonzero(totals)
        assert samples.tolist() == list(range(8))
        assert np.abs(np.array(pixels) - 17).max() <= 3
        assert totals.sum((1, 2)).tolist() == [400] * 8
        places.append(np.array(pixels))
    assert not np.array_equal(*places)


def test_an_episode_pairs_each_query_with_another_sample_of_its_character(run, tmp_path):
    # A sample's events are at x = its character and y = its row.
    for character in range(6):
        folder = tmp_path / f"data/NOmniglot/dvs_background_1/Greek/character{character:02}"
        events = make(np.arange(120) * 100, x=character, y=np.arange(120) // 40)
        write(folder / "0709.aedat4", formats.aedat4(events, size=(346, 260)))
        write(folder / "0709.csv", b",a,b\n0,0,4000\n1,4000,8000\n2,8000,12000\n")
    scope = run("Few-shot episodes", "NOmniglot")
    _, support_rows, support_characters = np.nonzero(scope["support"].sum((1, 2)).numpy())
    _, query_rows, query_characters = np.nonzero(scope["queries"].sum((1, 2)).numpy())
    places = scope["labels"][5:].numpy()
    assert len(scope["loader"]) == 256
    assert scope["labels"][:5].tolist() == sorted(places) == list(range(5))
    assert np.array_equal(support_characters[places], query_characters)
    assert (support_rows[places] != query_rows).all()


def test_each_speaker_is_held_out_in_turn(run, tmp_path):
    trains = copies.spike_trains([50] * 24, 700, "f2")
    write(tmp_path / "data/SHD/shd_train.h5", copies.heidelberg_file(trains, np.arange(24) % 5))
    loaders = run("Leaving out each speaker", "SHD")["loaders"]
    assert len(loaders) == 12
    for speaker, (train, held_out) in enumerate(loaders):
        assert set(train.pipe.metadata["speaker"].tolist()) == set(range(12)) - {speaker}
        ((frames, labels),) = held_out
        assert labels.tolist() == [speaker % 5, (speaker + 12) % 5]
        for found, index in zip(frames, (speaker, speaker + 12), strict=True):
            events = copies.spike_events(*trains[index])
            events = events[events["t"] < 10**6]
            expected = np.zeros((100, 700))
            np.add.at(expected, (events["t"] // 10_000, events["x"]), 1)
            assert np.array_equal(found.reshape(100, 700), expected)
