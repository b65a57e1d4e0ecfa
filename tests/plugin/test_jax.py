"""JAX's transformations through our engines."""

import numpy as np
import pennylane as qp
import pytest

jax = pytest.importorskip("jax")
pytestmark = pytest.mark.filterwarnings("ignore:jax.core:DeprecationWarning")  # from PennyLane

X, WEIGHTS = np.random.default_rng(0).normal(size=(2, 2, 3))
TRANSFORMATIONS = {
    "jit": lambda f: jax.jit(f),
    "grad": lambda f: jax.grad(lambda w, x: f(w, x).sum(), (0, 1)),
    "jit of grad": lambda f: jax.jit(jax.value_and_grad(lambda w, x: f(w, x).sum())),
    "vmap": lambda f: jax.vmap(jax.grad(f), (None, 0)),
    "forward mode": lambda f: jax.jacfwd(f),
    "hessian": lambda f: jax.hessian(lambda w, x: f(w, x[0])),
}


def circuit(weights, x):
    qp.AngleEmbedding(x, range(x.shape[-1]))
    qp.BasicEntanglerLayers(weights, range(x.shape[-1]), rotation=qp.RY)
    return qp.expval(qp.Z(0))


@pytest.mark.parametrize("name", TRANSFORMATIONS)
def test_it_agrees_with_default_qubit(name):
    with jax.enable_x64():
        ours, theirs = (
            TRANSFORMATIONS[name](qp.QNode(circuit, qp.device(device)))(*map(jax.numpy.array, (WEIGHTS, X)))
            for device in ("negsym.qubit", "default.qubit")
        )
        for mine, expected in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
            np.testing.assert_allclose(mine, expected, atol=1e-10)


def test_a_gradient_at_100_wires_in_float32():
    weights = np.full((2, 100), 0.1)
    x = np.full(100, 0.1)
    qnode = qp.QNode(circuit, qp.device("negsym.qubit"))
    gradient = jax.jit(jax.grad(qnode))(jax.numpy.array(weights), jax.numpy.array(x))
    assert gradient.dtype == np.float32
    np.testing.assert_allclose(gradient, qp.grad(qnode)(qp.numpy.array(weights), x), atol=1e-4)
