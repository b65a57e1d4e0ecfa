"""The notebook in examples/, run from top to bottom in a real kernel."""

import contextlib
import os
import re
import sys
from pathlib import Path

import nbformat
import pytest
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpecManager
from nbclient import NotebookClient

ROOT = Path(__file__).resolve().parents[1]
TOUR = ROOT / "examples" / "tour.ipynb"


def run(notebook, folder):
    """Replace a notebook's outputs by those of a fresh run in this folder."""
    # With no folders of installed kernels to search, "python3" can only be the Python that runs the tests.
    manager = AsyncKernelManager(
        kernel_name="python3",
        kernel_spec_manager=KernelSpecManager(kernel_dirs=[]),
        connection_file=str(folder / "kernel.json"),
    )
    assert manager.kernel_spec.argv[0] in ("python", sys.executable)
    if os.name == "nt":
        manager.ip = "127.0.0.1"
    else:
        manager.transport = "ipc"
        manager.ip = "kernel"  # relative, since a socket's path can have only about 100 characters

    environment = os.environ | {
        "PYTHONPATH": str(ROOT),
        "IPYTHONDIR": str(folder / "ipython"),  # so that the user's own startup files stay out
        "MPLBACKEND": "module://matplotlib_inline.backend_inline",
    }
    client = NotebookClient(notebook, km=manager, timeout=300, record_timing=False, coalesce_streams=True)
    with contextlib.chdir(folder):
        client.execute(env=environment, cleanup_kc=True)


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def printed(notebook):
    return "".join(output.get("text", "") for output in outputs(notebook))


def words(notebook):
    """Numbers differ a little between machines, so only the words around them are compared."""
    return re.findall(r"[A-Za-z]{2,}", printed(notebook))


def count_plots(notebook):
    return sum("image/png" in output.get("data", {}) for output in outputs(notebook))


@pytest.fixture
def saved():
    return nbformat.read(TOUR, as_version=4)


def test_the_tour_runs_and_gives_what_it_shows(saved, tmp_path):
    fresh = nbformat.read(TOUR, as_version=4)
    for cell in fresh.cells:
        cell.get("outputs", []).clear()
    run(fresh, tmp_path)

    text = printed(fresh)
    assert "32 of 32 unseen strings" in text
    assert "The formula gives the circuit's outputs: True" in text
    assert int(re.search(r"At depth 3, (\d+)%", text)[1]) >= 95
    assert float(re.search(r"Largest error of a probability: (\S+)", text)[1]) < 0.01
    assert words(fresh) == words(saved)  # a warning in the kernel would add words
    assert count_plots(fresh) == count_plots(saved) == 2


def test_the_saved_tour_is_one_clean_run(saved):
    nbformat.validate(saved)
    code = [cell for cell in saved.cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    assert not any(cell.metadata for cell in code)  # which is where timings would be
    assert all(output.get("name") != "stderr" for output in outputs(saved))  # progress bars and warnings
