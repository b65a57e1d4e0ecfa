"""The project's tasks. Torch is 5 GB, so they all share one environment, `.venv`, which they set up."""

import hashlib
import os
import sys
from pathlib import Path

import nox

nox.options.default_venv_backend = "none"
nox.options.sessions = ["tests", "lint", "types"]

ENVIRONMENT = Path(__file__).parent / ".venv"
PROGRAMS = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin")


def run(session: nox.Session, extra: str, program: str, *arguments: str, **variables: str) -> None:
    """Run a program of the environment, after installing the package with an extra if that is not done yet."""
    stamp = ENVIRONMENT / f"installed-{extra}"
    requirements = hashlib.sha256(Path("pyproject.toml").read_bytes()).hexdigest()
    if not PROGRAMS.exists():
        session.run(sys.executable, "-m", "venv", str(ENVIRONMENT))
    if not stamp.exists() or stamp.read_text() != requirements:
        session.run(str(PROGRAMS / "python"), "-m", "pip", "install", "-e", f".[{extra}]")
        stamp.write_text(requirements)
    path = f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}"
    session.run(str(PROGRAMS / program), *arguments, env={"PATH": path, **variables})


@nox.session
def reproduce(session: nox.Session) -> None:
    """Compute both papers' results into results/. Options follow `--`, as in `-- --quick`."""
    run(session, "qiskit", "pl-negsym", "reproduce", *session.posargs)


@nox.session
def tests(session: nox.Session) -> None:
    """Run the tests, the examples and the docs' code."""
    run(session, "dev", "pytest", "-q", "-n", "auto", "--maxprocesses=4", *session.posargs, OMP_NUM_THREADS="1")


@nox.session
def lint(session: nox.Session) -> None:
    """Check style, and that imports run one way."""
    run(session, "dev", "ruff", "check", ".")
    run(session, "dev", "ruff", "format", "--check", ".")
    run(session, "dev", "lint-imports")


@nox.session
def types(session: nox.Session) -> None:
    """Check the source's type annotations."""
    run(session, "dev", "mypy")


@nox.session
def bench(session: nox.Session) -> None:
    """Time the package beside its peers. Names follow `--`, as in `-- star chain`."""
    run(session, "bench", "python", "-m", "tests.benchmarks", *session.posargs)


@nox.session
def refresh(session: nox.Session) -> None:
    """Rewrite the manual's diagrams and outputs, and its tables from what `reproduce` and `bench` left in results/."""
    for script in ("diagrams", "outputs", "tables"):
        run(session, "dev", "python", "-m", f"docs.tools.{script}")


@nox.session
def docs(session: nox.Session) -> None:
    """Build the manual into site/. A warning is an error."""
    run(session, "docs", "mkdocs", "build", "--strict")
