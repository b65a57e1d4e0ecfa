"""The paper's circuit on other simulators, each at the best settings that we found for it."""

import importlib.util

import numpy as np
import pennylane as qp
import torch

from tests.oracles import paper_gates

HAS_TENSORCIRCUIT = all(map(importlib.util.find_spec, ("tensorcircuit", "jax")))
_TENSORCIRCUIT_GATES = {name: name.lower() for name in ("RX", "RY", "RZ", "CRY", "CNOT")}
_TENSORCIRCUIT_GATES |= {"IsingXX": "rxx", "IsingZZ": "rzz"}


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


def _tensorcircuit():
    """On JAX, contracting in cotengra's order."""
    import cotengra
    import tensorcircuit as tc

    backend = tc.set_backend("jax")
    search = cotengra.ReusableHyperOptimizer(methods=["greedy"], optlib="random", max_repeats=64, parallel=False)
    tc.set_contractor("custom", optimizer=search, preprocessing=True)
    return tc, backend


def tensorcircuit_light_cone_step(family, n, rows):
    """One Z of a circuit from `circuits`. It gets only the gates that can reach that wire."""
    tc, backend = _tensorcircuit()
    circuit, features, shape = family(n)
    # Each angle is its own place among the features and the weights.
    places = np.arange(features + np.prod(shape), dtype=float)
    tape = qp.tape.make_qscript(circuit)(places[:features], places[features:].reshape(shape))
    (tape,), _ = qp.devices.preprocess.decompose(tape, lambda op: op.name in _TENSORCIRCUIT_GATES)
    (measured,) = tape.measurements[0].wires
    reached, cone = [measured], []
    for op in reversed(tape.operations):
        if any(wire in reached for wire in op.wires):
            reached += [wire for wire in op.wires if wire not in reached]
            cone.insert(0, op)

    def readout(weights, row):
        angles, own = backend.concat([row, weights]), tc.Circuit(len(reached))
        for op in cone:
            theta = {"theta": angles[int(op.data[0])]} if op.data else {}
            getattr(own, _TENSORCIRCUIT_GATES[op.name])(*map(reached.index, op.wires), **theta)
        return backend.real(own.expectation_ps(z=[0], reuse=False))

    compiled = backend.jit(backend.vectorized_value_and_grad(readout, argnums=0, vectorized_argnums=1))
    inputs = [backend.convert_to_tensor(t.numpy()) for t in (torch.rand(shape).flatten(), torch.rand(rows, features))]
    return lambda: compiled(*inputs)[1].block_until_ready()


def tensorcircuit_step(x, layers):
    """Jitted and vectorised; `None` without the extra `bench`."""
    if not HAS_TENSORCIRCUIT:
        return None
    (tc, backend), width = _tensorcircuit(), x.shape[-1]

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
