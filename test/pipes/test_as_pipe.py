"""Making a pipe of any dataset, and of two pipes."""

import pytest
import torch

from tonicdp import Loader, as_pipe
from tonicdp.pipes import Pipe


def test_a_torch_dataset_becomes_a_pipe():
    pipe = as_pipe(torch.utils.data.TensorDataset(torch.arange(8.0).reshape(4, 2), torch.tensor([0, 1, 1, 0])))
    assert as_pipe(pipe) is pipe
    assert pipe.class_counts().tolist() == [2, 2]
    ((x, y),) = Loader(pipe.filter(lambda label: label == 1, input_col=1).map(torch.neg, input_col=0), 2)
    assert x.tolist() == [[-2, -3], [-4, -5]]
    assert y.tolist() == [1, 1]


def test_what_is_no_dataset_or_no_constructor_is_refused():
    with pytest.raises(TypeError, match="a length and indexing"):
        as_pipe(iter([]))
    with pytest.raises(TypeError, match=r"tonicdp.as_pipe\(dataset\)"):
        Pipe([("a", 0)])


def test_the_sum_of_pipes_is_a_pipe_that_does_what_torchs_did():
    first = as_pipe([("a", 0), ("b", 1)])
    second = as_pipe([("c", 1)])
    second.sensor_size = (2, 2, 2)
    both = first + second
    torchs = torch.utils.data.ConcatDataset([first, second])
    assert list(both) == list(torchs)
    assert both[-1] == torchs[-1]
    assert list(both.datasets) == torchs.datasets
    assert both.cumulative_sizes == torchs.cumulative_sizes
    assert (both + first).targets.tolist() == [0, 1, 1, 0, 1]
    assert both.map(str.upper, input_col=0)[2] == ("C", 1)
    assert isinstance(first + torchs, torch.utils.data.ConcatDataset)


def test_a_path_is_no_dataset_of_letters():
    with pytest.raises(TypeError, match=r"is text.*EventFolder"):
        as_pipe("data/recordings")
