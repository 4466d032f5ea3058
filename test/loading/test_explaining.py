import re
import time

import numpy as np
import pytest

from tonicdp import Loader
from tonicdp._base.random import global_states
from tonicdp.transforms import RandomFlipLR, ToFrame


def dawdle(events):
    time.sleep(0.005 + np.random.random() / 1e6)
    return events


def test_each_step_has_one_line_and_the_loader_is_left_alone(dataset):
    loader = Loader(dataset.map(dawdle, input_col=0).map(ToFrame((34, 34, 2), n_time_bins=3)), 4, shuffle=True)
    next(iter(loader))
    before = loader.state_dict(), global_states()
    report = loader.explain()
    assert (loader.state_dict(), global_states()) == before
    (spent,) = re.findall(r"dawdle +python \(a function\) +([\d.]+) ms", report)
    assert float(spent) >= 20
    assert len(re.findall(r"ToFrame +batched", report)) == 1
    assert re.search(r"\d+% of the time is outside kernels.*\n(Processes|Threads) suit", report) and report.isascii()


def test_neighbouring_transforms_share_one_compiled_line(dataset):
    report = Loader(dataset.map(RandomFlipLR()).map(ToFrame(n_time_bins=3)), 4).explain()
    assert len(re.findall(r"RandomFlipLR \+ ToFrame +batched \(compiled\)", report)) == 1
    assert "python" not in report


def test_a_sampler_is_not_used_up_and_a_declined_attempt_has_no_line():
    loader = Loader(range(5), 2, sampler=iter([4, 3]))
    assert re.findall(r"range +(\w+)", loader.explain()) == ["python"]
    assert [batch.tolist() for batch in loader] == [[4, 3]]


def test_an_empty_loader_has_nothing_to_explain():
    with pytest.raises(ValueError, match="no batch"):
        Loader([]).explain()
