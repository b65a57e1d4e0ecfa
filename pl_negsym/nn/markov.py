"""A classical Markov chain over bits: the baseline for a Born machine."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pl_negsym.checks import check_count
from pl_negsym.distributions import BitDistribution, MatrixProductDistribution
from pl_negsym.engines.limits import require_memory
from pl_negsym.randomness import current_generator


class MarkovChain(nn.Module):
    """Each bit depends on the `order` bits before it. It can stand wherever a `BornMachine` does.

        q(s_k = 1 | c) = sigmoid(2 weights[k, c]),  where c is the number that the last `order` bits spell

    Order 1 has as many weights as a circuit of depth 1. The factor 2 makes a step in a weight move the
    uniform distribution as far as the same step in an angle does.

    Attributes:
        weights: (n_bits, 2**order).

    Examples:
        >>> round(MarkovChain(5).distribution().probs().sum().item(), 4)
        1.0
    """

    scales = True
    shots = None

    def __init__(
        self,
        n_bits: int,
        order: int = 1,
        *,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.n_bits, self.order = check_count("n_bits", n_bits, 1), check_count("order", order, 0)
        require_memory(64 * self.n_bits << 2 * self.order, f"A chain of order {order}", "Lower the order.")
        self.weight_shape = (self.n_bits, 1 << self.order)
        noise = torch.randn(self.weight_shape, device=device, dtype=dtype, generator=current_generator(device))
        self.weights = nn.Parameter(0.1 * noise)

    def distribution(self, weights: Tensor | None = None) -> BitDistribution:
        """The torch Distribution of `weights` (*tasks, n_bits, 2**order), by default the module's own.

        The square roots of the transition probabilities are the sites of a matrix product state.
        """
        weights = self.weights if weights is None else weights
        bond = 1 << self.order
        roots = (nn.functional.logsigmoid(torch.stack([-2 * weights, 2 * weights], -1)) / 2).exp()
        following = torch.arange(2 * bond, device=weights.device).view(bond, 2) % bond
        following = following * (torch.arange(self.n_bits, device=weights.device) < self.n_bits - 1).view(-1, 1, 1)
        return MatrixProductDistribution(roots[..., None] * (following[..., None] == torch.arange(bond).to(following)))

    def sample(self, k: int | Sequence[int] = 1) -> Tensor:
        """Integer bits (k, n_bits)."""
        return self.distribution().sample(k)

    def log_prob(self, bits: Any) -> Tensor:
        """(..., n_bits) -> (...)."""
        return self.distribution().log_prob(bits)

    def forward(self, bits: Any) -> Tensor:
        """`log_prob(bits)`."""
        return self.log_prob(bits)

    def objective(self, bits: Tensor) -> Tensor:
        """The mean negative log-likelihood, which `fit` minimises."""
        return -self(bits).mean()

    def architecture(self) -> dict[str, Any]:
        """The constructor's arguments that `save` keeps."""
        return {"n_bits": self.n_bits, "order": self.order}
