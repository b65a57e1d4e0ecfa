"""Strings that are cut into independent blocks.

All blocks of one size form a *group*, and are computed together as a batch. There is a group of the full blocks, and
a second one for the last block if that is shorter.
"""

import functools
import itertools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from pl_negsym.distributions.base import BitDistribution
from pl_negsym.distributions.costs import Cost, SumOverBlocks
from pl_negsym.distributions.entropy import Marginals
from pl_negsym.distributions.gradients import first_order_only, gradient_only
from pl_negsym.distributions.ising import padded
from pl_negsym.engines import tables
from pl_negsym.engines.cached_arrays import Constant, indices
from pl_negsym.engines.limits import require_memory
from pl_negsym.engines.mps.parities import ZWord
from pl_negsym.tensors import eager

# With shots, a block's strings are costed against this many samples of the other blocks, the *backgrounds*. All its
# strings meet the same ones, so most of their noise cancels.
BACKGROUNDS = 8
_BITS_AT_ONCE = 2**22  # that a cost is then given in one call, which bounds its scratch
_BYTES_PER_DRAWN_BIT = 2 * torch.long.itemsize  # roughly: as the blocks draw it, and in the joined string


def _joined(pieces: Sequence[Tensor]) -> Tensor:
    """The groups' pieces along the last axis. A single piece is not copied."""
    return pieces[0] if len(pieces) == 1 else torch.cat(list(pieces), -1)


def _product_table(left: Tensor, right: Tensor) -> Tensor:
    """The table of two independent strings, one after the other."""
    return (left[..., None] * right[..., None, :]).flatten(-2)


def in_blocks(weights: Tensor, axis: int, block: int) -> list[Tensor]:
    """`weights` with its `axis` of bits cut into (blocks, bits): the full blocks, and then any shorter last one."""
    n = weights.shape[axis]
    rest = n % block
    if not rest:
        return [weights.unflatten(axis, (-1, block))]
    full, last = weights.split([n - rest, rest], axis)
    return [full.unflatten(axis, (-1, block)), last.unflatten(axis, (1, rest))]


