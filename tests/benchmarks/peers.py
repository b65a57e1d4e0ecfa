"""The paper's circuit on other simulators, each at the best settings that we found for it."""

import importlib.util

import numpy as np
import pennylane as qp
import torch

from tests.oracles import paper_gates


def alternating(depth):
    return "-".join((["XX", "ZZ"] * depth)[:depth])


def bits(rows, width):
    return torch.rand(rows, width).round()


def lightning(width):
    return qp.device("lightning.qubit", wires=width + 1, c_dtype=np.complex64)


def gate_level(device, layers, *, features=False, noise=None, **options):
    """A plain QNode of `(x, weights)`."""

    @qp.qnode(device, **options)
    def circuit(x, weights):
        paper_gates(x, weights, layers, noise=noise)
        return [qp.expval(qp.Z(wire)) for wire in (range(1, x.shape[-1] + 1) if features else [0])]

    return circuit


def step(circuit, x, layers):
    """Forward plus backward through a QNode."""
    weights = (torch.randn(layers.count("-") + 1, x.shape[-1]) / x.shape[-1] ** 0.5).requires_grad_()
    return lambda: torch.stack(circuit(x, weights)).sum().backward()


def lightning_step(x, layers, *, features=False):
    """With 16 observables, a vector-Jacobian product on the device saves lightning 16 adjoint passes."""
    options = {"diff_method": "adjoint", "device_vjp": features}
    return step(gate_level(lightning(x.shape[-1]), layers, features=features, **options), x, layers)


def tensorcircuit_step(x, layers):
    """Jitted, vectorised and contracted in cotengra's order; `None` without the extra `bench`."""
    if not all(map(importlib.util.find_spec, ("tensorcircuit", "cotengra", "jax"))):
        return None
    import cotengra
    import tensorcircuit as tc

    backend, width = tc.set_backend("jax"), x.shape[-1]
    search = cotengra.ReusableHyperOptimizer(methods=["greedy"], optlib="random", max_repeats=64, parallel=False)
    tc.set_contractor("custom", optimizer=search, preprocessing=True)

    def readout(weights, row):
        circuit = tc.Circuit(width + 1)
        for k in range(width):
            circuit.ry(k + 1, theta=np.pi * row[k])
        circuit.x(0)
        circuit.h(0)
        for index, layer in enumerate(layers.split("-")):
            for k in range(width):
                getattr(circuit, f"r{layer.lower()}")(0, k + 1, theta=weights[index, k])
        circuit.h(0)
        return backend.real(circuit.expectation_ps(z=[0], reuse=False))

    compiled = backend.jit(backend.vectorized_value_and_grad(readout, argnums=0, vectorized_argnums=1))
    inputs = [backend.convert_to_tensor(t.numpy()) for t in (torch.randn(layers.count("-") + 1, width), x)]
    return lambda: compiled(*inputs)[1].block_until_ready()
