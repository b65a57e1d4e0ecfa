"""Matrix product operators: noisy circuits whose cost is linear in the width.

Each wire is a *site*, with a real matrix S_k[O] for each one-qubit operator O that may be measured on it. Then

    <O_1 ... O_n> = sum over terms of  tr(E S_1[O_1] S_2[O_2] ... S_n[O_n] E^T)

where the *edge* E is the first rows of an identity matrix. A site's indices count the Pauli means of the wires that
pass from one site to the next. `stages` builds the sites of a circuit that needs few qubits at a time, such as a Born
machine, and `ladder` those of a star whose hub is noisy. `measuring` computes with them.
"""

from pl_negsym.engines.mpo.program import MpoProgram

__all__ = ["MpoProgram"]
