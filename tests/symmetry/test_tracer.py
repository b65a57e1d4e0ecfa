"""Circuits that use their input or weights in ways that a tracer could miss."""

import collections
import contextlib
import functools
import itertools
import numbers
import random
import types

import numpy as np
import pennylane as qp
import pytest
import torch

from pl_negsym import QNN, Noise, QuantumModule, audit
from pl_negsym.plugin.star_circuit import StarCircuit

PI = np.pi
DEVICE = qp.device("default.qubit")
ROWS = np.array(list(itertools.product([0, 1], repeat=3)))


def with_extra(extra, device=DEVICE):
    """A circuit that is even under negation until `extra(x, w)` turns wire 0."""

    @qp.qnode(device)
    def circuit(x, w):
        for k in range(3):
            qp.RY(PI * x[k], k)
        qp.IsingXX(w[0], [1, 2])
        extra(x, w)
        return qp.expval(qp.Z(0) @ qp.Z(1))

    return circuit


def turn(condition):
    if condition:
        qp.RY(0.7, 0)


def swallow(x, w):
    with contextlib.suppress(BaseException):
        turn(x[0] > 0.5)


def by_default(x, w):
    with contextlib.suppress(TypeError):
        turn(np.isclose(x.sum(), 3))


class Impostor(qp.RZ):
    @staticmethod
    def compute_matrix(theta):
        return qp.RY.compute_matrix(theta) @ qp.H.compute_matrix()


def test_the_plain_circuit_is_even():
    report = audit(with_extra(lambda x, w: None), 3, args=(np.zeros(2),))
    assert (report.proved, report.negation) == (True, "even")


BEHIND_ITS_BACK = {
    "if": lambda x, w: turn(x[0]),
    "equals": lambda x, w: turn(x[0] == 1),
    "all": lambda x, w: turn(x.all()),
    "sum": lambda x, w: turn(x.sum() > 2),
    "max": lambda x, w: qp.RY(x.max(), 0),
    "where": lambda x, w: qp.RY(np.where(x, 0.7, 0)[0], 0),
    "float": lambda x, w: qp.RY(float(x[0]), 0),
    "int": lambda x, w: qp.RY([0, 0.7][int(x[0])], 0),
    "plain array": lambda x, w: qp.RY(np.array(x, dtype=float)[0], 0),
    "item": lambda x, w: qp.RY(torch.as_tensor(x)[0].item(), 0),
    "bool arithmetic": lambda x, w: qp.RY(PI * (x.astype(bool)[0] + x.astype(bool)[1]), 0),
    "wrapping bytes": lambda x, w: qp.RY(PI / 2 * (2 * x.astype(np.uint8) - 1)[0] / 255, 0),
    "hash": lambda x, w: qp.RY({0: 0.0, 1: 0.7}[x.tolist()[0]], 0),
    "text": lambda x, w: turn("1" in str(x.tolist()[0])),
    "format": lambda x, w: turn(f"{x[0]:.0f}" == "1"),
    "bytes": lambda x, w: turn(not any(x.tobytes())),
    "identity": lambda x, w: turn(x.tolist()[0] is int(np.ones(()))),
    "type": lambda x, w: turn(x.dtype != object and x[0] == x[1] != x[2] == 1),
    "only in torch": lambda x, w: turn(isinstance(x, torch.Tensor) and x.sum() == 0),
    "caught refusal": swallow,
    "caught failure": by_default,
    "cond": lambda x, w: qp.cond(x[0] == 1, qp.RY)(0.7, 0),
    "control value": lambda x, w: qp.ctrl(qp.X(0), 2, control_values=[bool(x[0])]),
    "power": lambda x, w: qp.pow(qp.SX(0), x[0]),
    "branch on a weight": lambda x, w: qp.RY(x[0] if w[1] else 0.0, 0),
    "nonlinear mixture": lambda x, w: qp.RY(np.sin(w[1] * x[0]), 0),
    "xor of other numbers": lambda x, w: qp.RY(PI / 2 * ((2 * x[0]) ^ x[1]), 0),
    "matrix": lambda x, w: qp.QubitUnitary(qp.CH.compute_matrix(), [1, 0]),
    "amplitudes": lambda x, w: (qp.AmplitudeEmbedding([x[0], 1], 3, normalize=True), qp.CNOT([3, 0])),
    "basis state on a used wire": lambda x, w: qp.BasisState([1], [0]),
    "adjoint of a subclass": lambda x, w: qp.adjoint(Impostor(0.3, 0)),
    "subclass of a gate": lambda x, w: Impostor(0.3, 0),
}


