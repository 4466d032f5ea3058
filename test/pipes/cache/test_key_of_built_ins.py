"""Whatever decides the samples of the package's own pipes and transforms is in a cache's key."""

import inspect

import numpy as np
import pytest

from fixtures.arguments import call
from fixtures.built_in import case_of
from fixtures.events import make
from fixtures.every_transform import ARGUMENTS
from tonicdp import MultiDataset, io, pipes, transforms
from tonicdp.datasets import YinYang
from tonicdp.pipes.cache.key import describe
from tonicdp.pipes.pipe import declare

EVENTS = make(range(0, 200, 4), x=3, y=2)


def spike_trains(root, **assigned):
    """The table behind a dataset, after assignments to it."""
    table = YinYang(root, split="val").source
    for name, value in assigned.items():
        setattr(table, name, value(getattr(table, name)))
    return table


def windows(root, classes):
    path = root / "events.npy"
    if not path.exists():
        np.save(path, EVENTS)
    take = pipes.Take("a", io.open_recording(path), edges=np.array([[0, 100]]), labels=[0])
    return pipes.Windows([take], classes=classes)


def with_other_targets(root, shift):
    return spike_trains(root, targets=lambda targets: np.roll(targets, shift))


def clips_of_other_sequences(root, sequence_length):
    table = spike_trains(root)
    table.metadata = {"sequence": np.arange(len(table)) // sequence_length}
    return table.clips(4).subset(range(5))


def after_more_classes(root, count):
    first = spike_trains(root, classes=lambda classes: classes + ["other"] * count)
    return MultiDataset(first, spike_trains(root), offset_labels=True)


def after_windows_of_more_classes(root, count):
    return MultiDataset(windows(root, list("abc")[:count]), windows(root, ["z"]), offset_labels=True)


def flipped_on_a_declared_sensor(root, width):
    declared = windows(root, [])
    declare(declared, sensor_size=(width, 500, 2))
    return declared.map(transforms.RandomFlipLR(p=1))


def filtered(root, target):
    return spike_trains(root).filter(lambda label: label == target, input_col=1)


def built_in(name, argument):
    def chain(root, value):
        case = case_of(name)
        if not any(root.iterdir()):
            case.place(root, case.copy.files)
        return case.kind(root, **case.copy.arguments | {argument: value}, download=False, verify=False)

    chain.__name__ = f"{name} {argument}"
    return chain


#: Each is a function that makes a chain, and two values of its argument that give different samples.
CHANGES = [
    (with_other_targets, 0, 1),
    (clips_of_other_sequences, 8, 10),
    (after_more_classes, 0, 1),
    (after_windows_of_more_classes, 1, 2),
    (flipped_on_a_declared_sensor, 500, 501),
    (filtered, 0, 1),
    (built_in("CIFAR10DVS", "upright"), True, False),
    (built_in("Gen1", "classes"), [0], [1]),
    (built_in("MVSEC", "cameras"), "left", ["left"]),
]


@pytest.mark.parametrize(("chain", "first", "second"), CHANGES)
def test_a_change_of_the_samples_changes_the_key(chain, first, second, tmp_path):
    before = chain(tmp_path, first)
    after = chain(tmp_path, second)
    assert repr(list(before)) != repr(list(after))
    assert describe(before) != describe(after)
    assert describe(before) == describe(chain(tmp_path, first))


@pytest.mark.parametrize("name", ARGUMENTS)
def test_every_argument_of_a_transform_is_in_the_key(name):
    kind = getattr(transforms, name)
    for argument in inspect.signature(kind).parameters:
        transform = call(kind, ARGUMENTS[name][0], "plain")
        before = describe(transform)
        assert argument in vars(transform)
        vars(transform)[argument] = "another value"
        assert describe(transform) != before, argument
