"""Drawing what a sample's target holds: boxes, flow, depth, disparity and a grey frame."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tonicdp.events import is_boxes
from tonicdp.plot.canvas import COLOUR_BAR_BOUNDS, matplotlib_module, title_panel
from tonicdp.plot.panels import as_array

TRUE_COLOUR = (0, 140, 0)
PREDICTED_COLOUR = (230, 120, 0)

_MAPS = ("flow", "depth", "disparity")


class Drawable(NamedTuple):
    """The parts of a target that can be drawn. In the maps, what is not valid is NaN."""

    boxes: np.ndarray | None
    maps: dict[str, np.ndarray]
    #: (H, W) or (H, W, 3), from 0 to 1.
    picture: np.ndarray | None

    @property
    def shape(self) -> tuple[int, ...] | None:
        """The (H, W) of the picture or of the first map, if there is one."""
        if self.picture is not None:
            return self.picture.shape[:2]
        return next((values.shape[-2:] for values in self.maps.values()), None)


def drawable_parts(target: Any) -> Drawable:
    """Return what can be drawn of a target, going by the names that our datasets give. Of a clip's maps, the last."""
    parts = target if isinstance(target, Mapping) else {"boxes": target}
    # "boxes" goes first, as a target may also have those of the window's start.
    boxes = next((part for part in (parts.get("boxes"), *parts.values()) if is_boxes(part)), None)
    maps = {}
    for name, part in parts.items():
        is_map = str(name).startswith(_MAPS) and not name.endswith(("valid", "mask"))
        if not is_map:
            continue
        values = _last(part, ndim=3 if name.startswith("flow") else 2)
        if values is not None:
            maps[name] = _with_nan_where_unknown(values, _last(parts.get(f"{name}_valid"), ndim=2))
    return Drawable(boxes, maps, _picture_in(parts))


def _with_nan_where_unknown(values: np.ndarray, valid: np.ndarray | None) -> np.ndarray:
    values = values.astype(np.float32)
    is_known = np.isfinite(values)
    if values.ndim == 2:  # A depth or a disparity of 0 marks a pixel without one.
        is_known = is_known & (values != 0)
    if valid is not None:
        is_known = is_known & (valid != 0)
    return np.where(is_known, values, np.nan)


def _last(part: Any, ndim: int) -> np.ndarray | None:
    """Return the last array of `ndim` axes that is stacked in `part`, or `None` if it holds none."""
    if len(getattr(part, "shape", ())) < ndim or 0 in part.shape:
        return None
    return as_array(part).reshape(-1, *part.shape[-ndim:])[-1]


def _picture_in(parts: Mapping[str, Any]) -> np.ndarray | None:
    """Return the last image or camera frame among a target's parts, scaled from 0 to 1."""
    pictures = parts.get("image")
    frames_dtype = getattr(parts.get("frames"), "dtype", None)
    frames_fields = getattr(frames_dtype, "names", None) or ()
    if pictures is None and "pixels" in frames_fields:
        pictures = parts["frames"]["pixels"]
    has_colour = getattr(pictures, "shape", ())[-1:] == (3,)
    picture = _last(pictures, ndim=3 if has_colour else 2)
    if picture is None:
        return None
    white = 255 if picture.dtype == np.uint8 else 1
    return np.clip(picture / max(white, picture.max()), 0, 1)


def coloured(balance: np.ndarray, limit: float, picture: np.ndarray | None) -> np.ndarray:
    """Return ON minus OFF in red and blue, over white or over a picture, as uint8 (H, W, 3)."""
    if picture is not None and picture.shape[:2] != balance.shape:
        raise ValueError(
            f"The target's picture is {picture.shape[:2]}, and the events' is {balance.shape}. Resize one of them."
        )
    image = np.empty((*balance.shape, 3), np.uint8)
    image[...] = 255 if picture is None else np.rint(255 * np.atleast_3d(picture))
    # Most pixels have no events, so only the others are worked out.
    has_events = balance != 0
    values = balance[has_events]
    strength = np.clip(np.abs(values) / limit, 0, 1)[:, None]
    colour = np.where(values[:, None] > 0, (1, 0, 0), (0, 0, 1))
    ground = 1 if picture is None else np.atleast_3d(picture)[has_events]
    image[has_events] = np.rint(255 * (ground * (1 - strength) + colour * strength))
    return image