@pytest.mark.parametrize("name", BEHIND_ITS_BACK)
def test_what_cannot_be_traced_is_sampled(name):
    report = audit(with_extra(BEHIND_ITS_BACK[name]), 3, args=(np.zeros(2),))
    assert not report.proved
    assert report.reason in str(report)


@pytest.mark.parametrize("name", ["if", "all", "hash", "caught refusal", "branch on a weight"])
def test_sampling_then_finds_the_symmetry_broken(name):
    assert audit(with_extra(BEHIND_ITS_BACK[name]), 3, args=(np.zeros(2),)).negation == "none"


TRACED = {
    "uploaded again": lambda x, w: qp.RY(PI * x[0], 0),
    "product of bits": lambda x, w: qp.RY(PI * x[0] * x[1], 0),
    "sum of bits": lambda x, w: qp.RX(PI / 2 * x.sum(), 0),
    "weighted bits": lambda x, w: qp.RY(x[:2] @ w, 0),
    "weight that is zero": lambda x, w: qp.RY(w[1] * x[0], 0),
    "shared weight": lambda x, w: (qp.CRY(w[0], [1, 0]), qp.RY(-w[0], 1)),
    "fixed weight": lambda x, w: qp.CRY(0.4, [1, 0]),
    "almost pi": lambda x, w: qp.RY(3.1415 * x[2], 0),
    "integer cast": lambda x, w: qp.RY(PI * (x / 2).astype(int)[0] + x.astype(int)[1], 0),
    "changed in place": lambda x, w: qp.RY(np.multiply(x, 0.5, out=x)[0], 0),
    "xor": lambda x, w: qp.RY(PI * (x.astype(int)[0] ^ x.astype(int)[1] ^ 1) * x[2], 0),
    "sign": lambda x, w: qp.RY((-1) ** x[1] * w[1] + 0.2, 0),
    "qp.math": lambda x, w: qp.RY(qp.math.cos(qp.math.stack([x[0], x[1]])[1]) * qp.math.sin(w[1]), 0),
}
TRACED_IN_TORCH = {
    "functions": lambda x, w: qp.RY(torch.tanh(w)[1] * torch.flip(x.double(), [0])[2], 0),
    "constants": lambda x, w: qp.RY((torch.tensor([1.0, 2, 3]) * x.to(w.dtype))[0], 0),
    "joined": lambda x, w: qp.RY(torch.cat([torch.as_tensor(x), w.sigmoid()]).sum(), 0),
    "stacked": lambda x, w: qp.RY(torch.stack([1 - x[0], x[1] / 2], dim=0).clone()[1], 0),
}


@pytest.mark.parametrize("name", [*TRACED, *TRACED_IN_TORCH])
def test_what_is_traced_is_sound(name):
    circuit = with_extra((TRACED | TRACED_IN_TORCH)[name])
    convert = np.array if name in TRACED else torch.tensor
    report = audit(circuit, 3, args=(convert(np.zeros(2)),))
    assert report.proved, report.reason
    values = np.array([float(circuit(convert(x * 1.0), convert(np.array([0.4, 1.1])))) for x in ROWS])
    assert report.negation != "even"
    for code, mask in enumerate(ROWS):
        if sign := report.sign(mask):
            np.testing.assert_allclose(values[np.arange(8) ^ code], sign * values, atol=1e-9)


