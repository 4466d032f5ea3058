"""DSEC's sequences, and the files that each is published as."""

from pathlib import Path

from tonicdp._storage.archives.names import with_lower_suffix
from tonicdp._storage.remote import Location
from tonicdp.datasets.files import file_in, files_in, is_zip
from tonicdp.errors import CorruptFileError
from tonicdp.pipes import HttpResource

WIDTH, HEIGHT = 640, 480


def _spelled_out(text: str) -> list[str]:
    """`city_01:ab` stands for the sequences city_01_a and city_01_b."""
    return [f"{place}_{letter}" for place, letters in (word.split(":") for word in text.split()) for letter in letters]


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
}
#: The targets that are published as pictures, and how the names of their parts begin.
PICTURE_TARGETS = {"disparity": "disparity", "flow": "optical_flow_forward", "flow_backward": "optical_flow_backward"}


def published_part(sequence: str, part: str) -> HttpResource:
    split, authors = "train" if sequence in SEQUENCES["train"] else "test", _PARTS[part]
    name = f"{sequence}_{part}.{'txt' if authors.endswith('.txt') else 'zip'}"
    return HttpResource(
        f"https://download.ifi.uzh.ch/rpg/DSEC/{split}/{sequence}/{name}",
        f"{sequence}/{part}/{name}",
        extracted=[f"{sequence}/{part}/{Path(authors).name}", f"{sequence}/{authors}", f"*/{sequence}/{authors}"],
    )


def folder_of(sequence: str) -> str:
    return "test" if sequence in (*SEQUENCES["test"], *ONLY_WITH_BOXES["test"]) else "train"


def is_only_with_boxes(sequence: str) -> bool:
    return any(sequence in names for names in ONLY_WITH_BOXES.values())


def events_in(place: Location, sequence: str, camera: str) -> Location:
    if not (is_only_with_boxes(sequence) and is_zip(place)):
        return file_in(place, "events.h5")
    tail = f"/{sequence}/events/{camera}/events.h5"
    if found := [path for path in files_in(place) if with_lower_suffix(path.as_posix()).endswith(tail)]:
        return found[0]
    raise CorruptFileError(f"{place} holds no {tail[1:]}. Choose another camera, or move it away to get a fresh copy.")
