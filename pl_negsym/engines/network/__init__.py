"""The tensor network engine simulates wide circuits that are shallow or like a tree, with or without noise.

Gates outside the *light cone*, which cannot affect what is measured, are dropped. Each block of the rest becomes a real
tensor in the Pauli basis; see `superoperators`. Such a tensor is a *node*, and its indices are its *legs*. A stretch of
wire between two blocks is a leg of length 4 that both share. A mean is then the product of all the nodes, summed over
every shared leg.

That sum is taken by *contracting* two nodes at a time, each time by one matrix product. The order decides the cost,
which is exponential in the most legs that any result on the way has. cotengra searches for a good order, once for each
structure of circuit.

`graph` turns a circuit into nodes, `order` calls cotengra, and `contractions` plans and runs the matrix products.
`program` offers them to the router.
"""

from pl_negsym.engines.network.program import NetworkProgram

__all__ = ["NetworkProgram"]
