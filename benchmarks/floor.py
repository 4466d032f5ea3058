"""Loading N-MNIST against the floor: reading or inflating the stored bytes once, and clearing the batch once"""

import functools
import itertools
import struct
import tempfile
import time
import zipfile
from pathlib import Path

import deflate
import numpy as np

from benchmarks.harness import SENSOR, augmented, drain, nmnist, race
from tonicdp import Loader
from tonicdp.transforms import ToFrame

BATCH = 64
#: The lengths of a ZIP member's name and extra field, at the end of its header.
MEMBER_HEADER = struct.Struct("<26xHH")


def reading(cache_folder):
    """A function that reads each byte of a cache's records, which are in memory."""
    (path,) = Path(cache_folder).glob("*/records")
    return np.fromfile(path, np.uint64).max


def inflating(archive):
    """A function that inflates each member of an archive with libdeflate, from memory."""
    data = Path(archive).read_bytes()
    members = []
    with zipfile.ZipFile(archive) as opened:
        for member in opened.infolist():
            if member.compress_type == zipfile.ZIP_DEFLATED and member.file_size:
                start = member.header_offset + MEMBER_HEADER.size
                start += sum(MEMBER_HEADER.unpack_from(data, member.header_offset))
                members.append((data[start : start + member.compress_size], member.file_size))
    return lambda: drain(itertools.starmap(deflate.deflate_decompress, members))


def clearing(loader):
    """A function that clears as many bytes as an epoch's batches have, in two buffers that take turns."""
    sizes = [x.nbytes for x, _ in loader]
    buffers = [np.ones(max(sizes), np.uint8) for _ in range(2)]

    def clear():
        for size, buffer in zip(sizes, itertools.cycle(buffers)):
            buffer[:size].fill(0)

    return clear


def main():
    chains = {"Augmented": augmented(), "10 ms frames": ToFrame(SENSOR, time_window=10_000)}
    with nmnist() as (events, _), tempfile.TemporaryDirectory() as folder:
        cached = events.cache(folder)
        (archive,) = events.files()
        sources = {"a cache": (cached, reading(folder)), "the ZIP": (events, inflating(archive))}
        for (title, chain), (source, (pipe, read)) in itertools.product(chains.items(), sources.items()):
            loader = Loader(pipe.map(chain), BATCH, shuffle=True, seed=0)
            parts = {"ours": functools.partial(drain, loader), "read": read, "clear": clearing(loader)}
            seconds = race(parts, rounds=21, clock=time.process_time)
            ours, read_us, clear_us = (1e6 * each / len(pipe) for each in seconds.values())
            floor = read_us + clear_us
            print(
                f"{title}, from {source}: {ours:.1f} µs a sample. The floor is {read_us:.1f} + {clear_us:.1f} µs, "
                f"so ours is {ours / floor:.1f} times that."
            )
