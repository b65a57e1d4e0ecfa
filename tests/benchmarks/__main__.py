"""`python -m tests.benchmarks [NAME ...]` prints the benchmarks as a Markdown table.

`limits` takes 8 GiB and a long time, so it runs only when named.
"""

import importlib
import os
import platform
import subprocess
import sys
from pathlib import Path

import torch


def run(name):
    torch.manual_seed(0)
    for row in importlib.import_module(f"tests.benchmarks.bench_{name}").run():
        print(row, flush=True)


if __name__ == "__main__":
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # the memory profiler would print between the rows
    available = sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py"))
    if unknown := set(sys.argv[1:]) - set(available):
        sys.exit(f"Unknown benchmark {sorted(unknown)}. Choose from {available}.")
    print(f"{platform.machine()}, {torch.get_num_threads()} threads, torch {torch.__version__}\n")
    print("| What | Ours | Against | Ratio | Target |\n|---|---|---|---|---|", flush=True)
    for name in sys.argv[1:] or [name for name in available if name != "limits"]:
        # A process each, so that one peer's thread pools cannot slow the next benchmark.
        subprocess.run([sys.executable, "-c", f"from tests.benchmarks.__main__ import run; run({name!r})"], check=True)
