"""A picture that cannot be saved whole leaves the earlier one as it was."""

import signal

import numpy as np
import pytest

from fixtures.events import random_events
from tonicdp import plot
from tonicdp.compat.spikingjelly.utils import play_frame
from tonicdp.plot.saving import save_figure

resource = pytest.importorskip("resource")
pytest.importorskip("matplotlib")

SIZE = (40, 30, 2)
EVENTS = random_events(0, 300, SIZE)


def grid(path):
    save_figure(plot.frame_grid(EVENTS, 2, sensor_size=SIZE), path)


def animation(path):
    plot.animation(EVENTS, path, n_frames=2, sensor_size=SIZE)


def frames(path):
    play_frame(np.random.default_rng(0).random((2, 2, 30, 40)), path)


def film(path):
    pytest.importorskip("av")
    plot.video(EVENTS, path, sensor_size=SIZE)


@pytest.mark.parametrize(("draw", "name"), [(grid, "a.png"), (animation, "a.gif"), (frames, "a.gif"), (film, "a.mp4")])
def test_a_full_disk_keeps_the_earlier_picture(tmp_path, draw, name):
    path = tmp_path / name
    draw(path)
    earlier = path.read_bytes()
    assert {".png": b"PNG", ".gif": b"GIF", ".mp4": b"ftyp"}[path.suffix] in earlier[:8]

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(OSError, match="was not written"):
            draw(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
        plot.pyplot().close("all")
    assert path.read_bytes() == earlier
    assert list(tmp_path.iterdir()) == [path]
