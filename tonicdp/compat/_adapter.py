"""A pipe as a dataset of Tonic's kind."""

from collections.abc import Callable
from typing import Any

import torch

from tonicdp.pipes import Pipe

Step = Callable[..., Any] | None


class Adapter(torch.utils.data.Dataset[Any]):
    """No DataPipe, so that `loader.dataset` keeps its attributes. The transforms may be assigned at any time."""

    def __init__(self, pipe: Pipe, transform: Step, target_transform: Step, transforms: Step) -> None:
        self.pipe, self.transform, self.target_transform, self.transforms = (
            pipe,
            transform,
            target_transform,
            transforms,
        )

    def __len__(self) -> int:
        return len(self.pipe)

    def __iter__(self) -> Any:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        data, target = self.pipe[index]
        if self.transform is not None:
            data = self.transform(data)
        if self.target_transform is not None:
            target = self.target_transform(target)
        return (data, target) if self.transforms is None else self.transforms(data, target)

    def __repr__(self) -> str:
        return type(self).__name__
