import re
import subprocess
import sys
from pathlib import Path

import pytest

PROJECT = Path(__file__).parent.parent
PAGES = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))]


def test_importing_loads_nothing_heavy():
    heavy = {"numba", "h5py", "scipy", "gdown", "matplotlib"}
    code = f"import sys, tonicdp; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def examples_in(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", list(filter(examples_in, PAGES)), ids=lambda page: page.name)
def test_examples_in_the_docs_run(page, tmp_path, monkeypatch, server):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__", "address": f"{server.url}/hello.txt"}
    server.files["/hello.txt"] = b"hello"
    for example in examples_in(page):
        exec(compile(example, str(page), "exec"), namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_between_pages_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []
