import inspect
import pickle
import zipfile

import numpy as np
import pytest
import snntorch
import torch

from fixtures.archives import write
from fixtures.datasets import COPIES
from fixtures.events import make, random_events
from tonicdp import EVENT_DTYPE, compat
from tonicdp.compat.transforms import Compose, Denoise, DropEvent, NumpyAsType, ToFrame

SENSOR = (34, 34, 2)
LABELLED = sorted(
    set(compat.datasets.__all__) - {"DAVISDATA", "DSEC", "MVSEC", "TUMVIE", "EBSSA", "ThreeET_Eyetracking"}
)


def commonest_program(tonic, open_dataset, cache_path, augment):
    steps = [
        tonic.transforms.Denoise(filter_time=10000),
        tonic.transforms.ToFrame(sensor_size=SENSOR, time_window=1000),
    ]
    trainset = torch.utils.data.Subset(open_dataset(tonic.transforms.Compose(steps)), range(0, 100, 9))
    transform = tonic.transforms.Compose([torch.from_numpy, *augment])
    cached = tonic.DiskCachedDataset(trainset, transform=transform, cache_path=str(cache_path))
    return torch.utils.data.DataLoader(cached, batch_size=6, collate_fn=tonic.collation.PadTensors(batch_first=False))


def test_the_commonest_program_gives_tonics_batches(tonic, samples, tmp_path):
    class Files:
        def __init__(self, transform):
            self.paths, self.transform = sorted(tmp_path.glob("Test/*/*.bin")), transform

        def __getitem__(self, index):
            path = self.paths[index]
            return self.transform(tonic.io.read_mnist_file(str(path), dtype=EVENT_DTYPE)), int(path.parent.name)

    def ours(transform):
        return compat.datasets.NMNIST(save_to=samples, train=False, transform=transform, download=False)

    with zipfile.ZipFile(samples / "NMNIST/test.zip") as archive:
        archive.extractall(tmp_path)
    theirs = list(commonest_program(tonic, Files, tmp_path / "theirs", []))
    torch.testing.assert_close(list(commonest_program(compat, ours, tmp_path / "ours", [])), theirs, rtol=0, atol=0)


def test_the_commonest_program_trains(dataset, tmp_path):
    def ours(transform):
        return torch.utils.data.ConcatDataset([compat.datasets.NMNIST(tmp_path, transform=transform)] * 5)

    loader = commonest_program(compat, ours, tmp_path / "cache", [lambda x: x.roll(int(torch.randint(34, ())), -1)])
    epochs = [next(iter(loader)) for _ in range(9)]
    assert len({frames.numpy().tobytes() for frames, _ in epochs}) > 1
    network = torch.nn.Sequential(
        torch.nn.Flatten(), torch.nn.Linear(2312, 10), snntorch.Leaky(0.5, init_hidden=True, output=True)
    )
    frames, labels = epochs[0]
    torch.nn.functional.cross_entropy(sum(network(step)[1] for step in frames), labels).backward()
    assert frames.shape[1:] == (6, 2, 34, 34) and network[1].weight.grad.any()


@pytest.mark.parametrize("name", LABELLED)
def test_datasets_have_tonics_types_and_labels(name, tmp_path):
    copy, kind = COPIES["POKERDVS pips" if name == "POKERDVS" else name](), getattr(compat.datasets, name)
    for filename, data in copy.files.items():
        write(tmp_path / kind._ours.folder / filename, data)
    dataset = pickle.loads(pickle.dumps(kind(save_to=tmp_path, **{"train": False} if name == "POKERDVS" else {})))
    labels = {"ASLDVS": [0, 10, 24], "NCALTECH101": ["BACKGROUND_Google", "airplanes", "yin_yang"]}
    assert dataset.targets == [label for _, label in dataset] == labels.get(name, [label for _, label in copy.samples])
    (events, _), (written, _) = dataset[0], copy.samples[0]
    assert events.dtype == kind.dtype and kind.ordering == events.dtype.names
    for field in kind.ordering:
        origin = written[field].min() if name == "NCALTECH101" and field in "xy" else 0
        assert events[field].tolist() == (written[field] - origin).tolist()
    assert isinstance(dataset, compat.Dataset) and dataset._check_exists()
    assert isinstance(dataset[0][1], np.integer) == (name in ("SHD", "SSC", "SMNIST"))
    last = dataset[-1][0]
    dataset.data, dataset.targets = dataset.data[:-3:-1], [7, 5]
    for samples in list(dataset), dataset.__getitems__([0, 1]):
        assert [label for _, label in samples] == [7, 5] and samples[0][0].tolist() == last.tolist()
    if name == "DVSGesture":
        assert (dataset.users, dataset.lighting[0], dataset.classes[7]) == ([1, 2, 2], "lab", "Arm roll")
        assert dataset.location_on_system == str(tmp_path / name)


def test_class_facts_are_tonics(tonic):
    for name in compat.datasets.__all__:
        ours, theirs = getattr(compat.datasets, name), getattr(tonic.datasets, name)
        facts = {"sensor_size", "dtype", "ordering", "classes", "int_classes", "data_names", "target_names"}
        for fact in facts & set(dir(theirs)):
            assert getattr(ours, fact) == getattr(theirs, fact), (name, fact)