@functools.lru_cache(maxsize=16)
def _factor_words(
    words: tuple[ZWord, ...], block: int, blocks_in_group: tuple[int, ...]
) -> tuple[list[tuple[ZWord, ...]], Constant]:
    """Cut Z words into one factor for each block that they touch. A word's mean is the product of its factors' means.

    Returns:
        For each group, the distinct factors that occur in it, as words on one block's bits. Then, for each word, the
        positions of its factors in the list of all means. That list has each group's means (blocks, factors),
        flattened, and at its end a 1 that pads the words with few factors.
    """
    n_full_blocks = blocks_in_group[0]
    # Each group numbers its factors. It starts with one, so that even a group that no word touches has some means.
    factor_numbers: list[dict[ZWord, int]] = [{(0,): 0} for _ in blocks_in_group]
    factored_words = []
    for word in words:
        factors = []
        for block_index, bits in itertools.groupby(word, lambda bit: bit // block):
            group = 0 if block_index < n_full_blocks else 1
            index_in_group = block_index - group * n_full_blocks
            factor = tuple(bit % block for bit in bits)
            number = factor_numbers[group].setdefault(factor, len(factor_numbers[group]))
            factors.append((group, index_in_group, number))
        factored_words.append(factors)

    group_starts = [0]
    for n_blocks, numbers in zip(blocks_in_group, factor_numbers, strict=True):
        group_starts.append(group_starts[-1] + n_blocks * len(numbers))

    def position(group: int, index_in_group: int, number: int) -> int:
        return group_starts[group] + index_in_group * len(factor_numbers[group]) + number

    positions = [[position(*factor) for factor in factors] for factors in factored_words]
    factors_by_group = [tuple(numbers) for numbers in factor_numbers]
    return factors_by_group, indices(padded(positions, filler=group_starts[-1]))


class BlockDistribution(BitDistribution):
    """The distribution of a string whose blocks of bits are independent: the product of the blocks' distributions.

    Args:
        groups: For the full blocks, and perhaps for a shorter last one, a distribution over the tasks (*tasks, blocks).
    """

    def __init__(self, groups: Sequence[BitDistribution]) -> None:
        first = groups[0]
        self.groups = groups
        self._bits_in_group = [group.batch_shape[-1] * group.n for group in groups]
        prototype = torch.empty(0, dtype=first.dtype, device=first.device)
        super().__init__(first.batch_shape[:-1], sum(self._bits_in_group), prototype)
        self.block = first.n
        self.shots = first.shots

    def expand(self, batch_shape: Sequence[int], _instance: object = None) -> "BlockDistribution":
        return BlockDistribution([group.expand((*batch_shape, group.batch_shape[-1])) for group in self.groups])

    def _by_group(self, bits: Tensor) -> list[Tensor]:
        """Strings (*tasks, K, n) as each group takes them: (*tasks, blocks, K, block)."""
        return [group_bits.transpose(-3, -2) for group_bits in in_blocks(bits, -1, self.block)]

    @eager
    def probs(self) -> Tensor:
        tables.require_table(self.n, self.batch_shape.numel(), self.dtype)
        block_tables: list[Tensor] = []
        for group in self.groups:
            block_tables += group.probs().unbind(-2)
        return functools.reduce(_product_table, block_tables)

    @eager
    def draw(self, k: int) -> Tensor:
        count = self.batch_shape.numel() * k
        n_bytes = count * self.n * _BYTES_PER_DRAWN_BIT
        require_memory(n_bytes, f"{count:,} samples of {self.n:,} bits", "Draw fewer at a time.")
        return _joined([group.draw(k).transpose(-3, -2).flatten(-2) for group in self.groups])

    @eager
    def score(self, bits: Tensor) -> Tensor:
        scores = []
        for group, group_bits in zip(self.groups, self._by_group(bits), strict=True):
            scores.append(group.score(group_bits).sum(-2))
        return functools.reduce(torch.add, scores)

    def block_ratios(self, bits: Tensor) -> Tensor:
        pieces = []
        for group, group_bits in zip(self.groups, self._by_group(bits), strict=True):
            ratios = group.block_ratios(group_bits).transpose(-3, -2)  # (*tasks, K, blocks, 1)
            # An outer product with ones repeats them for each bit, and its gradient is a fast sum.
            repeated = ratios @ ratios.new_ones(1, group.n)
            pieces.append(repeated.flatten(-2))
        return _joined(pieces)

    def score_known(self, bits: Tensor, known: Tensor) -> Tensor:
        scores = []
        for group, group_bits, mask in zip(self.groups, self._by_group(bits), self._by_group(known), strict=True):
            scores.append(group.score_known(group_bits, mask).sum(-2))
        return functools.reduce(torch.add, scores)

    def draw_given(self, k: int, bits: Tensor, known: Tensor) -> Tensor:
        pieces = []
        for group, group_bits, mask in zip(self.groups, self._by_group(bits), self._by_group(known), strict=True):
            drawn = group.draw_given(k, group_bits, mask)  # (*tasks, blocks, K, k, block)
            pieces.append(drawn.movedim(-4, -2).flatten(-2))
        return _joined(pieces)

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
        marginals = []
        for group in self.groups:
            for probs, sign in group.marginals(roughly=roughly):
                marginals.append(Marginals(probs.flatten(-3, -2), sign))  # the runs of all blocks on one axis
        return marginals

    def z_means(self, words: tuple[ZWord, ...]) -> Tensor:
        blocks_in_group = tuple(group.batch_shape[-1] for group in self.groups)
        factors_by_group, positions = _factor_words(words, self.block, blocks_in_group)
        means = []
        for group, factors in zip(self.groups, factors_by_group, strict=True):
            means.append(group.z_means(factors).flatten(-2))
        padding = torch.ones_like(means[0][..., :1])
        all_means = torch.cat([*means, padding], -1)
        return all_means[..., positions.tensor_like(all_means)].prod(-1)

    def sampled_mean(self, cost: Cost, k: int) -> Tensor:
        """With shots, each block is a circuit of its own, and only that one is run again to shift one of its angles."""
        if not self.shots:
            return super().sampled_mean(cost, k)
        bits = self.draw(k)
        mean = self.evaluate(cost, bits).mean(-1)
        if not torch.is_grad_enabled():
            return mean

        backgrounds = bits[..., :BACKGROUNDS, :]
        first_bit = 0
        for group, n_bits in zip(self.groups, self._bits_in_group, strict=True):
            if isinstance(cost, SumOverBlocks) and cost.block == self.block:
                local_cost = self._terms_of_group(cost, first_bit, group)
            else:
                local_cost = self._local_cost(cost, backgrounds, first_bit, group)
            block_means = group.sampled_mean(local_cost, k)
            mean = mean + gradient_only(block_means).sum(-1)
            first_bit += n_bits
        return first_order_only(mean)

    def _terms_of_group(
        self, cost: SumOverBlocks, first_bit: int, group: BitDistribution
    ) -> Callable[[Tensor], Tensor]:
        """The terms of the group that starts at `first_bit`. Each needs only its own bits, so all go at once."""
        n_blocks = group.batch_shape[-1]
        first_block = first_bit // self.block
        bits_after = self.n - first_bit - n_blocks * group.n

        def terms(bits: Tensor) -> Tensor:
            side_by_side = bits.expand(*self.batch_shape, n_blocks, -1, -1).transpose(-3, -2).flatten(-2)
            strings = functional.pad(side_by_side, (first_bit, bits_after))
            return cost.terms(strings).narrow(-2, first_block, n_blocks)

        return terms

    def _local_cost(
        self, cost: Cost, backgrounds: Tensor, first_bit: int, group: BitDistribution
    ) -> Callable[[Tensor], Tensor]:
        """The cost as a function of one block's bits, for each block of the group that starts at `first_bit`.

        It is the mean of `cost` over the strings `backgrounds` (*tasks, B, n), with that block's bits put into them.
        """
        n_blocks = group.batch_shape[-1]
        strings_at_once = max(1, _BITS_AT_ONCE // backgrounds.numel())

        def cost_of_block(index: int, block_bits: Tensor) -> Tensor:
            n_strings = block_bits.shape[-2]
            start = first_bit + index * group.n
            strings = backgrounds[..., None, :, :].repeat_interleave(n_strings, -3)  # (*tasks, K, B, n)
            strings[..., start : start + group.n] = block_bits[..., None, :]
            values = self.evaluate(cost, strings.flatten(-3, -2))
            return values.unflatten(-1, (n_strings, -1)).mean(-1)

        @torch.no_grad()
        def local_cost(bits: Tensor) -> Tensor:
            bits_by_block = bits.expand(*self.batch_shape, n_blocks, -1, -1).unbind(-3)
            costs = []
            for index, block_bits in enumerate(bits_by_block):
                pieces = [cost_of_block(index, piece) for piece in block_bits.split(strings_at_once, -2)]
                costs.append(torch.cat(pieces, -1))
            return torch.stack(costs, -2)

        return local_cost
