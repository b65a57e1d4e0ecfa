"""Every gate that the proof accepts equals its Pauli rotations."""

import numpy as np
import pennylane as qp
import pytest

from pl_negsym.symmetry.rotations import as_rotations

NAMES = """
    H X Y Z S T SX RX RY RZ Rot PhaseShift U1 U2 U3 CNOT CY CZ CH SWAP ISWAP SISWAP ECR PSWAP CSWAP CCZ
    Toffoli CRX CRY CRZ CRot ControlledPhaseShift CPhaseShift00 CPhaseShift01 CPhaseShift10 IsingXX IsingYY
    IsingZZ IsingXY SingleExcitation SingleExcitationPlus SingleExcitationMinus DoubleExcitation
"""
KINDS = [getattr(qp, name) for name in NAMES.split()]
GATES = [
    *(kind(*[0.4, 1.3, 2.1][: kind.num_params], wires=range(kind.num_wires)) for kind in KINDS),
    qp.MultiRZ(0.4, [0, 2, 1]),
    qp.PauliRot(0.4, "XIY", [0, 1, 2]),
    qp.PCPhase(0.4, 3, [0, 1]),
    qp.MultiControlledX([0, 1, 2], control_values=[0, 1]),
    qp.adjoint(qp.SX(0)),
    qp.pow(qp.T(0), 3),
    qp.pow(qp.CRX(0.4, [0, 1]), -2),
    qp.prod(qp.RX(0.4, 0), qp.H(0)),
    qp.QFT([0, 1, 2]),
    qp.Permute([2, 0, 1], [0, 1, 2]),
]


@pytest.mark.parametrize("gate", GATES, ids=lambda gate: gate.name)
def test_rotations_equal_the_gate_up_to_a_phase(gate):
    wires = sorted(gate.wires)
    product = np.eye(2 ** len(wires))
    for word, angle in as_rotations(qp.tape.QuantumScript([gate])).rotations:
        pauli = qp.pauli.PauliWord(dict(word)).to_mat(wires)
        product = np.cos(angle / 2) * product - 1j * np.sin(angle / 2) * pauli @ product
    assert abs(np.vdot(product, qp.matrix(gate, wire_order=wires))) == pytest.approx(len(product), abs=1e-10)
