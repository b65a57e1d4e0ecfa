"""The matrix product operator engine simulates noisy circuits in time linear in the width.

A matrix product operator (MPO) is to a density matrix what a matrix product state is to a state vector; see `mps`. Here
it is written in the Pauli basis, where all is real; see `superoperators`. Each wire is a *site*, with one matrix S_k[O]
for each one-qubit operator O that may be measured on it. Then

    <O_1 ... O_n> = sum over terms of  tr(E S_1[O_1] S_2[O_2] ... S_n[O_n] E^T)

A site's two indices, its *bonds*, count the Pauli means of the wires that pass from one site to the next. The *edge* E
is the first rows of an identity matrix. With one row it picks the product's first entry, and with all it takes the
trace. Where most entries of the sites would be zero, the product is split into a few smaller ones, its *terms*.

`stages` builds the sites of a circuit that needs few qubits at a time, such as a Born machine. It has one term, and an
edge of one row. `ladder` builds those of a star whose hub is noisy between its gates, which the star engine cannot
take. `measuring` computes with the sites, and `program` offers that to the router.
"""

from pl_negsym.engines.mpo.program import MpoProgram

__all__ = ["MpoProgram"]
