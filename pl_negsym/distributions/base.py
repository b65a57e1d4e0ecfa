"""What every distribution over bit strings can do, and how it does so from its table of probabilities."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.distributions import Distribution, constraints

from pl_negsym.checks import check_count
from pl_negsym.distributions.costs import Cost, check_finite, gradient_only, score_mean
from pl_negsym.distributions.ising import Ising, is_hamiltonian
from pl_negsym.distributions.strings import check_bits, check_known
from pl_negsym.engines import tables
from pl_negsym.engines.limits import by_rows, require_memory
from pl_negsym.engines.mps.parities import ZWord
from pl_negsym.randomness import Stream, drawing_from
from pl_negsym.tensors import as_real_tensor, check_values, eager

EXACT_MAX_BITS = 20  # a table of a million strings takes milliseconds, and each further bit doubles that
USUAL_SAMPLES = 256
_TABLE_ROWS = 2**14  # strings that a cost sees at once


class Marginals(NamedTuple):
    """Tables (*tasks, count, 2**width) of some runs of bits. Their entropies count with `sign` in the whole one."""

    tables: Tensor
    sign: int = 1


def entropy_of(marginals: Sequence[Marginals]) -> Tensor:
    return sum(-sign * (own * tables.log(own)).sum((-2, -1)) for own, sign in marginals)  # type: ignore[return-value]


class BitDistribution(Distribution):
    """A distribution over strings of n bits for each task. A subclass gives `probs`, or else `draw` and `score`.

    `sample` and `log_prob` follow torch, and put the samples' axis first. `draw` and `score` put it after
    the tasks' axes, as costs take it.

    Args:
        tasks: The batch shape.
        n: The number of bits.
        like: A tensor with the dtype and the device of the probabilities.

    Attributes:
        shots: Shots for each circuit, where samples are all that there is.
        stream: The random numbers of a device that has its own seed.
        block: The most bits that depend on each other.
    """

    arg_constraints: dict[str, constraints.Constraint] = {}  # noqa: RUF012
    support = constraints.independent(constraints.boolean, 1)
    has_enumerate_support = True
    shots: int | None = None
    stream: Stream | None = None

    def __init__(self, tasks: Sequence[int], n: int, like: Tensor) -> None:
        super().__init__(torch.Size(tasks), torch.Size([n]), validate_args=False)
        self.n = n
        self.block = n
        self.dtype = like.dtype
        self.device = like.device

    # Samples and their probabilities.

    def probs(self) -> Tensor:
        """(*tasks, 2**n), in PennyLane's order."""
        if type(self).score is BitDistribution.score:
            raise NotImplementedError(f"{type(self).__name__} must define probs, or else draw and score.")
        tables.require_table(self.n, self.n * math.prod(self.batch_shape), self.dtype)
        return self.score(self.enumerate_support().movedim(0, -2)).exp()

    def _exact_probs(self, question: str) -> Tensor:
        self.require_exact(question)
        return self.probs()

    def require_exact(self, question: str) -> None:
        if self.shots:
            raise RuntimeError(
                f"{question} needs exact probabilities, and shots give only samples. "
                "Call born.with_backend(None, shots=None) to compute it on the default simulator."
            )

    def draw(self, k: int) -> Tensor:
        """Integer bits (*tasks, k, n)."""
        with torch.no_grad(), drawing_from(self.stream):
            return tables.sample(self.probs(), k)

    def score(self, bits: Tensor) -> Tensor:
        """Log-probabilities (*tasks, K) of bits (*tasks, K, n), which are not checked."""
        return tables.pick(self._exact_probs("log_prob"), bits).log()

    def _agreeing(self, bits: Tensor, known: Tensor) -> Tensor:
        """For each of the strings (*tasks, K, n), the table with zeros wherever a known bit is contradicted."""
        table = self._exact_probs("Conditioning")
        tables.require_table(self.n, bits.shape[:-1].numel(), self.dtype)
        masked = torch.arange(1 << self.n, device=self.device) & tables.to_index(known)[..., None]
        return table[..., None, :] * (masked == tables.to_index(bits)[..., None])

    def score_known(self, bits: Tensor, known: Tensor) -> Tensor:
        """`score` of the known bits alone. The others are 0."""

        def piece(rows: Tensor) -> Tensor:
            own_bits, own_known = rows.movedim(0, -2)
            return self._agreeing(own_bits, own_known).sum(-1).log().movedim(-1, 0)

        row_bytes = math.prod(self.batch_shape) * self.dtype.itemsize << self.n
        return by_rows(piece, torch.stack([bits, known]).movedim(-2, 0), row_bytes).movedim(0, -1)

    def draw_given(self, k: int, bits: Tensor, known: Tensor) -> Tensor:
        """Integer bits (*tasks, K, k, n) that agree with the known ones of each string (*tasks, K, n)."""
        with drawing_from(self.stream):
            return tables.sample(self._agreeing(bits, known), k)

    def _as_rows(self, bits: Tensor) -> tuple["BitDistribution", Tensor, torch.Size]:
        """This distribution and bits (*tasks, K, n) over the same tasks, with the shape that they broadcast to."""
        try:
            shape = torch.broadcast_shapes(bits.shape[:-1], self.batch_shape)
        except RuntimeError as error:
            raise ValueError(
                f"bits has shape {tuple(bits.shape)}, which does not fit the task axes {tuple(self.batch_shape)}."
            ) from error
        leading = len(shape) - len(self.batch_shape)
        tasks = shape[leading:]
        rows = bits.to(self.device).expand(*shape, self.n).reshape(shape[:leading].numel(), *tasks, self.n)
        return self if tasks == self.batch_shape else self.expand(tasks), rows.movedim(0, -2), shape

    @eager
    def sample(self, sample_shape: int | Sequence[int] = (), *, given: Any = None, known: Any = None) -> Tensor:
        """Integer bits (*sample_shape, *tasks, n), without a gradient.

        With strings `given` (..., n) and a mask `known`, they are (*sample_shape, ..., n): the other bits are drawn
        conditional on the known ones.
        """
        sizes = sample_shape if isinstance(sample_shape, Sequence) else [sample_shape]
        sizes = [check_count("The number of samples", size, 0) for size in sizes]
        if given is None and known is None:
            return self.draw(math.prod(sizes)).movedim(-2, 0).reshape(*sizes, *self.batch_shape, self.n)
        if given is None or known is None:
            raise ValueError("To condition, pass both given, the bits, and known, a mask of those that count.")
        given, known = check_known(given, known, self.n)
        q, given, shape = self._as_rows(given)
        known = q._as_rows(known)[1]
        with torch.no_grad():
            if q.score_known(given, known).isneginf().any():
                raise ValueError("The known bits have probability zero, so nothing can be drawn given them.")
            drawn = q.draw_given(math.prod(sizes), given, known)
        return drawn.movedim((-2, -3), (0, 1)).reshape(*sizes, *shape, self.n)

    @eager
    def log_prob(self, value: Any, *, known: Any = None) -> Tensor:
        """Bits (..., *tasks, n) -> (..., *tasks), with broadcasting. With a mask `known`, of those bits alone."""
        if known is None:
            q, bits, shape = self._as_rows(check_bits(value, self.n))
            return q.score(bits).movedim(-1, 0).reshape(shape)
        bits, known = check_known(value, known, self.n)
        q, bits, shape = self._as_rows(bits)
        return q.score_known(bits, q._as_rows(known)[1]).movedim(-1, 0).reshape(shape)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        require_memory(8 * self.n << self.n, f"All strings of {self.n} bits", "Use samples.")
        strings = tables.to_bits(torch.arange(1 << self.n, device=self.device), self.n)
        strings = strings.view(-1, *[1] * len(self.batch_shape), self.n)
        return strings.expand(-1, *self.batch_shape, -1) if expand else strings

    # Summaries.

    @property
    @eager
    def mean(self) -> Tensor:
        """The probability (*tasks, n) that each bit is 1."""
        return tables.means(self._exact_probs("The mean"))

    @property
    def variance(self) -> Tensor:
        mean = self.mean
        return mean * (1 - mean)

    def _table_for(self, question: str, estimate: str) -> Tensor:
        if self.n > EXACT_MAX_BITS:
            raise NotImplementedError(
                f"{question} of {self.n:,} bits that all depend on each other has no exact form past {EXACT_MAX_BITS}. "
                f"Estimate it as {estimate}, or give the model block=."
            )
        return self._exact_probs(question)

    @property
    def mode(self) -> Tensor:
        """The likeliest string (*tasks, n)."""
        table = self._table_for("The mode", "the string of q.sample(1000) with the largest log_prob")
        return tables.to_bits(table.argmax(-1), self.n)

    def likeliest(self) -> Tensor:
        """The mode if it is exact, and otherwise the best string (*tasks, n) that a short search finds."""
        if self.n <= EXACT_MAX_BITS:
            return tables.to_bits(self.probs().argmax(-1), self.n)
        bits = self.draw(self.shots or USUAL_SAMPLES)
        majority = (bits.to(self.dtype).mean(-2, keepdim=True) > 0.5).long()
        if self.shots:  # no string need come twice, so take the one nearest to the others
            merits = (bits == majority).sum(-1)
        else:
            bits = torch.cat([bits, majority], -2)
            merits = self.score(bits)
        return bits.take_along_dim(merits.argmax(-1)[..., None, None], -2).squeeze(-2)

    def marginals(self, *, roughly: bool = False) -> list[Marginals]:
        """The tables that decide the entropy. `roughly` allows small ones that give an upper bound on it."""
        return [Marginals(self._table_for("The entropy", "-q.log_prob(q.sample(1000)).mean(0)")[..., None, :])]

    @eager
    def entropy(self) -> Tensor:
        """(*tasks), in nats."""
        return entropy_of(self.marginals())

    def z_means(self, words: tuple[ZWord, ...]) -> Tensor:
        """The mean (*tasks, words) of the product of 1 - 2 s over each word's bits."""
        transform = self._exact_probs("The exact mean")
        for bit in range(self.n):  # Walsh's transform gives the means of all words at once
            zero, one = transform.unflatten(-1, (-1, 2, 1 << bit)).unbind(-2)
            transform = torch.stack([zero + one, zero - one], -2).flatten(-3)
        return transform[..., [sum(1 << self.n - 1 - bit for bit in word) for word in words]]

    def block_ratios(self, bits: Tensor) -> Tensor:
        """For each of the bits (*tasks, K, n), q_b / stop_gradient(q_b) - 1, where q_b is its block's probability.

        That is zero, with all the derivatives of q_b. The last axis may have size 1.
        """
        return gradient_only(self.score(bits)).exp()[..., None] - 1

    # Means of costs.

    def evaluate(self, cost: Cost, bits: Tensor) -> Tensor:
        """The checked values (..., K) of a function or a table at bits (..., K, n)."""
        if not callable(cost):
            table, index = self.tabulate(cost), tables.to_index(bits)
            tasks = torch.broadcast_shapes(table.shape[:-1], index.shape[:-1])
            return table.expand(*tasks, -1).gather(-1, index.expand(*tasks, -1))
        values = as_real_tensor(cost(bits), "cost").to(self.device, self.dtype)
        if values.ndim != bits.ndim - 1 or values.shape[-1] != bits.shape[-2]:
            raise ValueError(
                f"cost must give one value for each string, but for bits of shape {tuple(bits.shape)} it gave "
                f"{tuple(values.shape)}. Reduce over the last axis only."
            )
        check_values(values, check_finite)
        return values

    def as_cost(self, cost: Any) -> Cost:
        """A Hamiltonian as a function of bits. Any other cost stays as it is."""
        return Ising.read(cost, self.n, self.dtype, self.device) if is_hamiltonian(cost) else cost

    @eager
    def tabulate(self, cost: Cost) -> Tensor:
        """A cost's values (..., 2**n) on all strings. A function sees axes of size 1 in place of the tasks'."""
        cost = self.as_cost(cost)
        if callable(cost):
            tables.require_table(self.n, math.prod(self.batch_shape), self.dtype)
            shape = (1,) * len(self.batch_shape) + (-1, self.n)
            pieces = torch.arange(1 << self.n, device=self.device).split(_TABLE_ROWS)
            return torch.cat([self.evaluate(cost, tables.to_bits(i, self.n).view(shape)) for i in pieces], -1)
        table = as_real_tensor(cost, "cost").to(self.device, self.dtype)
        if not table.ndim or table.shape[-1] != 1 << self.n:
            raise ValueError(
                f"cost must be a function of bits or a table of 2**{self.n} values, but it has shape "
                f"{tuple(table.shape)}."
            )
        check_values(table, check_finite)
        return table

    def exact_mean(self, table: Tensor) -> Tensor:
        """The mean (*tasks) of a table (..., 2**n)."""
        return (self.probs() * table).sum(-1)

    def ising_mean(self, ising: Ising) -> Tensor:
        words = ising.words or ((0,),)  # a constant, too, must lead back to the weights
        return (self.z_means(words)[..., : len(ising.words)] * ising.coefficients).sum(-1) + ising.constant

    def sampled_mean(self, cost: Cost, k: int) -> Tensor:
        """A cost's mean (*tasks) over `k` samples, with the score function's derivatives."""
        bits = self.draw(k)
        values = self.evaluate(cost, bits)
        return score_mean(self.score(bits), values) if torch.is_grad_enabled() else values.mean(-1)

    @eager
    def expectation(self, cost: Any, samples: int | None = None) -> Tensor:
        """E[cost] for each task, with its gradient to the weights and to anything that `cost` depends on.

        It is exact for a table, a Hamiltonian of Z words, and a function of at most 20 bits. With shots, with
        `samples`, or past that width it is an unbiased estimate, by default from the shots or from 256 samples.
        """
        cost = self.as_cost(cost)
        if samples is not None:
            return self.sampled_mean(cost, check_count("samples", samples, 1))
        if isinstance(cost, Ising) and not self.shots:
            return self.ising_mean(cost)
        if self.shots or (callable(cost) and self.n > EXACT_MAX_BITS):
            return self.sampled_mean(cost, self.shots or USUAL_SAMPLES)
        return self.exact_mean(self.tabulate(cost))
