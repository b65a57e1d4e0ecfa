"""What tests compare with and feed in. None of it shares code with the package."""

import gzip
import math
import struct
from contextlib import contextmanager

import pennylane as qp
import torch

PAULI = {"X": qp.X, "Y": qp.Y, "Z": qp.Z}


@contextmanager
def float64():
    """default.mixed rounds its gates to torch's default dtype."""
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


def channels(noise, per, wires):
    for wire in wires if noise and noise.per == per else ():
        qp.DepolarizingChannel(noise.depolarizing, wire)
        qp.BitFlip(noise.bit_flip, wire)
        qp.PhaseFlip(noise.dephasing, wire)
        qp.AmplitudeDamping(noise.amplitude_damping, wire)


def paper_gates(x, weights, layers, bias=None, noise=None):
    width = weights.shape[-1]
    for k in range(width):
        qp.RY(math.pi * x[..., k], k + 1)
    qp.X(0)
    qp.H(0)
    for index, layer in enumerate(layers.split("-")):
        for k in range(width):
            getattr(qp, f"Ising{layer}")(weights[index, k], [0, k + 1])
            channels(noise, "gate", [0, k + 1])
        channels(noise, "layer", range(width + 1))
    if bias is not None:
        qp.RZ(bias, 0)
    qp.H(0)


def reference(qnn, x, basis=None, noise=None):
    """What `qnn(x)`, or with a basis `qnn.features(x, basis)`, must give."""

    @qp.qnode(qp.device("default.mixed" if noise else "default.qubit"), diff_method="backprop")
    def circuit(output):
        bias = None if qnn.bias is None else qnn.bias[output].double()
        paper_gates(x.double(), qnn.weights[output].double(), qnn.layers, bias, noise)
        wires = range(1, qnn.in_features + 1) if basis else [0]
        return [qp.expval(PAULI[basis or qnn.readout](wire)) for wire in wires]

    with float64():
        values = torch.stack([torch.stack(circuit(output), -1) for output in range(qnn.out_features)], -2)
    return (values if basis else values.squeeze(-1)) * (1 - 2 * noise.readout if noise else 1)


def derivatives(value, inputs, order=2):
    """The value, its gradient along a fixed random direction, and a Hessian-vector product."""
    generator = torch.Generator().manual_seed(1)
    found = [value.detach()]
    current = [value]
    for step in range(order):
        total = sum((v * torch.randn(v.shape, generator=generator, dtype=torch.float64)).sum() for v in current)
        total = total + 0 * sum((tensor**3).sum() for tensor in inputs)
        current = torch.autograd.grad(total, inputs, create_graph=step < order - 1)
        found += [grad.detach() for grad in current]
    return found


def assert_same(ours, theirs, inputs, order=2, atol=1e-10):
    pairs = zip(derivatives(ours, inputs, order), derivatives(theirs, inputs, order), strict=True)
    for mine, expected in pairs:
        torch.testing.assert_close(mine, expected, atol=atol, rtol=0, check_dtype=False)


def write_idx(folder, packed=False):
    """A small data set in MNIST's files, where class c has a bright row 2c + 3."""
    labels = (torch.arange(200) % 10).byte()
    images = torch.randint(140, (200, 28, 28), dtype=torch.uint8)
    images[torch.arange(200), 2 * labels.long() + 3] = 255
    folder.mkdir(parents=True, exist_ok=True)
    for split in ("train", "t10k"):
        for name, array in (("images-idx3", images), ("labels-idx1", labels)):
            content = struct.pack(f">{array.ndim + 1}i", 2048 + array.ndim, *array.shape) + array.numpy().tobytes()
            file = folder / f"{split}-{name}-ubyte{'.gz' * packed}"
            file.write_bytes(gzip.compress(content) if packed else content)
    return images, labels
