"""A MkDocs hook that makes the gallery: each transform's picture of one synthetic digit, before and after."""

import io
import tempfile

import numpy as np
from matplotlib.image import imsave
from mkdocs.structure.files import File

from tonicdp import Loader, plot, transforms
from tonicdp.datasets import SyntheticNMNIST

SENSOR, PANELS, ZOOM = (34, 34, 2), 4, 3
#: A call that starts with "frames: " takes frames, and one with "batch: " a batch of them.
CALLS = {
    "Noise": ["Denoise(5_000)", "RefractoryPeriod(20_000)", "Decimation(3)", "UniformNoise(n=2_000)"],
    "Dropping": [
        "DropEvent(0.7)",
        "DropEventByTime(0.4)",
        "DropEventByArea(area_ratio=0.5)",
        "EventDrop()",
        "DropPixel([(x, 16) for x in range(34)])",
        "RandomDropPixel(0.4)",
        "DropOffSensor((17, 34, 2))",
        "Cutout(length=16)",
        "RandomEventRun(1_500)",
        "DropEventRun(0.6)",
        "frames: KeepFrames(2)",
        "frames: RandomMask(3)",
    ],
    "Geometry": [
        "CenterCrop(size=18)",
        "RandomCrop(target_size=(22, 22))",
        "RandomFlipLR(p=1)",
        "RandomFlipUD(p=1)",
        "Resize(target_size=17, mode='nearest')",
        "Downsample(spatial_factor=0.5)",
        "EventDownsampling(target_size=(17, 17), dt=10, noise_threshold=2)",
        "RandomShift(max_shift=8)",
        "RandomRotation(degrees=60)",
        "RandomShear(degrees=40)",
        "RandomZoom(factors=(1.4, 1.6))",
        "SpatialJitter(var_x=3, var_y=3)",
    ],
    "Time and polarity": [
        "CropTime(0, 120_000)",
        "RandomTimeCrop(120_000)",
        "TimeSkew(0.5)",
        "TimeJitter(40_000)",
        "RandomTimeReversal(p=1)",
        "RandomFlipPolarity(p=1)",
        "MergePolarities()",
    ],
    "Mixing a batch": ["batch: MixUp(10, alpha=20)", "batch: CutMix(10, alpha=20)", "batch: EventMix(10)"],
    "Representations": [
        "ToFrame(n_time_bins=4)",
        "ToImage()",
        "ToStackedHistogram(n_time_bins=2)",
        "ToVoxelGrid(n_time_bins=4)",
        "ToTimesurface(dt=70_000, tau=30_000)",
        "ToTimestampImage()",
        "ToMixedDensityStack(n_time_bins=4)",
        "ToERGO12()",
        "ToTORE(k=2)",
        "frames: ToBinaRep(2, 2)",
    ],
}
INTRODUCTION = """# Gallery of transforms

Each picture has a synthetic digit above, and the same digit after the transform below. A row is four stretches of
75 ms, with ON events in red and OFF events in blue. A representation's lower row shows its first channels, with
positive values in red and negative ones in blue. Each call is mapped over a pipe of 34 × 34 pixels.
A random transform shows one draw.
"""
IN_TIME = transforms.ToFrame(SENSOR, time_window=75_000, start_time=0, end_time=300_000)


def row_of(panels):
    row = np.full((SENSOR[1] + 2, PANELS * (SENSOR[0] + 2), 3), 215, np.uint8)
    for place, panel in enumerate(panels[:PANELS]):
        left = place * (SENSOR[0] + 2) + 1
        row[1 : 1 + panel.shape[0], left : left + panel.shape[1]] = panel
    return row


def of_frames(frames):
    return row_of([plot.to_image(frame[None]) for frame in np.asarray(frames)])


def of_channels(array):
    planes = [plane / (np.abs(plane).max() or 1) for plane in array.reshape(-1, *array.shape[-2:])]
    return row_of([255 * (1 - np.stack([-plane, np.abs(plane), plane], -1).clip(0)) for plane in planes])


def after(call, digits, theme, seed):
    kind, _, code = call.rpartition(": ")
    step = eval(code, dict(vars(transforms)))
    if kind == "batch":
        return of_frames(
            next(iter(Loader(digits.map(IN_TIME).subset([3, 0]), 2, seed=seed, batch_transform=step)))[0][0]
        )
    pipe = (digits.map(IN_TIME) if kind else digits).subset([3]).map(step)
    data = next(iter(Loader(pipe, 1, seed=seed, collate_fn=list)))[0][0]
    if theme == "Representations":
        return of_channels(data.astype(float))
    return of_frames(IN_TIME(data) if data.dtype.names else data)


def on_files(files, config):
    page = INTRODUCTION
    with tempfile.TemporaryDirectory() as root:
        digits = SyntheticNMNIST(root, n_samples=10)
        before = of_frames(IN_TIME(digits[3][0]))
        for theme, calls in CALLS.items():
            page += f"\n## {theme}\n\n| Transform | Before and after |\n| --- | --- |\n"
            for call in calls:
                name = (code := call.rpartition(": ")[2]).partition("(")[0]
                draws = (after(call, digits, theme, seed) for seed in range(4, 20))
                changed = next(row for row in draws if (row != before).any())  # A draw may do nothing.
                picture = np.concatenate([before, changed]).repeat(ZOOM, 0).repeat(ZOOM, 1)
                imsave(png := io.BytesIO(), picture, format="png")
                files.append(File.generated(config, f"gallery/{name}.png", content=png.getvalue()))
                link = f"[`{code}`](api.md#tonicdp.transforms.{name})"
                page += f"| {link} | ![{name}, before and after](gallery/{name}.png) |\n"
    page += "\nThe other [transforms](transforms.md) have no picture. They change types or targets, for example.\n"
    files.append(File.generated(config, "gallery.md", content=page))
    return files
