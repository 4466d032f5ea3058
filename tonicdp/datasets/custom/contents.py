"""Telling the recordings in a user's folder from what lies beside them, by one rule for all the datasets."""

import posixpath
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tonicdp._storage.archives.members import Member, heads_of
from tonicdp._storage.archives.names import composed
from tonicdp.errors import CorruptFileError
from tonicdp.io.format import SNIFFED_BYTES, Format, is_built_in
from tonicdp.io.formats.rosbag.storage import METADATA
from tonicdp.io.registry import FOLDER_FORMATS, Formats
from tonicdp.io.tables.column_names import listed

#: Files with these suffixes may hold events, or any other table.
TABLE_SUFFIXES = frozenset({"txt", "csv", "tsv", "npy", "npz", "mat"})
_MESSAGE_SUFFIXES = ("db3", "mcap")
_SIDE_SUFFIX = re.compile(
    r"bias|tmp_index|aeidx|idx|index|db3-(?:shm|wal|journal)"  # Of cameras' software.
    r"|json|xml|ya?ml|toml|ini|cfg|conf|properties|hex"  # Settings.
    r"|db|lnk|log|lock|tmp|bak|md5|sha1|sha256"  # Of systems and tools.
    r"|md|rst|pdf|html?|docx?|xlsx?|ods|pyc?|ipynb|m|sh|bat"  # Documents and programs.
    r"|png|jpe?g|gif|bmp|tiff?|pgm|ppm|svg|avi|mp4|mov|mkv|webm|wav"  # Pictures and sound.
)
_PACKING = re.compile(r"(?i)\.(?:(?:tar\.)?(?:gz|bz2|xz|zstd?|lz4)|tar|tgz|7z|rar|zip)$")
#: The stems of tables that hold no events.
_SIDE_STEM = re.compile(
    r"readme|licen[cs]e|notes?|labels?|classes|metadata|settings|bias(?:es)?|calib|rectify_map|groundtruth|imu|images"
    r"|timestamps|.*[_.-](?:bbox|labels)"
)
#: The ending of a stem that marks another stream of a recording, if that recording lies beside it.
_OTHER_STREAM = re.compile(r"[_.-](?:triggers?|imu|aps|em|bias(?:es)?|settings|timecode|timestamps|boxes|label)$")
_EVENT_STREAM = re.compile(r"[_.-](?:cd|td|events)$")
#: A line of YOLO's labels: a class, and then a box or an outline in fractions of the picture.
_YOLO_LINE = re.compile(rb"\d+(?:[ \t]+(?:[01](?:\.\d*)?|\d(?:\.\d+)?e-\d+)){4,}")
#: Our caches' folders, and our stored indexes and listings.
_OURS = re.compile(r"(?:^|/)(?:tonicdp-cache-\w+|tonicdp/(?:indexes|listings))/")


class Contents(NamedTuple):
    """The names of what a folder holds. Side files are in none of these.

    Attributes:
        files: The recordings that are one file.
        folders: The recordings that are folders, each with the name of the file by which it is opened.
        parts: The files in those folders that can also be opened by themselves.
        packed: The archives and compressed files that may hold a recording, and cannot be read.
        unknown: The files of which nothing tells whether they are recordings.
    """

    files: list[str]
    folders: dict[str, str]
    parts: list[str]
    packed: list[str]
    unknown: list[str]


def contents_of(
    members: Iterable[Member],
    formats: Formats,
    format: Format | None = None,
    *,
    any_suffix: bool = False,
    wanted_suffix: str = "",
) -> Contents:
    """Sort a folder's files into recordings and others.

    Args:
        members: The files.
        formats: The known formats.
        format: The format that the user gave for every file.
        any_suffix: Take a file for a recording even if neither its suffix nor its header tells a format. A `format`
            implies this.
        wanted_suffix: A suffix that the user asked for, even if side files have it.
    """
    by_name = {member.name: member for member in members}
    folders = _recording_folders(by_name)
    suffixes = {*formats.suffixes, *(format.suffixes if format else ())}
    if wanted_suffix:
        suffixes.add(wanted_suffix)
    if format is not None and format.name == "text":
        suffixes.add("log")
    # Any other format would take an archive's bytes for events. A user's own may be one that unpacks them.
    reads_packed = format is not None and not is_built_in(format)
    reads_zip = format is None or format.name in ("zip", "npz")
    parents = {_folder_of(name) for name in by_name}
    present = by_name.keys() | {folder for parent in parents for folder in _folder_and_above(parent)}

    contents = Contents([], folders, [], [], [])
    for name in by_name:
        inner = without_packing(name)
        suffix = _split(name)[1]
        is_unpacked_beside = inner != name and (inner in present or f"{name}.unpacked" in present)
        if is_unpacked_beside or _is_side_file(inner, suffixes):
            continue
        if folders and _is_part(name, inner, folders):
            if suffix in _MESSAGE_SUFFIXES or folders.get(_folder_of(name)) == name:
                contents.parts.append(name)
        elif inner != name:
            is_readable = reads_packed or (reads_zip and suffix in formats.suffixes)
            if is_readable:
                contents.files.append(name)
            else:
                contents.packed.append(name)
        elif suffix in suffixes or any_suffix or format is not None:
            contents.files.append(name)
        else:
            contents.unknown.append(name)

    claimed = _claimed_by_header([by_name[name] for name in contents.unknown], formats)
    files = _without_other_streams([*contents.files, *claimed])
    labels = _yolo_labels([by_name[name] for name in files])
    files = [name for name in files if name not in labels]
    unknown = [name for name in contents.unknown if name not in claimed]
    # A recording's folder that is the very folder being listed has no name, so its files stand for it.
    if folders.pop("", None):
        files += [name for name in contents.parts if "/" not in name]
    return contents._replace(files=files, unknown=unknown)


