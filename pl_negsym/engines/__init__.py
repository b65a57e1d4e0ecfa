"""The simulators, in plain torch, with no PennyLane import. All are exact, and each suits another shape of circuit.

    star      Every two-qubit gate touches one hub, as in a QNN. A sum over the hub's paths.
    mps       Gates join only neighbours on a line, as in a Born machine. A matrix product state.
    mpo       Those two shapes, with noise after each gate. A matrix product operator.
    network   Wide circuits that are shallow or like a tree. A tensor network.
    vector    Any circuit on few wires. The state vector, or the density matrix.

Each package's docstring explains its method. `program` says what an engine provides, and `choose` picks one.

Shapes are written as (rows, wires, ...). A *row* is one member of a batch, and "rows or 1" is an axis that has the
length 1 where all rows share the values. A *block* is a run of gates that is applied as one matrix. A *letter* names a
one-qubit operator (a Pauli, or the projector "0" or "1"), and a *word* is a product of letters on different wires.

A call on small tensors costs more than its arithmetic. So an engine works out a circuit's structure once, as lists of
indices, and at each run treats many gates with one call.
"""
