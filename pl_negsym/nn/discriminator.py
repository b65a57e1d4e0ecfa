"""A classifier whose logit estimates the log-ratio of two distributions, from their samples."""

import copy
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from pl_negsym.checks import check_block, check_count
from pl_negsym.distributions.strings import all_strings, padded_blocks
from pl_negsym.engines import tables
from pl_negsym.randomness import current_generator


class Discriminator(nn.Module):
    """A small network that estimates log(q / p) for two distributions over bit strings, of which it sees only samples.

    It is trained to tell samples of q from samples of p, and the best logit for that is the log-ratio. With the bits as
    spins s = 2 bits - 1, the logit is a linear term plus one hidden layer, and it starts at 0:

        logit(s) = a . s + c + v . tanh(W s + b)

    Args:
        n_bits: The length of a string.
        hidden: The number of tanh units.
        tasks: Hold this many independent discriminators, one for each task, along a first axis.
        block: If q and p are both products over blocks of this many bits, give each block a network of its own.
            The logit is then their sum.
        device: The torch device of the weights.
        dtype: The dtype of the weights.

    Attributes:
        first: The first layer `([tasks,] [blocks,] 1 + hidden, bits + 1)`. Row 0 is a and the others are W. The last
            column holds c and b.
        second: The second layer v `([tasks,] [blocks,] 1, hidden)`.

    Examples:
        >>> Discriminator(3).for_tasks(5)(torch.ones(5, 64, 3)).shape
        torch.Size([5, 64])
    """

    def __init__(
        self,
        n_bits: int,
        hidden: int = 16,
        tasks: int | None = None,
        *,
        block: int | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.n_bits = check_count("n_bits", n_bits, 1)
        self.hidden = check_count("hidden", hidden, 1)
        self.tasks = tasks
        batch_shape = []
        if tasks is not None:
            batch_shape.append(check_count("tasks", tasks, 1))
        self.block = check_block(block, self.n_bits)
        if self.block:
            batch_shape.append(math.ceil(n_bits / self.block))

        fan_in = self.block or n_bits
        shape = (*batch_shape, 1 + hidden, fan_in + 1)
        first = torch.randn(shape, device=device, dtype=dtype, generator=current_generator(device)) / fan_in**0.5
        first[..., 0, :] = 0  # the linear term
        self.first = nn.Parameter(first)
        self.second = nn.Parameter(first.new_zeros(*batch_shape, 1, hidden))

    @torch.inference_mode(False)  # the copies are made to be trained
    def for_tasks(self, tasks: int | None) -> "Discriminator":
        """A discriminator that holds an independent copy of this one for each task.

        Args:
            tasks: The number of tasks. `None` gives one plain copy, without an axis for tasks.
        """
        if tasks is None:
            return copy.deepcopy(self)
        copies = Discriminator(
            self.n_bits, self.hidden, tasks, block=self.block, device=self.first.device, dtype=self.first.dtype
        )
        repeated = {name: value.expand(tasks, *value.shape) for name, value in self.state_dict().items()}
        copies.load_state_dict(repeated)
        return copies

    def forward(self, bits: Tensor) -> Tensor:
        """The estimate of log(q / p) for each string: `([tasks,] K)`.

        Args:
            bits: K strings `([tasks,] K, n_bits)`.
        """
        return self.logits_by_block(bits).sum(-2)

    def objective(self, from_q: Tensor, from_p: Tensor) -> Tensor:
        """The logistic loss of telling q from p: -E_q[log d] - E_p[log(1 - d)], where d = sigmoid(logit).

        It is summed over the tasks and blocks, so that each learns as it would alone.

        Args:
            from_q: Samples of q `([tasks,] K, n_bits)`.
            from_p: Samples of p, in the same form. Their number may differ.
        """
        return self.loss_on(from_q, from_p)()

    def loss_on(self, from_q: Tensor, from_p: Tensor) -> Callable[[], Tensor]:
        """`objective` on fixed samples, as a function to call at each step of training."""
        if not self._is_table_cheaper(from_q):
            return lambda: self._loss_of_samples(from_q, from_p)
        q_frequencies = self._frequencies(from_q)
        p_frequencies = self._frequencies(from_p)

        def loss() -> Tensor:
            logits = self._table()
            return (q_frequencies * softplus(-logits) + p_frequencies * softplus(logits)).sum()

        return loss

    def _loss_of_samples(self, from_q: Tensor, from_p: Tensor) -> Tensor:
        logits = self.logits_by_block(torch.cat([from_q, from_p], -2))
        q_logits, p_logits = logits.split([from_q.shape[-2], from_p.shape[-2]], -1)
        losses = softplus(-q_logits).mean(-1) + softplus(p_logits).mean(-1)
        return losses.sum()

    def logits_by_block(self, bits: Tensor) -> Tensor:
        """The terms of the logit, one for each block: `([tasks,] blocks, K)`. No blocks count as one.

        Args:
            bits: K strings `([tasks,] K, n_bits)`.
        """
        if self._is_table_cheaper(bits):
            indices = self._indices(bits)
            table = self._table()
            leading_axes = torch.broadcast_shapes(table.shape[:-1], indices.shape[:-1])
            return table.expand(*leading_axes, -1).gather(-1, indices.expand(*leading_axes, -1))
        spins = 2 * bits.to(self.first.dtype) - 1
        if not self.block:
            return self._network(spins)
        return self._network(padded_blocks(spins, self.block)).squeeze(-2)  # a spin of 0 has no effect

    def _network(self, spins: Tensor) -> Tensor:
        """The logits ([tasks,] [blocks,] 1, K) of spins ([tasks,] [blocks,] K, bits)."""
        weight, bias = self.first.split(spins.shape[-1], -1)
        first_layer = weight @ spins.mT + bias
        linear_term, hidden_units = first_layer.split([1, self.hidden], -2)
        return linear_term + self.second @ hidden_units.tanh()

    def _is_table_cheaper(self, bits: Tensor) -> bool:
        """Whether a block has fewer possible strings than there are samples, so that each is best scored once."""
        return self.block is not None and 2**self.block < bits.shape[-2] and not bits.requires_grad

    def _table(self) -> Tensor:
        """Each block's logits of all its strings: ([tasks,] blocks, 2**block)."""
        assert self.block
        strings = all_strings(self.block, n_task_axes=0, device=self.first.device)
        is_present = padded_blocks(self.first.new_ones(1, self.n_bits), self.block)
        return self._network((2 * strings - 1) * is_present).squeeze(-2)

    def _indices(self, bits: Tensor) -> Tensor:
        """Where each block of each string stands in `_table`: (..., blocks, K)."""
        assert self.block
        return tables.to_index(padded_blocks(bits.long(), self.block))

    def _frequencies(self, bits: Tensor) -> Tensor:
        """The share of the samples that falls on each entry of `_table`."""
        assert self.block
        indices = self._indices(bits)
        counts = self.first.new_zeros(*indices.shape[:-1], 2**self.block)
        counts.scatter_add_(-1, indices, counts.new_ones(1).expand(indices.shape))
        return counts / bits.shape[-2]

    def architecture(self) -> dict[str, Any]:
        """The constructor's arguments that `save` keeps."""
        return {"n_bits": self.n_bits, "hidden": self.hidden, "tasks": self.tasks, "block": self.block}
