"""The textbook sprinkler network: is it cloudy, is the sprinkler on, does it rain, given wet grass?"""

import torch
from torch import Tensor


def sprinkler_log_joint(smoothing: float = 0.0) -> Tensor:
    """log P(cloudy, sprinkler, rain, grass is wet) as a float64 table (8,), with cloudy as the first bit.

    Wet grass is impossible with neither sprinkler nor rain. `smoothing` takes the place of that zero, since
    a free energy needs a finite cost.

    >>> posterior = sprinkler_log_joint().softmax(0).view(2, 2, 2)
    >>> round(posterior[:, 1].sum().item(), 4), round(posterior[:, :, 1].sum().item(), 4)
    (0.4298, 0.7079)
    """
    if not 0 <= smoothing < 1:
        raise ValueError(f"smoothing is a probability and must lie in [0, 1), but it is {smoothing}.")
    cloudy = torch.tensor([0.5, 0.5], dtype=torch.float64)
    sprinkler = cloudy.new_tensor([[0.5, 0.5], [0.9, 0.1]])  # [cloudy, sprinkler]
    rain = cloudy.new_tensor([[0.8, 0.2], [0.2, 0.8]])  # [cloudy, rain]
    wet = cloudy.new_tensor([[smoothing, 0.9], [0.9, 0.99]])  # [sprinkler, rain]
    return torch.einsum("c,cs,cr,sr->csr", cloudy, sprinkler, rain, wet).log().flatten()
