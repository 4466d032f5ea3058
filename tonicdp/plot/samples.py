"""Pictures of one sample: a grid, an animation and a plain image."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tonicdp._base import checks
from tonicdp._base.checks import SensorSize
from tonicdp._storage.files import PathLike
from tonicdp.io import Recording
from tonicdp.plot.canvas import (
    colour_limit,
    draw_balance,
    figure_of,
    grid_of_axes,
    matplotlib_module,
    panel_inches,
    pyplot,
    title_panel,
)
from tonicdp.plot.panels import (
    balance_of,
    chosen_frames,
    data_and_target,
    data_of,
    frames_of_clip,
    is_clip_of_events,
    panels_of,
)
from tonicdp.plot.saving import is_mp4, save_animation
from tonicdp.plot.targets import (
    PREDICTED_COLOUR,
    TRUE_COLOUR,
    Drawable,
    coloured,
    draw_boxes,
    draw_map,
    drawable_parts,
    outline_boxes,
)


def frame_grid(
    data: Any,
    n_frames: int = 6,
    columns: int | None = None,
    *,
    sensor_size: SensorSize | None = None,
    layout: str | None = None,
    predictions: Any = None,
    classes: Sequence[str] = (),
    ax: Any = None,
) -> Any:
    """Draw panels side by side, with what a sample's target holds. Return the figure.

    Boxes and a grey frame go on the last panel of events. Flow, depth and disparity have panels of their own after it.
    Of a clip, each panel is one step, with that step's boxes.

    Args:
        data: Events, frames (T, P, H, W), one frame or grid (C, H, W), a sample with any of those, or a `Recording`.
        n_frames: The number of equal stretches of time that events are cut into, or of frames that are chosen. A
            recording gives that many panels of up to 30 ms, and a grid gives all its bins.
        columns: By default, a number that divides the number of panels.
        sensor_size: By default that of the target's maps, or else the smallest that holds the events.
        layout: What a grid's channels are: "kp" for OFF and ON of each bin in turn, "pk" for all OFF and then all ON,
            or "k" for a signed bin each. By default "kp" for two channels or an even number of uint8, and else "k".
        predictions: Boxes, or a mapping in the form of the target, to draw with it.
        classes: The name of each `class_id` of the boxes.
        ax: Axes to draw on, one for each panel; by default those of a new figure.
    """
    data, truth, predicted, sensor_size = _unpack(data, predictions, sensor_size)
    images, titles = panels_of(data, n_frames, sensor_size, layout)
    # Each map's title, its values, and the values that set its colours.
    maps = [(name, values, values) for name, values in truth.maps.items()]
    maps += [(f"predicted {name}", values, truth.maps.get(name, values)) for name, values in predicted.maps.items()]
    count = len(images) + len(maps)
    if predicted.picture is not None:
        count += 1
    all_axes = grid_of_axes(count, images.shape, columns, ax)
    event_axes = all_axes[: len(images)]
    map_axes = all_axes[len(images) : len(images) + len(maps)]

    limit = colour_limit(images)
    for axes, image, title in zip(event_axes, images, titles, strict=True):
        draw_balance(axes, image, title, limit)
    last = event_axes[-1]
    if truth.picture is not None:
        last.images[-1].set_data(coloured(images[-1], limit, truth.picture))

    is_clip = getattr(data, "ndim", 0) == 4
    for boxes, is_predicted in ((truth.boxes, False), (predicted.boxes, True)):
        if is_clip and boxes is not None and "step" in (boxes.dtype.names or ()):
            for axes, step in zip(event_axes, chosen_frames(len(data), n_frames), strict=True):
                draw_boxes(axes, boxes[boxes["step"] == step], classes, is_predicted)
        else:
            draw_boxes(last, boxes, classes, is_predicted)

    for axes, (title, values, scaled_like) in zip(map_axes, maps, strict=True):
        draw_map(axes, title, values, scaled_like)
    if predicted.picture is not None:
        title_panel(all_axes[-1], "predicted image")
        all_axes[-1].imshow(predicted.picture, cmap="gray", vmin=0, vmax=1)
    return figure_of(last)


def animation(
    data: Any,
    path: PathLike | None = None,
    n_frames: int = 30,
    fps: float = 10,
    *,
    sensor_size: SensorSize | None = None,
    layout: str | None = None,
) -> Any:
    """Show the panels of `frame_grid` in turn, without the target. Return the figure, which keeps its `animation`.

    It is saved as a GIF if there is a `path`, with `fps` pictures a second.

    Args:
        data: Events, frames or a clip, or a sample of them.
        path: Where to save the GIF. For an MP4, use `video`.
        n_frames: The number of pictures to cut events into.
        fps: The pictures a second.
        sensor_size: (width, height, polarities); by default the data's own, or the smallest that holds it.
        layout: How a grid's channels are ordered. See `frame_grid`.
    """
    if path is not None and is_mp4(path):
        raise ValueError(f"animation saves a GIF. Write {path} with plot.video(data, path).")
    images, titles = panels_of(data_of(data), n_frames, sensor_size, layout)
    width, height = panel_inches(images.shape)
    figure, axes = pyplot().subplots(figsize=(2 * width, 2 * height))
    picture = draw_balance(axes, images[0], titles[0], colour_limit(images))
    figure.tight_layout()

    def show(number: int) -> None:
        picture.set_data(images[number])
        axes.title.set_text(titles[number])

    animate = matplotlib_module("matplotlib.animation").FuncAnimation
    figure.animation = animate(figure, show, len(images), interval=1000 / checks.positive("fps", fps))
    if path is not None:
        save_animation(figure.animation, path, fps)
    return figure


def to_image(
    data: Any, *, sensor_size: SensorSize | None = None, layout: str | None = None, predictions: Any = None
) -> np.ndarray:
    """Return events or frames as one uint8 picture (H, W, 3) of the sensor's size, for logs and videos.

    It has the outlines of a sample's boxes, and lies over its grey frame.

    Args:
        data: Events or frames, or a sample of them.
        sensor_size: (width, height, polarities); by default the data's own, or the smallest that holds it.
        layout: How a grid's channels are ordered. See `frame_grid`.
        predictions: A model's output, in the form of the target.

    >>> from tonicdp import as_events
    >>> to_image(as_events({"x": [0, 2], "y": [0, 0], "t": [1, 2], "p": [1, 0]})).tolist()
    [[[255, 0, 0], [255, 255, 255], [0, 0, 255]]]
    """
    data, truth, predicted, sensor_size = _unpack(data, predictions, sensor_size)
    if isinstance(data, Recording):
        raise TypeError("to_image takes events or frames. Choose some with recording.between(start_us, end_us).")
    if predicted.maps or predicted.picture is not None:
        raise ValueError("to_image draws only the boxes of predictions. Draw their maps with frame_grid.")
    balance = balance_of(data, sensor_size, layout)
    image = coloured(balance, colour_limit(balance), truth.picture)
    outline_boxes(image, truth.boxes, TRUE_COLOUR)
    outline_boxes(image, predicted.boxes, PREDICTED_COLOUR)
    return image


def _unpack(sample: Any, predictions: Any, sensor_size: SensorSize | None) -> tuple[Any, Drawable, Drawable, Any]:
    """Return a sample's data, what can be drawn of its target and of the predictions, and the sensor's size."""
    data, target = data_and_target(sample)
    truth = drawable_parts(target)
    predicted = drawable_parts(predictions)
    if predictions is not None and predicted.boxes is None and predicted.shape is None:
        raise ValueError(
            "predictions holds nothing to draw. Give boxes as a structured array with x, y, w and h, or a mapping "
            "with 'boxes', 'flow' (2, H, W), or 'depth', 'disparity' or 'image' (H, W)."
        )
    shape = truth.shape or predicted.shape
    if sensor_size is None and shape:
        height, width = shape
        sensor_size = (width, height, 2)
    if is_clip_of_events(data):
        data = frames_of_clip(data, sensor_size)
    return data, truth, predicted, sensor_size
