import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from pl_negsym import QNN
from tests.benchmarks.bench_limits import inference_peak
from tests.benchmarks.harness import peak_bytes
from tests.capped import LIMITS


@pytest.mark.skipif(sys.platform != "linux", reason="the cap is Linux's")
@pytest.mark.parametrize("names", [list(LIMITS)[::2], list(LIMITS)[1::2]], ids=["even", "odd"])
def test_every_job_runs_under_a_memory_cap_until_it_is_refused(names):
    # A fixed threshold makes malloc return what one job has freed, so the next begins afresh.
    environment = {**os.environ, "PL_NEGSYM_MEMORY_GIB": "0.5", "MALLOC_MMAP_THRESHOLD_": "131072"}
    environment["OMP_STACKSIZE"] = "512K"  # lightning starts a thread for each part of a state, and stacks count
    command, root = [sys.executable, "-m", "tests.capped", *names], Path(__file__).parent.parent
    done = subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    for name, line in zip(names, done.stdout.splitlines(), strict=True):
        assert json.loads(line)["largest"] > LIMITS[name][1][0]


@pytest.mark.filterwarnings("ignore:.*Profiler")
@pytest.mark.parametrize("grey", [False, True])
def test_inference_memory_does_not_grow_with_the_rows(grey):
    qnn = QNN(784, layers="XX-ZZ-XX-ZZ")
    x = torch.rand(12_000, 784) if grey else torch.rand(12_000, 784) > 0.5
    with torch.no_grad():
        assert peak_bytes(lambda: qnn(x)) < 64 * 2**20


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak from Linux")
def test_the_process_reuses_the_memory_of_one_piece_for_the_next():
    assert inference_peak(30_000, bits=False) < 2**29
