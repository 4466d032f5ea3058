"""HARDVS."""

from typing import Any

from tonicdp._base import checks
from tonicdp._storage.files import PathLike
from tonicdp.compat._adapter import Step
from tonicdp.compat.spikingjelly._sources import Actions
from tonicdp.compat.spikingjelly.base import WithoutSplits
from tonicdp.pipes import Pipe

__all__ = ["HARDVS"]


class HARDVS(WithoutSplits):
    """HARDVS, with its times as they are stored.

    Args:
        root: The dataset's own folder, with any of `download/`, `extract/` and `events_np/`.
        train_test_val: The split: "train", "test" or "val".
        data_type: `"event"` gives a dict of the arrays `t`, `x`, `y` and `p`. `"frame"` gives float32 counts of shape
            (T, 2, H, W), and needs exactly one of `frames_number`, `duration` and `custom_integrate_function`.
        frames_number: The number of frames.
        split_by: With `frames_number`: `"number"` for equal numbers of events, or `"time"` for equal durations.
        duration: That of a frame, in microseconds.
        custom_integrate_function: Called as `function(events, H, W)` whenever a sample is read. It returns the frames.
        custom_integrated_frames_dir_name: Has no effect, since no frames are written.
        transform: Applied to the events or frames.
        target_transform: Applied to the label.
        download: Fetch the files that are missing.
        verify: Check that the files are the published ones. Turn it off for a subset.
    """

    _source = Actions

    def __init__(
        self,
        root: PathLike,
        train_test_val: str | None = None,
        data_type: str = "event",
        frames_number: int | None = None,
        split_by: str | None = None,
        duration: int | None = None,
        custom_integrate_function: Step = None,
        custom_integrated_frames_dir_name: str | None = None,
        transform: Step = None,
        target_transform: Step = None,
        *,
        download: bool = True,
        verify: bool = True,
    ) -> None:
        checks.one_of("train_test_val", train_test_val, ("train", "test", "val"))
        self.train_test_val = train_test_val
        super().__init__(
            root,
            data_type=data_type,
            frames_number=frames_number,
            split_by=split_by,
            duration=duration,
            custom_integrate_function=custom_integrate_function,
            custom_integrated_frames_dir_name=custom_integrated_frames_dir_name,
            transform=transform,
            target_transform=target_transform,
            download=download,
            verify=verify,
        )

    def _open(self, **options: Any) -> Pipe:
        return self._source(self.root, self.train_test_val, **options)
