"""TUM-VIE."""

from collections.abc import Mapping, Sequence

from tonicdp._storage.remote import Location
from tonicdp.datasets.windowed import WindowedDataset
from tonicdp.io import open_recording
from tonicdp.pipes import HttpResource, Resource, Take

_SEQUENCES = [
    "mocap-1d-trans",
    "mocap-3d-trans",
    "mocap-6dof",
    "mocap-desk",
    "mocap-desk2",
    "mocap-shake",
    "mocap-shake2",
    "office-maze",
    "running-easy",
    "running-hard",
    "skate-easy",
    "skate-hard",
    "loop-floor0",
    "loop-floor1",
    "loop-floor2",
    "loop-floor3",
    "floor2-dark",
    "slide",
    "bike-easy",
    "bike-hard",
    "bike-night",
]


def _events(sequence: str, camera: str) -> HttpResource:
    name = f"{sequence}/{sequence}-events_{camera}.h5"
    return HttpResource(f"https://tumevent-vi.vision.in.tum.de/{name}", name)


class TUMVIE(WindowedDataset):
    """A stereo pair of Prophesee Gen4 cameras, carried by hand and on the head.

    It gives the events alone, since the order of the columns of its poses is unconfirmed.

    Args:
        root: The folder or URL that holds the dataset's folder. It may be given as `save_to`.
        split: Only "all", as there are no official splits.
        sequences: A name, several, or "all". By default, those that are on disk. Unless they are named, sequences that
            lack one of the `targets` are left out.
        cameras: "left", which is the default, or "right". One name gives bare events, and a list a dict of them.
        targets: Leave it out, as there are none.
        window_us: A window's length in microseconds. By default it is `stride_us`, or else 50 ms.
        stride_us: From one window's start to the next; by default its length.
        event_count: Make a window the last so many events before its end, in place of `window_us`. With no `targets`
            and no `stride_us`, such windows follow each other.
        from_zero: Count the times of each window's events and targets from its own start.
        history: Make each sample's events a clip, with so many windows of the same length before its own. The target
            stays that of the last. With 1, these are E-RAFT's pairs.
        train: Leave it out, as there are no official splits.
        download: Fetch the files that are missing, as far as these arguments need them.
        verify: Check that the files are the published ones. Turn it off for a subset or a repacked archive.
        transform: Applied to the events.
        target_transform: Applied to the target.
        transforms: Applied last, as `transforms(events, target)`, and returns the pair.
        storage_options: For fsspec, if `root` is a URL.
    """

    splits = {"all": None}
    resources = {"all": [_events(name, camera) for name in _SEQUENCES for camera in ("left", "right")]}
    known_sequences = {"all": _SEQUENCES}
    known_cameras = ("left", "right")
    sensor_size = (1280, 720, 2)
    citation = "Klenk, Chui, Demmel and Cremers (2021), TUM-VIE: The TUM Stereo Visual-Inertial Event Dataset"
    licence = "Reported as CC BY 4.0"

    @classmethod
    def parts(cls, sequence: str, cameras: Sequence[str], targets: Sequence[str]) -> Mapping[str, Resource]:
        return {camera: _events(sequence, camera) for camera in cameras}

    def take(self, sequence: str, files: Mapping[str, list[Location]]) -> Take:
        cameras = {}
        for camera, (path,) in files.items():
            cameras[camera] = open_recording(path, format="hdf5", sensor_size=self.sensor_size)
        return Take(sequence, cameras)
