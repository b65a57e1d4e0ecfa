"""One property: whatever the circuit and the QNode's options, our device gives what PennyLane's own give."""

import importlib.util

import numpy as np
import pennylane as qp
import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tests.oracles import float64
from tests.plugin.any_circuit import N_WEIGHTS, AnyCircuit

INTERFACES = ["numpy", "torch", "torch", "autograd", *(["jax"] if importlib.util.find_spec("jax") else [])]
OPTIONS = [
    {},
    {},
    {"diff_method": "backprop"},
    {"diff_method": "adjoint"},
    {"diff_method": "parameter-shift"},
    {"diff_method": "parameter-shift", "gradient_kwargs": {"broadcast": False}, "max_diff": 2},
    {"diff_method": "finite-diff", "gradient_kwargs": {"h": 1e-5, "approx_order": 2, "strategy": "center"}},
    {"device_vjp": True},
    {"cache": True, "cachesize": 5, "grad_on_execution": False},
    {"mcm_method": "deferred", "postselect_mode": "fill-shots"},
]


@qp.transform
def as_matrices(tape, is_noisy):
    """default.mixed decomposes some gates by routes that lose a wire."""
    gates = [qp.QubitUnitary(op.matrix(), op.wires) if is_noisy and op.has_matrix else op for op in tape.operations]
    return [tape.copy(operations=gates)], lambda results: results[0]


def weighted_sum(results):
    """One real number that every entry of every result counts in."""
    total = 0
    for result in results:
        flat = qp.math.reshape(result, (-1,))
        weights = qp.math.convert_like(np.cos(1.0 + np.arange(flat.shape[0])), flat)
        total = total + qp.math.sum(weights * qp.math.real(flat * (1 + 0.5j)))
    return total


def values_and_gradient(qnode, interface, x, weights):
    if interface == "numpy":
        return qnode(x, weights), None
    if interface == "torch":
        weights = torch.tensor(weights, requires_grad=True)
        results = qnode(torch.tensor(x), weights)
        (gradient,) = torch.autograd.grad(weighted_sum(results) + 0 * weights.sum(), weights)
        return [result.detach().resolve_conj() for result in results], gradient
    if interface == "autograd":
        weights = qp.numpy.array(weights)
        return qnode(x, weights), qp.grad(lambda w: weighted_sum(qnode(x, w)))(weights)
    import jax

    with jax.enable_x64():
        weights = jax.numpy.array(weights)
        return qnode(x, weights), jax.grad(lambda w: weighted_sum(qnode(x, w)))(weights)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::numpy.exceptions.ComplexWarning")  # PennyLane's own
@settings(max_examples=200, phases=[Phase.generate])
@given(
    seed=st.integers(0, 2**31),
    noisy=st.booleans(),
    batched=st.booleans(),
    named_wires=st.booleans(),
    interface=st.sampled_from(INTERFACES),
    options=st.sampled_from(OPTIONS),
)
def test_any_circuit(seed, noisy, batched, named_wires, interface, options):
    circuit = AnyCircuit(seed, noisy=noisy, gates=3 if interface == "jax" else 8)
    rng = np.random.default_rng(seed)
    by_transform = options.get("diff_method") in ("parameter-shift", "finite-diff")
    measurements = circuit.measurements(real_only=by_transform)
    x = rng.normal(size=(2,) if batched else ())
    weights = rng.normal(size=N_WEIGHTS)
    wires = [*circuit.wires[::-1], "idle"] if named_wires else None

    def function(x, weights):
        circuit(x, weights)
        return [measure() for measure in measurements]

    def on(name):
        return values_and_gradient(qp.QNode(function, qp.device(name, wires), **options), interface, x, weights)

    theirs_name = "default.mixed" if noisy else "default.qubit"
    try:
        ours = on("negsym.qubit")
    except (TypeError, ValueError) as error:
        # PennyLane's own gradient transforms fail on some batches, on any device.
        assert by_transform
        with pytest.raises(type(error)):
            on(theirs_name)
        return
    with float64():
        # One row at a time, and in torch: PennyLane's own batches and interfaces have gaps.
        oracle = as_matrices(qp.QNode(function, qp.device(theirs_name, wires)), noisy)

        def by_rows(x, weights):
            rows = [oracle(row, weights) for row in x.reshape(-1)]
            return [torch.stack(result) if batched else result[0] for result in zip(*rows, strict=True)]

        theirs = values_and_gradient(by_rows, "torch", x, weights)
    for mine, expected in zip(ours[0], theirs[0], strict=True):
        assert np.shape(mine) == expected.shape
        np.testing.assert_allclose(mine, expected, atol=1e-10)
    # default.mixed has no gradient where a probability is zero. test_derivatives.py covers that case.
    if interface != "numpy" and not (noisy and theirs[1].isnan().any()):
        np.testing.assert_allclose(ours[1], theirs[1], atol=1e-7 if "finite-diff" in options.values() else 1e-10)
