"""A classical Markov chain over bits: the baseline for a Born machine."""

import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from pl_negsym.checks import check_block, check_count
from pl_negsym.distributions import BitDistribution, BlockDistribution, MatrixProductDistribution, TableDistribution
from pl_negsym.distributions.blocks import in_blocks
from pl_negsym.engines.constants import Constant
from pl_negsym.engines.limits import require_memory
from pl_negsym.nn.bit_model import BitModel, check_weights
from pl_negsym.randomness import current_generator
from pl_negsym.tensors import as_real_tensor, eager

_MAX_TABLE_BITS = 6  # a longer block is cheaper as a matrix product state


@functools.cache
def _transitions_used(n: int, order: int) -> Constant:
    """(2**n, 2 * n * 2**order): for each string, a 1 at each (bit's value, place, context) that it passes through."""
    strings = np.arange(1 << n)[:, None]
    prefixes = strings >> np.arange(n)[::-1]
    used = np.zeros((1 << n, 2, n, 1 << order))
    used[strings, prefixes & 1, np.arange(n), (prefixes >> 1) % (1 << order)] = 1
    return Constant(used.reshape(1 << n, -1))


class MarkovChain(BitModel):
    """Each bit depends on the `order` bits before it. It can stand wherever a `BornMachine` does.

        q(s_k = 1 | c) = sigmoid(2 weights[k, c]),  where c is the number that the last `order` bits spell

    Order 1 has as many weights as a circuit of depth 1, and order 0 is mean-field. The factor 2 makes a step in a
    weight move the uniform distribution as far as the same step in an angle does.

    Args:
        n_bits: The number of bits.
        order: How many earlier bits each depends on.
        block: Start the chain afresh after every `block` bits.
        device: As in torch.
        dtype: As in torch.

    Attributes:
        weights: (n_bits, 2**order).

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
        require_memory(64 * self.n_bits << 2 * self.order, f"A chain of order {order}", "Lower the order.")
        self.weight_shape = (self.n_bits, 1 << self.order)
        noise = torch.randn(self.weight_shape, device=device, dtype=dtype, generator=current_generator(device))
        self.weights = nn.Parameter(0.1 * noise)

    @eager
    def distribution(self, weights: Any = None) -> BitDistribution:
        """The torch Distribution of `weights` (*tasks, n_bits, 2**order), by default the module's own."""
        weights = self.weights if weights is None else as_real_tensor(weights, "weights")
        check_weights(weights, self.weight_shape)
        block = self.block if self.order else 1
        if block is None:
            return self._as_sites(weights)
        each = self._as_table if block <= _MAX_TABLE_BITS else self._as_sites
        return BlockDistribution([each(own) for own in in_blocks(weights, -2, block)])

    def _as_table(self, weights: Tensor) -> BitDistribution:
        *tasks, n, contexts = weights.shape
        logits = 2 * weights.reshape(-1, n * contexts).T
        log_transitions = functional.logsigmoid(torch.cat([-logits, logits]))
        table = (_transitions_used(n, self.order).like(weights) @ log_transitions).exp()
        return TableDistribution(table.T.view(*tasks, 1 << n))

    def _as_sites(self, weights: Tensor) -> BitDistribution:
        """The square roots of the transition probabilities are the sites of a matrix product state."""
        n, bond = weights.shape[-2:]
        roots = (functional.logsigmoid(torch.stack([-2 * weights, 2 * weights], -1)) / 2).exp()
        following = torch.arange(2 * bond, device=weights.device).view(bond, 2) % bond
        is_followed = torch.arange(n, device=weights.device) < n - 1  # the last site ends in context 0
        leads_to = functional.one_hot(following * is_followed.view(-1, 1, 1), bond)
        return MatrixProductDistribution(roots[..., None] * leads_to, order=self.order)

    def architecture(self) -> dict[str, Any]:
        """The constructor's arguments that `save` keeps."""
        return {"n_bits": self.n_bits, "order": self.order, "block": self.block}
