import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parent.parent / "examples" / "train_jax.py"


@pytest.mark.skipif(importlib.util.find_spec("jax") is None, reason="JAX is not installed")
def test_the_jax_program_learns_and_is_traced_once(tmp_path):
    # It gets a process of its own, as JAX starts threads, and later tests fork. 500 samples leave a short last batch.
    command = [sys.executable, EXAMPLE, "--epochs=4", "--samples=500"]
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    assert float(re.search(r"([\d.]+)%", result.stdout)[1]) > 60
    assert "Traces: 1 for training, 1 for testing" in result.stdout
