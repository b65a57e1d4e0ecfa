"""Matrix product states: circuits whose gates join only neighbours on a line. Their cost is linear in the width.

A state is its `sites`, (rows, n, D, 2, D) for the bond dimension D. The amplitude of the bits s is

    psi(s) = (A_0[:, s_0, :] A_1[:, s_1, :] ... A_{n-1}[:, s_{n-1}, :])[0, 0]

Nothing is decomposed numerically, and nothing is truncated. `line` builds the sites from any such gates, and
`staircase` writes them down for the Born machine's template. `bits` and `observables` compute with them.
"""

from pl_negsym.engines.mps.program import MpsProgram

__all__ = ["MpsProgram"]