def refuse_packed(folder: object, names: Sequence[str]) -> None:
    """Raise an error if there are any names, which are among `Contents.packed`."""
    if names:
        raise CorruptFileError(
            f"In {folder}, {listed(sorted(names, key=composed))} may hold recordings, which cannot be read while they "
            "are packed. Unpack them, or move them out."
        )


def warn_of_unknown(folder: object, names: Sequence[str], remedy: str) -> None:
    """Warn if there are any names, which are among `Contents.unknown`."""
    if names:
        warnings.warn(
            f"In {folder}, {listed(sorted(names, key=composed))} are left out, as neither a header nor a suffix tells "
            f"their format. If they hold events, {remedy}. If not, move them out.",
            stacklevel=4,
        )


def without_packing(name: str) -> str:
    """Return a name without the suffix of an archive or of a compressor."""
    return _PACKING.sub("", name)


def _folder_of(name: str) -> str:
    return name.rpartition("/")[0]


def _folder_and_above(folder: str) -> Iterator[str]:
    while folder:
        yield folder
        folder = _folder_of(folder)


def _split(name: str) -> tuple[str, str]:
    """Return a name without its suffix, and the suffix without its dot, both in lower case."""
    stem, suffix = posixpath.splitext(name.lower())
    return stem, suffix[1:]


def _recording_folders(names: Iterable[str]) -> dict[str, str]:
    """Return the folders that are one recording, each with the file by which it is opened."""
    found: dict[str, list[str]] = {}
    with_messages = set()
    for name in names:
        folder, _, file = name.rpartition("/")
        if file in FOLDER_FORMATS:
            found.setdefault(folder, []).append(name)
        elif file.removesuffix(".zstd").endswith((".db3", ".mcap")):
            with_messages.add(folder)
    folders = {}
    for folder, listings in found.items():
        for listing in sorted(listings):
            # Any folder may have a file of the name that a ROS 2 bag gives its metadata.
            if posixpath.basename(listing) != METADATA or folder in with_messages:
                folders[folder] = listing
    return folders


def _is_part(name: str, unpacked_name: str, folders: dict[str, str]) -> bool:
    """Return whether a file belongs to a recording's folder. Another camera's file in there does not."""
    suffix = _split(unpacked_name)[1]
    folder = _folder_of(name)
    if suffix in _MESSAGE_SUFFIXES:
        return posixpath.basename(folders.get(folder, "")) == METADATA
    if suffix not in TABLE_SUFFIXES:
        return False
    if not folder:  # The folder being listed has no say over other recordings, unless they are its own arrays.
        return folders.get("", METADATA) != METADATA
    return any(above in folders for above in _folder_and_above(folder))


def _is_side_file(name: str, suffixes: set[str]) -> bool:
    """Return whether a file's name shows it to be no recording. `suffixes` are those of recordings."""
    stem, suffix = _split(name.rpartition("/")[2])
    if suffix not in suffixes and _SIDE_SUFFIX.fullmatch(suffix):
        return True
    may_be_a_table = suffix in TABLE_SUFFIXES or suffix in ("h5", "hdf5") or suffix not in suffixes
    if may_be_a_table and _SIDE_STEM.fullmatch(stem):
        return True
    return _OURS.search(name) is not None


def _claimed_by_header(members: list[Member], formats: Formats) -> set[str]:
    """Return the names of the files whose first bytes are those of a format."""
    sniffs = [format.sniff for format in formats.by_name.values() if format.sniff is not None]
    return {name for name, head in heads_of(members, SNIFFED_BYTES) if any(sniff(head) for sniff in sniffs)}


def _yolo_labels(members: list[Member]) -> set[str]:
    """Return the names of the files that hold YOLO's labels, as `a.txt` may if any folder has an `a.raw`."""
    texts = []
    other_stems = set()
    for member in members:
        stem, suffix = _split(member.name)
        if suffix == "txt":
            texts.append(member)
        else:
            other_stems.add(posixpath.basename(stem))
    namesakes = [member for member in texts if posixpath.basename(_split(member.name)[0]) in other_stems]
    return {name for name, head in heads_of(namesakes, SNIFFED_BYTES) if _is_yolo(head)}


def _is_yolo(head: bytes) -> bool:
    """Return whether a file starts as YOLO's labels do. Those of a picture with no object are empty."""
    if len(head) >= SNIFFED_BYTES:
        head = head.rpartition(b"\n")[0] or head  # The last line may be cut.
    lines = [line.strip() for line in head.splitlines() if line.strip()]
    if not lines:
        return True
    return b"." in head and all(_YOLO_LINE.fullmatch(line) for line in lines)


def _without_other_streams(names: list[str]) -> list[str]:
    """Return the names without those such as `a_trigger.dat` beside `a_cd.dat`, or `a_imu.csv` beside `a.raw`."""
    stems = [_split(name)[0] for name in names]
    recordings = {*stems, *(_EVENT_STREAM.sub("", stem) for stem in stems)}
    kept = []
    for name, stem in zip(names, stems, strict=True):
        owner = _OTHER_STREAM.sub("", stem)
        if owner == stem or owner not in recordings:
            kept.append(name)
    return kept
