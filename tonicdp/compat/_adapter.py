"""What the modules of `compat` share: a pipe as a dataset of Tonic's kind, and Tonic's rules for transforms."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from tonicdp._base.edits import kept
from tonicdp._base.tree import map_leaves, with_item
from tonicdp.events import is_events
from tonicdp.pipes import Mapper, Pipe
from tonicdp.pipes.ops.mapper import Fitted
from tonicdp.pipes.pipe import refuse_if_forwarded

#: A dataset's `transform`, `target_transform` or `transforms`.
Step = Callable[..., Any] | None


class FollowingTonic:
    """Base class of every transform and slicer in `compat`. It switches off the rules that Tonic does not have."""

    _follows_tonic = True


def with_mixin(mixin: type, kind: type) -> Any:
    """Return a subclass of both with the name of `kind`, in the mixin's module, which is where pickle looks for it."""
    return type(kind.__name__, (mixin, kind), {"__module__": mixin.__module__, "__doc__": kind.__doc__})


def ordered_as(template: Any, result: Any) -> Any:
    """Return events, or a list of them, with their fields in the order of the template's.

    Tonic's `ordering` relies on it. Anything that is not events stays as it is.
    """

    def reordered(events: Any, _path: Any) -> Any:
        if not is_events(template) or not is_events(events) or template.dtype.names == events.dtype.names:
            return events
        names = [name for name in template.dtype.names if name in events.dtype.names]
        return events[names].astype([(name, events.dtype[name]) for name in names])

    return map_leaves(reordered, result, lambda value: isinstance(value, list))


class Adapter(torch.utils.data.Dataset[Any]):
    """Base class of the datasets in `compat`: a pipe, followed by Tonic's three transforms.

    It is no DataPipe, so that `loader.dataset` keeps its attributes. The transforms may be assigned at any time.

    Args:
        pipe: The samples before the transforms.
        transform: A function of a sample's data.
        target_transform: A function of its target.
        transforms: A function of both, which runs last.
    """

    def __init__(self, pipe: Pipe, transform: Step, target_transform: Step, transforms: Step) -> None:
        self.pipe = pipe
        self.transform = transform
        self.target_transform = target_transform
        self.transforms = transforms

    def __len__(self) -> int:
        return len(self.pipe)

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        data, target = self._samples()[index]
        if self.transform is not None:
            data = self.transform(data)
        if self.target_transform is not None:
            target = self.target_transform(target)
        if self.transforms is not None:
            return self.transforms(data, target)
        return data, target

    @property
    def __getitems__(self) -> Callable[[Sequence[int]], list[Any]]:
        """The method that reads a batch at once. It is missing if that would bypass a subclass's `__getitem__`."""
        refuse_if_forwarded()
        if type(self).__getitem__ is not Adapter.__getitem__:
            raise AttributeError("__getitems__")
        return self._read_batch

    def __repr__(self) -> str:
        return type(self).__name__

    def _samples(self) -> Pipe:
        """Return the samples that the transforms are given. Unlike `pipe`, this is no part of a cache's key."""
        return self.pipe

    def _transformed(self) -> Pipe:
        """Return the samples after the three transforms, as those are now."""
        if not kept(self, "_kept_chain", _Chain).is_of(self):
            vars(self).pop("_kept_chain", None)
        return kept(self, "_kept_chain", _Chain).pipe

    def _read_batch(self, indices: Sequence[int]) -> list[Any]:
        pipe = self._transformed()
        try:
            samples = pipe.__getitems__(indices)
        except Exception as error:
            failure = error
        else:
            if self.transforms is not None:
                return samples
            return [(data, target) for data, target in samples]
        # A pipe wraps a transform's error. Reading the samples one by one raises it as it was, as Tonic does.
        for index in indices:
            self[index]
        raise failure


class _Chain:
    """An adapter's samples and transforms as one pipe, which keeps its plan from batch to batch."""

    def __init__(self, adapter: Adapter) -> None:
        # A shallow copy of the adapter has this chain too, but may have other samples.
        self._adapter_id = id(adapter)
        self._source = adapter.pipe
        self._transform = adapter.transform
        self._target_transform = adapter.target_transform
        self._transforms = adapter.transforms

        pipe = adapter._samples()
        if adapter.transform is not None:
            pipe = _PlainMapper(pipe, adapter.transform, input_col=0)
        if adapter.target_transform is not None:
            pipe = _PlainMapper(pipe, adapter.target_transform, input_col=1)
        if adapter.transforms is not None:
            pipe = pipe.map(functools.partial(_call_on_pair, adapter.transforms))
        self.pipe = pipe

    def is_of(self, adapter: Adapter) -> bool:
        """Return whether it was made from this adapter, with the pipe and the transforms that it has now."""
        return (
            self._adapter_id == id(adapter)
            and self._source is adapter.pipe
            and self._transform is adapter.transform
            and self._target_transform is adapter.target_transform
            and self._transforms is adapter.transforms
        )


class _PlainMapper(Mapper):
    """A `Mapper` that hands `fn` its item as a plain call does, even if that item is a tuple."""

    input_col: int

    def _fit(self) -> Fitted:
        return Fitted(self.fn, self.fn)

    def _call(self, sample: Any) -> Any:
        return with_item(sample, self.input_col, self.fn(sample[self.input_col]))


def _call_on_pair(transforms: Callable[[Any, Any], Any], sample: Any) -> Any:
    return transforms(*sample)
