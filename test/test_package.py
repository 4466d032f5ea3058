import re
import runpy
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import tonicdp
from tonicdp.datasets import registry

PROJECT = Path(__file__).parent.parent
PAGES = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))]
RECIPES = "recipes.md", "detection-and-flow.md", "scoring.md"


def test_importing_loads_nothing_heavy():
    heavy = {"numba", "h5py", "scipy", "gdown", "matplotlib", "lightning", "pytorch_lightning", "accelerate", "jax"}
    code = f"import sys, tonicdp; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_the_oldest_stack_that_is_tested_is_the_oldest_that_is_declared():
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = [line for extra in ("codecs", "formats", "plot") for line in project["optional-dependencies"][extra]]
    floors = {
        requirement.name: bound.version
        for requirement in map(Requirement, project["dependencies"] + extras)
        for bound in requirement.specifier
        if bound.operator == ">=" and requirement.marker is None
    }
    pins = dict(re.findall(r"^(\S+)==(\S+)", (PROJECT / ".github/oldest.txt").read_text("utf-8"), re.MULTILINE))
    assert {name: pins[name].split(".")[: floor.count(".") + 1] for name, floor in floors.items()} == {
        name: floor.split(".") for name, floor in floors.items()
    }


def examples_in(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if examples_in(page) and page.name not in RECIPES], ids=lambda page: page.name
)
def test_examples_in_the_docs_run(page, tmp_path, monkeypatch, server, memory):
    """The recipes need archives, and have tests of their own."""
    registry.names()  # Installed plugins stay, and what an example registers goes.
    monkeypatch.setattr(registry, "_DATASETS", dict(registry._DATASETS))
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__", "address": f"{server.url}/hello.txt"}
    server.files["/hello.txt"] = b"hello"
    for example in examples_in(page):
        for framework in re.findall(r"^(?:import|from) (lightning|accelerate)", example, re.MULTILINE):
            pytest.importorskip(framework, reason="the dev extra is not installed")
        exec(compile(example, str(page), "exec"), namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_between_pages_lead_somewhere(page):
    """The gallery is made when the manual is built."""
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8"))
    generated = "changelog.md", "gallery.md"  # The site's build makes these pages, and checks the links to them.
    assert [link for link in links if not (page.parent / link).exists() and link not in generated] == []


def test_the_table_of_datasets_is_current():
    table = runpy.run_path(str(PROJECT / "docs/dataset_table.py"))
    assert all(f"| `{name}` |" in table["page"]() for name in tonicdp.datasets.names())
    assert table["page"]() == table["PAGE"].read_text("utf-8"), "Run `make docs`."


def test_the_notebook_is_current():
    notebook = runpy.run_path(str(PROJECT / "docs/notebook.py"))
    assert notebook["text"]() == notebook["NOTEBOOK"].read_text("utf-8"), "Run `make docs`."


def test_the_manual_builds_without_a_warning(tmp_path):
    pytest.importorskip("mkdocs", reason="the dev extra is not installed")
    # With --quiet, --strict would not see the warnings.
    subprocess.run([sys.executable, "-m", "mkdocs", "build", "--strict", "-d", tmp_path], cwd=PROJECT, check=True)
    assert (tmp_path / "gallery/Denoise.png").is_file()
    reference = (tmp_path / "api/index.html").read_text("utf-8")
    assert "stacked_batch_loader" in reference
    assert "<blockquote>" not in reference, "Markdown took an example's >>> for a quotation."