@pytest.mark.parametrize("zero", [0, 0.0, False, np.zeros((), int), torch.zeros(()), qp.numpy.array(0.0)])
def test_a_zero_in_args_is_free(zero):
    @qp.qnode(DEVICE)
    def circuit(x, nested):
        qp.RY(PI * x[0], 0)
        qp.RY(nested["angles"][0], 0)
        return qp.expval(qp.X(0))

    report = audit(circuit, 1, args=({"angles": [zero]},))
    assert (report.proved, report.negation) == (True, "odd")
    assert list(report.dead_weights) == ["nested['angles'][0]"]


@pytest.mark.parametrize("weight", [torch.zeros(1, requires_grad=True), qp.numpy.zeros(1)])
@pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.no_grad, torch.inference_mode])
def test_a_trainable_value_outside_args_is_free(weight, mode):
    for angle in (lambda x: (weight * 2)[0] * x[0], lambda x: x[0] * weight[0], lambda x: (weight * x[:1])[0]):
        with mode():
            report = audit(with_extra(lambda x, w: qp.RY(angle(x), 0)), 3, args=([0.0],))  # noqa: B023
        assert not report.proved or report.negation == "none"


def test_weights_inside_an_object_are_not_assumed_fixed():
    @qp.qnode(DEVICE)
    def circuit(x, holder):
        qp.RY(holder.weight * x[0], 0)
        return qp.expval(qp.Z(0))

    assert "holder is neither" in audit(circuit, 1, args=(types.SimpleNamespace(weight=0.0),)).reason


def test_wire_labels_in_args_are_not_taken_for_weights():
    @qp.qnode(DEVICE)
    def circuit(x, wires):
        qp.RY(PI * x[0], wires)
        return qp.expval(qp.Z(0))

    report = audit(circuit, 1, args=(qp.wires.Wires([0]),))
    assert "wires is neither" in report.reason
    assert report.negation == "odd"


def test_a_tensor_is_made_from_a_named_tuple_of_bits():
    pair = collections.namedtuple("Pair", "first second")
    circuit = with_extra(lambda x, w: qp.RY(PI * torch.tensor(pair(x[0], x[1]), dtype=torch.float64)[0], 0))
    assert audit(circuit, 3, args=(torch.zeros(1),)).proved


def test_partial_binds_settings_and_weights():
    @qp.qnode(DEVICE)
    def circuit(x, depth, weights):
        for layer in range(depth):
            qp.RY(weights[layer] * x[0], 0)
        return qp.expval(qp.Z(0))

    report = audit(functools.partial(circuit, depth=1, weights=np.zeros(2)), 1)
    assert (report.proved, report.negation, report.dead_weights["weights"].tolist()) == (True, "none", [False, True])
    report = audit(circuit, 1, args=(1, np.zeros(2)))
    assert "functools.partial" in report.reason
    assert report.negation == "none"


def test_a_circuit_that_changes_between_calls_is_sampled():
    calls = itertools.count()
    assert not audit(with_extra(lambda x, w: turn(next(calls) % 3)), 3, args=(np.zeros(1),)).proved


@pytest.mark.parametrize(
    "measure",
    [
        lambda x: qp.expval(qp.dot([x[0]], [qp.Z(0)])),
        lambda x: qp.expval(qp.Hamiltonian([x[0], 1.0], [qp.Z(0), qp.X(0)])),
    ],
)
def test_other_measurements_are_sampled(measure):
    @qp.qnode(DEVICE)
    def circuit(x):
        qp.RY(PI * x[0], 0)
        return measure(x)

    report = audit(circuit, 1)
    assert (report.proved, report.negation) == (False, "none")


