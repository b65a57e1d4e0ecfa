"""What an experiment is given."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from pl_negsym.engines.limits import SizeError

Full = TypeVar("Full")
Quick = TypeVar("Quick")


@dataclass(frozen=True)
class Context:
    """The settings of one run of `pl-negsym reproduce`.

    Attributes:
        quick: Run briefly, as a check that everything works.
        n_seeds: The number of seeds for every experiment, or `None` to leave it to each.
        backend: Where circuits run; `None` is our own device.
        data: A folder of MNIST's files, or `None` for the bundled extract.
        tick: Called after each piece of work, to show progress.
    """

    quick: bool = False
    n_seeds: int | None = None
    backend: str | None = None
    data: str | None = None
    tick: Callable[[], object] = lambda: None

    def seeds(self, usual: int) -> Iterator[int]:
        """The seeds 0, 1, ... to repeat something with. The progress bar advances after each.

        There are as many as the user asked for. Otherwise a quick run has one, and a full run has `usual`.
        """
        count = self.n_seeds or self.pick(usual, quick=1)
        for seed in range(count):
            yield seed
            self.tick()

    def require_own_device(self) -> None:
        """Skip an experiment on any other backend, which would take days to run its circuits one at a time."""
        if self.backend not in (None, "negsym.qubit"):
            raise SizeError(f"It has too many circuits for {self.backend}, which would run them one by one.")

    def pick(self, full: Full, quick: Quick) -> Full | Quick:
        """Choose between a setting's value for a full run and its value for a quick one."""
        return quick if self.quick else full
