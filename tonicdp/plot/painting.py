"""Painting one picture of a film: the events enlarged, the boxes with their captions, and a line of text below."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tonicdp.plot.canvas import matplotlib_module
from tonicdp.plot.targets import PREDICTED_COLOUR, TRUE_COLOUR, caption_of

#: A small sensor is enlarged until its longer side has this many pixels.
_SMALLEST_SIDE = 600
#: A sensor with a longer side than this is not enlarged, as players may refuse what is twice as large.
_LARGEST_DOUBLED_SIDE = 1280
_FOOTER_COLOUR = (40, 40, 40)


class Painter:
    """Paints the pictures of one film.

    Args:
        shape: The (H, W) of the film's events or frames.
        classes: The name of each `class_id`.
    """

    def __init__(self, shape: tuple[int, ...], classes: Sequence[str]) -> None:
        self.shape = shape
        self._classes = classes
        longer_side = max(shape)
        # H.264 for browsers has one colour for each 2 x 2 pixels, so only an even factor keeps red and blue apart.
        self._zoom = 1 if longer_side > _LARGEST_DOUBLED_SIDE else 2 * math.ceil(_SMALLEST_SIDE / longer_side / 2)
        self._height = _even(shape[0] * self._zoom)
        self._width = _even(shape[1] * self._zoom)
        text_size = max(longer_side * self._zoom // 60, 14)
        self._line_height = _even(round(1.3 * text_size))
        self._line_width = text_size // 7
        font_path = Path(matplotlib_module("matplotlib").get_data_path(), "fonts/ttf/DejaVuSans.ttf")
        self._font = matplotlib_module("PIL.ImageFont").truetype(str(font_path), text_size)

    def paint(self, image: np.ndarray, truth: np.ndarray | None, predicted: np.ndarray | None, text: str) -> np.ndarray:
        """Return the film's picture of a uint8 `image` (H, W, 3), with boxes on that image's pixels."""
        images = matplotlib_module("PIL.Image")
        enlarged_size = (self.shape[1] * self._zoom, self.shape[0] * self._zoom)
        picture = images.new("RGB", (self._width, self._height + self._line_height), "white")
        picture.paste(images.fromarray(image).resize(enlarged_size, images.Resampling.NEAREST))
        pen = matplotlib_module("PIL.ImageDraw").Draw(picture)
        for boxes, is_predicted in ((truth, False), (predicted, True)):
            for box in () if boxes is None else boxes.reshape(-1):
                self._box(pen, box, is_predicted)
        self._label(pen, text, 0, self._height, self._width, _FOOTER_COLOUR)
        return np.asarray(picture)

    def _box(self, pen: Any, box: Any, is_predicted: bool) -> None:
        """Draw a box with its caption: a true one's above it and a predicted one's below."""
        x, y, width, height = (float(box[field]) * self._zoom for field in "xywh")
        if not math.isfinite(x + y + width + height):
            return
        left, right = np.clip(np.rint([x, x + width]), 0, self._width).astype(int).tolist()
        top, bottom = np.clip(np.rint([y, y + height]), 0, self._height).astype(int).tolist()
        if left >= right or top >= bottom:
            return
        colour = PREDICTED_COLOUR if is_predicted else TRUE_COLOUR
        # A true box's line lies just outside it and a predicted one's inside, so both show where they coincide.
        margin = 0 if is_predicted else self._line_width
        corners = (left - margin, top - margin, right - 1 + margin, bottom - 1 + margin)
        pen.rectangle(corners, outline=colour, width=self._line_width)

        caption = _one_line(caption_of(box, self._classes, is_predicted))
        if caption:
            caption_width = math.ceil(self._font.getlength(caption)) + 2 * self._line_width
            caption_left = max(min(left - margin, self._width - caption_width), 0)
            caption_top = bottom if is_predicted else top - self._line_height
            caption_top = max(min(caption_top, self._height - self._line_height), 0)
            self._label(pen, caption, caption_left, caption_top, caption_width, colour)

    def _label(self, pen: Any, text: str, left: int, top: int, width: int, colour: tuple[int, int, int]) -> None:
        """Write one line in white on a strip of `colour`."""
        pen.rectangle((left, top, left + width - 1, top + self._line_height - 1), fill=colour)
        place = (left + self._line_width, top + self._line_height // 2)
        pen.text(place, _one_line(text), fill="white", font=self._font, anchor="lm")


def _even(number: int) -> int:
    return number + number % 2


def _one_line(text: str) -> str:
    return " ".join(text.split())
