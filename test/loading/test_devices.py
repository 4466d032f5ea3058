import collections
import contextlib
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from fixtures.events import make
from tonicdp import EventBatch, Loader
from tonicdp.batch import tensors
from tonicdp.loading import devices
from tonicdp.transforms import CutMix, EventMix, MixUp, ToFrame, ToVoxelGrid

TO, ZEROS, EMPTY_LIKE = torch.Tensor.to, torch.zeros, torch.empty_like
Copy = collections.namedtuple("Copy", "device dtype is_pinned non_blocking stream thread")


class Stream:
    def __init__(self, device):
        self.device, self.recorded, self.awaited = device, [], []

    def record_event(self):
        self.recorded.append(object())
        return self.recorded[-1]

    def wait_event(self, event):
        self.awaited.append(event)


@pytest.fixture
def fake(monkeypatch):
    """Four GPUs whose tensors stay on the CPU, marked with where they would be. It notes each copy."""
    own, state = threading.local(), types.SimpleNamespace(copies=[], training=Stream(None), used=[], is_started=False)

    def is_gpu(where):
        return isinstance(where, str | torch.device) and torch.device(where).type in ("cuda", "mps")

    def to(tensor, where, non_blocking=False):
        if not is_gpu(where):
            result = TO(tensor, where)
            vars(result).update(vars(tensor))
            return result
        if hasattr(tensor, "gpu"):
            return tensor
        stream, thread = getattr(own, "stream", None), threading.current_thread()
        state.copies.append(Copy(str(where), tensor.dtype, tensor.is_pinned(), non_blocking, stream, thread))
        return marked(tensor.clone(), gpu=where)

    def zeros(*shape, device=None, **options):
        return (
            marked(ZEROS(*shape, **options), gpu=device) if is_gpu(device) else ZEROS(*shape, device=device, **options)
        )

    def empty_like(tensor, pin_memory=False, **options):
        return marked(EMPTY_LIKE(tensor, **options), pinned=pin_memory)

    @contextlib.contextmanager
    def on_stream(stream):
        own.stream = stream
        yield
        own.stream = None

    def set_device(index):
        own.index, state.is_started = index, True

    def current_device():
        state.is_started = True
        return getattr(own, "index", 0)

    for owner, stand_ins in {
        torch: {"zeros": zeros, "empty_like": empty_like},
        torch.Tensor: {
            "to": to,
            "is_pinned": lambda tensor: getattr(tensor, "pinned", False),
            "pin_memory": lambda tensor: marked(tensor.clone(), pinned=True),
            "record_stream": lambda tensor, stream: marked(tensor, kept_for=stream),
        },
        torch.cuda: {
            "Stream": Stream,
            "stream": on_stream,
            "device": contextlib.nullcontext,
            "current_stream": lambda device: state.training,
            "set_device": set_device,
            "current_device": current_device,
            "is_initialized": lambda: state.is_started,
            "device_count": lambda: 4,
            "memory_reserved": state.used.count,
        },
    }.items():
        for name, stand_in in stand_ins.items():
            monkeypatch.setattr(owner, name, stand_in)
    devices._side_stream.cache_clear()
    yield state
    devices._side_stream.cache_clear()


def marked(tensor, **marks):
    vars(tensor).update(marks)
    return tensor


@pytest.fixture(params=["stand-in", "real"])
def cuda(request):
    if request.param == "stand-in":
        request.getfixturevalue("fake")
    elif not torch.cuda.is_available():
        pytest.skip("no GPU")
    return "cuda"


@pytest.mark.parametrize("workers", [0, 2])
def test_kept_batches_outlive_the_reuse_of_host_memory(cuda, workers):
    samples = [np.full(2**15, value, np.float32) for value in range(24)]
    kept = list(Loader(samples, 2, num_workers=workers, device=cuda))
    np.testing.assert_array_equal(torch.cat(kept).cpu(), samples)


