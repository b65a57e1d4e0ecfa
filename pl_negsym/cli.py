"""The command `pl-negsym`. Torch is imported inside the commands, so that `--help` answers at once."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from pl_negsym.experiments import EXPERIMENTS, LONG
from pl_negsym.files import require_writable

_backend_option = click.option("--backend", metavar="NAME", help="A PennyLane device.  [default: negsym.qubit]")
_data_option = click.option(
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


class _CommandWithDigits(click.Command):
    """A command whose `--digits` takes any number of values. Click's own options take a fixed number."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Rewrite `--digits 3 6` as `--digits 3,6`, and then parse as usual."""
        joined: list[str] = []
        for arg in args:
            follows_digits_value = len(joined) >= 2 and joined[-2] == "--digits"
            if follows_digits_value and arg.strip(",").isdigit():
                joined[-1] += f",{arg}"
            else:
                joined.append(arg)
        return super().parse_args(ctx, joined)


def _parse_digits(_context: click.Context, _option: click.Parameter, text: str) -> list[int]:
    if text == "all":
        return list(range(10))
    words = text.replace(",", " ").split()
    if not all(word.isdecimal() for word in words):
        raise click.BadParameter(f"give digits such as '3 6' or '0,1,2', or 'all', not {text!r}.")
    return [int(word) for word in words]


def _unused_model_name() -> str:
    """The first of `model.safetensors`, `model-2.safetensors`, ... that does not exist."""
    name = "model.safetensors"
    number = 1
    while Path(name).exists():
        number += 1
        name = f"model-{number}.safetensors"
    return name


def _experiments_to_run(only: tuple[str, ...], include_long: bool) -> list[str]:
    """The names of the chosen experiments, in the report's order."""
    if only:
        return [name for name in EXPERIMENTS if name in only]
    if include_long:
        return list(EXPERIMENTS)
    return [name for name in EXPERIMENTS if name not in LONG]


@click.group()
@click.version_option(package_name="pl_negsym")
def main() -> None:
    """Exact quantum neural networks and Born machines on binary data."""


@main.command(cls=_CommandWithDigits, context_settings={"show_default": True})
@click.option("--digits", default="3 6", callback=_parse_digits, help="Two or more classes, or 'all'.")
@click.option("--size", default=28, type=click.IntRange(1, 28), help="The side of an image: one qubit a pixel.")
@click.option("--layers", help="XX and ZZ layers.  [default: XX-ZZ-XX-ZZ; for more than two classes, ZZ]")
@click.option("--epochs", type=click.IntRange(1), help="Passes over the data.  [default: chosen for the model]")
@click.option("--fashion", is_flag=True, help="Use Fashion-MNIST.")
@_backend_option
@click.option("--seed", default=0, type=click.IntRange(0, 2**32 - 1), help="Seeds the weights and the order of images.")
@_data_option
@click.option(
    "--out",
    type=click.Path(dir_okay=False),
    help="Where to save.  [default: model.safetensors, numbered if that exists]",
)
def train(
    digits: list[int],
    size: int,
    layers: str | None,
    epochs: int | None,
    fashion: bool,
    backend: str | None,
    seed: int,
    data: str | None,
    out: str | None,
) -> None:
    """Train on MNIST as bits, score on the test set and its negation, and save the model.

    Two classes get one circuit. More get many circuits under a classical linear head.
    """
    from pl_negsym.data import load_mnist
    from pl_negsym.experiments.train_command import TrainingOptions, make_trainer
    from pl_negsym.saving import save

    options = TrainingOptions(digits=digits, size=size, layers=layers, epochs=epochs, backend=backend, seed=seed)
    with _plain_errors():
        require_writable(out or _unused_model_name())
        trainer = make_trainer(options)
        images = load_mnist(digits, size, fashion=fashion, root=data)
        click.echo(images)

        start = time.perf_counter()
        trainer.train(images.train)
        click.echo(f"Trained in {time.perf_counter() - start:.1f} s.")
        click.echo(f"Test accuracy:         {trainer.accuracy(images.test):.2%}")
        click.echo(f"Negated test accuracy: {trainer.accuracy(images.test.negated()):.2%}")

        out = out or _unused_model_name()  # chosen anew, since another run may have taken the first name meanwhile
        save(trainer.model, out)
        click.echo(f"Saved {out}. Open it with pl_negsym.load.")


@main.command()
@click.option("--only", multiple=True, type=click.Choice(list(EXPERIMENTS)), help="Run this experiment; repeatable.")
@click.option("--all", "everything", is_flag=True, help=f"Also run the long experiments: {', '.join(LONG)}.")
@click.option("--quick", is_flag=True, help="Check every experiment briefly, with one seed. It replaces no full run.")
@click.option("--seeds", type=click.IntRange(1), metavar="N", help="Use N seeds in every experiment.")
@click.option(
    "--out", default="results", show_default=True, type=click.Path(file_okay=False), help="The folder to write."
)
@_backend_option
@_data_option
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
    names = _experiments_to_run(only, include_long=everything or quick)
    context = Context(quick=quick, n_seeds=seeds, backend=backend, data=data)
    with _plain_errors():
        run_experiments(names, context, Path(out))
