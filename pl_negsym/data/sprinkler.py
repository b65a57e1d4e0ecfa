"""The textbook sprinkler network: is it cloudy, is the sprinkler on, does it rain, given wet grass?"""

import torch
from torch import Tensor


def sprinkler_log_joint(smoothing: float = 0.0) -> Tensor:
    """The log-probability of each explanation of wet grass. Its softmax is the posterior.

    Args:
        smoothing: The probability of wet grass with neither sprinkler nor rain. In the textbook that is 0, but a
            free energy needs a finite cost.

    Returns:
        log P(cloudy, sprinkler, rain, grass is wet) as a float64 table (8,), with cloudy as the first bit.

    Examples:
        >>> posterior = sprinkler_log_joint().softmax(0).view(2, 2, 2)
        >>> round(posterior[:, 1].sum().item(), 4), round(posterior[:, :, 1].sum().item(), 4)
        (0.4298, 0.7079)
    """
    if not 0 <= smoothing < 1:
        raise ValueError(f"smoothing is a probability and must lie in [0, 1), but it is {smoothing}.")
    cloudy = torch.tensor([0.5, 0.5], dtype=torch.float64)
    sprinkler_given_cloudy = cloudy.new_tensor([[0.5, 0.5], [0.9, 0.1]])  # [cloudy, sprinkler]
    rain_given_cloudy = cloudy.new_tensor([[0.8, 0.2], [0.2, 0.8]])  # [cloudy, rain]
    wet_given_causes = cloudy.new_tensor([[smoothing, 0.9], [0.9, 0.99]])  # [sprinkler, rain]
    joint = torch.einsum("c,cs,cr,sr->csr", cloudy, sprinkler_given_cloudy, rain_given_cloudy, wet_given_causes)
    return joint.log().flatten()
