import json
import os
from pathlib import Path

import pytest
import torch

from fixtures.archives import nmnist_recordings, write_nmnist
from tonicdp.datasets import NMNIST

torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "user-cache"))
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent))


@pytest.fixture(scope="session")
def samples():
    if not os.environ.get("TONICDP_SAMPLES"):
        pytest.skip("TONICDP_SAMPLES does not name a folder of real recordings")
    return Path(os.environ["TONICDP_SAMPLES"])


@pytest.fixture(scope="session")
def expected(samples):
    return json.loads((samples / "expected.json").read_text())


@pytest.fixture(scope="session")
def real_recordings(samples):
    splits = (NMNIST(samples, split, download=False, verify=False) for split in ("train", "test"))
    return [events for split in splits for events, _ in split]


@pytest.fixture(scope="session")
def tonic():
    return pytest.importorskip("tonic", reason="the bench extra is not installed")


@pytest.fixture
def recordings():
    return nmnist_recordings()


@pytest.fixture
def dataset(tmp_path, recordings):
    write_nmnist(tmp_path, recordings)
    return NMNIST(tmp_path, download=False, verify=False)
