"""One binary network, at one bit for each binary weight."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pl_negsym.engines import tables
from pl_negsym.nn.binary import BinaryNetwork
from pl_negsym.tensors import as_real_tensor


class PackedNetwork(nn.Module):
    """A `BinaryNetwork` with one string of bits. It maps examples (N, ...) to outputs (N, outputs).

    This is the form in which to store or ship a network. It unpacks its weights at each call, so for many calls use
    `to_module`.

    Args:
        network: The `BinaryNetwork`.
        bits: (n_weights,). By default all 0.

    Attributes:
        packed: Bytes (ceil(n_weights / 8),), as `numpy.packbits` gives them: the first weight is the highest bit.
    """

    packed: Tensor

    def __init__(self, network: BinaryNetwork, bits: Any = None) -> None:
        super().__init__()
        self.network = network
        packed = np.zeros(math.ceil(network.n_weights / 8), np.uint8)
        if bits is not None:
            packed = np.packbits(network.one_string(bits).bool().cpu().numpy())
        self.register_buffer("packed", torch.from_numpy(packed).to(network.like.device))
        self.eval()

    @property
    def bits(self) -> Tensor:
        """(n_weights,)."""
        return tables.to_bits(self.packed, 8).flatten()[: self.network.n_weights]

    def forward(self, x: Any) -> Tensor:
        return self.network(self.bits[None], as_real_tensor(x))[0]

    def to_module(self) -> nn.Module:
        """The same function as a plain module."""
        return self.network.to_module(self.bits)

    def architecture(self) -> dict[str, Any]:
        """The constructor's arguments that `save` keeps."""
        return {"network": self.network}
