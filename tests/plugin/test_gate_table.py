"""The one table of gates, against PennyLane's matrices."""

import numpy as np
import pennylane as qp
import pytest

from pl_negsym.circuit import gates
from pl_negsym.plugin.reader import KINDS


@pytest.mark.parametrize("operation", KINDS, ids=lambda operation: operation.__name__)
def test_a_gate_has_pennylanes_matrix_and_phase(operation):
    kind = KINDS[operation]
    angles = [0.7] * operation.num_params
    expected = operation.compute_matrix(*angles)
    fixed = kind.at(*angles) if angles else kind
    np.testing.assert_allclose(fixed.matrix, expected, atol=1e-14)
    np.testing.assert_allclose(fixed.adjoint.matrix @ expected, np.eye(len(expected)), atol=1e-14)
    for wire, basis in enumerate(kind.bases):
        letters = ["I"] * kind.n_wires
        letters[wire] = basis or "I"
        pauli = gates.word_matrix("".join(letters))
        np.testing.assert_allclose(pauli @ expected, expected @ pauli, atol=1e-14)


@pytest.mark.parametrize("name", gates.CHANNELS)
def test_a_channel_has_pennylanes_kraus_operators(name):
    np.testing.assert_allclose(gates.channel(name, 0.3).kraus, getattr(qp, name)(0.3, 0).kraus_matrices(), atol=1e-12)


def test_an_operation_is_read_by_its_type_and_not_by_its_name():
    class RX(qp.RX):
        compute_matrix = staticmethod(qp.RY.compute_matrix)

    @qp.qnode(qp.device("negsym.qubit"))
    def circuit():
        RX(0.4, 0)
        return qp.expval(qp.X(0))

    assert circuit() == pytest.approx(np.sin(0.4))
