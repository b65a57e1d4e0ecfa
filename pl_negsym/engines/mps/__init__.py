"""The matrix product state engine simulates circuits whose gates join only neighbours on a line.

A matrix product state (MPS) gives each qubit a *site*: one D x D matrix A_k[:, s, :] for each value s of its bit. The
amplitude of a string of bits is an entry of the product of the matrices that it picks:

    psi(s) = (A_0[:, s_0, :] A_1[:, s_1, :] ... A_{n-1}[:, s_{n-1}, :])[0, 0]

The index that two neighbours share is a *bond*, and its length D the *bond dimension*. Each two-qubit gate across a
bond multiplies D by 2 or 4, so the cost is linear in the width and exponential in the depth. All bonds are padded to
one length, and so a batch of states is one tensor `sites`, (rows, n, D, 2, D).

Most MPS codes keep D small by truncating a singular value decomposition. This one truncates nothing, so it is exact,
and autograd never meets a decomposition. Two more terms recur:

- The *environment* of a site is the state's overlap with itself on all the sites to one side, a D x D matrix. The mean
  of an operator needs only the sites that it spans, and the environments at their two ends.
- Sites are *right-canonical* if every right environment is the identity. The first k sites then give the probability
  of the first k bits on their own, so bits can be drawn from left to right.

`line` builds the sites from any such gates, and `staircase` writes them down for the Born machine's template. `bits`
gives probabilities and samples, `marginals` conditions on some bits, and `observables` and `parities` give means.
`program` offers these to the router.
"""

from pl_negsym.engines.mps.program import MpsProgram

__all__ = ["MpsProgram"]
