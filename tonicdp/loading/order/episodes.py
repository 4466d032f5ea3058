"""Episodes for few-shot learning."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from tonicdp._base import checks
from tonicdp._base.random import Key, words_at
from tonicdp.loading.order.seeded import SeededSampler
from tonicdp.pipes.columns import are_labels
from tonicdp.pipes.groups import kept_together
from tonicdp.pipes.pipe import as_pipe, groups_of

# How often an episode's samples are drawn, before its classes count as impossible to divide.
_MOST_ATTEMPTS = 1000
_IGNORE_GROUPS = 'To let the support and the queries share groups, pass by="sample".'


class EpisodeSampler(SeededSampler):
    """A batch sampler of few-shot episodes. A batch is all the support, shuffled, and then all the queries, shuffled.

    An episode draws its classes, and then samples of each, without replacement. No group of the pipe, such as the
    slices of a recording, is in both its support and its queries. `labels_of` numbers its classes from 0.

    Args:
        pipe: A dataset whose targets are labels.
        n_way: The number of classes in an episode.
        k_shot: The number of support samples of each class.
        n_query: The number of queries of each class.
        n_episodes: The length of an epoch. Each epoch draws new episodes.
        seed: By default the `Loader`'s seed decides or, anywhere else, `torch.manual_seed`.
        by: `"sample"` ignores the pipe's groups.

    >>> episodes = EpisodeSampler([(None, n % 4) for n in range(20)], n_way=2, k_shot=1, n_query=3, n_episodes=5)
    >>> [len(batch) for batch in episodes]
    [8, 8, 8, 8, 8]
    >>> episodes.labels_of(torch.tensor([3, 1, 1, 3, 3, 1, 1, 3]))
    tensor([0, 1, 1, 0, 0, 1, 1, 0])
    """

    def __init__(
        self,
        pipe: Any,
        n_way: int,
        k_shot: int,
        n_query: int,
        n_episodes: int,
        *,
        seed: int | None = None,
        by: str | None = None,
    ) -> None:
        pipe = as_pipe(pipe)
        super().__init__(len(pipe), seed)
        self.n_way = checks.whole("n_way", n_way)
        self.k_shot = checks.whole("k_shot", k_shot)
        self.n_query = checks.whole("n_query", n_query)
        self.n_episodes = checks.whole("n_episodes", n_episodes)
        checks.one_of("by", by, (None, "sample"))
        self.by = by

        labels = pipe.targets
        if not are_labels(labels):
            raise ValueError(
                f"EpisodeSampler needs integer labels from 0, and the first target is {labels[0]!r}. Map the targets "
                "to labels with map(function, input_col=1)."
            )
        self._labels, counts = np.unique(labels, return_counts=True)
        if len(counts) < self.n_way:
            raise ValueError(f"n_way is {n_way}, but the samples have only {len(counts)} classes. Lower it.")
        #: The indices of each class's samples.
        self._members = np.split(labels.argsort(kind="stable"), counts.cumsum()[:-1])
        self._groups = np.arange(len(pipe)) if by == "sample" else kept_together(groups_of(pipe))
        for label, members in zip(self._labels.tolist(), self._members, strict=True):
            self._require_enough(label, members)
        self._episode(("trial",))  # Groups that span classes may rule out every episode.

    @property
    def n_support(self) -> int:
        """The number of support samples, with which a batch begins."""
        return self.n_way * self.k_shot

    def labels_of(self, targets: Any) -> Any:
        """Return an episode's labels from 0 to below `n_way`: each class's place in the order that the support has.

        Args:
            targets: The labels of one whole batch, as a tensor, an array or a list. Only a tensor gives a tensor.
        """
        if not isinstance(targets, torch.Tensor):
            targets = np.asarray(targets)
        labels = targets.tolist()
        is_whole = targets.ndim == 1 and len(labels) == self.n_way * (self.k_shot + self.n_query)
        drawn = list(dict.fromkeys(labels[: self.n_support])) if is_whole else []
        if len(drawn) != self.n_way or set(labels) != set(drawn):
            raise ValueError("labels_of takes the labels of one whole episode: its support, and then its queries.")
        places = [drawn.index(label) for label in labels]
        return torch.tensor(places, device=targets.device) if isinstance(targets, torch.Tensor) else np.array(places)

    def __len__(self) -> int:
        return self.n_episodes

    def __iter__(self) -> Iterator[list[int]]:
        key = self._next_key()
        for number in range(self.n_episodes):
            yield self._episode((*key, number))

    def _settings(self) -> dict[str, Any]:
        shape = [self.n_way, self.k_shot, self.n_query]
        return {"sampler_episode": shape, "sampler_by": self.by, "sampler_seed": self.seed}

    def _require_enough(self, label: int, members: np.ndarray) -> None:
        """Raise unless some of a class's groups can fill the support while the others fill the queries."""
        remedy = "Lower k_shot or n_query, or leave the class out with filter."
        needs = f"k_shot={self.k_shot} and n_query={self.n_query}"
        n_spare = len(members) - self.k_shot - self.n_query
        if n_spare < 0:
            raise ValueError(f"Class {label} has {len(members)} sample(s), too few for {needs}. {remedy}")
        _, sizes = np.unique(self._groups[members], return_counts=True)
        totals = 1  # Bit n is set if some of the groups have n samples together.
        for size in sizes.tolist():
            totals |= totals << size
            if (totals >> self.k_shot) % (2 << n_spare):  # A total from k_shot to k_shot + n_spare.
                return
        raise ValueError(
            f"The {len(members)} samples of class {label} form {len(sizes)} group(s), too few to keep {needs} apart. "
            f"A group is the samples of one recording or, for some datasets, of one person. {remedy} {_IGNORE_GROUPS}"
        )

    def _episode(self, key: Key) -> list[int]:
        """Return the indices of the episode that follows from `key`."""
        classes = _shuffled(np.arange(len(self._members)), "classes", *key)[: self.n_way].tolist()
        for attempt in range(_MOST_ATTEMPTS):
            candidates = [self._candidates(number, attempt, key) for number in classes]
            support = np.concatenate([members[: self.k_shot] for members in candidates])
            taken = self._groups[support]
            free = [members[~np.isin(self._groups[members], taken)] for members in candidates]
            if min(map(len, free)) >= self.n_query:
                queries = np.concatenate([_shuffled(members, "queries", *key)[: self.n_query] for members in free])
                return _shuffled(support, "order", *key).tolist() + _shuffled(queries, "order", *key).tolist()
        raise ValueError(
            f"No episode of the classes {self._labels[classes].tolist()} was found whose support and queries share no "
            f"group. Lower n_way, k_shot or n_query. {_IGNORE_GROUPS}"
        )

    def _candidates(self, number: int, attempt: int, key: Key) -> np.ndarray:
        """Return a class's samples in random order. After the first attempt they come group by group.

        The support, which takes the first ones, then uses up few groups, and the same ones in every class.
        """
        members = _shuffled(self._members[number], "support", *key)
        if attempt == 0:
            return members
        turns = words_at(self._groups[members], "episode", "groups", attempt, *key)
        return members[turns.argsort(kind="stable")]


def _shuffled(numbers: np.ndarray, *key: int | str) -> np.ndarray:
    """Return distinct whole numbers in an order that depends on them and on the key alone."""
    return numbers[words_at(numbers, "episode", *key).argsort()]
