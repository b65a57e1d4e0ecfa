"""One binary network, at one bit for each binary weight."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from pl_negsym.engines import tables
from pl_negsym.nn.binary import BinaryNetwork
from pl_negsym.tensors import as_real_tensor

_BITS_IN_BYTE = 8


class PackedNetwork(nn.Module):
    """A `BinaryNetwork` with one string of bits. It maps examples (N, ...) to outputs (N, outputs).

    This is the form in which to store or ship a network. It unpacks its weights at each call, so for many calls use
    `to_module`.

    Args:
        network: The network whose binary weights the bits set.
        bits: One bit for each binary weight: (n_weights,). By default all are 0.

    Attributes:
        packed: Bytes (ceil(n_weights / 8),), as `numpy.packbits` gives them: the first weight is the highest bit.
    """

    packed: Tensor

    def __init__(self, network: BinaryNetwork, bits: ArrayLike | None = None) -> None:
        super().__init__()
        self.network = network
        if bits is None:
            packed = np.zeros(math.ceil(network.n_weights / _BITS_IN_BYTE), np.uint8)
        else:
            packed = np.packbits(network.one_string(bits).bool().cpu().numpy())
        self.register_buffer("packed", torch.from_numpy(packed).to(network.like.device))
        self.eval()

    @property
    def bits(self) -> Tensor:
        """The bit of each binary weight, unpacked: (n_weights,)."""
        return tables.to_bits(self.packed, _BITS_IN_BYTE).flatten()[: self.network.n_weights]

    def forward(self, x: ArrayLike) -> Tensor:
        """The network's outputs (N, outputs).

        Args:
            x: Examples (N, ...).
        """
        batch_of_one_string = self.bits[None]
        return self.network(batch_of_one_string, as_real_tensor(x))[0]

    def to_module(self) -> nn.Module:
        """The same function as a plain module, whose weights are unpacked once and for all."""
        return self.network.to_module(self.bits)

    def architecture(self) -> dict[str, Any]:
        """The constructor's arguments that `save` keeps."""
        return {"network": self.network}
