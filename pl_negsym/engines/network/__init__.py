"""Tensor networks: wide circuits that are shallow or like a tree, with or without noise.

The gates outside the light cone are dropped. The rest become real tensors in the Pauli basis, with a leg of 4 for each
stretch of a wire. cotengra finds an order in which to contract them, once for each structure.
"""

from pl_negsym.engines.network.program import NetworkProgram

__all__ = ["NetworkProgram"]
