"""A classifier whose logit estimates the log-ratio of two distributions, from their samples."""

import copy
import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, softplus

from pl_negsym.checks import check_block, check_count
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
        first: The first layer ([tasks,] [blocks,] 1 + hidden, bits + 1). Row 0 is a and the others are W. The last
            column holds c and b.
        second: The second layer v ([tasks,] [blocks,] 1, hidden).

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
        """The estimate of log(q / p) for each string: ([tasks,] K).

        Args:
            bits: K strings ([tasks,] K, n_bits).
        """
        return self._logits_by_block(bits).sum(-2)

    def objective(self, from_q: Tensor, from_p: Tensor) -> Tensor:
        """The logistic loss of telling q from p: -E_q[log d] - E_p[log(1 - d)], where d = sigmoid(logit).

        It is summed over the tasks and blocks, so that each learns as it would alone.

        Args:
            from_q: Samples of q ([tasks,] K, n_bits).
            from_p: Samples of p, in the same form. Their number may differ.
        """
        logits = self._logits_by_block(torch.cat([from_q, from_p], -2))
        q_logits, p_logits = logits.split([from_q.shape[-2], from_p.shape[-2]], -1)
        losses = softplus(-q_logits).mean(-1) + softplus(p_logits).mean(-1)
        return losses.sum()

    def _logits_by_block(self, bits: Tensor) -> Tensor:
        """Each block's logits ([tasks,] blocks, K) for strings ([tasks,] K, n_bits). No blocks count as one."""
        spins = 2 * bits.to(self.first.dtype) - 1
        if self.block:
            n_missing = -self.n_bits % self.block  # from the last block. A spin of 0 has no effect
            spins = pad(spins, (0, n_missing)).unflatten(-1, (-1, self.block))
            spins = spins.transpose(-3, -2)  # ([tasks,] blocks, K, block)

        weight, bias = self.first.split(spins.shape[-1], -1)
        first_layer = weight @ spins.mT + bias
        linear_term, hidden_units = first_layer.split([1, self.hidden], -2)
        logits = linear_term + self.second @ hidden_units.tanh()  # ([tasks,] [blocks,] 1, K)
        return logits.squeeze(-2) if self.block else logits

    def architecture(self) -> dict[str, Any]:
        """The constructor's arguments that `save` keeps."""
        return {"n_bits": self.n_bits, "hidden": self.hidden, "tasks": self.tasks, "block": self.block}
