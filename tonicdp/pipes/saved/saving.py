"""Writing a saved folder. The records are built as a cache within it, and the manifest comes last."""

import contextlib
import json
import numbers
import shutil
from pathlib import Path
from typing import Any

import deflate
import numpy as np

from tonicdp._base import checks
from tonicdp._storage.files import lock_for, move, staged
from tonicdp.pipes.cache.cache import Cache
from tonicdp.pipes.cache.store import FORMAT_VERSION
from tonicdp.pipes.columns import as_targets
from tonicdp.pipes.pipe import Pipe, chain_text, facts_of, groups_of
from tonicdp.pipes.saved.groups import group_columns
from tonicdp.pipes.saved.manifest import MANIFEST, SAVED_VERSION, UNFINISHED, column_file

_LOCK = f".{MANIFEST}.lock"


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
        for name, column in _columns(pipe, records).items():
            file, content = column_file(name, column)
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
        if not names or (UNFINISHED in names and MANIFEST not in names):
            return
    raise FileExistsError(
        f"{folder} is in use, and save_to_disk never overwrites. Remove it, or choose another folder."
    )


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
        "chain": chain_text(pipe),
        "classes": pipe.classes,
        "sensor_size": facts.sensor_size,
        "target_kinds": list(facts.target_kinds.items()),  # As pairs, since a key may be a number.
        "windows": windows,
        "metadata": [str(name) for name in pipe.metadata],
        "named_tuples": {name: kind._fields for name, kind in named_tuples.items()},
        "checksums": {},
    }


def _as_json(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else str(value)


def _columns(pipe: Pipe, records: _Records) -> dict[str, np.ndarray]:
    columns = {f"metadata-{number}": np.asarray(column) for number, column in enumerate(pipe.metadata.values())}
    targets = pipe.targets if "_assigned_targets" in vars(pipe) else records.plain_targets()
    if targets is not None:
        columns["targets"] = targets
    return columns | group_columns(groups_of(pipe))