def test_transforms_can_be_assigned_and_edited_and_keep_the_order_of_fields(dataset):
    events = compat.io.make_structured_array([7, 8], [1, 1], -1, [5, 9], dtype=compat.datasets.DVSGesture.dtype)
    steps = Compose([DropEvent(0), Denoise(100)])
    steps.transforms.append(NumpyAsType(int))
    assert pickle.loads(pickle.dumps(steps))(events).tolist() == [[7, 1, 0, 5], [8, 1, 0, 9]]
    sliced = compat.SlicedDataset([(events, 0)], compat.slicers.SliceByEventCount(2))
    for result in (
        compat.functional.denoise_numpy(events),
        compat.slicers.slice_events_by_count(events, 2)[0],
        sliced[0][0],
    ):
        assert result.dtype.names == tuple("xypt")
    digits = compat.datasets.NMNIST(dataset.root, True, False, False, None, str, lambda n, label: (n + 1, label))
    digits.transform = len
    assert digits[0] == (151, "0")


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("denoise_numpy", [300]),
        ("decimate_numpy", [2]),
        ("drop_event_numpy", [0]),
        ("drop_pixel_numpy", [[(1, 1)]]),
        ("identify_hot_pixel", [20_000]),
        ("time_jitter_numpy", [0]),
        ("to_frame_numpy", [(4, 3, 2), None, None, 7]),
        ("to_voxel_grid_numpy", [(4, 3, 2)]),
        ("to_averaged_timesurface_numpy", [(4, 3, 2), 4, 3, 50, 100, "exp"]),
        ("integrator_downsample", [(4, 3, 2), (2, 3), 0.1, 2]),
        ("differentiator_downsample", [(4, 3, 2), (2, 3), 0.2, 2, 1]),
        ("to_bina_rep_numpy", [2, 4]),
        ("drop_pixel_raster", [[(1, 2)]]),
        ("identify_hot_pixel_raster", [17]),
    ],
)
def test_functions_equal_tonics(tonic, name, arguments):
    data = random_events(0, start=1)
    data = ToFrame((4, 3, 2), n_time_bins=8)(data) if "raster" in name or "bina" in name else data
    ours, theirs = (getattr(module.functional, name)(data.copy(), *arguments) for module in (compat, tonic))
    for field in getattr(getattr(theirs, "dtype", None), "names", None) or [slice(None)]:
        assert len(theirs)
        np.testing.assert_allclose(ours[field], theirs[field], atol=1e-5)


def test_names_and_arguments_are_tonics(tonic):
    uncovered = {"differentiator_call", "overlap", "include_incomplete"}
    for module in (
        "transforms",
        "functional",
        "slicers",
        "collation",
        "utils",
        "cached_dataset",
        "sliced_dataset",
        "download_utils",
        "dataset",
        "io",
    ):
        for name in set(getattr(compat, module).__all__) - {
            "Slicer",
            "CachedDataset",
            "events_struct",
            "make_structured_array",
        }:
            ours, theirs = (
                list(inspect.signature(getattr(getattr(each, module), name)).parameters) for each in (compat, tonic)
            )
            theirs = [argument for argument in theirs if argument in ours or argument not in uncovered]
            assert ours[: len(theirs)] == theirs, name


def test_slices_and_caches(tmp_path):
    samples = [(make(range(11)), 3), (make(range(4)), 5)]
    sliced = compat.SlicedDataset(samples, compat.slicers.SliceByEventCount(4), str(tmp_path), transform=len)
    assert (list(sliced), sliced.slice_dataset_map) == ([(4, 3), (4, 3), (4, 5)], [(0, 0), (0, 1), (1, 0)])
    assert sliced.generate_metadata() == [[(0, 4), (4, 8)], [(0, 4)]]
    mine = write(tmp_path / "mine.txt", b"mine")
    for dataset in samples, sliced:
        cached = compat.DiskCachedDataset(dataset, tmp_path, reset_cache=True, num_copies=2, target_transform=str)
    assert cached[2] == (4, "5") and mine.exists() and len(list(tmp_path.iterdir())) == 2
    with pytest.raises(ValueError, match="Pass the dataset"):
        compat.DiskCachedDataset(None, tmp_path)
    data, label = compat.MemoryCachedDataset([(torch.ones(2), 7)], device="meta")[0]
    assert data.is_meta and label == 7


def test_padding():
    pad = compat.collation.PadTensors(batch_first=False)
    x, y = pad([(np.ones((n, 2)), np.ones((5, 3))) for n in (1, 4)])
    assert (x.shape, x.dtype, y.shape) == ((4, 2, 2), torch.float64, (5, 2, 3))
    sparse = compat.transforms.ToSparseTensor((1, 1, 2), n_time_bins=3)(make(range(11)))
    x, y = pad([(sparse, np.array([4]))])
    assert (x.dtype, x.to_dense().flatten().tolist(), y.tolist()) == (torch.int16, [0, 3] * 3, [4])
