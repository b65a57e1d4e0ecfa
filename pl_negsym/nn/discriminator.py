"""A classifier whose logit estimates the log-ratio of two distributions, from their samples."""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from pl_negsym.checks import check_count
from pl_negsym.randomness import current_generator


class Discriminator(nn.Module):
    """A tanh network beside a linear term, or an independent one for each of `tasks` tasks.

    Trained to tell samples of q from samples of p, its logit tends to log(q / p). It starts at 0.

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
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.n_bits, self.hidden = check_count("n_bits", n_bits, 1), check_count("hidden", hidden, 1)
        self.tasks = tasks
        lead = () if tasks is None else (check_count("tasks", tasks, 1),)
        # Unit 0 is the linear term. The last column holds the biases.
        shape = (*lead, 1 + hidden, n_bits + 1)
        first = torch.randn(shape, device=device, dtype=dtype, generator=current_generator(device)) / n_bits**0.5
        first[..., 0, :] = 0
        self.first = nn.Parameter(first)
        self.second = nn.Parameter(first.new_zeros(*lead, 1, hidden))

    @torch.inference_mode(False)  # the copies are made to be trained
    def for_tasks(self, tasks: int | None) -> "Discriminator":
        """A batch of independent copies of this discriminator or, for `None`, one copy."""
        if tasks is None:
            return copy.deepcopy(self)
        copies = Discriminator(self.n_bits, self.hidden, tasks, device=self.first.device, dtype=self.first.dtype)
        copies.load_state_dict({name: value.expand(tasks, -1, -1) for name, value in self.state_dict().items()})
        return copies

    def forward(self, bits: Tensor) -> Tensor:
        """Logits: ([tasks,] K, n_bits) -> ([tasks,] K)."""
        weight, bias = self.first.split(self.n_bits, -1)
        linear, hidden = (weight @ (2 * bits.to(weight.dtype) - 1).mT + bias).split([1, self.hidden], -2)
        return (linear + self.second @ hidden.tanh()).squeeze(-2)

    def objective(self, from_q: Tensor, from_p: Tensor) -> Tensor:
        """-E_q[log d] - E_p[log(1 - d)], summed over the tasks so that each learns as it would alone."""
        q, p = self(torch.cat([from_q, from_p], -2)).split([from_q.shape[-2], from_p.shape[-2]], -1)
        return (softplus(-q).mean(-1) + softplus(p).mean(-1)).sum()

    def architecture(self) -> dict[str, Any]:
        """The constructor's arguments that `save` keeps."""
        return {"n_bits": self.n_bits, "hidden": self.hidden, "tasks": self.tasks}
