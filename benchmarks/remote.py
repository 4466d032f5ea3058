"""Shuffled epochs from a loopback store that adds 20 ms to each request, on synthetic files"""

import asyncio
import contextlib
import functools
import multiprocessing
import re
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.harness import drain, report, require_equal_batches
from fixtures import formats
from fixtures.archives import write, write_nmnist
from fixtures.events import random_events
from fixtures.stores import running_s3
from tonicdp import Loader
from tonicdp.datasets import NMNIST
from tonicdp.io import open_recording
from tonicdp.transforms import ToImage

DELAY, SENSOR, WINDOW_US, EVENTS, BATCH = 0.02, (34, 34, 2), 50_000, 4_000, 64


def write_files(folder, samples):
    """An epoch takes every second sample, so that no two lie close enough to share a request."""
    clips = [random_events(seed, EVENTS, SENSOR, 300_000) for seed in range(16)]
    write_nmnist(folder, {f"Train/0/{number:05}.bin": clips[number % 16] for number in range(2 * samples)})
    long = random_events(0, 2 * samples * EVENTS, SENSOR, 2 * samples * WINDOW_US)
    write(folder / "long.dat", formats.dat(long, size=SENSOR[:2]))


def zip_members(root, options):
    return NMNIST(root, download=False, verify=False, storage_options=options)


def dat_windows(root, options):
    return open_recording(f"{root}/long.dat", storage_options=options).windows(WINDOW_US)


def serve_s3(folder, control):
    """Sends its address, and then answers each message with the number of requests so far."""
    with running_s3() as store:
        control.send((store.upload(folder), store.options))
        store.delay = DELAY
        while control.recv():
            control.send(len(store.requests))


def serve_http(folder, control):
    """As `serve_s3`. It costs far less a request, which leaves the cores to the loader."""
    paths = [path for path in folder.rglob("*") if path.is_file()]
    files = {f"/{path.relative_to(folder).as_posix()}": path.read_bytes() for path in paths}
    requests = []

    async def answer(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
            while head := (await reader.readuntil(b"\r\n\r\n")).decode():
                method, path, _ = head.split(" ", 2)
                requests.append(path)
                await asyncio.sleep(DELAY)
                status, body, lines = 200 if path in files else 404, files.get(path, b""), 'ETag: "1"\r\n'
                if wanted := re.search(r"(?i)range: bytes=(\d+)-(\d+)", head):
                    lines += f"Content-Range: bytes {wanted[1]}-{wanted[2]}/{len(body)}\r\n"
                    status, body = 206, body[int(wanted[1]) : int(wanted[2]) + 1]
                head = f"HTTP/1.1 {status} \r\n{lines}Content-Length: {len(body)}\r\n\r\n"
                writer.write(head.encode() + (body if method == "GET" else b""))

    async def serve():
        server = await asyncio.start_server(answer, "127.0.0.1", 0)
        control.send((f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", None))
        while await asyncio.to_thread(control.recv):
            control.send(len(requests))

    asyncio.run(serve())


@contextlib.contextmanager
def in_own_process(serve, folder):
    def count():
        ours.send(True)
        return ours.recv()

    ours, theirs = multiprocessing.Pipe()
    server = multiprocessing.get_context("spawn").Process(target=serve, args=(folder, theirs), daemon=True)
    server.start()
    theirs.close()
    try:
        yield *ours.recv(), count
    finally:
        server.terminate()


def every_second(pipe):
    return pipe.subset(slice(0, None, 2))


def loader(pipe, batch_size=BATCH, **options):
    images = pipe.map(ToImage(SENSOR)).map(lambda _: 0, input_col=1)
    return Loader(images, batch_size, shuffle=True, seed=0, **options)


def cost(run, count):
    """Its seconds and its requests."""
    before, started = count(), time.perf_counter()
    run()
    return time.perf_counter() - started, count() - before


def measure(name, open_remote, local, count, folder):
    def epoch(*arguments, **options):
        batches = loader(every_second(open_remote()), *arguments, **options)  # Opened anew, so it remembers nothing.
        return cost(lambda: drain(batches), count)

    require_equal_batches(loader(every_second(open_remote())), loader(every_second(local)))
    singly, single_requests = epoch(1)
    for workers in 0, 2:
        times, requests = zip(*(epoch(num_workers=workers) for _ in range(3)), strict=True)
        report(f"{name}, {workers} threads", statistics.median(times), singly, "one at a time", "s", target=10)
    pipe = every_second(open_remote())
    building, _ = cost(lambda: pipe.cache(folder), count)
    cached = loader(pipe.cache(folder))
    _, later = cost(lambda: drain(cached), count)
    print(
        f"  {len(pipe)} samples in {requests[0]} requests ({single_requests} one at a time). A cache takes "
        f"{building:.1f} s to build, and an epoch from it makes {later} requests (target 0{': MISSED' * (later > 0)})"
    )


def main(samples=512):
    with tempfile.TemporaryDirectory() as name:
        write_files(folder := Path(name, "data"), samples)
        for store, serve in {"HTTP": serve_http, "S3 (moto)": serve_s3}.items():
            with in_own_process(serve, folder) as (root, options, count):
                for kind, opener in {"ZIP members": zip_members, "DAT windows": dat_windows}.items():
                    remote = functools.partial(opener, root, options)
                    measure(f"{store}, {kind}", remote, opener(folder, None), count, Path(name, "cache"))
