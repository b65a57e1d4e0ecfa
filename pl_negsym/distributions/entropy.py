"""Entropies of long strings, from the marginal distributions of a few bits at a time."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from pl_negsym.engines import tables


class Marginals(NamedTuple):
    """The marginal distributions of some runs of neighbouring bits, all of one width.

    The entropy of independent blocks is the sum of the blocks' entropies. That of a Markov chain is the sum over its
    overlapping windows, less the sum over their overlaps.

    Attributes:
        tables: The probabilities (*tasks, runs, 2**width).
        sign: +1 if their entropies are added to the whole string's, and -1 if they are subtracted.
    """

    tables: Tensor
    sign: int = 1


def entropy_of(marginals: Sequence[Marginals]) -> Tensor:
    """The entropy (*tasks), in nats, of the distribution that these marginals decide."""
    entropies = []
    for probs, sign in marginals:
        mean_log_prob = (probs * tables.log(probs)).sum((-2, -1))
        entropies.append(-sign * mean_log_prob)
    return sum(entropies)  # type: ignore[return-value]
