"""What every distribution over bit strings can do, and how it does so from its table of probabilities."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import cast

import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.distributions import Distribution, constraints

from pl_negsym.checks import check_count
from pl_negsym.distributions.costs import Cost, CostLike, call_cost, check_cost_table
from pl_negsym.distributions.entropy import Marginals, entropy_of
from pl_negsym.distributions.gradients import gradient_only, score_mean
from pl_negsym.distributions.ising import Ising, is_hamiltonian, z_means_of_table
from pl_negsym.distributions.strings import all_strings, check_bits, check_known
from pl_negsym.engines import tables
from pl_negsym.engines.limits import by_rows, require_memory
from pl_negsym.engines.mps.parities import ZWord
from pl_negsym.randomness import Stream, drawing_from
from pl_negsym.tensors import as_real_tensor, eager

EXACT_MAX_BITS = 20  # a table of a million strings takes milliseconds, and each further bit doubles that
USUAL_SAMPLES = 256  # for an estimate whose number of samples the user has not set
_STRINGS_AT_ONCE = 2**14  # that a cost is given while it is tabulated, which bounds its scratch


class BitDistribution(Distribution):
    """A torch Distribution over strings of n bits. A subclass defines `probs`, or else `draw` and `score`.

    It may hold a batch of independent distributions, whose axes are called the tasks. `sample` and `log_prob` follow
    torch, and put the samples' axis first. `draw` and `score` put it after the tasks' axes, as costs take it.

    Args:
        tasks: The batch shape.
        n: The number of bits.
        prototype: A tensor with the dtype and the device of the probabilities.

    Attributes:
        shots: Shots for each circuit, where samples are all that there is.
        stream: The random numbers of a device that has its own seed.
        block: The length of the runs of bits that are independent of each other. It is n if none are.
    """

    arg_constraints: dict[str, constraints.Constraint] = {}  # noqa: RUF012
    support = constraints.independent(constraints.boolean, 1)
    has_enumerate_support = True
    shots: int | None = None
    stream: Stream | None = None

    def __init__(self, tasks: Sequence[int], n: int, prototype: Tensor) -> None:
        super().__init__(torch.Size(tasks), torch.Size([n]), validate_args=False)
        self.n = n
        self.block = n
        self.dtype = prototype.dtype
        self.device = prototype.device

    # Samples and their probabilities.

    def probs(self) -> Tensor:
        """The probability of every string, as a table (*tasks, 2**n) in PennyLane's order."""
        if type(self).score is BitDistribution.score:
            raise NotImplementedError(f"{type(self).__name__} must define probs, or else draw and score.")
        tables.require_table(self.n, self.n * self.batch_shape.numel(), self.dtype)
        strings = self.enumerate_support().movedim(0, -2)
        return self.score(strings).exp()

    def require_exact(self, question: str) -> None:
        """Raise if only shots can be had. `question` names what was asked for, such as "The mean"."""
        if self.shots:
            raise RuntimeError(
                f"{question} needs exact probabilities, and shots give only samples. "
                "Call born.with_backend(None, shots=None) to compute it on the default simulator."
            )

    def _exact_probs(self, question: str) -> Tensor:
        self.require_exact(question)
        return self.probs()

    def draw(self, k: int) -> Tensor:
        """Draw `k` strings for each task, as integer bits (*tasks, k, n)."""
        with torch.no_grad(), drawing_from(self.stream):
            return tables.sample(self.probs(), k)

    def score(self, bits: Tensor) -> Tensor:
        """The log-probabilities (*tasks, K) of `bits` (*tasks, K, n). Unlike `log_prob`, it does not check them."""
        return tables.pick(self._exact_probs("log_prob"), bits).log()

    def _agreeing_probs(self, bits: Tensor, known: Tensor) -> Tensor:
        """For each of the strings (*tasks, K, n), the table with zeros wherever a known bit is contradicted."""
        probs = self._exact_probs("Conditioning")
        tables.require_table(self.n, bits.shape[:-1].numel(), self.dtype)
        # As integers, a string agrees if clearing its unknown bits leaves `bits`, whose unknown ones are 0.
        every_string = torch.arange(2**self.n, device=self.device)
        known_part = every_string & tables.to_index(known)[..., None]
        agrees = known_part == tables.to_index(bits)[..., None]
        return probs[..., None, :] * agrees

    def score_known(self, bits: Tensor, known: Tensor) -> Tensor:
        """The marginal log-probabilities (*tasks, K) of the bits that the mask `known` marks. The others must be 0."""

        def score_rows(rows: Tensor) -> Tensor:
            some_bits, some_known = rows.movedim(0, -2)
            marginal = self._agreeing_probs(some_bits, some_known).sum(-1)
            return marginal.log().movedim(-1, 0)

        pairs = torch.stack([bits, known]).movedim(-2, 0)  # (K, 2, *tasks, n)
        row_bytes = self.batch_shape.numel() * 2**self.n * self.dtype.itemsize
        return by_rows(score_rows, pairs, row_bytes).movedim(0, -1)

    def draw_given(self, k: int, bits: Tensor, known: Tensor) -> Tensor:
        """Draw `k` completions (*tasks, K, k, n) of each of the partly known strings (*tasks, K, n)."""
        with drawing_from(self.stream):
            return tables.sample(self._agreeing_probs(bits, known), k)

    def _broadcast_with(self, bits: Tensor) -> tuple[BitDistribution, Tensor, torch.Size]:
        """Broadcast this distribution and bits (..., n) against each other, into the layout of `score`.

        Returns:
            The distribution, the bits (*tasks, K, n) over the same tasks, and the broadcast shape (..., *tasks).
        """
        try:
            shape = torch.broadcast_shapes(bits.shape[:-1], self.batch_shape)
        except RuntimeError as error:
            raise ValueError(
                f"bits has shape {tuple(bits.shape)}, which does not fit the task axes {tuple(self.batch_shape)}."
            ) from error
        n_sample_axes = len(shape) - len(self.batch_shape)
        n_strings = shape[:n_sample_axes].numel()
        tasks = shape[n_sample_axes:]
        rows = bits.to(self.device).expand(*shape, self.n).reshape(n_strings, *tasks, self.n)
        q = self if tasks == self.batch_shape else self.expand(tasks)
        return q, rows.movedim(0, -2), shape

    @eager
    def sample(
        self, sample_shape: int | Sequence[int] = (), *, given: ArrayLike | None = None, known: ArrayLike | None = None
    ) -> Tensor:
        """Draw strings of integer bits, without a gradient.

        Args:
            sample_shape: How many to draw for each task, or their shape.
            given: Strings (..., n) to complete. Their other bits are drawn conditional on the known ones.
            known: A mask that is True where a bit of `given` is known.

        Returns:
            The bits (*sample_shape, *tasks, n), or (*sample_shape, ..., n) with `given`.
        """
        sizes = sample_shape if isinstance(sample_shape, Sequence) else [sample_shape]
        sizes = [check_count("The number of samples", size, 0) for size in sizes]
        count = math.prod(sizes)
        if given is None and known is None:
            return self.draw(count).movedim(-2, 0).reshape(*sizes, *self.batch_shape, self.n)
        if given is None or known is None:
            raise ValueError("To condition, pass both given, the bits, and known, a mask of those that count.")

        bits, mask = check_known(given, known, self.n)
        q, bits, shape = self._broadcast_with(bits)
        _, mask, _ = q._broadcast_with(mask)
        with torch.no_grad():
            if q.score_known(bits, mask).isneginf().any():
                raise ValueError("The known bits have probability zero, so nothing can be drawn given them.")
            drawn = q.draw_given(count, bits, mask)
        return drawn.movedim((-2, -3), (0, 1)).reshape(*sizes, *shape, self.n)

    @eager
    def log_prob(self, value: ArrayLike, *, known: ArrayLike | None = None) -> Tensor:
        """The log-probabilities (..., *tasks) of strings, with a gradient.

        Args:
            value: The bits (..., *tasks, n). They are broadcast against the tasks.
            known: A mask of bits. With it, the result is the marginal probability of those where it is True.
        """
        if known is None:
            q, bits, shape = self._broadcast_with(check_bits(value, self.n))
            scores = q.score(bits)
        else:
            bits, mask = check_known(value, known, self.n)
            q, bits, shape = self._broadcast_with(bits)
            _, mask, _ = q._broadcast_with(mask)
            scores = q.score_known(bits, mask)
        return scores.movedim(-1, 0).reshape(shape)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """Every string, as (2**n, *tasks, n). Without `expand`, the tasks' axes have size 1."""
        n_bytes = 2**self.n * self.n * torch.long.itemsize
        require_memory(n_bytes, f"All strings of {self.n} bits", "Use samples.")
        strings = all_strings(self.n, len(self.batch_shape), self.device).movedim(-2, 0)
        return strings.expand(-1, *self.batch_shape, -1) if expand else strings

    # Summaries.

    @property
    @eager
    def mean(self) -> Tensor:
        """The probability (*tasks, n) that each bit is 1."""
        return tables.means(self._exact_probs("The mean"))

    @property
    def variance(self) -> Tensor:
        """The variance (*tasks, n) of each bit."""
        mean = self.mean
        return mean * (1 - mean)

    def _probs_if_few_bits(self, question: str, how_to_estimate: str) -> Tensor:
        if self.n > EXACT_MAX_BITS:
            raise NotImplementedError(
                f"{question} of {self.n:,} bits that all depend on each other has no exact form past {EXACT_MAX_BITS}. "
                f"Estimate it as {how_to_estimate}, or give the model block=."
            )
        return self._exact_probs(question)

    @property
    def mode(self) -> Tensor:
        """The likeliest string (*tasks, n). It raises where that cannot be found exactly; see `likeliest`."""
        probs = self._probs_if_few_bits("The mode", "the string of q.sample(1000) with the largest log_prob")
        return tables.to_bits(probs.argmax(-1), self.n)

    def likeliest(self) -> Tensor:
        """The mode if it is exact, and otherwise the best string (*tasks, n) that a short search finds."""
        if self.n <= EXACT_MAX_BITS:
            return tables.to_bits(self.probs().argmax(-1), self.n)
        candidates = self.draw(self.shots or USUAL_SAMPLES)
        majority = (candidates.to(self.dtype).mean(-2, keepdim=True) > 0.5).long()
        if self.shots:  # no string need come twice, so take the one nearest to the others
            merits = (candidates == majority).sum(-1)
        else:
            candidates = torch.cat([candidates, majority], -2)
            merits = self.score(candidates)
        best = merits.argmax(-1)
        return candidates.take_along_dim(best[..., None, None], -2).squeeze(-2)

    def marginals(self, *, roughly: bool = False) -> list[Marginals]:
        """The marginals that decide the entropy. `roughly` allows narrow ones that give an upper bound on it."""
        probs = self._probs_if_few_bits("The entropy", "-q.log_prob(q.sample(1000)).mean(0)")
        return [Marginals(probs[..., None, :])]

    @eager
    def entropy(self) -> Tensor:
        """The exact entropy (*tasks) of the whole string, in nats."""
        return entropy_of(self.marginals())

    def z_means(self, words: tuple[ZWord, ...]) -> Tensor:
        """The means (*tasks, words) of Z words: of the product of 1 - 2 s over each word's bits s."""
        return z_means_of_table(self._exact_probs("The exact mean"), words)

    def block_ratios(self, bits: Tensor) -> Tensor:
        """For each of the bits (*tasks, K, n), q_b / stop_gradient(q_b) - 1, where q_b is its block's probability.

        That is zero, with all the derivatives of q_b, as the trapezoid estimator needs. The last axis may have size 1.
        """
        ratios = gradient_only(self.score(bits)).exp()
        return ratios[..., None] - 1

    # Means of costs.

    def as_cost(self, cost: CostLike) -> Cost:
        """What a user gives as a cost, as a function of bits or as a table."""
        if is_hamiltonian(cost):
            return Ising.read(cost, self.n, self.dtype, self.device)
        if callable(cost):
            return cost
        return as_real_tensor(cast(ArrayLike, cost), "cost")

    def evaluate(self, cost: Cost, bits: Tensor) -> Tensor:
        """The checked values (..., K) of a function or a table at bits (..., K, n)."""
        if callable(cost):
            return call_cost(cost, bits, self.dtype, self.device)
        table = self.tabulate(cost)
        index = tables.to_index(bits)
        tasks = torch.broadcast_shapes(table.shape[:-1], index.shape[:-1])
        return table.expand(*tasks, -1).gather(-1, index.expand(*tasks, -1))

    @eager
    def tabulate(self, cost: CostLike) -> Tensor:
        """A cost's values on all strings, as a table (..., 2**n).

        Args:
            cost: As for `expectation`. A function is given axes of size 1 in place of the tasks'.
        """
        cost = self.as_cost(cost)
        if not callable(cost):
            return check_cost_table(cost, self.n, self.dtype, self.device)
        tables.require_table(self.n, self.batch_shape.numel(), self.dtype)
        task_axes = [1] * len(self.batch_shape)
        pieces = []
        for indices in torch.arange(2**self.n, device=self.device).split(_STRINGS_AT_ONCE):
            strings = tables.to_bits(indices, self.n).view(*task_axes, -1, self.n)
            pieces.append(self.evaluate(cost, strings))
        return torch.cat(pieces, -1)

    def exact_mean(self, table: Tensor) -> Tensor:
        """The mean (*tasks) of a table (..., 2**n) of costs."""
        return (self.probs() * table).sum(-1)

    def ising_mean(self, ising: Ising) -> Tensor:
        """The exact mean (*tasks) of a sum of Z words."""
        words = ising.words or ((0,),)  # a constant, too, must lead back to the weights, so that it has a gradient
        means = self.z_means(words)[..., : len(ising.words)]
        return (means * ising.coefficients).sum(-1) + ising.constant

    def sampled_mean(self, cost: Cost, k: int) -> Tensor:
        """A cost's mean (*tasks) over `k` samples, with the score function's derivatives."""
        bits = self.draw(k)
        values = self.evaluate(cost, bits)
        if not torch.is_grad_enabled():
            return values.mean(-1)
        return score_mean(self.score(bits), values)

    @eager
    def expectation(self, cost: CostLike, samples: int | None = None) -> Tensor:
        """E[cost] for each task, with its gradient to the weights and to anything that `cost` depends on.

        It is exact for a table, a Hamiltonian of Z words, and a function of at most 20 bits. With shots, with
        `samples`, or past that width it is an unbiased estimate.

        Args:
            cost: A function from integer bits (*tasks, K, n) to values (*tasks, K), a table of its 2**n values, or a
                PennyLane sum of Z words.
            samples: Estimate it from so many samples. Where it must be estimated, the default is the shots, or 256.
        """
        cost = self.as_cost(cost)
        if samples is not None:
            return self.sampled_mean(cost, check_count("samples", samples, 1))
        if self.shots:
            return self.sampled_mean(cost, self.shots)
        if isinstance(cost, Ising):
            return self.ising_mean(cost)
        if callable(cost) and self.n > EXACT_MAX_BITS:
            return self.sampled_mean(cost, USUAL_SAMPLES)
        return self.exact_mean(self.tabulate(cost))
