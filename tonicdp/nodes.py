"""Two nodes for `torchdata.nodes` pipelines."""

from collections.abc import Mapping
from typing import Any

from torchdata.nodes import BaseNode

from tonicdp._base import checks
from tonicdp.loading.collation.collator import checked_layout
from tonicdp.loading.collation.stacking import stack

__all__ = ["Header", "Stack"]

_STATE_VERSION = 1


class Stack(BaseNode):
    """A node that stacks one item from each source along a new first axis, and ends with the shortest source.

    Tensors, arrays and numbers become tensors, with frames padded to the longest. Tuples and dicts keep their
    structure, and anything else becomes a list with an entry for each source.

    Args:
        sources: Nodes of `torchdata.nodes`.
        strict: Make it an error if the sources do not end together.
        pad_value: What the data is padded with. Give it the sources' own. See `collate`.
        target_pad_value: What targets of unequal length are padded with, which are otherwise refused.

    >>> from torchdata.nodes import IterableWrapper
    >>> next(Stack(IterableWrapper([{"y": 1}]), IterableWrapper([{"y": 2}])))
    {'y': tensor([1, 2])}
    """

    def __init__(
        self,
        *sources: BaseNode,
        strict: bool = False,
        pad_value: float | Mapping[str, float] = 0,
        target_pad_value: float | Mapping[str | int, float] | None = None,
    ) -> None:
        super().__init__()
        if not sources:
            raise ValueError("Stack needs at least one source.")
        if len({id(source) for source in sources}) < len(sources):
            raise ValueError("A node has one consumer, so each source of Stack must be a node of its own.")
        self.sources = tuple(_checked_node(source) for source in sources)
        self.strict = strict
        self._layout = checked_layout(pad_value=pad_value, target_pad_value=target_pad_value)
        self._ended = False

    def reset(self, initial_state: dict[str, Any] | None = None) -> None:
        """Reset every source.

        Args:
            initial_state: What `state_dict` returned. Without it, the sources begin their next epoch.
        """
        super().reset(initial_state)
        states: list[Any] = [None] * len(self.sources)
        if initial_state is not None:
            states = _checked_state(initial_state)["sources"]
        if len(states) != len(self.sources):
            raise ValueError(f"The state is of a Stack of {len(states)} sources, and this has {len(self.sources)}.")
        for source, state in zip(self.sources, states, strict=True):
            source.reset(state)
        self._ended = False

    def next(self) -> Any:
        """Return the next item of every source, stacked."""
        if self._ended:
            raise StopIteration
        items = []
        ended = []
        errors = []
        # Every source is pulled whatever the others do, or their epochs and positions would drift apart.
        for number, source in enumerate(self.sources):
            try:
                items.append(next(source))
            except StopIteration:
                ended.append(number)
            except Exception as error:
                error.add_note(f"It came from source {number} of Stack.")
                errors.append(error)
        if errors:
            raise errors[0]
        if not ended:
            return stack(items, self._layout)
        self._ended = True
        if self.strict and items:
            raise ValueError(f"Stack is strict, and sources {ended} ended before the others. Give them one length.")
        raise StopIteration

    def get_state(self) -> dict[str, Any]:
        """Return the states of the sources."""
        return {"version": _STATE_VERSION, "sources": [source.state_dict() for source in self.sources]}


class Header(BaseNode):
    """A node that gives the first `n` items of each epoch of `source`.

    Args:
        source: A node of `torchdata.nodes`.
        n: The number of items.
    """

    def __init__(self, source: BaseNode, n: int) -> None:
        super().__init__()
        self.source = _checked_node(source)
        self.n = checks.whole("n", n, minimum=0)
        self._count = 0
        self._is_freshly_restored = False

    def reset(self, initial_state: dict[str, Any] | None = None) -> None:
        """Reset the source, and the count of items.

        Args:
            initial_state: What `state_dict` returned. Without it, the source begins its next epoch.
        """
        super().reset(initial_state)
        if initial_state is None:
            if self._is_freshly_restored and self._count > 0:
                next(self.source, None)  # A restored SamplerWrapper that was never pulled would repeat its epoch.
            self.source.reset(None)
            self._count = 0
        else:
            state = _checked_state(initial_state)
            self.source.reset(state["source"])
            self._count = state["count"]
        self._is_freshly_restored = initial_state is not None

    def next(self) -> Any:
        """Return the source's next item, unless `n` have been given."""
        if self._count >= self.n:
            raise StopIteration
        self._is_freshly_restored = False
        item = next(self.source)
        self._count += 1
        return item

    def get_state(self) -> dict[str, Any]:
        """Return the state of the source, and the count of items."""
        return {"version": _STATE_VERSION, "source": self.source.state_dict(), "count": self._count}


def _checked_node(source: Any) -> BaseNode:
    if not isinstance(source, BaseNode):
        raise TypeError(
            f"Expected a torchdata node, not {type(source).__name__}. Use loader.as_node(), or IterableWrapper."
        )
    return source


def _checked_state(state: dict[str, Any]) -> dict[str, Any]:
    if state.get("version") != _STATE_VERSION:
        raise ValueError(f"The state has format version {state.get('version')!r}; this release reads {_STATE_VERSION}.")
    return state
