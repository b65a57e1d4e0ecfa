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
    """A tanh network beside a linear term, or an independent one for each of `tasks` tasks.

    Trained to tell samples of q from samples of p, its logit tends to log(q / p). It starts at 0.
    If both are products over the same blocks, `block` gives each its own network, and the logit is their sum.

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
        self.n_bits, self.hidden = check_count("n_bits", n_bits, 1), check_count("hidden", hidden, 1)
        self.tasks = tasks
        lead: tuple[int, ...] = () if tasks is None else (check_count("tasks", tasks, 1),)
        self.block = check_block(block, self.n_bits)
        if self.block:
            lead += (math.ceil(n_bits / self.block),)
        width = self.block or n_bits
        # Unit 0 is the linear term. The last column holds the biases.
        shape = (*lead, 1 + hidden, width + 1)
        first = torch.randn(shape, device=device, dtype=dtype, generator=current_generator(device)) / width**0.5
        first[..., 0, :] = 0
        self.first = nn.Parameter(first)
        self.second = nn.Parameter(first.new_zeros(*lead, 1, hidden))

    @torch.inference_mode(False)  # the copies are made to be trained
    def for_tasks(self, tasks: int | None) -> "Discriminator":
        """A batch of independent copies of this discriminator or, for `None`, one copy."""
        if tasks is None:
            return copy.deepcopy(self)
        like = self.first
        copies = Discriminator(self.n_bits, self.hidden, tasks, block=self.block, device=like.device, dtype=like.dtype)
        copies.load_state_dict({name: value.expand(tasks, *value.shape) for name, value in self.state_dict().items()})
        return copies

    def _logits(self, bits: Tensor) -> Tensor:
        """([tasks,] K, n_bits) -> ([tasks,] blocks, K)."""
        spins = 2 * bits.to(self.first.dtype) - 1
        if self.block:
            spins = pad(spins, (0, -self.n_bits % self.block)).unflatten(-1, (-1, self.block)).transpose(-3, -2)
        weight, bias = self.first.split(spins.shape[-1], -1)
        linear, hidden = (weight @ spins.mT + bias).split([1, self.hidden], -2)
        logits = linear + self.second @ hidden.tanh()
        return logits.squeeze(-2) if self.block else logits

    def forward(self, bits: Tensor) -> Tensor:
        """Logits: ([tasks,] K, n_bits) -> ([tasks,] K)."""
        return self._logits(bits).sum(-2)

    def objective(self, from_q: Tensor, from_p: Tensor) -> Tensor:
        """-E_q[log d] - E_p[log(1 - d)], summed over the tasks and blocks so that each learns as it would alone."""
        q, p = self._logits(torch.cat([from_q, from_p], -2)).split([from_q.shape[-2], from_p.shape[-2]], -1)
        return (softplus(-q).mean(-1) + softplus(p).mean(-1)).sum()

    def architecture(self) -> dict[str, Any]:
        """The constructor's arguments that `save` keeps."""
        return {"n_bits": self.n_bits, "hidden": self.hidden, "tasks": self.tasks, "block": self.block}
