"""Pictures and films of events, frames, recordings and datasets. They need the `plot` extra, but for `to_image`.

ON is red and OFF is blue, by how far one outweighs the other.
"""

from tonicdp.plot.canvas import pyplot as pyplot
from tonicdp.plot.charts import class_counts, spike_raster
from tonicdp.plot.film import Film, video
from tonicdp.plot.recordings import event_rate, overview, pixel_counts
from tonicdp.plot.samples import animation, frame_grid, to_image

__all__ = [
    "Film",
    "animation",
    "class_counts",
    "event_rate",
    "frame_grid",
    "overview",
    "pixel_counts",
    "spike_raster",
    "to_image",
    "video",
]
