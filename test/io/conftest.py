import fsspec
import pytest


@pytest.fixture
def in_memory():
    """Writes a file of fsspec's memory store, and returns its URL."""
    files = fsspec.filesystem("memory")

    def write(name, data):
        files.pipe_file(f"/io-tests/{name}", data)
        return f"memory://io-tests/{name}"

    yield write
    if files.exists("/io-tests"):
        files.rm("/io-tests", recursive=True)