def test_an_identity_term_breaks_an_odd_symmetry():
    @qp.qnode(DEVICE)
    def circuit(x):
        qp.BasisState(x, [0])
        return qp.expval(qp.Z(0) + 0.5 * qp.I(0)), qp.expval(qp.Z(0) + qp.X(0)), qp.expval(qp.I(0))

    assert [(r.negation, r.proved) for r in audit(circuit, 1).outputs] == [(n, True) for n in ("none", "odd", "even")]


def test_transforms():
    @qp.transform
    def squared(tape):
        return [tape], lambda results: results[0] + results[0] ** 2

    def damped(target):
        return qp.noise.insert(target, qp.AmplitudeDamping, 0.3, position="end")

    args = (np.ones(1),)
    mixed = qp.device("default.mixed", wires=3)
    circuit = with_extra(lambda x, w: None, mixed)
    assert audit(qp.transforms.merge_rotations(circuit), 3, args=args).proved
    assert not audit(qp.transforms.merge_rotations(circuit, atol=2.0), 3, args=args).proved
    assert audit(squared(circuit), 3, args=args).sign([1, 0, 0]) is None
    for noisy in (damped(circuit), with_extra(lambda x, w: None, damped(mixed))):
        report = audit(noisy, 3, args=args)
        assert (report.proved, report.negation) == (False, "none")


def test_amplitude_damping_is_never_proved_through():
    report = audit(QNN(4, noise=Noise(amplitude_damping=0.2)))
    assert (report.proved, report.negation) == (False, "none")
    assert "AmplitudeDamping" in report.reason


def test_code_around_a_module_is_not_overlooked():
    class Shifted(QNN):
        def forward(self, x):
            return super().forward(x) + x[..., :1]

    hooked, patched = QNN(3), QNN(3)
    wrapped = QuantumModule(with_extra(lambda x, w: None), {"w": 1})
    for module in (hooked, wrapped):
        module.register_forward_hook(lambda _, inputs, output: output + inputs[0][..., :1])
    patched.forward = types.MethodType(lambda self, x: QNN.forward(self, x) + x[..., :1], patched)
    for model in (Shifted(3), hooked, patched, wrapped):
        report = audit(model, 3)
        assert (report.proved, report.negation) == (False, "none")


def test_no_class_is_patched_while_tracing():
    before = qp.BasisState.__init__
    seen = []

    def prepare(x, w):
        seen.append(qp.BasisState.__init__)
        qp.BasisState(x[:1], [5])

    report = audit(with_extra(prepare), 3, args=([0.0],))
    assert report.proved
    assert set(seen) == {before}


def test_a_basis_state_of_other_numbers_is_not_proved():
    assert not audit(with_extra(lambda x, w: qp.BasisState([x[0] + x[1]], [5])), 3, args=([0.0],)).proved


def test_a_circuit_too_wide_to_sample_is_refused_with_the_reason():
    @qp.qnode(DEVICE)
    def circuit(x):
        for k in np.flatnonzero(x == 0):
            qp.H(k)
        return qp.expval(qp.Z(0))

    with pytest.raises(MemoryError, match=r"(?s)with 40 qubits would need.*because it branches"):
        audit(circuit, 40)


@pytest.mark.parametrize(
    "is_real",
    [
        lambda x: isinstance(x, torch.Tensor),
        lambda x: torch.is_tensor(x),
        lambda x: isinstance(x[0], numbers.Real),
        lambda x: hasattr(x, "numpy"),
    ],
)
def test_a_rare_branch_behind_a_type_test_is_not_proved(is_real):
    circuit = with_extra(lambda x, w: turn(is_real(x) and x.sum() == 1))
    assert "tests the type" in audit(circuit, 40, args=(np.zeros(1),)).reason


def is_rare(x):
    return x.sum() == 1


