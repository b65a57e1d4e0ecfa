"""Common circuits. Each is a function of the width that gives `(circuit(x, weights), features, weight shape)`.

Each measures what it does in PennyLane's demos: one Z, every Z, a sum, or a projector.
"""

import itertools
import math

import pennylane as qp

DEPTH = 3


def _z(wire=0):
    return qp.expval(qp.Z(wire))


def _every_z(n):
    return [_z(wire) for wire in range(n)]


def strongly_entangling(n):
    def circuit(x, weights):
        qp.AngleEmbedding(x, range(n))
        qp.StronglyEntanglingLayers(weights, range(n))
        return _every_z(n)

    return circuit, n, (DEPTH, n, 3)


def basic_entangler(n):
    def circuit(x, weights):
        qp.AngleEmbedding(x, range(n), rotation="Y")
        qp.BasicEntanglerLayers(weights, range(n))
        return _every_z(n)

    return circuit, n, (2 * DEPTH, n)


def two_design(n):
    def circuit(x, weights):
        qp.AngleEmbedding(x, range(n), rotation="Y")
        qp.SimplifiedTwoDesign(weights[:n], weights[n:].reshape(DEPTH, n - 1, 2), range(n))
        return _every_z(n)

    return circuit, n, (n + DEPTH * (n - 1) * 2,)


def random_layers(n):
    def circuit(x, weights):
        qp.AngleEmbedding(x, range(n))
        qp.RandomLayers(weights, range(n), seed=1)
        return _every_z(n)

    return circuit, n, (DEPTH, 2 * n)


def iqp(n):
    def circuit(x, weights):
        qp.IQPEmbedding(x, range(n))
        qp.StronglyEntanglingLayers(weights, range(n))
        return _z()

    return circuit, n, (2, n, 3)


def amplitude(n):
    def circuit(x, weights):
        qp.AmplitudeEmbedding(x, range(n), normalize=True)
        qp.StronglyEntanglingLayers(weights, range(n))
        return _z()

    return circuit, 2**n, (DEPTH, n, 3)


def qaoa(n):
    def circuit(x, weights):
        qp.QAOAEmbedding(x, weights, range(n))
        return _every_z(n)

    return circuit, n, (DEPTH, 2 * n)


def reuploading(n):
    def circuit(x, weights):
        for layer in weights:
            qp.AngleEmbedding(x, range(n))
            qp.StronglyEntanglingLayers(layer, range(n))
        return _z()

    return circuit, n, (DEPTH, 1, n, 3)


def fidelity_kernel(n):
    def feature_map(x, weights):
        qp.AngleEmbedding(x, range(n))
        qp.BasicEntanglerLayers(weights, range(n), rotation=qp.RY)
        qp.AngleEmbedding(x, range(n), rotation="Z")

    def circuit(x, weights):
        feature_map(x[..., :n], weights)
        qp.adjoint(feature_map)(x[..., n:], weights)
        return qp.expval(qp.Projector([0] * n, range(n)))

    return circuit, 2 * n, (2, n)


def qcnn(n):
    """Each level convolves neighbours with shared weights, and pools every second wire into the one before it."""

    def circuit(x, weights):
        qp.AngleEmbedding(x, range(n), rotation="Y")
        wires = list(range(n))
        for level in weights:
            angles = list(level)
            for pair in (*zip(wires[::2], wires[1::2], strict=False), *zip(wires[1::2], wires[2::2], strict=False)):
                qp.RY(angles[0], pair[0])
                qp.RX(angles[1], pair[1])
                qp.IsingZZ(angles[2], pair)
                qp.IsingXX(angles[3], pair)
            for kept, pooled in zip(wires[::2], wires[1::2], strict=False):
                qp.CRY(angles[4], [pooled, kept])
            wires = wires[::2]
        return _z()

    return circuit, n, (math.ceil(math.log2(n)), 5)


def ring(n):
    def circuit(x, weights):
        for wire in range(n):
            qp.RY(x[..., wire], wire)
        for layer in weights:
            for wire, angles in enumerate(layer):
                qp.Rot(*angles, wires=wire)
            for wire in range(n):
                qp.CNOT([wire, (wire + 1) % n])
        return _every_z(n)

    return circuit, n, (DEPTH, n, 3)


def ising_with_reuploading(n):
    def circuit(x, weights):
        for layer in weights:
            for wire in range(n):
                qp.RX(x[..., wire], wire)
                qp.RY(layer[wire, 0], wire)
            for wire in range(n):
                qp.IsingZZ(layer[wire, 1], [wire, (wire + 1) % n])
        return qp.expval(qp.sum(*(qp.Z(a) @ qp.Z(b) for a, b in itertools.pairwise(range(n)))))

    return circuit, n, (DEPTH, n, 2)


ON_TEMPLATES = [
    strongly_entangling, basic_entangler, two_design, random_layers, iqp, amplitude, qaoa, reuploading, fidelity_kernel
]  # fmt: skip
GATE_BY_GATE = [qcnn, ring, ising_with_reuploading]


def _block(weights, wires):
    qp.RY(weights[0], wires[0])
    qp.RY(weights[1], wires[1])
    qp.CNOT(wires)


def _tree(template, n, measured):
    def circuit(x, weights):
        qp.AngleEmbedding(x, range(n))
        template(range(n), 2, _block, 2, weights)
        return _z(measured)

    return circuit, n, (template.get_n_blocks(range(n), 2), 2)


def ttn(n):
    return _tree(qp.TTN, n, n - 1)


def mera_top_wire(n):
    """Every gate is in this wire's light cone."""
    return _tree(qp.MERA, n, 1)


def mera_last_wire(n):
    """Few gates are in this one's."""
    return _tree(qp.MERA, n, n - 1)


def _shallow(template, depth, n):
    def circuit(x, weights):
        qp.AngleEmbedding(x, range(n), rotation="Y")
        template(weights, range(n))
        return _z()

    return circuit, n, template.shape(depth, n)


def three_basic_entangler_layers(n):
    return _shallow(qp.BasicEntanglerLayers, 3, n)


def two_strongly_entangling_layers(n):
    return _shallow(qp.StronglyEntanglingLayers, 2, n)


WIDE = [
    (ttn, 256), (mera_last_wire, 256), (mera_top_wire, 32), (mera_top_wire, 256), (qcnn, 32), (qcnn, 64),
    (three_basic_entangler_layers, 64), (two_strongly_entangling_layers, 64),
]  # fmt: skip

TITLES = {
    strongly_entangling: "`StronglyEntanglingLayers`",
    basic_entangler: "`BasicEntanglerLayers`",
    two_design: "`SimplifiedTwoDesign`",
    random_layers: "`RandomLayers`",
    iqp: "`IQPEmbedding`",
    amplitude: "`AmplitudeEmbedding`",
    qaoa: "`QAOAEmbedding`",
    reuploading: "Re-uploading",
    fidelity_kernel: "A fidelity kernel",
    qcnn: "A QCNN, gate by gate",
    ring: "A ring, gate by gate",
    ising_with_reuploading: "An Ising ring, gate by gate",
    ttn: "`TTN`",
    mera_last_wire: "`MERA`'s last wire",
    mera_top_wire: "`MERA`'s top wire",
    three_basic_entangler_layers: "Three `BasicEntanglerLayers`",
    two_strongly_entangling_layers: "Two `StronglyEntanglingLayers`",
}
