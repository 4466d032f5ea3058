"""Which folders are an `EventFolder`'s classes, and which labels they get."""

import shutil

import pytest

from fixtures.archives import write
from tonicdp.datasets import EventFolder
from tonicdp.errors import CorruptFileError

RECORDING = b"t,x,y,p\n10,3,4,1\n"


@pytest.fixture
def lab(tmp_path):
    for name in "clap/a.csv", "wave/b.csv", "wave/previews/b.jpg", ".git/config":
        write(tmp_path / "lab" / name, RECORDING)
    return tmp_path / "lab"


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("wrapped", [False, True])
def test_an_empty_folder_shifts_no_label(lab, tmp_path_factory, zipped, wrapped):
    def place():
        root = lab.parent if wrapped else lab
        return shutil.make_archive(tmp_path_factory.mktemp("zipped") / "lab", "zip", root) if zipped else root

    (lab / "jump").mkdir()
    with pytest.raises(CorruptFileError, match=r"\['jump'\] hold no recording.*Move them out, or pass classes="):
        EventFolder(place())
    folder = EventFolder(place(), classes=["clap", "jump", "wave"])
    assert folder.classes == ["clap", "jump", "wave"]
    assert [label for _, label in folder] == [0, 2]
    (lab / "jump").rmdir()
    assert EventFolder(place()).classes == ["clap", "wave"]


def test_classes_set_the_labels_also_of_a_cache(lab, tmp_path_factory):
    cache = tmp_path_factory.mktemp("cache")
    for classes, labels in (None, [0, 1]), (["wave", "absent", "clap"], [2, 0]):
        assert [label for _, label in EventFolder(lab, classes=classes).cache(cache)] == labels


@pytest.mark.parametrize(
    ("classes", "error", "cause"),
    [
        (["clap"], ValueError, r"\['wave'\] hold recordings.*Add them"),
        (["clap", "wave", "clap"], ValueError, "each class once"),
        ("clap", TypeError, "a list"),
        ({"clap", "wave"}, TypeError, "in label order"),
    ],
)
def test_unusable_classes_are_refused(lab, classes, error, cause):
    with pytest.raises(error, match=cause):
        EventFolder(lab, classes=classes)
