"""The manual's recipe for EventProp, against plain NumPy on a synthetic copy of SHD."""

import functools

import numpy as np

import tonicdp.datasets
from fixtures import datasets as copies
from fixtures.archives import write
from fixtures.recipes import code_of

LABELS = [0, 1, 2, 0, 1, 2, 0, 1]


def cells_of(x, t, shift):
    """The count in each cell of 100 frames, after a shift of the channels."""
    is_kept = (x >= 0) & (x < 700) & (t >= 0) & (t < 1_000_000) & (x + shift >= 0) & (x + shift < 700)
    return np.bincount((t // 10_000 * 700 + x + shift)[is_kept], minlength=70_000)


def aligned(own, partner):
    columns = []
    for name in "xt":
        distance = int((partner[name].mean() - own[name].mean()) / 2)
        columns.append(np.concatenate([own[name] + distance, partner[name] - distance]))
    return columns


def test_an_epoch_has_each_recording_and_as_many_blends(tmp_path, monkeypatch):
    trains = copies.spike_trains([600] * len(LABELS), 700, "f2")
    write(tmp_path / "data/SHD/shd_train.h5", copies.heidelberg_file(trains, LABELS))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tonicdp.datasets, "SHD", functools.partial(tonicdp.datasets.SHD, download=False, verify=False))
    scope = {}
    exec(code_of("EventProp"), scope)
    ((frames, labels),) = scope["loader"]
    assert frames.shape == (16, 100, 700)

    recordings = [copies.spike_events(*train) for train in trains]
    shifts = range(-9, 10)
    originals = []
    shares_kept = []
    for cells, label in zip(frames.flatten(1).numpy(), labels.tolist(), strict=True):
        members = [k for k in range(len(LABELS)) if LABELS[k] == label]
        for k in members:
            if any(np.array_equal(cells, cells_of(recordings[k]["x"], recordings[k]["t"], s)) for s in shifts):
                originals.append(k)
                break
        else:
            pairs = [aligned(recordings[a], recordings[b]) for a in members for b in members if a <= b]
            wholes = (cells_of(x, t, shift) for x, t in pairs for shift in shifts)
            whole = next(whole for whole in wholes if (cells <= whole).all())
            shares_kept.append(cells.sum() / whole.sum())
    assert sorted(originals) == list(range(len(LABELS)))
    np.testing.assert_allclose(shares_kept, [0.5] * len(LABELS), atol=0.07)
