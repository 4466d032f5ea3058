"""A 2 GB download from a loopback server (Linux)"""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import in_fresh_process, peak_added_mb, race, report
from tonicdp.pipes import HttpResource


def fetch(url, digest, folder):
    HttpResource(url, "big.bin", digest, retries=0).fetch(folder)
    shutil.rmtree(folder)


def curl_then_hash(url, digest, path):
    subprocess.run(["curl", "--silent", "--fail", "--output", path, url], check=True)
    if subprocess.check_output(["sha256sum", path], text=True).split()[0] != digest:
        raise SystemExit("curl got other bytes.")
    path.unlink()


def fetch_memory(*arguments):
    return peak_added_mb(lambda: fetch(*arguments))


def main():
    os.environ.pop("TONICDP_MIRROR", None)
    with tempfile.TemporaryDirectory() as name:
        folder, block, hasher = Path(name), os.urandom(2 * 10**6), hashlib.sha256()
        with (folder / "big.bin").open("wb") as file:
            for _ in range(1000):
                file.write(block)
                hasher.update(block)
        serve = [sys.executable, "-u", "-m", "http.server", "--bind", "127.0.0.1", "--directory", folder, "0"]
        with subprocess.Popen(serve, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
            try:
                port = server.stdout.readline().split(" port ")[1].split()[0]
                wanted = f"http://127.0.0.1:{port}/big.bin", hasher.hexdigest()
                contenders = {
                    "ours": lambda: fetch(*wanted, folder / "ours"),
                    "curl": lambda: curl_then_hash(*wanted, folder / "curl.bin"),
                }
                seconds = race(contenders, rounds=2)
                report("Download and hash", seconds["ours"], seconds["curl"], "curl, sha256sum", "s", target=0.83)
                print(f"It adds {in_fresh_process(fetch_memory, *wanted, folder / 'ours'):.0f} MB of memory")
            finally:
                server.terminate()
