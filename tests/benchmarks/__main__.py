"""`python -m tests.benchmarks [NAME ...]` runs benchmarks, and writes their tables to `results/benchmarks/NAME.md`.

`limits` takes 8 GiB and a long time, and `mnist` needs the whole data set, so they run only when named.
"""

import importlib
import os
import platform
import subprocess
import sys
from pathlib import Path

import torch

from pl_negsym.files import write_atomically
from tests.benchmarks.harness import Row, Table, table_of

FOLDER = Path("results", "benchmarks")
ONLY_BY_NAME = ("limits", "mnist")


def run(name):
    torch.manual_seed(0)
    rows, tables = [], []
    for result in importlib.import_module(f"tests.benchmarks.bench_{name}").run():
        print(result, flush=True)
        if isinstance(result, Row):
            rows.append(result)
        elif isinstance(result, Table):
            tables.append(result)
    if rows:
        tables.append(table_of(rows))
    write_atomically(FOLDER / f"{name}.md", "\n".join(f"{table}\n" for table in tables).encode())


if __name__ == "__main__":
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # the memory profiler would print between the rows
    available = sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py"))
    if unknown := set(sys.argv[1:]) - set(available):
        sys.exit(f"Unknown benchmark {sorted(unknown)}. Choose from {available}.")
    print(f"{platform.machine()}, {torch.get_num_threads()} threads, torch {torch.__version__}")
    for name in sys.argv[1:] or [name for name in available if name not in ONLY_BY_NAME]:
        print(f"\n## {name}\n", flush=True)
        # A process each, so that one peer's thread pools cannot slow the next benchmark.
        subprocess.run([sys.executable, "-c", f"from tests.benchmarks.__main__ import run; run({name!r})"], check=True)
