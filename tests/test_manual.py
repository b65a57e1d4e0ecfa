"""The examples, and the code in the README and the docs."""

import importlib
import pkgutil
import re
import runpy

import pytest

from docs.tools import ROOT, pages
from docs.tools.outputs import pages_with_code, run_examples


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def words(text):
    """Numbers differ a little between machines, so only the words around them are compared."""
    return re.findall(r"[A-Za-z]{2,}", text)


@pytest.mark.parametrize("page", pages_with_code(), ids=lambda page: page.name)
def test_a_pages_code_runs_and_gives_what_the_page_shows(page):
    for example in run_examples(page):
        assert words(example.printed) == words(example.place["shown"] or ""), example.place["code"]
        if example.plot is not None:
            assert (page.parent / example.place["image"]).exists()


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda example: example.name)
def test_an_example_runs_and_reports(example, capsys):
    runpy.run_path(str(example), run_name="__main__")
    assert capsys.readouterr().out


PUBLIC_PACKAGES = ["", ".bayes", ".data", ".distributions", ".estimators", ".hardware", ".symmetry", ".training"]


def public_names():
    """What the public packages export, and what the manual and the examples import."""
    for suffix in PUBLIC_PACKAGES:
        package = importlib.import_module(f"pl_negsym{suffix}")
        yield from (f"{package.__name__}.{name}" for name in package.__all__)
    for file in [*pages(), *ROOT.glob("examples/*.py")]:
        for module, names in re.findall(
            r"^from (pl_negsym\S*) import ([\w, ]+)", file.read_text("utf-8"), re.MULTILINE
        ):
            yield from (f"{module}.{name.strip()}" for name in names.split(","))


def test_the_api_reference_has_every_public_name():
    listed = re.findall(r"^::: (\S+)", (ROOT / "docs" / "api.md").read_text("utf-8"), re.MULTILINE)
    documented = [pkgutil.resolve_name(name) for name in listed]
    assert [name for name in public_names() if pkgutil.resolve_name(name) not in documented] == []
