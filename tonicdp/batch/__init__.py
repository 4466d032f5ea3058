"""The forms in which many samples travel together."""

from tonicdp.batch.drawing import Canvas, Drawing
from tonicdp.batch.draws import Draws
from tonicdp.batch.events import Events, offsets_of, run_indices
from tonicdp.batch.rows import Blobs, Labels, Rows
from tonicdp.batch.tensors import EventBatch

__all__ = ["Blobs", "Canvas", "Drawing", "Draws", "EventBatch", "Events", "Labels", "Rows", "offsets_of", "run_indices"]
