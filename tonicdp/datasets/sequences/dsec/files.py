"""DSEC's sequences, and the files that each is published as."""

from pathlib import Path

from tonicdp._storage.archives.names import with_lower_suffix
from tonicdp._storage.remote import Location
from tonicdp.datasets.files import file_in, files_in, is_zip
from tonicdp.errors import CorruptFileError
from tonicdp.pipes import HttpResource

WIDTH = 640
HEIGHT = 480
_BASE_URL = "https://download.ifi.uzh.ch/rpg/DSEC"


def _spelled_out(text: str) -> list[str]:
    """Return the sequences that `text` lists, in which `city_01:ab` stands for city_01_a and city_01_b."""
    sequences = []
    for word in text.split():
        place, letters = word.split(":")
        sequences += [f"{place}_{letter}" for letter in letters]
    return sequences


SEQUENCES = {
    "train": _spelled_out(
        "interlaken_00:cdefg thun_00:a zurich_city_00:ab zurich_city_01:abcdef zurich_city_02:abcde zurich_city_03:a "
        "zurich_city_04:abcdef zurich_city_05:ab zurich_city_06:a zurich_city_07:a zurich_city_08:a "
        "zurich_city_09:abcde zurich_city_10:ab zurich_city_11:abc"
    ),
    "test": _spelled_out(
        "interlaken_00:ab interlaken_01:a thun_01:ab zurich_city_12:a zurich_city_13:ab zurich_city_14:abc "
        "zurich_city_15:a"
    ),
}
#: The sequences that DSEC-Detection adds.
ONLY_WITH_BOXES = {"train": [], "val": [f"zurich_city_{n}_a" for n in range(16, 22)], "test": ["thun_02_a"]}
WITH_SEMANTIC = [
    *(f"zurich_city_0{n}_a" for n in "01245678"),
    *_spelled_out("zurich_city_13:a zurich_city_14:c zurich_city_15:a"),
]
WITH_FLOW = _spelled_out(
    "thun_00:a zurich_city_01:a zurich_city_02:acde zurich_city_03:a zurich_city_05:ab zurich_city_06:a "
    "zurich_city_07:a zurich_city_08:a zurich_city_09:a zurich_city_10:ab zurich_city_11:abc"
)
# Each published part, and where the authors' layout has its content.
_PARTS = {
    "events_left": "events/left/events.h5",
    "events_right": "events/right/events.h5",
    "disparity_event": "disparity/event/*.png",
    "disparity_timestamps": "disparity/timestamps.txt",
    "optical_flow_forward_event": "flow/forward/*.png",
    "optical_flow_forward_timestamps": "flow/forward_timestamps.txt",
    "optical_flow_backward_event": "flow/backward/*.png",
    "optical_flow_backward_timestamps": "flow/backward_timestamps.txt",
    "image_timestamps": "image_timestamps.txt",
    "images_rectified_left": "images/left/rectified/*.png",
}
#: Where the authors' coarse archives have the times of the frames.
FRAME_TIMES = "images/timestamps.txt"
#: The targets that are the left frame camera's pictures, and the folder of each in the authors' layout.
FRAME_TARGETS = {"image_distorted": "images/left/distorted", "image_rectified": "images/left/rectified"}
#: The targets that are published as pictures, and how the names of their parts begin.
PICTURE_TARGETS = {"disparity": "disparity", "flow": "optical_flow_forward", "flow_backward": "optical_flow_backward"}


def published_part(sequence: str, part: str) -> HttpResource:
    """Return one of a sequence's own files, by its key in `_PARTS`."""
    split = "train" if sequence in SEQUENCES["train"] else "test"
    content = _PARTS[part]
    suffix = "txt" if content.endswith(".txt") else "zip"
    name = f"{sequence}_{part}.{suffix}"
    extracted = [f"{sequence}/{part}/{Path(content).name}", f"{sequence}/{content}", f"*/{sequence}/{content}"]
    if part == "image_timestamps":
        extracted += [f"{sequence}/{FRAME_TIMES}", f"*/{sequence}/{FRAME_TIMES}"]
    return HttpResource(f"{_BASE_URL}/{split}/{sequence}/{name}", f"{sequence}/{part}/{name}", extracted=extracted)


def shared_archive(sequence: str, kind: str) -> HttpResource:
    """Return an archive of DSEC-Detection or DSEC-Semantic, each of which serves many sequences.

    `kind` is what is wanted of it: "boxes", "semantic", "semantic times", "events/<camera>", "image times", or one of
    `FRAME_TARGETS`.
    """
    is_test = sequence in SEQUENCES["test"] or sequence in ONLY_WITH_BOXES["test"]
    split = "test" if is_test else "train"
    if kind == "boxes":
        name = f"{split}_object_detection_coarse/{split}_object_detections.zip"
        contents = ["object_detections/left/tracks.npy"]
    elif kind.startswith("semantic"):
        name = f"semantic/{split}_semantic_segmentation.zip"
        contents = ["semantic", "1[19]classes" if kind == "semantic" else "*_semantic_timestamps.txt"]
    elif kind == "image_distorted":
        name = f"{split}_object_detection_coarse/{split}_left_images_distorted.zip"
        contents = [FRAME_TARGETS[kind]]
    elif kind.startswith("image"):
        name = f"{split}_object_detection_coarse/{split}_images.zip"
        contents = [FRAME_TIMES if kind == "image times" else FRAME_TARGETS[kind]]
    else:
        name = f"{split}_object_detection_coarse/{split}_events.zip"
        contents = [f"{kind}/events.h5"]
    extracted = [f"{folders}{sequence}/{content}" for content in contents for folders in ("", "*/", "*/*/")]
    return HttpResource(f"{_BASE_URL}/{name}", name, extracted=extracted)


def frame_parts(sequence: str, target: str) -> dict[str, HttpResource]:
    """Return the files with the pictures of one of `FRAME_TARGETS`, and with their times."""
    if is_only_with_boxes(sequence):
        return {target: shared_archive(sequence, target), "image_timestamps": shared_archive(sequence, "image times")}
    if target == "image_rectified":
        pictures = published_part(sequence, "images_rectified_left")
    else:
        pictures = shared_archive(sequence, target)
    return {target: pictures, "image_timestamps": published_part(sequence, "image_timestamps")}


def is_only_with_boxes(sequence: str) -> bool:
    return any(sequence in names for names in ONLY_WITH_BOXES.values())


def events_in(place: Location, sequence: str, camera: str) -> Location:
    """Return a camera's `events.h5` in the archive or folder `place`. A shared archive holds many of that name."""
    if not is_only_with_boxes(sequence) or not is_zip(place):
        return file_in(place, "events.h5")
    wanted = f"{sequence}/events/{camera}/events.h5"
    for path in files_in(place):
        if with_lower_suffix(path.as_posix()).endswith(f"/{wanted}"):
            return path
    raise CorruptFileError(f"{place} holds no {wanted}. Choose another camera, or move it away to get a fresh copy.")
