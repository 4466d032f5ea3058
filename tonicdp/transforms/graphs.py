"""Events as a graph."""

import itertools
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from tonicdp._base.checks import SensorSize
from tonicdp._base.random import drawing_input
from tonicdp._kernels import grids
from tonicdp.batch import Draws, Events
from tonicdp.batch.layout import Graph
from tonicdp.transforms.arguments import Checked, Count, NotNegative, OptionalCount, Positive, Sensor, for_each
from tonicdp.transforms.dropping import choose
from tonicdp.transforms.facts import FROM_PIPE, REQUIRED
from tonicdp.transforms.representation import without_off_sensor


@dataclass(frozen=True)
class ToGraph(Checked):
    """A node for each event, with an edge from each of its nearest neighbours, as graph networks such as AEGNN take it.

    It gives a dict of `x` (M, 1), the signs; `pos` (M, 3), which is x, y and the scaled time from the first node; and
    `edge_index` (2, E), from neighbour to node. A batch joins the graphs into one and adds `batch`, each node's sample,
    so `torch_geometric.data.Data(**x)` takes it. Of neighbours equally near, the earlier counts.

    Args:
        sensor_size: (width, height, polarities). By default it is the pipe's.
        radius: How far a neighbour may be, in the units of `pos`.
        max_neighbours: The most edges that lead to one node.
        time_scale: What a microsecond is in `pos`.
        causal: Take only earlier events as neighbours.
        n_nodes: First draw this many events without replacement. A shorter recording keeps all.

    >>> from tonicdp import as_events
    >>> events = as_events({"x": [0, 1, 9], "y": [0, 0, 0], "t": [0, 5, 9], "p": [1, 0, 1]})
    >>> ToGraph((10, 1, 2), radius=3, max_neighbours=8)(events)["edge_index"].tolist()
    [[1, 0], [0, 1]]
    """

    sensor_size: SensorSize = FROM_PIPE
    radius: float = REQUIRED
    max_neighbours: int = 32
    time_scale: float = 5e-6
    causal: bool = False
    _: KW_ONLY
    n_nodes: int | None = None
    _checks = {"sensor_size": Sensor, "radius": Positive, "max_neighbours": Count, "time_scale": NotNegative}
    _checks |= {"causal": bool, "n_nodes": OptionalCount}

    def apply(self, data: Any) -> Graph:
        return self._on_many(Events.of(data), Draws())[0]

    def _may_draw(self) -> bool:
        return self.n_nodes is not None

    def _on_many(self, data: Any, draws: Draws) -> Any:
        if not isinstance(data, Events):
            return None
        sensor, radius, most, scale, causal, count = self._arguments.values()
        without_off_sensor(data, sensor).within(sensor).within_limits()
        if count:
            with drawing_input():
                choose(data, for_each(len(data), count), draws, None)
        found = np.full((len(data.buffer), min(most, max(data.lengths.max(), 1))), -1, np.int32)
        data.visit(grids.nearest_neighbours, data.offsets, found, sensor, (float(radius), float(scale)), bool(causal))
        events, times = data.buffer, (data.buffer["t"] - data.spans()[1].repeat(data.lengths)) * float(scale)
        signs = np.where(events["p"] > 0, np.float32(1), np.float32(-1))[:, None]
        places = np.stack([events["x"], events["y"], times], 1).astype(np.float32)
        return [
            Graph(x=signs[start:stop], pos=places[start:stop], edge_index=_edges(found[start:stop]))
            for start, stop in itertools.pairwise(data.offsets.tolist())
        ]


def _edges(neighbours: np.ndarray) -> np.ndarray:
    is_edge = neighbours >= 0
    return np.stack([neighbours[is_edge], np.arange(len(neighbours)).repeat(is_edge.sum(1))])
