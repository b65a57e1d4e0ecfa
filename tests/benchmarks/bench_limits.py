"""Memory: inference on a whole data set, and the largest job of each kind under a cap at the limit. Linux only."""

import json
import os
import subprocess
import sys
from pathlib import Path

from tests.benchmarks.harness import Row, Table, show
from tests.capped import LIMITS

_INFERENCE = """
import torch
from pl_negsym import QNN
from tests.capped import status
qnn, x = QNN(784, layers="XX-ZZ-XX-ZZ"), torch.rand({rows}, 784){rounding}
before = status("VmRSS")
qnn(x)
print(status("VmHWM") - before)
"""


def python(*arguments):
    environment = {**os.environ, "OMP_STACKSIZE": "512K"}  # as in test_limits.py
    root = Path(__file__).parents[2]
    done = subprocess.run([sys.executable, *arguments], cwd=root, env=environment, capture_output=True, check=True)
    return json.loads(done.stdout)


def inference_peak(rows, *, bits):
    """The bytes that a fresh process takes from the system for one call, which can be far more than torch holds."""
    return python("-c", _INFERENCE.format(rows=rows, rounding=".round_()" if bits else ""))


def run():
    for kind in ("bits", "grey values"):
        peak = inference_peak(60_000, bits=kind == "bits")
        yield Row(f"Memory for inference on 60,000 rows of 784 {kind}, 4 layers", peak, at_most=10**9, unit="bytes")
    lines = []
    for name, (what, _, _) in LIMITS.items():
        found = python("-m", "tests.capped", name)
        lines.append([what, f"{found['largest']:,g}", show(found["peak"], "bytes")])
    yield Table(["Job", "Largest that ran", "Peak memory"], lines)
