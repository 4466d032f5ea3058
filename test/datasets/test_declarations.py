"""Every built-in dataset knows its sensor's size, the kinds of its target's parts, and its groups."""

import collections

import numpy as np
import pytest

from fixtures import formats
from fixtures.archives import write
from fixtures.built_in import BUILT_IN, COPIES, GENERATED, case_of, opened
from fixtures.events import make
from tonicdp import datasets
from tonicdp.errors import EventError
from tonicdp.pipes.pipe import facts_of, groups_of
from tonicdp.transforms import RandomFlipLR

#: For each dataset, the columns of `metadata` that the samples of a group agree in. With none, each is by itself.
GROUPS = {
    **dict.fromkeys(["DVSGesture", "NavGesture", "SLAnimalsDVS"], ("user",)),
    "DailyDVS200": ("person",),
    "NTIDIGITS18": ("gender", "speaker"),
    "MNISTDVS": ("label", "number"),
    "UCF101DVS": ("label", "group"),
    **dict.fromkeys(["DAVISDATA", "DSEC", "ETraM", "Gen1", "Gen4", "Gen4Mini", "M3ED", "MVSEC"], ("sequence",)),
    "TUMVIE": ("sequence",),
    **dict.fromkeys(["ASLDVS", "CIFAR10DVS", "DVSLip", "ESImageNet", "HARDVS", "NCALTECH101", "NCARS"], ()),
    **dict.fromkeys(["NImageNet", "NMNIST", "NOmniglot", "POKERDVS", "SMNIST", "STMNIST", "THUEACT50CHL"], ()),
    **dict.fromkeys(["SHD", "SSC", "PrimateReaching", "Randman", "SyntheticNMNIST", "YinYang"], ()),
    **dict.fromkeys(["EBSSA", "PEDRo", "ThreeET", "ThreeETPlus"], ()),
}
EVENTS = make([1, 2], [3, 4], [5, 6], [0, 1])


@pytest.fixture(scope="module", params=[*COPIES, *GENERATED])
def built_in(request, tmp_path_factory):
    return opened(request.param, tmp_path_factory.mktemp("root"))


def test_no_dataset_is_left_out():
    assert set(GROUPS) == set(BUILT_IN)


def test_the_size_is_known_and_holds_every_event(built_in):
    facts = facts_of(built_in)
    width, height, _ = facts.sensor_size
    assert facts.sensor_size == built_in.sensor_size and not facts.may_augment
    for events, _ in built_in.subset(slice(20)):
        for field, size in {"x": width, "y": height}.items():
            assert field not in events.dtype.names or (events[field] < size).all()


def mirrored_field(rows, x):
    rows = rows.copy()
    rows["x"] = x
    return rows


def mirrored(name, part, width):
    """A part of a target after a flip from left to right. A whole target has its dataset's name."""
    if name in ("boxes", "PEDRo"):
        return mirrored_field(part, width - part["x"] - part["w"])
    if name == "EBSSA":
        return mirrored_field(part, width - 1 - part["x"])
    if name in ("ThreeET", "ThreeETPlus"):
        return np.column_stack([width - 1 - part[:, 0], part[:, 1:]])
    if name in ("depth", "disparity", "flow_valid", "image", "semantic"):
        return part[..., ::-1]
    if name == "flow":
        return np.stack([-part[0], part[1]])[..., ::-1]
    if name == "rectify_map":
        return np.stack([width - 1 - part[..., 0], part[..., 1]], axis=-1)[:, ::-1]
    assert np.ndim(part) == 0 or name in ("PrimateReaching", "pose"), f"{name} needs a reference."
    return part


def parts_by_name(dataset, target):
    return target if isinstance(target, dict) else {type(dataset).__name__: target}


