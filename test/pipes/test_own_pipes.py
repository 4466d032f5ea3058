"""Pipes that a user writes, on public names alone."""

import numpy as np
import pytest

import tonicdp
from fixtures.events import assert_same, random_events
from tonicdp import Loader, MultiDataset
from tonicdp.pipes import Pipe, TablePipe
from tonicdp.transforms import ToImage


class Declared(Pipe):
    def __init__(self):
        self.classes, self.targets = ("wave", "clap"), [0, 1, 1, 0]
        self.metadata = {"sequence": ["a", "a", "b", "b"]}

    def __len__(self):
        return 4

    def __getitem__(self, index):
        pytest.fail("A sample was read.")


class Arrays(TablePipe):
    def __init__(self, paths, **facts):
        self.paths = paths
        super().__init__([number % 2 for number in range(len(paths))], **facts)

    def read_rows(self, rows):
        return (np.load(self.paths[row]) for row in rows)


@pytest.fixture
def paths(tmp_path):
    for number in range(9):
        np.save(tmp_path / f"{number}.npy", random_events(number, 20 + number, (8, 8, 2), 1_000))
    return sorted(tmp_path.glob("*.npy"))


def test_later_stages_go_by_what_was_assigned():
    chosen = Declared().map(ToImage((8, 8, 2))).filter(bool, input_col=1)
    assert (chosen.targets.tolist(), chosen.metadata["sequence"].tolist()) == ([1, 1], ["a", "b"])
    assert (chosen.classes, chosen.class_counts().tolist()) == (["wave", "clap"], [0, 2])
    assert MultiDataset(chosen, Declared(), output_strict=False, offset_labels=True).targets.max() == 3


def test_our_stages_take_classes_and_columns_but_a_dataset_no_targets_that_its_samples_lack(dataset):
    for stage in dataset, dataset.shuffle(), dataset.map(ToImage((34, 34, 2))), MultiDataset(dataset):
        stage.classes, stage.metadata = "abcdefghij", {"sequence": np.arange(23) // 12}
        assert stage.subset([22]).classes[9] == "j" and stage.subset([22]).metadata["sequence"].tolist() == [1]
    assert sum(begins.item() for *_, begins in Loader(dataset, 1, sequential=True)) == 2
    with pytest.raises(AttributeError, match="target_transform="):
        dataset.targets = [0] * 23


def test_a_table_is_asked_for_many_rows_at_once(paths, monkeypatch):
    table, asked, read_rows = Arrays(paths, classes=["even", "odd"]), [], Arrays.read_rows
    monkeypatch.setattr(Arrays, "read_rows", lambda self, rows: asked.append(rows) or read_rows(self, rows))
    order = [8, 2, 2, 5, 0, 7]
    ((x, y),) = Loader(table.subset(order).map(ToImage((8, 8, 2))), 6)
    assert (x.flatten(1).sum(1).tolist(), y.tolist()) == ([20 + row for row in order], [row % 2 for row in order])
    assert asked == [order[:1], order[1:]]  # A loader learns the size of a sample from its first.
    assert_same(table[-1][0], np.load(paths[8]))
    assert table[-1][1] == 0 and table.class_counts().tolist() == [5, 4]


@pytest.mark.parametrize("is_named", [True, False])
def test_a_tables_files_are_in_the_cache_key(paths, tmp_path, is_named):
    def table():
        return Arrays(list(map(str, paths)), files=paths) if is_named else Arrays(paths)

    table().cache(tmp_path)
    table().cache(tmp_path)
    assert len(list(tmp_path.glob("tonicdp-cache-*"))) == 1
    np.save(paths[1], changed := np.load(paths[2]))
    assert_same(table().cache(tmp_path)[1][0], changed)


def test_a_faulty_table_is_refused(paths, monkeypatch):
    with pytest.raises(ValueError, match="'who' has 2 values for 9 targets"):
        Arrays(paths, metadata={"who": [1, 2]})
    table = Arrays(paths, files=paths)
    paths[4].unlink()
    with pytest.raises(FileNotFoundError, match=r"\(sample 4\)"):
        list(Loader(table, 9))
    for rows, fault in (lambda *_: [], "gave 0 items for 1 rows"), (lambda *_: [tonicdp.rng().random()], "draws from"):
        monkeypatch.setattr(Arrays, "read_rows", rows)
        with pytest.raises(ValueError, match=fault):
            table[0]
