"""Saving pictures so that a full disk or a killed process never leaves half of one, nor spoils an earlier one."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

from tonicdp._storage.files import PathLike, absolute, staged


def save_figure(figure: Any, path: PathLike) -> None:
    """Save a figure in the format that the path's suffix names."""
    target = absolute(path)
    with staged(target) as staging:
        figure.savefig(staging, format=target.suffix[1:] or "png")


def save_animation(animation: Any, path: PathLike, fps: float) -> None:
    """Save an animation in the format that the path's suffix names."""
    target = absolute(path)
    # Matplotlib's writer takes the format from the file's name alone, which a staged file does not keep.
    with staged(target) as staging, tempfile.TemporaryDirectory() as folder:
        drawn = Path(folder, target.name)
        animation.save(drawn, writer="pillow", fps=fps)
        shutil.copyfile(drawn, staging)
