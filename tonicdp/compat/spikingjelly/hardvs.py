"""HARDVS."""

from typing import Any

from tonicdp._base import checks
from tonicdp._storage.files import PathLike
from tonicdp.compat.spikingjelly._sources import Actions
from tonicdp.compat.spikingjelly.base import WithoutSplits
from tonicdp.pipes import Pipe

__all__ = ["HARDVS"]


class HARDVS(WithoutSplits):
    """HARDVS, with its times as they are stored. `train_test_val` is "train", "test" or "val".

    See `NeuromorphicDatasetFolder` for the other arguments.
    """

    _source = Actions

    def __init__(self, root: PathLike, train_test_val: str | None = None, *arguments: Any, **options: Any) -> None:
        checks.one_of("train_test_val", train_test_val, ("train", "test", "val"))
        self.train_test_val = train_test_val
        super().__init__(root, *arguments, **options)

    def _open(self, **options: Any) -> Pipe:
        return self._source(self.root, self.train_test_val, **options)
