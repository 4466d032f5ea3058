"""Saving pictures so that a full disk or a killed process never leaves half of one, nor spoils an earlier one."""

import shutil
import tempfile
from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from tonicdp._base.extras import optional
from tonicdp._storage.files import PathLike, absolute, staged

_MICROSECOND = Fraction(1, 10**6)
#: With "zerolatency" the encoder keeps no pictures in waiting, so each packet is that of the picture just given.
_H264_OPTIONS = {"crf": "20", "preset": "veryfast", "tune": "zerolatency", "colorspace": "smpte170m"}
#: The encoder picks its level by this rate. How long a picture lasts does not depend on it.
_NOMINAL_FPS = 30


def is_mp4(path: PathLike) -> bool:
    """Return whether the path's suffix is that of an MP4 file."""
    return Path(path).suffix.lower() == ".mp4"


def encoder() -> Any:
    """Return PyAV, or raise an error that names the extra to install."""
    return optional("av", "plot", "Writing an MP4")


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


def save_mp4(pictures: Iterable[tuple[np.ndarray, int]], path: Path) -> tuple[int, int]:
    """Save pictures as H.264 that browsers play. Return their number, and the film's length in microseconds.

    Args:
        pictures: Each is uint8 (H, W, 3), all of one size with even sides, with the microseconds that it lasts.
        path: The file to write.
    """
    av = encoder()
    count = 0
    time_us = 0
    # "faststart" puts the index first, so that a browser can play the film while it loads.
    with staged(path) as staging, av.open(str(staging), "w", "mp4", options={"movflags": "+faststart"}) as file:
        stream = file.add_stream("libx264", _NOMINAL_FPS, options=_H264_OPTIONS)
        stream.time_base = _MICROSECOND
        codec = stream.codec_context
        codec.pix_fmt = "yuv420p"
        codec.time_base = _MICROSECOND
        for picture, duration_us in pictures:
            if count == 0:
                codec.height, codec.width = picture.shape[:2]
            frame = av.VideoFrame.from_ndarray(picture, "rgb24")
            frame.time_base = _MICROSECOND
            frame.pts = time_us
            for packet in stream.encode(frame):
                packet.duration = duration_us
                file.mux(packet)
            count += 1
            time_us += duration_us
        file.mux(stream.encode())
    return count, time_us