@pytest.mark.parametrize("workers", [0, 1])
def test_sending_ahead_moves_neither_checkpoints_nor_errors(cuda, workers):
    def divided(items):
        return torch.tensor(12 // (3 - items[0]))

    loader = Loader(range(6), collate_fn=divided, seed=0, num_workers=workers, device=cuda)
    plain = Loader(range(6), seed=0)
    batches = iter(loader)
    for expected, _, got in zip([4, 6, 12], plain, batches, strict=False):
        assert (got.item(), loader.state_dict()) == (expected, plain.state_dict())
    with pytest.raises(ZeroDivisionError):
        next(batches)


@pytest.mark.parametrize("ahead", [False, True])
def test_at_most_one_batch_is_sent_ahead_and_by_no_thread_of_its_own(cuda, ahead):
    source, threads = (torch.tensor(number) for number in range(9)), set(threading.enumerate())
    read = []
    batches = devices.on_device((read.append(batch) or batch for batch in source), torch.device(cuda), ahead)
    assert [(next(batches).item(), len(read) - ahead) for _ in range(3)] == [(0, 1), (1, 2), (2, 3)]
    assert set(threading.enumerate()) <= threads
    assert [batch.item() for batch in batches] == [3, 4, 5, 6, 7, 8]


@pytest.mark.parametrize("as_frames", [False, True])
def test_copies_are_pinned_on_a_side_stream_that_training_waits_for(fake, dataset, as_frames):
    pipe = dataset.map(ToFrame(dataset.sensor_size, n_time_bins=3)) if as_frames else dataset
    got = list(Loader(pipe, 6, num_workers=1, device="cuda:1"))
    side = fake.copies[0].stream
    assert {(copy.device, copy.is_pinned, copy.non_blocking, copy.stream) for copy in fake.copies} == {
        ("cuda:1", True, True, side)
    }
    # A call to CUDA from any other thread would break the capture of a CUDA graph.
    assert {copy.thread for copy in fake.copies} == {threading.current_thread()}
    assert fake.training.awaited == side.recorded
    for (data, labels), (expected, _) in zip(got, Loader(pipe, 6), strict=True):
        assert torch.equal(*((data, expected) if as_frames else (data.t, expected.t)))
        for tensor in [labels, data] if as_frames else [labels, data.x, data.y, data.t, data.p, data.offsets]:
            assert tensor.kept_for is fake.training


def test_cuda_is_the_training_gpu_in_any_thread(fake):
    def gpu_of(loader):
        return next(iter(loader)).gpu.index

    early = Loader(range(2), device="cuda")
    assert not fake.is_started
    torch.cuda.set_device(2)
    late, named = Loader(range(2), device="cuda"), Loader(range(2), device="cuda:0")
    assert list(map(gpu_of, [early, late, named])) == [2, 2, 0]
    with ThreadPoolExecutor(1) as background:
        with pytest.warns(UserWarning, match="chosen no GPU"):
            assert list(background.map(gpu_of, [early, late, named])) == [0, 2, 0]
        fake.used.append(2)
        assert background.submit(gpu_of, early).result() == 2


def test_a_pinned_event_batch_is_sent_as_it_is(fake):
    batch = EventBatch.from_events([make([1, 2])])
    for source, dtype in (batch, torch.uint8), (batch.pin_memory(), torch.int64):
        fake.copies.clear()
        moved = source.to("cuda", non_blocking=True)
        assert (moved.t.tolist(), moved.t.dtype) == ([1, 2], torch.int64)
        assert {(copy.dtype, copy.is_pinned, copy.non_blocking) for copy in fake.copies} == {(dtype, True, True)}


@pytest.mark.parametrize("mixer", [MixUp(4, p=1), CutMix(4), CutMix(4, along="time"), EventMix(4, p=1)], ids=repr)
def test_mixing_makes_no_copy_that_waits_for_the_device(monkeypatch, mixer):
    copies, as_tensor = [], torch.as_tensor

    def sent(tensor, device, non_blocking=False):
        copies.append(non_blocking)
        return tensor.to(device)

    monkeypatch.setattr(tensors, "sent", sent)
    monkeypatch.setattr(torch, "as_tensor", lambda values, dtype=None: as_tensor(values, dtype=dtype))  # No device.
    samples = [(np.ones((3, 2, 4, 4), np.float32), label) for label in range(4)]
    [(x, y, lengths)] = Loader(samples, 4, with_lengths=True, device="meta", batch_transform=mixer)
    assert x.is_meta and (y.shape, lengths.shape) == ((4, 4), (4,))
    assert copies and all(copies)


def test_apples_gpus_get_no_float64(fake, dataset):
    grids = dataset.map(ToVoxelGrid(dataset.sensor_size, 2))
    assert next(iter(Loader(grids, 2, dtype=None, device="mps")))[0].dtype == torch.float32
    batch = EventBatch(*[torch.zeros(2, dtype=torch.int64)] * 5, {"depth": torch.ones(2, dtype=torch.float64)})
    assert batch.to("mps").extra["depth"].dtype == torch.float32
    assert torch.float64 not in {copy.dtype for copy in fake.copies}


class Graphs:
    def to(self, device):
        self.device = device


class Fields(dict):
    def to(self, device):
        return Fields(device=device)


def test_objects_that_move_themselves_do_so(cuda):
    for device in "meta", cuda:
        loader = Loader([0], collate_fn=lambda _: (Graphs(), {"inner": Fields(), "name": "a"}), device=device)
        graphs, rest = next(iter(loader))
        assert (graphs.device.type, type(rest["inner"]), rest["inner"]["device"].type) == (device, Fields, device)
        assert rest["name"] == "a"


def test_float64_goes_to_apples_gpus_as_float32(monkeypatch):
    sent, to = [], torch.Tensor.to
    monkeypatch.setattr(
        torch.Tensor,
        "to",
        lambda tensor, where: sent.append(tensor.dtype) if "mps" in str(where) else to(tensor, where),
    )
    list(Loader([(np.ones(2), {"pose": np.ones(7)})], device="mps"))
    assert sent == [torch.float32] * 2
