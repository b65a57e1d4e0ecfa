"""The command `pl-negsym`. Torch is imported inside the commands, so that `--help` answers at once."""

import itertools
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from pl_negsym.experiments import EXPERIMENTS, LONG
from pl_negsym.files import require_writable

_backend = click.option("--backend", metavar="NAME", help="A PennyLane device.  [default: negsym.qubit]")
_data = click.option(
    "--data",
    type=click.Path(exists=True, file_okay=False),
    help="A folder with the data set's four IDX files, in place of the bundled extract or a download.",
)


@contextmanager
def _plain_errors() -> Iterator[None]:
    """Show what the user can mend as one line, without a traceback."""
    from pennylane.exceptions import DeviceError

    try:
        yield
    except (ValueError, OSError, FloatingPointError, DeviceError) as error:
        raise click.ClickException(str(error)) from error


class _Train(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Join `--digits 3 6` into one value, since click's options have a fixed number of them."""
        joined: list[str] = []
        for arg in args:
            if joined[-2:-1] == ["--digits"] and arg.strip(",").isdigit():
                joined[-1] += f",{arg}"
            else:
                joined.append(arg)
        return super().parse_args(ctx, joined)


def _digits(_context: click.Context, _option: click.Parameter, text: str) -> list[int]:
    parts = list("0123456789") if text == "all" else text.replace(",", " ").split()
    if not all(part.isdecimal() for part in parts):
        raise click.BadParameter(f"give digits such as '3 6' or '0,1,2', or 'all', not {text!r}.")
    return [int(part) for part in parts]


def _unused_name() -> str:
    names = (f"model{f'-{number}' * (number > 1)}.safetensors" for number in itertools.count(1))
    return next(name for name in names if not Path(name).exists())


@click.group()
@click.version_option(package_name="pl_negsym")
def main() -> None:
    """Exact quantum neural networks and Born machines on binary data."""


@main.command(cls=_Train, context_settings={"show_default": True})
@click.option("--digits", default="3 6", callback=_digits, help="Two or more classes, or 'all'.")
@click.option("--size", default=28, type=click.IntRange(1, 28), help="The side of an image: one qubit a pixel.")
@click.option("--layers", help="XX and ZZ layers.  [default: XX-ZZ-XX-ZZ; for more than two classes, ZZ]")
@click.option("--epochs", type=click.IntRange(1), help="Passes over the data.  [default: chosen for the model]")
@click.option("--fashion", is_flag=True, help="Use Fashion-MNIST.")
@_backend
@click.option("--seed", default=0, type=click.IntRange(0, 2**32 - 1), help="Seeds the weights and the order of images.")
@_data
@click.option(
    "--out",
    type=click.Path(dir_okay=False),
    help="Where to save.  [default: model.safetensors, numbered if that exists]",
)
def train(out: str | None, **options: Any) -> None:
    """Train on MNIST as bits, score on the test set and its negation, and save the model.

    Two classes get one circuit. More get many circuits under a classical linear head.
    """
    from pl_negsym.experiments.train_command import Job
    from pl_negsym.saving import save

    with _plain_errors():
        require_writable(out or _unused_name())
        job = Job(**options)
        click.echo(job.data)
        start = time.perf_counter()
        job.train()
        click.echo(f"Trained in {time.perf_counter() - start:.1f} s.")
        click.echo(f"Test accuracy:         {job.accuracy(job.data.test):.2%}")
        click.echo(f"Negated test accuracy: {job.accuracy(job.data.test.negated()):.2%}")
        out = out or _unused_name()
        save(job.model, out)
        click.echo(f"Saved {out}. Open it with pl_negsym.load.")


@main.command()
@click.option("--only", multiple=True, type=click.Choice(list(EXPERIMENTS)), help="Run this experiment; repeatable.")
@click.option("--all", "everything", is_flag=True, help=f"Also run the long experiments: {', '.join(LONG)}.")
@click.option("--quick", is_flag=True, help="Check every experiment briefly, with one seed. It replaces no full run.")
@click.option("--seeds", type=click.IntRange(1), metavar="N", help="Use N seeds in every experiment.")
@click.option(
    "--out", default="results", show_default=True, type=click.Path(file_okay=False), help="The folder to write."
)
@_backend
@_data
def reproduce(
    only: tuple[str, ...],
    everything: bool,
    quick: bool,
    seeds: int | None,
    out: str,
    backend: str | None,
    data: str | None,
) -> None:
    """Compute the papers' tables and figures afresh, and write them beside the published values."""
    from pl_negsym.experiments.runner.context import Context
    from pl_negsym.experiments.runner.reproduce import reproduce as run_experiments

    if only and everything:
        raise click.UsageError("Pass either --only or --all, not both.")
    usual = [name for name in EXPERIMENTS if everything or quick or name not in LONG]
    names = [name for name in EXPERIMENTS if name in (only or usual)]
    with _plain_errors():
        run_experiments(names, Context(quick, seeds, backend, data), Path(out))