def test_a_flip_moves_keeps_or_knowingly_refuses_each_part_of_the_target(built_in):
    samples = built_in.subset(slice(20))
    width = built_in.sensor_size[0]
    fixed = {}
    if "pose" in parts_by_name(built_in, samples[0][1]):
        with pytest.raises(EventError, match="cannot change the target's 'pose', of the kind 'pose'"):
            samples.map(RandomFlipLR(p=1))[0]
        fixed = {"pose": None}
    if type(built_in).__name__ == "ThreeET":  # Its labels are not on the events' pixels.
        with pytest.raises(EventError, match="cannot tell whether the target"):
            samples.map(RandomFlipLR(p=1))[0]
        fixed = {1: "track"}
    flipped = samples.map(RandomFlipLR(p=1, kinds=fixed))
    for (events, target), (new_events, new_target) in zip(samples, flipped, strict=True):
        assert new_events["x"].tolist() == (width - 1 - events["x"]).tolist()
        parts = parts_by_name(built_in, target)
        expected = {name: mirrored(name, part, width) for name, part in parts.items() if name != "to_sensor"}
        if "end_us" in parts:
            expected["to_sensor"] = np.array([[-1, 0, width], [0, 1, 0]])
        np.testing.assert_equal(parts_by_name(built_in, new_target), expected)


def group_names(pipe, columns):
    values = [pipe.targets if column == "label" else pipe.metadata[column] for column in columns]
    return list(zip(*values, strict=True)) if columns else list(range(len(pipe)))


def partition(names):
    members = collections.defaultdict(list)
    for position, name in enumerate(names):
        members[name].append(position)
    return sorted(members.values())


def assert_split_keeps_groups_whole(dataset):
    names = group_names(dataset, GROUPS[type(dataset).__name__])
    assert partition(groups_of(dataset).numbers.tolist()) == partition(names)
    # With so few samples, no split could leave every class in its first part.
    numbered = dataset.map(lambda _: "no class", input_col=1)
    numbered.metadata = {**dataset.metadata, "place": np.arange(len(dataset))}
    for seed in range(4) if len(set(names)) > 1 else ():
        first, second = (part.metadata["place"].tolist() for part in numbered.split([0.5, 0.5], seed))
        assert sorted(first + second) == list(range(len(dataset)))
        assert first and second and {names[place] for place in first}.isdisjoint(names[place] for place in second)


def test_split_keeps_groups_whole(built_in):
    assert_split_keeps_groups_whole(built_in)


@pytest.mark.parametrize(
    ("name", "path", "data"),
    [
        ("UCF101DVS", "{action}/v_{action}_g{group:02}_c{member:02}.mat", formats.mat(EVENTS)),
        ("DailyDVS200", "action_1/C{label}P{group}M{member}S1_1.aedat4", formats.aedat4(EVENTS, size=(320, 240))),
        ("MNISTDVS", "grabbed_data{label}/mnist_{label}_scale{member:02}_{group:04}.aedat", formats.aedat2(EVENTS)),
    ],
    ids=["UCF101DVS", "DailyDVS200", "MNISTDVS"],
)
def test_larger_groups_that_recur_in_each_class_stay_whole(name, path, data, tmp_path):
    case = case_of(name)
    case.place(tmp_path, case.copy.extracted)
    for label, action in enumerate(["Archery", "Biking"]):
        for group in 20, 21, 22:
            for member in 4, 8, 16:
                write(tmp_path / name / path.format(action=action, label=label, group=group, member=member), data)
    dataset = case.open(tmp_path)
    assert np.bincount(groups_of(dataset).numbers).max() == (6 if name == "DailyDVS200" else 3)
    assert_split_keeps_groups_whole(dataset)


def test_clips_with_other_names_are_videos_by_themselves(tmp_path):
    for name in "YoYo/a", "YoYo/b", "YoYo/v_YoYo_g01_c01", "YoYo/v_YoYo_g01_c02":
        write(tmp_path / f"UCF101DVS/{name}.mat", formats.mat(EVENTS))
    dataset = datasets.UCF101DVS(tmp_path, download=False, verify=False)
    assert partition(groups_of(dataset).numbers.tolist()) == [[0], [1], [2, 3]]
