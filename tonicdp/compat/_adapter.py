"""A pipe as a dataset of Tonic's kind."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tonicdp._base.edits import kept
from tonicdp._base.tree import map_leaves, with_item
from tonicdp.events import is_events
from tonicdp.pipes import Mapper, Pipe
from tonicdp.pipes.ops.mapper import Fitted
from tonicdp.pipes.pipe import refuse_if_forwarded

Step = Callable[..., Any] | None


class FollowingTonic:
    """The base of every transform and slicer in `compat`. It switches off the rules that Tonic does not have."""

    _follows_tonic = True


def ordered_as(template: Any, result: Any) -> Any:
    """Events, or a list of them, with their fields in the order of the template's. Tonic's `ordering` relies on it."""
    return map_leaves(lambda leaf, _: _one_ordered_as(template, leaf), result, lambda value: isinstance(value, list))


def _one_ordered_as(template: Any, result: Any) -> Any:
    if not (is_events(template) and is_events(result)) or template.dtype.names == result.dtype.names:
        return result
    names = [name for name in template.dtype.names if name in result.dtype.names]
    return result[names].astype([(name, result.dtype[name]) for name in names])


def with_mixin(mixin: type, kind: type) -> Any:
    """A class of the same name, in the mixin's module, which is where pickle then looks for it."""
    return type(kind.__name__, (mixin, kind), {"__module__": mixin.__module__, "__doc__": kind.__doc__})


class _Calling(Mapper):
    """Hands `fn` its item as a plain call does, even if that is a tuple."""

    input_col: int

    def _fit(self) -> Fitted:
        return Fitted(self.fn, self.fn)

    def _call(self, sample: Any) -> Any:
        return with_item(sample, self.input_col, self.fn(sample[self.input_col]))


def _on_pair(transforms: Callable[[Any, Any], Any], sample: Any) -> Any:
    return transforms(*sample)


class _Chain:
    """An adapter's samples and transforms as one pipe, which keeps its plan from batch to batch."""

    def __init__(self, adapter: "Adapter") -> None:
        self._parts = self._parts_of(adapter)
        self._adapter_id = id(adapter)  # A shallow copy of the adapter has this chain too, but may have other samples.
        pipe = adapter._samples()
        for step, column in (adapter.transform, 0), (adapter.target_transform, 1):
            pipe = pipe if step is None else _Calling(pipe, step, column)
        self.pipe = pipe if adapter.transforms is None else pipe.map(functools.partial(_on_pair, adapter.transforms))

    def is_of(self, adapter: "Adapter") -> bool:
        return self._adapter_id == id(adapter) and all(map(operator.is_, self._parts, self._parts_of(adapter)))

    @staticmethod
    def _parts_of(adapter: "Adapter") -> tuple[Any, ...]:
        return adapter.pipe, adapter.transform, adapter.target_transform, adapter.transforms


class Adapter(torch.utils.data.Dataset[Any]):
    """No DataPipe, so that `loader.dataset` keeps its attributes.

    `pipe` has the samples before the three transforms, which may be assigned at any time.
    """

    def __init__(self, pipe: Pipe, transform: Step, target_transform: Step, transforms: Step) -> None:
        self.pipe = pipe
        self.transform, self.target_transform, self.transforms = transform, target_transform, transforms

    def __len__(self) -> int:
        return len(self.pipe)

    def _samples(self) -> Pipe:
        """What the transforms are given. Unlike `pipe`, it is no part of a cache's key."""
        return self.pipe

    def __iter__(self) -> Any:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        data, target = self._samples()[index]
        if self.transform is not None:
            data = self.transform(data)
        if self.target_transform is not None:
            target = self.target_transform(target)
        return (data, target) if self.transforms is None else self.transforms(data, target)

    @property
    def __getitems__(self) -> Callable[[Sequence[int]], list[Any]]:
        refuse_if_forwarded()
        if type(self).__getitem__ is not Adapter.__getitem__:
            raise AttributeError("__getitems__")
        return self._many

    def _transformed(self) -> Pipe:
        """The samples after the three transforms, as those are now."""
        if not kept(self, "_kept_chain", _Chain).is_of(self):
            vars(self).pop("_kept_chain", None)
        return kept(self, "_kept_chain", _Chain).pipe

    def _many(self, indices: Sequence[int]) -> list[Any]:
        pipe = self._transformed()
        try:
            samples = pipe.__getitems__(indices)
        except Exception as error:
            failure = error
        else:
            return [(data, target) for data, target in samples] if self.transforms is None else samples
        for index in indices:  # Indexing raises a transform's error as it was.
            self[index]
        raise failure

    def __repr__(self) -> str:
        return type(self).__name__
