"""`python -m tests.benchmarks [NAME ...]` prints the benchmarks as a Markdown table."""

import importlib
import os
import platform
import sys
from pathlib import Path

import torch

os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # the memory profiler would print between the rows
available = sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py"))
if unknown := set(sys.argv[1:]) - set(available):
    sys.exit(f"Unknown benchmark {sorted(unknown)}. Choose from {available}.")
print(f"{platform.machine()}, {torch.get_num_threads()} threads, torch {torch.__version__}\n")
print("| What | Ours | Against | Ratio | Target |\n|---|---|---|---|---|")
missed = 0
for name in sys.argv[1:] or available:
    torch.manual_seed(0)
    for row in importlib.import_module(f"tests.benchmarks.bench_{name}").run():
        print(row, flush=True)
        missed += row.missed
print(f"\n{missed} target(s) missed")
