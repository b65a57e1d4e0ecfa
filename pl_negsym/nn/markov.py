"""A classical Markov chain over bits: the baseline for a Born machine."""

import functools
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn
from torch.nn import functional

from pl_negsym.checks import check_block, check_count
from pl_negsym.distributions import BitDistribution, BlockDistribution, MatrixProductDistribution, TableDistribution
from pl_negsym.distributions.blocks import in_blocks
from pl_negsym.engines.cached_arrays import Constant
from pl_negsym.engines.limits import require_memory
from pl_negsym.nn.bit_model import BitModel, check_weights
from pl_negsym.randomness import current_generator
from pl_negsym.tensors import as_real_tensor, eager

_MAX_TABLE_BITS = 6  # a longer block is cheaper as a matrix product state
_BYTES_PER_CONTEXT_PAIR = 64  # for each bit, in a matrix product state with its working copies. A rough allowance
_INITIAL_SPREAD = 0.1  # small, so that the chain starts near the uniform distribution


@functools.cache
def _transitions_used(n_bits: int, order: int) -> Constant:
    """A matrix of 0 and 1 that sums the log-probabilities of the transitions which each string passes through.

    It has a row for each string, and a column for each (value of the bit, its position, its context).
    """
    n_strings = 2**n_bits
    n_contexts = 2**order
    strings = np.arange(n_strings)[:, None]
    positions = np.arange(n_bits)
    prefixes = strings >> positions[::-1]  # the number that a string spells up to and including each position
    values = prefixes % 2
    contexts = (prefixes // 2) % n_contexts

    used = np.zeros((n_strings, 2, n_bits, n_contexts))
    used[strings, values, positions, contexts] = 1
    return Constant(used.reshape(n_strings, -1))


class MarkovChain(BitModel):
    """A distribution over bit strings in which each bit depends on the `order` bits before it: its context.

        q(s_k = 1 | c) = sigmoid(2 weights[k, c]),  where c is the number that the last `order` bits spell

    It is the classical baseline for a `BornMachine`, and can stand wherever one does. Order 1 has as many weights as a
    circuit of depth 1, and order 0 is mean-field. The factor 2 makes a step in a weight move the uniform distribution
    as far as the same step in an angle does.

    Args:
        n_bits: The number of bits.
        order: How many earlier bits each depends on.
        block: Start the chain afresh after every `block` bits.
        device: The torch device of the weights.
        dtype: The dtype of the weights: `torch.float32` or `torch.float64`.

    Attributes:
        weights: Half the logit of each bit in each context: (n_bits, 2**order).

    Examples:
        >>> round(MarkovChain(5).probs().sum().item(), 4)
        1.0
    """

    def __init__(
        self,
        n_bits: int,
        order: int = 1,
        *,
        block: int | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.n_bits = check_count("n_bits", n_bits, 1)
        self.order = check_count("order", order, 0)
        self.block = check_block(block, self.n_bits)
        n_contexts = 2**self.order
        n_bytes = _BYTES_PER_CONTEXT_PAIR * self.n_bits * n_contexts**2
        require_memory(n_bytes, f"A chain of order {order}", "Lower the order.")
        self.weight_shape = (self.n_bits, n_contexts)
        noise = torch.randn(self.weight_shape, device=device, dtype=dtype, generator=current_generator(device))
        self.weights = nn.Parameter(_INITIAL_SPREAD * noise)

    @eager
    def distribution(self, weights: ArrayLike | None = None) -> BitDistribution:
        """The distribution over bit strings, as a torch `Distribution`.

        Args:
            weights: Values (*tasks, n_bits, 2**order) in place of the module's own. Any leading axes give a batch.
        """
        weights = self.weights if weights is None else as_real_tensor(weights, "weights")
        check_weights(weights, self.weight_shape)
        block = self.block if self.order else 1  # independent bits are blocks of one
        if block is None:
            return self._as_matrix_product(weights)
        as_distribution = self._as_table if block <= _MAX_TABLE_BITS else self._as_matrix_product
        return BlockDistribution([as_distribution(group) for group in in_blocks(weights, -2, block)])

    def _as_table(self, weights: Tensor) -> BitDistribution:
        """A short chain as the table of the probabilities of all its strings."""
        *tasks, n_bits, n_contexts = weights.shape
        logits = 2 * weights.reshape(-1, n_bits * n_contexts).T
        log_transitions = functional.logsigmoid(torch.cat([-logits, logits]))  # to the bit 0, and then to 1
        log_table = _transitions_used(n_bits, self.order).tensor_like(weights) @ log_transitions
        return TableDistribution(log_table.exp().T.view(*tasks, 2**n_bits))

    def _as_matrix_product(self, weights: Tensor) -> BitDistribution:
        """A chain as a matrix product state, whose bond carries the context from each bit to the next.

        The amplitudes in its sites are the square roots of the transition probabilities.
        """
        n_bits, n_contexts = weights.shape[-2:]
        log_transitions = functional.logsigmoid(torch.stack([-2 * weights, 2 * weights], -1))
        amplitudes = (log_transitions / 2).exp()  # (*tasks, n_bits, context, bit)

        # After the context c and the bit b comes the context 2 c + b, without its oldest bit.
        next_context = torch.arange(2 * n_contexts, device=weights.device).view(n_contexts, 2) % n_contexts
        is_last = torch.arange(n_bits, device=weights.device) == n_bits - 1
        next_context = torch.where(is_last.view(-1, 1, 1), 0, next_context)  # the last site ends in context 0
        sites = amplitudes[..., None] * functional.one_hot(next_context, n_contexts)
        return MatrixProductDistribution(sites, order=self.order)

    def architecture(self) -> dict[str, Any]:
        """The constructor's arguments that `save` keeps."""
        return {"n_bits": self.n_bits, "order": self.order, "block": self.block}
