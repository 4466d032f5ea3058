"""A source whose samples are the rows of a table, such as an HDF5 file or a database."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tonicdp._base.random import watched
from tonicdp._storage.byte_sources import ByteSource, open_source
from tonicdp._storage.files import PathLike
from tonicdp._storage.remote import RemotePath
from tonicdp.batch import Events, Rows
from tonicdp.pipes.columns import plain
from tonicdp.pipes.pipe import Pipe
from tonicdp.pipes.plan import Request


class TablePipe(Pipe):
    """Base class of the sources of `(data, target)` that are read many rows at a time. Define `read_rows`.

    Args:
        targets: Each row's target. Their number is the pipe's length.
        classes: The name of each label.
        metadata: Further columns, by name, with a value for each row.
        files: The files that the rows come from: paths, URLs, or what `io.open_source` gives. Once one of them is
            written again, `cache` builds a new cache.

    >>> class Squares(TablePipe):
    ...     def read_rows(self, rows):
    ...         return [np.array([row**2]) for row in rows]
    >>> Squares([0, 1, 0], classes=["even", "odd"])[2]
    (array([4]), 0)
    """

    def __init__(
        self,
        targets: Sequence[Any] | np.ndarray,
        *,
        classes: Sequence[str] = (),
        metadata: Mapping[str, Any] | None = None,
        files: Sequence[PathLike | RemotePath | ByteSource] = (),
    ) -> None:
        if isinstance(files, str):
            raise TypeError("files must be a list. For one file, pass files=[path].")
        self.targets = targets
        self.classes = classes
        self.metadata = metadata or {}
        self._files = [open_source(file) for file in files]
        for name, column in self.metadata.items():
            if len(column) != len(self):
                raise ValueError(f"The column {name!r} has {len(column):,} values for {len(self):,} targets.")

    def read_rows(self, rows: Sequence[int]) -> Iterable[Any]:
        """Return the data of each of `rows`, in that order and without its target. Events have to be sorted by time.

        Threads may call it at once, and it must draw no random numbers.

        Args:
            rows: The rows to read. They count from 0, come in any order and may repeat.
        """
        raise NotImplementedError(f"{type(self).__name__} has to define read_rows(rows).")

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        return self._rows([self._position(index)]).samples()[0]

    def _read(self, request: Request) -> Rows | None:
        return self._rows(request.indices.tolist())

    def _calls_functions(self) -> bool:
        return False  # `read_rows` is a user's, but it is made for many rows at once, and draws nothing.

    def _rows(self, rows: list[int]) -> Rows:
        with watched("rows", globals_too=False) as drawn:
            found = self.read_rows(rows)
            data = found if isinstance(found, Events) else list(found)
        if drawn.own:
            raise ValueError(f"{type(self).__name__}.read_rows draws from rng(). Do that in a map() after it.")
        count = len(data.lengths) if isinstance(data, Events) else len(data)
        if count != len(rows):
            raise ValueError(f"{type(self).__name__}.read_rows gave {count:,} items for {len(rows):,} rows.")
        return Rows(data).with_rest([(None, target) for target in plain(self.targets[rows])])

    def cache_key(self) -> list[Any] | None:
        """Return the state of each of `files`, or `None` if there are none."""
        return [file.cache_key() for file in self._files] or None

    def sample_name(self, index: int) -> str:
        return f"{self._files[0].name} (sample {index})" if self._files else super().sample_name(index)
