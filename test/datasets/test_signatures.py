"""`help()` and editors show every argument of a dataset, and its own docstring explains each one."""

import inspect
import re

import pytest

from fixtures.built_in import BUILT_IN, GENERATED
from tonicdp import compat, datasets

OURS = [getattr(datasets, name) for name in BUILT_IN]
TONICS = [getattr(compat.datasets, name) for name in compat.datasets.__all__]


@pytest.mark.parametrize("dataset", OURS + TONICS, ids=lambda dataset: f"{dataset.__module__}.{dataset.__name__}")
def test_the_docstring_explains_exactly_the_arguments_in_the_signature(dataset):
    _self, *parameters = inspect.signature(dataset.__init__).parameters.values()
    assert [each.name for each in parameters if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD)] == []
    _, _, entries = inspect.cleandoc(vars(dataset)["__doc__"]).partition("\nArgs:\n")
    assert sorted(re.findall(r"^ {4}(\w+): \S", entries, re.MULTILINE)) == sorted(each.name for each in parameters)


@pytest.mark.parametrize("dataset", OURS, ids=BUILT_IN)
def test_a_constructor_hands_the_shared_arguments_on(dataset, tmp_path, monkeypatch):
    class Reached(Exception):
        pass

    def record(self, root, split=None, **arguments):
        raise Reached(arguments)

    shared = {
        "train": True,
        "download": False,
        "verify": False,
        "transform": len,
        "target_transform": str,
        "transforms": max,
        "storage_options": {},
    }
    monkeypatch.setattr(datasets.EventDataset, "__init__", record)
    with pytest.raises(Reached) as reached:
        dataset(tmp_path, **shared)
    assert reached.value.args == (shared,)


@pytest.mark.parametrize("name", GENERATED)
def test_the_root_may_be_given_as_save_to(name, tmp_path):
    assert getattr(datasets, name)(save_to=tmp_path, **GENERATED[name]).root == tmp_path
