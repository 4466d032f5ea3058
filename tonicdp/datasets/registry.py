"""Finding a dataset by its name."""

import difflib
from importlib.metadata import EntryPoint
from typing import Any, TypeVar

from tonicdp._base.plugins import Plugins
from tonicdp._storage.files import PathLike
from tonicdp.datasets.base import EventDataset

Dataset = TypeVar("Dataset", bound=EventDataset)

#: Each name and its dataset, by the name's `_key`.
_DATASETS: dict[str, tuple[str, type[EventDataset]]] = {}


def register(dataset: type[Dataset], *, name: str | None = None, replace: bool = False) -> type[Dataset]:
    """Make a dataset known to `load`, `names` and the commands, and return it, so that this serves as a decorator.

    An installed package does the same with an entry point in the group `tonicdp.datasets`.

    Args:
        dataset: A subclass of `EventDataset`.
        name: By default that of the class.
        replace: Take the name even if another dataset has it.
    """
    if not (isinstance(dataset, type) and issubclass(dataset, EventDataset)):
        raise TypeError(f"Only a subclass of EventDataset can be registered, not {dataset!r}.")
    name = dataset.__name__ if name is None else name
    if not isinstance(name, str) or not _key(name):
        raise ValueError(f"A dataset's name needs a letter or a digit, which {name!r} lacks.")
    _, known = _DATASETS.setdefault(_key(name), (name, dataset))
    if not replace and _full_name(known) != _full_name(dataset):  # A notebook may define one class many times.
        raise ValueError(f"The name {name!r} is that of {_full_name(known)}. Choose another, or pass replace=True.")
    _DATASETS[_key(name)] = name, dataset
    return dataset


def names() -> list[str]:
    """The names of the datasets: the package's own, those of plugins, and those that were registered."""
    _plugins.load()
    return sorted((name for name, _ in list(_DATASETS.values())), key=str.lower)


def load(name: str, root: PathLike, *arguments: Any, **options: Any) -> EventDataset:
    """Construct the dataset called `name`. Letter case and hyphens do not matter, so `"n-mnist"` will do.

    Args:
        name: One of `names()`.
        root: The folder that holds the datasets.
        arguments: The dataset's own, such as its split. Keywords are passed on too.
    """
    return find(name)(root, *arguments, **options)


def find(name: str) -> type[EventDataset]:
    known = names()
    if _key(name) in _DATASETS:
        return _DATASETS[_key(name)][1]
    close = [_DATASETS[key][0] for key in difflib.get_close_matches(_key(name), list(map(_key, known)), n=1)]
    hint = f"Did you mean {close[0]}?" if close else f"The datasets are {', '.join(known)}."
    raise ValueError(f"There is no dataset called {name!r}. {hint}")


def _key(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))


def _full_name(dataset: type) -> str:
    return f"{dataset.__module__}.{dataset.__qualname__}"


def _add(entry: EntryPoint, loaded: Any) -> None:
    """An entry point names a dataset, or a module that has registered its own by being imported."""
    if entry.attr:
        register(loaded, name=entry.name)


_plugins = Plugins("tonicdp.datasets", "dataset", _add)