def outline_boxes(image: np.ndarray, boxes: np.ndarray | None, colour: tuple[int, int, int]) -> None:
    """Paint the boxes' outlines into `image`."""
    if boxes is None:
        return
    height, width = image.shape[:2]
    for box in boxes.reshape(-1):
        left, right = np.clip(np.rint([box["x"], box["x"] + box["w"]]).astype(int), 0, width)
        top, bottom = np.clip(np.rint([box["y"], box["y"] + box["h"]]).astype(int), 0, height)
        inside = image[top:bottom, left:right]
        if inside.size > 0:
            inside[[0, -1], :] = colour
            inside[:, [0, -1]] = colour


def draw_boxes(axes: Any, boxes: np.ndarray | None, classes: Sequence[str], is_predicted: bool) -> None:
    """Draw boxes with their captions: a true one's above it and a predicted one's below, so that they can coincide."""
    axes.autoscale(False)
    if boxes is None:
        return
    rectangle = matplotlib_module("matplotlib.patches").Rectangle
    colour = np.divide(PREDICTED_COLOUR if is_predicted else TRUE_COLOUR, 255)
    line_style = "--" if is_predicted else "-"
    for box in boxes.reshape(-1):
        x, y, width, height = (float(box[field]) for field in "xywh")
        corner = (x - 0.5, y - 0.5)
        axes.add_patch(
            rectangle(corner, width, height, fill=False, edgecolor=colour, linestyle=line_style, linewidth=1.3)
        )
        axes.text(
            max(x, 0),
            y + height if is_predicted else y,
            caption_of(box, classes, is_predicted),
            color="w",
            fontsize=7,
            bbox={"facecolor": colour, "edgecolor": "none", "pad": 0.8},
            va="top" if is_predicted else "bottom",
            clip_on=True,
            parse_math=False,
        )


def caption_of(box: Any, classes: Sequence[str], is_predicted: bool) -> str:
    """Return the name of a box's class and, for a prediction, its confidence."""
    words = []
    if "class_id" in box.dtype.names:
        number = int(box["class_id"])
        words.append(classes[number] if 0 <= number < len(classes) else str(number))
    if is_predicted and "class_confidence" in box.dtype.names:
        words.append(f"{box['class_confidence']:.2f}")
    return " ".join(words)


def draw_map(axes: Any, title: str, values: np.ndarray, scaled_like: np.ndarray) -> None:
    """Draw flow (2, H, W), or depth or disparity (H, W). What is not valid is black.

    The colours span the values of `scaled_like`, which lets a prediction share the truth's.
    """
    is_flow = values.ndim == 3
    sizes = np.hypot(*scaled_like) if is_flow else scaled_like
    low, high = np.nanquantile(sizes, (0.01, 0.99)) if np.isfinite(sizes).any() else (0, 1)
    if is_flow:
        title_panel(axes, f"{title}, full at {high:.3g} px")
        axes.imshow(_flow_colours(values / (high or 1)))
        _draw_colour_wheel(axes.inset_axes((0.81, 0.02, 0.18, 0.22)))
    else:
        title_panel(axes, title)
        colours = matplotlib_module("matplotlib").colormaps["viridis"].with_extremes(bad="black")
        image = axes.imshow(values, cmap=colours, vmin=low, vmax=high, interpolation="nearest")
        bar = axes.figure.colorbar(image, axes.inset_axes(COLOUR_BAR_BOUNDS))
        bar.ax.tick_params(labelsize=7)


def _draw_colour_wheel(axes: Any) -> None:
    """Draw the legend of a map of flow."""
    x, y = np.meshgrid(np.linspace(-1, 1, 41), np.linspace(-1, 1, 41))
    opacity = np.hypot(x, y) <= 1
    axes.imshow(np.dstack([_flow_colours(np.stack([x, y])), opacity]))
    axes.set_axis_off()


def _flow_colours(flow: np.ndarray) -> np.ndarray:
    """Return flow as RGB. The hue is the direction, with red to the right, and the colour is full at a length of 1."""
    is_valid = np.isfinite(flow).all(axis=0)
    x, y = np.nan_to_num(flow)
    hue = np.arctan2(y, x) / (2 * np.pi) % 1
    saturation = np.minimum(np.hypot(x, y), 1)
    return matplotlib_module("matplotlib.colors").hsv_to_rgb(np.dstack([hue, saturation, is_valid]))
