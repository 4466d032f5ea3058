"""Writing a saved folder. The records are built as a cache within it, and the manifest comes last."""

import contextlib
import json
import numbers
import re
import shutil
from pathlib import Path
from typing import Any

import deflate
import numpy as np

from tonicdp._base import checks
from tonicdp._storage.files import lock_for, move, staged
from tonicdp._storage.masking import Mask
from tonicdp.pipes.cache.cache import Cache
from tonicdp.pipes.cache.folders import FOLDER_PREFIX
from tonicdp.pipes.cache.store import FORMAT_VERSION
from tonicdp.pipes.columns import as_targets
from tonicdp.pipes.ops.multi import MultiDataset
from tonicdp.pipes.pipe import Pipe, chain_text, facts_of, groups_of
from tonicdp.pipes.saved.groups import group_columns
from tonicdp.pipes.saved.loading import Saved
from tonicdp.pipes.saved.manifest import MANIFEST, SAVED_VERSION, UNFINISHED, column_file

_LOCK = f".{MANIFEST}.lock"
#: A file in the unfinished folder. It names the files that a call puts beside that folder, one to a line.
_PLACED = "placed"
_QUOTED = re.compile(r"(['\"])(?:\\.|(?!\1)[^\\])*\1")


class _Records(Cache):
    """The records of a folder that is being saved. They lie under the chain's key, so two chains never mix."""

    _progress_title = "Saving"

    def _refuse_unhashable_parts(self) -> None:
        """Take any chain. One that cannot be hashed gets a new key each time, and so starts again."""

    def _refuse_unless_copies(self, sign: str) -> None:
        raise ValueError(
            f"The chain before save_to_disk {sign}, and the folder would freeze one draw for every epoch. Save the "
            f"pipe without the random transform, and map that after load_from_disk. "
            f"The chain is {chain_text(self.source)}"
        )

    def remake_damaged(self) -> None:
        """Make again any record that an interrupted call left damaged, as a loss of power may."""
        self._store.forget_damaged_records()
        self._store = self._open(is_reopening=False, may_seed=True)

    def plain_targets(self) -> np.ndarray | None:
        """Return the stored targets, if each is a number or a text."""
        targets = []
        for slot in range(len(self)):
            sample = self._sample(slot, has_data=False)
            is_pair = isinstance(sample, tuple | list) and len(sample) > 1
            if not is_pair or not isinstance(sample[1], numbers.Number | str):
                return None
            targets.append(sample[1])
        return as_targets(targets)


def save(pipe: Pipe, folder: Path, num_workers: int) -> None:
    """Do the work of `Pipe.save_to_disk`."""
    checks.whole("num_workers", num_workers, minimum=0)
    _require_unused(folder)
    with lock_for(folder / MANIFEST):
        _require_unused(folder)  # Another process may have saved here meanwhile.
        unfinished = folder / UNFINISHED
        is_resumed = unfinished.exists()
        records = _Records(pipe, unfinished, num_workers=num_workers)
        unfinished.mkdir(exist_ok=True)
        if is_resumed:
            records.remake_damaged()

        manifest = _manifest(pipe, records)
        contents = dict(column_file(name, column) for name, column in _columns(pipe, records).items())
        _make_room(folder, [*contents, "table", "records"])
        for file, content in contents.items():
            with staged(folder / file) as staging:
                staging.write_bytes(content)
            manifest["checksums"][file] = deflate.crc32(content)
        text = json.dumps(manifest, indent=1, default=_as_json)

        store = records._store
        store.data = b""  # Windows moves no file that is mapped.
        if len(pipe) > 0:
            move(store.folder / "table", folder / "table")
            move(store.folder / "records", folder / "records")
        with staged(folder / MANIFEST) as staging:
            staging.write_text(text)
        shutil.rmtree(unfinished, ignore_errors=True)
    with contextlib.suppress(OSError):
        (folder / _LOCK).unlink()


def _require_unused(folder: Path) -> None:
    """Raise unless `folder` is new, is empty, or holds an interrupted call's work."""
    if not folder.exists():
        return
    if folder.is_dir():
        names = {path.name for path in folder.iterdir()} - {_LOCK}
        if not names or (MANIFEST not in names and _is_unfinished_work(folder / UNFINISHED)):
            return
    raise _in_use(folder)


def _is_unfinished_work(unfinished: Path) -> bool:
    """Return whether a folder is there and holds only what saving puts there. It is removed in the end."""
    if not unfinished.is_dir():
        return False
    return all(FOLDER_PREFIX in path.name or path.name == _PLACED for path in unfinished.iterdir())


def _make_room(folder: Path, files: list[str]) -> None:
    """Remove the files that an interrupted call placed, and note that this one places `files`."""
    note = folder / UNFINISHED / _PLACED
    earlier = note.read_text().split() if note.exists() else []
    for path in list(folder.iterdir()):
        if path.name in earlier:
            path.unlink()
        elif path.name in files:
            raise _in_use(path)
    note.write_text("\n".join(files))


def _in_use(path: Path) -> FileExistsError:
    return FileExistsError(f"{path} is in use, and save_to_disk never overwrites. Remove it, or choose another folder.")


def _manifest(pipe: Pipe, records: _Records) -> dict[str, Any]:
    facts = facts_of(pipe)
    windows = None
    if facts.windows is not None:
        windows = {"keeps_clock": bool(facts.windows.keeps_clock), "are_clips": bool(facts.windows.are_clips)}
    named_tuples: dict[str, Any] = records._codec.named_tuples
    return {
        "format": FORMAT_VERSION,
        "saved": SAVED_VERSION,
        "records": len(pipe),
        "salt": records._store.salt,
        "chain": _shown_chain(pipe),
        "classes": pipe.classes,
        "sensor_size": facts.sensor_size,
        "target_kinds": list(facts.target_kinds.items()),  # As pairs, since a key may be a number.
        "windows": windows,
        "time_steps": None if facts.time_steps is None else facts.time_steps._asdict(),
        "metadata": [str(name) for name in pipe.metadata],
        "named_tuples": {name: kind._fields for name, kind in named_tuples.items()},
        "checksums": {},
    }


def _shown_chain(pipe: Pipe) -> str:
    """Return the chain without its quoted texts, since any argument of a function may be a password."""
    return Mask("")(_QUOTED.sub("...", chain_text(pipe)))


def _as_json(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else str(value)


def _columns(pipe: Pipe, records: _Records) -> dict[str, np.ndarray]:
    columns = {f"metadata-{number}": np.asarray(column) for number, column in enumerate(pipe.metadata.values())}
    targets = pipe.targets if "_assigned_targets" in vars(pipe) else records.plain_targets()
    if targets is not None:
        columns["targets"] = pipe.targets if _may_be_relabelled(pipe) else targets
    return columns | group_columns(groups_of(pipe))


def _may_be_relabelled(stage: Any) -> bool:
    """Return whether `targets` may have been assigned somewhere in a chain, and so differ from the samples' own."""
    if not isinstance(stage, Pipe):
        return False
    if "_assigned_targets" in vars(stage) or isinstance(stage, Saved):
        return True
    sources = stage.datasets if isinstance(stage, MultiDataset) else [stage.source]
    return any(_may_be_relabelled(source) for source in sources)
