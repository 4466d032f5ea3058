"""Finding a dataset by its name."""

import difflib
from importlib.metadata import EntryPoint
from typing import Any, NamedTuple, NoReturn, TypeVar

from tonicdp._base.plugins import Plugins
from tonicdp._storage.files import PathLike
from tonicdp.datasets.base import EventDataset

Dataset = TypeVar("Dataset", bound=EventDataset)


class _Entry(NamedTuple):
    name: str
    dataset: type[EventDataset]


#: The registered datasets, by the `_key` of their names.
_DATASETS: dict[str, _Entry] = {}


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
    if name is None:
        name = dataset.__name__
    if not isinstance(name, str) or not _key(name):
        raise ValueError(f"A dataset's name needs a letter or a digit, which {name!r} lacks.")
    entry = _Entry(name, dataset)
    known = _DATASETS.setdefault(_key(name), entry).dataset
    # Classes are compared by name, as a notebook may define the same one many times.
    if not replace and _full_name(known) != _full_name(dataset):
        raise ValueError(f"The name {name!r} is that of {_full_name(known)}. Choose another, or pass replace=True.")
    _DATASETS[_key(name)] = entry
    return dataset


def names() -> list[str]:
    """Return the names of the datasets: the package's own, those of plugins, and those that were registered."""
    _plugins.load()
    entries = list(_DATASETS.values())  # Another thread may register one meanwhile.
    return sorted((entry.name for entry in entries), key=str.lower)


def load(name: str, root: PathLike, *arguments: Any, **options: Any) -> EventDataset:
    """Construct the dataset called `name`. Letter case and hyphens do not matter, so `"n-mnist"` will do.

    Args:
        name: One of `names()`.
        root: The folder that holds the datasets.
        arguments: The dataset's further positional arguments, such as its split.
        options: The dataset's keyword arguments, which its own documentation lists.
    """
    return find(name)(root, *arguments, **options)


def find(name: str) -> type[EventDataset]:
    """Return the class of the dataset called `name`. For an unknown name, the error suggests a similar one."""
    _plugins.load()
    if _key(name) in _DATASETS:
        return _DATASETS[_key(name)].dataset
    raise ValueError(f"There is no dataset called {name!r}. {_suggestion(name)}")


def refuse_attribute(name: str) -> NoReturn:
    """Raise for a name that `tonicdp.datasets` lacks, and suggest a dataset. It is that module's `__getattr__`."""
    message = f"module 'tonicdp.datasets' has no attribute {name!r}"
    # Python itself probes for submodules and for names such as __wrapped__, which should load no plugins.
    if not name[:1].isupper():
        raise AttributeError(message)
    if name in names():
        raise AttributeError(f"{message}. It is a registered dataset, so open it with load({name!r}, root).")
    raise AttributeError(f"{message}. {_suggestion(name)}")


def _suggestion(name: str) -> str:
    """Return a sentence with the dataset whose name is most like `name`, or else with all of them."""
    known = names()
    similar = difflib.get_close_matches(_key(name), [_key(each) for each in known], n=1)
    if similar:
        return f"Did you mean {_DATASETS[similar[0]].name}?"
    return f"The datasets are {', '.join(known)}."


def _key(name: str) -> str:
    """Return the letters and digits of a name, in lower case."""
    return "".join(character for character in name.lower() if character.isalnum())


def _full_name(dataset: type) -> str:
    return f"{dataset.__module__}.{dataset.__qualname__}"


def _add(entry: EntryPoint, loaded: Any) -> None:
    """Register the dataset that an entry point names. A module has registered its own by being imported."""
    if entry.attr:
        register(loaded, name=entry.name)


_plugins = Plugins("tonicdp.datasets", "dataset", _add)
