"""Copies that release 0.2.0 stored are found by their chain's text. That release printed the texts here."""

import json

import numpy as np
import pytest

from fixtures.built_in import opened
from tonicdp import transforms as T
from tonicdp.pipes.cache.migration import is_same_chain
from tonicdp.pipes.pipe import chain_text

S = (34, 34, 2)

DATASETS = {
    "CIFAR10DVS": (
        "FileOpener -> ZipArchiveLoader -> Index -> FileReader -> Mapper(read_transposed, input_col=0)"
        " -> CIFAR10DVS('all')"
    ),
    "ESImageNet": "FolderLister -> Index -> FileReader -> Picked -> ESImageNet('train')",
    "HARDVS": (
        "ConcaterIterDataPipe -> Index -> FileReader -> Mapper(read_clip, input_col=0) -> Picked -> HARDVS('train')"
    ),
    "NOmniglot": (
        "FolderLister -> Index -> FileReader -> Mapper(read_character, input_col=0) -> Picked -> NOmniglot('train')"
    ),
    "PEDRo": "FileOpener -> ZipArchiveLoader -> Index -> FileReader -> Paired -> PEDRo('train')",
    "SLAnimalsDVS": "FolderLister -> Index -> FileReader -> Picked -> SLAnimalsDVS('all')",
    "THUEACT50CHL": (
        "FolderLister -> Index -> FileReader -> Mapper(read_table, input_col=0) -> Picked -> THUEACT50CHL('train')"
    ),
    "ThreeET": "FileOpener -> ZipArchiveLoader -> Index -> FileReader -> Paired -> ThreeET('train')",
    "ThreeETPlus": "FolderLister -> Index -> FileReader -> Paired -> ThreeETPlus('train')",
    "NMNIST": (
        "FileOpener -> ZipArchiveLoader -> Index -> FileReader -> Mapper(read_atis, input_col=0) -> NMNIST('train')"
    ),
    "Gen1": "Windows(window_us=50000, stride_us=None) -> Gen1('train')",
}

#: Each is a text, the same transform today, and one with another argument.
TRANSFORMS = [
    (
        "ToTimesurface(sensor_size=(34, 34, 2), dt=2000, tau=1500)",
        T.ToTimesurface(S, dt=2000, tau=1500, include_incomplete=False),
        T.ToTimesurface(S, dt=2000, tau=1500),
    ),
    ("NumpyAsType(dtype='f4')", T.NumpyAsType("f4"), T.NumpyAsType("f8")),
    ("NumpyAsType(dtype=<class 'int'>)", T.NumpyAsType(int), T.NumpyAsType(float)),
    ("NumpyAsType(dtype=<class 'numpy.float32'>)", T.NumpyAsType(np.float32), T.NumpyAsType(np.float16)),
    ("TimeJitter(std=1.0, clip_negative=True, sort_timestamps=False)", T.TimeJitter(std=1.0), T.TimeJitter(std=100.05)),
    (
        "ToVoxelGrid(sensor_size=(34, 34, 2), n_time_bins=3, dtype=<class 'numpy.float64'>, legacy=False, "
        "start_time=None, end_time=None, squeeze=False, style=None)",
        T.ToVoxelGrid(S, 3),
        T.ToVoxelGrid(S, 30),
    ),
    ("DropEvent(p=np.float64(0.1))", T.DropEvent(np.float64(0.1)), T.DropEvent(np.float64(0.11))),
]


@pytest.mark.parametrize("name", DATASETS)
def test_a_dataset_matches_its_own_text_alone(name, tmp_path):
    dataset = opened(name, tmp_path)
    text = chain_text(dataset)
    assert [other for other, stored in DATASETS.items() if is_same_chain(stored, text)] == [name]
    assert not is_same_chain(DATASETS[name].replace(repr(dataset.split_name), "'test'"), text)


@pytest.mark.parametrize(("stored", "same", "other"), TRANSFORMS)
def test_a_transform_matches_only_with_the_same_arguments(stored, same, other):
    assert is_same_chain(stored, repr(same))
    assert not is_same_chain(stored, repr(other))


def test_a_dataset_with_another_decoder_does_not_match(tmp_path):
    not_upright = DATASETS["CIFAR10DVS"].replace("read_transposed", "read_either_copy")
    assert not is_same_chain(not_upright, chain_text(opened("CIFAR10DVS", tmp_path)))


def test_copies_of_a_dataset_with_a_renamed_stage_are_adopted(tmp_path):
    dataset = opened("HARDVS", tmp_path / "data")
    directory = tmp_path / "caches"
    dataset.map(T.DropEvent(0.5)).cache(directory, copies=2)
    (path,) = directory.glob("*/manifest.json")
    manifest = json.loads(path.read_text())
    del manifest["draws"]
    manifest["chain"] = DATASETS["HARDVS"] + " -> Mapper(DropEvent(p=0.5))"
    path.write_text(json.dumps(manifest))

    changed = T.DropEvent(0.5)
    vars(changed)["note"] = "This gives the chain another key, but the same text."
    with pytest.warns(UserWarning, match="stored by an earlier release"):
        dataset.map(changed).cache(directory, copies=2)
    assert list(directory.glob("*/manifest.json")) == [path]
