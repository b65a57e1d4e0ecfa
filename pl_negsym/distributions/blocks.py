"""Strings that are cut into independent blocks. All blocks of one size are computed together, as a batch."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from pl_negsym.distributions.base import BitDistribution, Marginals
from pl_negsym.distributions.costs import Cost, first_order_only, gradient_only
from pl_negsym.distributions.ising import padded
from pl_negsym.engines import tables
from pl_negsym.engines.constants import Constant, indices
from pl_negsym.engines.limits import require_memory
from pl_negsym.engines.mps.parities import ZWord
from pl_negsym.tensors import eager

# With shots, a block's strings are costed against this many samples of the other blocks. All its strings meet the same
# ones, so most of their noise cancels.
_BACKGROUNDS = 8
_BITS_AT_ONCE = 2**22


def _joined(pieces: Sequence[Tensor]) -> Tensor:
    return pieces[0] if len(pieces) == 1 else torch.cat(list(pieces), -1)


def in_blocks(weights: Tensor, axis: int, block: int) -> list[Tensor]:
    """`weights` with its `axis` of bits cut into (blocks, bits): the full blocks, and then any shorter last one."""
    n = weights.shape[axis]
    rest = n % block
    if not rest:
        return [weights.unflatten(axis, (-1, block))]
    full, last = weights.split([n - rest, rest], axis)
    return [full.unflatten(axis, (-1, block)), last.unflatten(axis, (1, rest))]


@functools.lru_cache(maxsize=16)
def _cut_words(
    words: tuple[ZWord, ...], block: int, counts: tuple[int, ...]
) -> tuple[list[tuple[ZWord, ...]], Constant]:
    """The distinct pieces of words in each group of blocks, and where each word's pieces stand among all means.

    The means are those of each group, as (blocks, pieces), flattened and joined. A last entry 1 pads short words.
    """
    numbers: list[dict[ZWord, int]] = [{(0,): 0} for _ in counts]
    cut = []
    for word in words:
        own = []
        for place, bits in itertools.groupby(word, lambda bit: bit // block):
            group = int(place >= counts[0])
            number = numbers[group].setdefault(tuple(bit % block for bit in bits), len(numbers[group]))
            own.append((group, place - group * counts[0], number))
        cut.append(own)
    starts = [0, *itertools.accumulate(count * len(own) for count, own in zip(counts, numbers, strict=True))]
    places = [[starts[group] + place * len(numbers[group]) + number for group, place, number in own] for own in cut]
    return [tuple(own) for own in numbers], indices(padded(places, starts[-1]))


class BlockDistribution(BitDistribution):
    """The product of the blocks' distributions.

    Args:
        groups: For the full blocks, and perhaps for a shorter last one, a distribution over the tasks (*tasks, blocks).
    """

    def __init__(self, groups: Sequence[BitDistribution]) -> None:
        first = groups[0]
        self.groups = groups
        self._sizes = [group.batch_shape[-1] * group.n for group in groups]
        like = torch.empty(0, dtype=first.dtype, device=first.device)
        super().__init__(first.batch_shape[:-1], sum(self._sizes), like)
        self.block = first.n
        self.shots = first.shots

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> "BlockDistribution":
        return BlockDistribution([group.expand((*batch_shape, group.batch_shape[-1])) for group in self.groups])

    def _cut(self, bits: Tensor) -> list[Tensor]:
        """(*tasks, K, n) -> (*tasks, blocks, K, block) for each group."""
        return [own.transpose(-3, -2) for own in in_blocks(bits, -1, self.block)]

    @eager
    def probs(self) -> Tensor:
        tables.require_table(self.n, self.batch_shape.numel(), self.dtype)
        each = [table for group in self.groups for table in group.probs().unbind(-2)]
        return functools.reduce(lambda left, right: (left[..., None] * right[..., None, :]).flatten(-2), each)

    @eager
    def draw(self, k: int) -> Tensor:
        count = self.batch_shape.numel() * k
        require_memory(16 * count * self.n, f"{count:,} samples of {self.n:,} bits", "Draw fewer at a time.")
        return _joined([group.draw(k).transpose(-3, -2).flatten(-2) for group in self.groups])

    @eager
    def score(self, bits: Tensor) -> Tensor:
        each = zip(self.groups, self._cut(bits), strict=True)
        return functools.reduce(torch.add, [group.score(own).sum(-2) for group, own in each])

    def block_ratios(self, bits: Tensor) -> Tensor:
        ratios = [group.block_ratios(own) for group, own in zip(self.groups, self._cut(bits), strict=True)]
        # An outer product with ones repeats them, and its gradient is a fast sum.
        repeated = [
            own.transpose(-3, -2) @ own.new_ones(1, group.n) for group, own in zip(self.groups, ratios, strict=True)
        ]
        return _joined([own.flatten(-2) for own in repeated])

    def score_known(self, bits: Tensor, known: Tensor) -> Tensor:
        each = zip(self.groups, self._cut(bits), self._cut(known), strict=True)
        return functools.reduce(torch.add, [group.score_known(own, mask).sum(-2) for group, own, mask in each])

    def draw_given(self, k: int, bits: Tensor, known: Tensor) -> Tensor:
        each = zip(self.groups, self._cut(bits), self._cut(known), strict=True)
        return _joined([group.draw_given(k, own, mask).movedim(-4, -2).flatten(-2) for group, own, mask in each])

    @property
    @eager
    def mean(self) -> Tensor:
        return _joined([group.mean.flatten(-2) for group in self.groups])

    @property
    def mode(self) -> Tensor:
        return _joined([group.mode.flatten(-2) for group in self.groups])

    def likeliest(self) -> Tensor:
        return _joined([group.likeliest().flatten(-2) for group in self.groups])

    def marginals(self, *, roughly: bool = False) -> list[Marginals]:
        each = [own for group in self.groups for own in group.marginals(roughly=roughly)]
        return [Marginals(own.tables.flatten(-3, -2), own.sign) for own in each]

    def z_means(self, words: tuple[ZWord, ...]) -> Tensor:
        pieces, places = _cut_words(words, self.block, tuple(group.batch_shape[-1] for group in self.groups))
        means = [group.z_means(own).flatten(-2) for group, own in zip(self.groups, pieces, strict=True)]
        joined = torch.cat([*means, torch.ones_like(means[0][..., :1])], -1)
        return joined[..., places.like(joined)].prod(-1)

    def sampled_mean(self, cost: Cost, k: int) -> Tensor:
        """With shots, each block is a circuit of its own, and only that one is run again to shift one of its angles."""
        if not self.shots:
            return super().sampled_mean(cost, k)
        bits = self.draw(k)
        mean = self.evaluate(cost, bits).mean(-1)
        if not torch.is_grad_enabled():
            return mean
        for start, group in zip((0, self._sizes[0]), self.groups, strict=False):
            local_cost = self._local_cost(cost, bits[..., :_BACKGROUNDS, :], start, group)
            mean = mean + gradient_only(group.sampled_mean(local_cost, k)).sum(-1)
        return first_order_only(mean)

    def _local_cost(
        self, cost: Cost, backgrounds: Tensor, start: int, group: BitDistribution
    ) -> Callable[[Tensor], Tensor]:
        """The cost of each block's own bits, when the other bits are those of `backgrounds` (*tasks, B, n)."""
        count = group.batch_shape[-1]

        def with_block(number: int, own: Tensor) -> Tensor:
            first = start + number * group.n
            strings = backgrounds[..., None, :, :].repeat_interleave(own.shape[-2], -3)
            strings[..., first : first + group.n] = own[..., None, :]
            return self.evaluate(cost, strings.flatten(-3, -2)).unflatten(-1, (own.shape[-2], -1)).mean(-1)

        @torch.no_grad()
        def local_cost(bits: Tensor) -> Tensor:
            blocks = bits.expand(*self.batch_shape, count, -1, -1).unbind(-3)
            step = max(1, _BITS_AT_ONCE // backgrounds.numel())
            costs = [
                torch.cat([with_block(number, some) for some in own.split(step, -2)], -1)
                for number, own in enumerate(blocks)
            ]
            return torch.stack(costs, -2)

        return local_cost
