"""A training step, forward plus backward, of a circuit from `circuits` through each interface and peer."""

import importlib.util

import numpy as np
import pennylane as qp
import scipy.sparse
import torch

from pl_negsym import QuantumModule
from tests.benchmarks.circuits import fidelity_kernel
from tests.benchmarks.harness import seconds

HAS_JAX = importlib.util.find_spec("jax") is not None
_MOST_BACKPROP_AMPLITUDES = 2**17  # past this, default.qubit's kept states take gigabytes, and lightning is faster


def module_step(family, n, rows):
    circuit, features, shape = family(n)
    module, x = QuantumModule(circuit, {"weights": shape}, wires=n, broadcast=True), torch.rand(rows, features)
    return lambda: module(x).sum().backward()


@qp.transform
def _with_sparse_projector(tape):
    """For the projector on all zeros, of which lightning would build the dense matrix."""
    wires = tape.measurements[0].wires
    matrix = scipy.sparse.csr_matrix(([1.0], ([0], [0])), shape=[2 ** len(wires)] * 2)
    return [tape.copy(measurements=[qp.expval(qp.SparseHamiltonian(matrix, wires))])], lambda results: results[0]


def qnode_step(family, n, rows, device, **options):
    circuit, features, shape = family(n)
    qnode, weights = qp.QNode(circuit, device, **options), torch.rand(shape, requires_grad=True)
    if device.name == "lightning.qubit" and family is fidelity_kernel:
        qnode = _with_sparse_projector(qnode)
    x = torch.rand((rows, features) if rows > 1 else features)

    def step():
        result = qnode(x, weights)
        (torch.stack(result) if isinstance(result, list) else result).sum().backward()

    return step


def step_seconds(step):
    """The median time after a first call. If that takes seconds, it counts itself, with whatever it prepares."""
    first = seconds(step, 0, 1, warm=False)
    return first if first > 2.5 else seconds(step, 0.1, 1, warm=False)


def lightning_seconds(family, n, rows):
    """It runs a batch row by row, so we time a few rows, and scale: eight from 12 wires, and one from 20."""
    timed = min(rows, 1 if n >= 20 else 8 if n >= 12 else rows)
    device = qp.device("lightning.qubit", wires=n, c_dtype=np.complex64)
    step = qnode_step(family, n, timed, device, diff_method="adjoint", device_vjp=_measures_many(family))
    return step_seconds(step) * rows / timed


def _inputs(family, n):
    _, features, shape = family(n)
    return torch.rand(features), torch.rand(shape)


def _measures_many(family):
    """Then a vector-Jacobian product on the device saves lightning an adjoint pass for each."""
    return len(qp.tape.make_qscript(family(4)[0])(*_inputs(family, 4)).measurements) > 1


def faster_peer(family, n, rows):
    """The time and the name of the faster of lightning.qubit and default.qubit."""
    times = {"lightning.qubit": lightning_seconds(family, n, rows)}
    if rows << n <= _MOST_BACKPROP_AMPLITUDES:
        times["default.qubit"] = step_seconds(qnode_step(family, n, rows, qp.device("default.qubit")))
    name = min(times, key=times.get)
    return times[name], name


def jax_step(family, n, rows, device="default.qubit"):
    """Under `jax.jit`, in float32. The first call compiles it."""
    import jax

    circuit, features, shape = family(n)
    qnode = qp.QNode(circuit, qp.device(device, wires=n), interface="jax")
    x, weights = (jax.numpy.array(torch.rand(own).numpy()) for own in ((rows, features), shape))
    compiled = jax.jit(jax.value_and_grad(lambda weights, x: jax.numpy.array(qnode(x, weights)).sum()))
    return lambda: compiled(weights, x)[1].block_until_ready()
