"""Events as a graph."""

import itertools
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from tonicdp._base.random import drawing_input
from tonicdp._kernels import grids
from tonicdp.batch import Draws, Events
from tonicdp.batch.drawing import for_each
from tonicdp.batch.layout import Graph
from tonicdp.transforms.arguments import Checked, Count, NotNegative, OptionalCount, Positive, Sensor
from tonicdp.transforms.dropping import choose
from tonicdp.transforms.facts import FROM_PIPE, REQUIRED
from tonicdp.transforms.representation import without_off_sensor

_NO_NEIGHBOUR = -1


@dataclass(frozen=True)
class ToGraph(Checked):
    """Make each event a node, with an edge from each of its nearest neighbours, for graph networks such as AEGNN.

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

    sensor_size: Sensor = FROM_PIPE
    radius: Positive = REQUIRED
    max_neighbours: Count = 32
    time_scale: NotNegative = 5e-6
    causal: bool = False
    _: KW_ONLY
    n_nodes: OptionalCount = None

    def apply(self, data: Any) -> Graph:
        return self._graphs_of(Events.of(data), Draws())[0]

    def _may_draw(self) -> bool:
        return self.n_nodes is not None

    def _on_many(self, data: Any, draws: Draws) -> Any:
        return self._graphs_of(data, draws) if isinstance(data, Events) else None

    def _graphs_of(self, events: Events, draws: Draws) -> list[Graph]:
        events = without_off_sensor(events, self.sensor_size).within(self.sensor_size).within_limits()
        if self.n_nodes is not None:
            with drawing_input():
                choose(events, for_each(len(events), self.n_nodes), draws, None)
        neighbours = self._neighbours_of(events)

        nodes = events.buffer
        _, first, _ = events.spans()
        times = (nodes["t"] - first.repeat(events.lengths)) * float(self.time_scale)
        positions = np.stack([nodes["x"], nodes["y"], times], axis=1).astype(np.float32)
        signs = np.where(nodes["p"] > 0, np.float32(1), np.float32(-1))[:, None]
        return [
            Graph(x=signs[start:stop], pos=positions[start:stop], edge_index=_edge_index(neighbours[start:stop]))
            for start, stop in itertools.pairwise(events.offsets.tolist())
        ]

    def _neighbours_of(self, events: Events) -> np.ndarray:
        """Return a row for each event, with the indices of its neighbours in its own sample."""
        longest = max(events.lengths.max(), 1)
        neighbours = np.full((len(events.buffer), min(self.max_neighbours, longest)), _NO_NEIGHBOUR, np.int32)
        metric = float(self.radius), float(self.time_scale)
        events.visit(grids.nearest_neighbours, events.offsets, neighbours, self.sensor_size, metric, bool(self.causal))
        return neighbours


def _edge_index(neighbours: np.ndarray) -> np.ndarray:
    """Return one graph's edges as two rows: the neighbours that they come from, and the nodes that they lead to."""
    is_edge = neighbours != _NO_NEIGHBOUR
    sources = neighbours[is_edge]
    targets = np.arange(len(neighbours)).repeat(is_edge.sum(axis=1))
    return np.stack([sources, targets])
