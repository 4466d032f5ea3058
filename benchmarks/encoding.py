"""Synthetic 28 x 28 pictures into batches of spikes, against snnTorch's encoders, in CPU time

Ours is a whole Loader: it indexes a plain dataset, encodes, and counts float32 frames with time first. snnTorch is
timed twice: its encoder alone on batches that are ready, and behind torch's DataLoader on the same dataset.
"""

import functools
import time

import torch
from snntorch import spikegen

import tonicdp
from benchmarks.harness import drain, race, report
from tonicdp.transforms import LatencyEncode, RateEncode, ToFrame

N_PICTURES = 2048
BATCH_SIZE = 128
DT = 1000
#: The share of the pixels that are lit. In MNIST it is about a fifth.
LIT_SHARES = {"sparse": 0.19, "dense": 1}


def pictures(lit_share):
    """Values of which the lit ones average 2/3 if they are sparse, as MNIST's about do, and 1/2 if all are lit."""
    generator = torch.Generator().manual_seed(0)
    values, chances = torch.rand(2, N_PICTURES, 1, 28, 28, generator=generator)
    return values if lit_share == 1 else values.sqrt() * (chances < lit_share)


def require_same_rates(ours, theirs):
    """The draws differ, so compare the shapes and how often each pixel fires."""
    assert ours.shape == theirs.shape and ours.dtype == theirs.dtype
    torch.testing.assert_close(ours.mean(), theirs.mean(), rtol=0.02, atol=0)
    assert torch.corrcoef(torch.stack([ours.mean(0).flatten(), theirs.mean(0).flatten()]))[0, 1] > 0.85


def require_same_spikes(ours, theirs):
    """A value within float32's rounding of two steps' border may go either way."""
    assert ours.shape == theirs.shape and (ours != theirs).float().mean() < 1e-5


def compare(workload, values, encoder, peer, require_same, target=None):
    dataset = torch.utils.data.TensorDataset(values, torch.arange(N_PICTURES) % 10)
    pipe = tonicdp.as_pipe(dataset).map(encoder).map(ToFrame(time_window=DT))
    loader = tonicdp.Loader(pipe, BATCH_SIZE, num_workers=0, batch_first=False)
    batches = values.split(BATCH_SIZE)
    require_same(next(iter(loader))[0], peer(batches[0]))
    contenders = {
        "ours": lambda: drain(loader),
        "alone": lambda: drain(map(peer, batches)),
        "loaded": lambda: drain(peer(batch) for batch, _ in torch.utils.data.DataLoader(dataset, BATCH_SIZE)),
    }
    seconds = race(contenders, rounds=3, clock=time.process_time)
    us = {name: 1e6 * epoch / N_PICTURES for name, epoch in seconds.items()}
    report(workload, us["ours"], us["alone"], "snnTorch", target=target)
    report("  and with its DataLoader", us["ours"], us["loaded"], "snnTorch")


def main():
    for name, lit_share in LIT_SHARES.items():
        values = pictures(lit_share)
        for n_steps in (25, 100):
            rate = functools.partial(spikegen.rate, num_steps=n_steps)
            workload = f"RateEncode, {n_steps} steps, {name}"
            compare(workload, values, RateEncode(n_steps, DT), rate, require_same_rates, target=1)
        latency = functools.partial(spikegen.latency, num_steps=25, linear=True, normalize=True, clip=True)
        compare(f"LatencyEncode, 25 steps, {name}", values, LatencyEncode(25, DT), latency, require_same_spikes)