SHARED_GENERATOR = np.random.default_rng(0)
RARE_BRANCHES = {
    "type": lambda x, w: turn(type(x) is np.ndarray and is_rare(x)),
    "a test that symbols pass": lambda x, w: turn(not isinstance(x, np.ndarray) and is_rare(x)),
    "dtype": lambda x, w: turn(x.dtype == bool and is_rare(x)),
    "bytes": lambda x, w: turn(x.itemsize == 1 and is_rare(x)),
    "interface": lambda x, w: turn(qp.math.get_interface(x) == "torch" and is_rare(x)),
    "a list": lambda x, w: turn(type(x) is list and sum(x) == 1),
    "chance in Python": lambda x, w: turn(random.random() < 1e-9),
    "chance in NumPy": lambda x, w: turn(SHARED_GENERATOR.standard_exponential() > 30),
    "chance in torch": lambda x, w: turn(torch.rand(()) < 0),
}


@pytest.mark.parametrize("name", RARE_BRANCHES)
def test_a_branch_that_no_replay_takes_is_not_proved(name):
    report = audit(with_extra(RARE_BRANCHES[name]), 40, args=(np.zeros(1),))
    assert not report.proved
    assert "type" in report.reason or "random" in report.reason


UNSIGNED = ("uint8", "uint16", "uint32", "uint64")
ARITHMETIC = {
    "sum": (lambda x: x[0] + x[1], ("bool",)),
    "spin": (lambda x: 1 - 2 * x[0], UNSIGNED),
    "difference": (lambda x: abs(x[0] - x[1]), ("bool", *UNSIGNED)),
    "large": (lambda x: 200 * x[0] + 100 * x[1], ("uint8", "int8")),
    "negation": (lambda x: 1 - x[0], ()),
    "product": (lambda x: x[0] * x[1], ()),
    "in floats": (lambda x: 1.0 * x[0] - 1.0 * x[1], ()),
}


@pytest.mark.parametrize("name", ARITHMETIC)
def test_a_proof_claims_only_the_types_that_its_arithmetic_fits(name):
    number, unsafe_types = ARITHMETIC[name]

    @qp.qnode(DEVICE)
    def circuit(x):
        qp.RX(PI / 4 * number(x), 0)
        return qp.expval(qp.Y(0))

    report = audit(circuit, 3)
    labels = ROWS[:, 0]
    assert (report.proved, report.unsafe_types) == (True, unsafe_types)
    assert ("other angles" in str(report)) == bool(unsafe_types)
    for dtype in ("bool", "uint8", "int8", "int64"):
        rows = ROWS.astype(dtype)
        if dtype in unsafe_types:
            with pytest.raises(TypeError, match="Convert x to floats"):
                report.ceiling(rows, labels)
        else:
            assert report.ceiling(rows, labels) == report.ceiling(1.0 * ROWS, labels)
            np.testing.assert_allclose([circuit(row) for row in rows], [circuit(1.0 * row) for row in ROWS])


def test_a_module_makes_floats_of_any_input_so_its_proof_covers_all():
    def circuit(w, inputs):
        qp.RX(PI * (inputs[0] + inputs[1]), 0)
        qp.RZ(w, 0)
        return qp.expval(qp.Z(0))

    module = QuantumModule(circuit, {"w": ()})
    report = audit(module, 2)
    assert (report.proved, report.negation, report.unsafe_types) == (True, "even", ())
    torch.testing.assert_close(module([True, True]), module([False, False]))


@pytest.mark.parametrize(("bias", "negation"), [(None, "even"), (0.3, "none")])
def test_a_qnode_of_our_own_template_is_proved(bias, negation):
    @qp.qnode(DEVICE)
    def circuit(x, w):
        StarCircuit(x, w, bias, wires=range(4))
        return qp.expval(qp.Z(0))

    report = audit(circuit, 3, args=(np.zeros((2, 3)),))
    assert report.proved
    assert report.negation == negation


def test_our_template_is_not_trusted_where_its_angles_change_between_calls():
    calls = itertools.count()

    @qp.qnode(DEVICE)
    def circuit(x, w):
        StarCircuit(x, w + next(calls), wires=range(4))
        return qp.expval(qp.Z(0))

    assert not audit(circuit, 3, args=(np.zeros((2, 3)),)).proved
