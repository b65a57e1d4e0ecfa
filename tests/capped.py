"""Each size limit, tried in a process whose memory is capped at the limit. Linux only.

`python -m tests.capped NAME` grows a job until it is refused, and prints the largest size that ran and its peak.
"""

import json
import re
import resource
import sys
from pathlib import Path

import pennylane as qp
import torch

from pl_negsym import QNN, BornMachine, Noise, audit, fit
from pl_negsym.bayes import BayesianNetwork, BinaryMLP
from pl_negsym.engines.limits import SizeError, memory_limit
from tests.benchmarks import peers


def train(call, width, rows=4):
    for x in (peers.bits(rows, width), torch.rand(rows, width)):
        call(x).sum().backward()


def on_device(circuit, width):
    weights = torch.rand(width, requires_grad=True)
    qp.QNode(circuit, qp.device("negsym.qubit", max_state_wires=0))(weights).sum().backward()


def star_layers(depth):
    def circuit(weights):
        qp.RY(weights[0], 0)
        for layer in range(depth):
            for wire in range(1, 100):
                (qp.IsingXX, qp.IsingZZ)[layer % 2](weights[wire], [0, wire])
        return qp.expval(qp.Y(0) + qp.X(1) + qp.Y(2) + qp.Z(3))

    on_device(circuit, 100)


def chain_layers(depth, measured=1):
    def circuit(weights):
        for _ in range(depth):
            qp.AngleEmbedding(weights, range(100))
            for wire in range(99):
                qp.CNOT([wire, wire + 1])
        return qp.probs(range(measured))

    on_device(circuit, 100)


def born_depth(depth):
    born = BornMachine(1000, depth)
    born.log_prob(born.sample(4)).sum().backward()


def binary_step(millions):
    model = BayesianNetwork(BinaryMLP([1000, int(1000 * millions), 2]), n_examples=8)
    fit(model, (torch.rand(8, 1000), torch.rand(8, 2)), epochs=2, progress=False)


def completions(rows):
    born, bits = BornMachine(100, 4), torch.zeros(rows, 100)
    born.log_prob(bits, known=torch.arange(100) < 50).sum().backward()
    born.sample(given=bits, known=torch.arange(100) < 50)


def noisy_born_depth(depth):
    born = BornMachine(1000, depth, noise=Noise(depolarizing=1e-3))
    born.log_prob(born.sample(32)).sum().backward()


def state_vector(backend):
    return lambda width: QNN(width, layers="ZZ", backend=backend)(torch.rand(width)).backward()


# What each limit is, the sizes to try in turn, and the job.
LIMITS = {
    "layers": ("`QNN` layers at 784 inputs", range(1, 99), lambda n: train(QNN(784, 1, peers.alternating(n)), 784)),
    "features": (
        "`QNN` layers at 784 inputs, for `features`",
        range(1, 99),
        lambda n: train(QNN(784, 1, peers.alternating(n)).features, 784),
    ),
    "noise": (
        "`QNN` layers at 784 inputs, with noise after each layer",
        range(1, 99),
        lambda n: train(QNN(784, 1, peers.alternating(n), noise=Noise(amplitude_damping=0.1, per="layer")), 784),
    ),
    "gate-noise": (
        "`QNN` layers at 784 inputs, with noise after each gate",
        range(1, 99),
        lambda n: train(QNN(784, 1, peers.alternating(n), noise=Noise(depolarizing=1e-4)), 784),
    ),
    "noisy-depth": ("Noisy `BornMachine` depth at 1,000 qubits", range(1, 99), noisy_born_depth),
    "circuits": (
        "XX-ZZ circuits of 784 inputs, in powers of 2",
        [2**k for k in range(30)],
        lambda n: train(QNN(784, n), 784),
    ),
    "narrow": ("`QNN` inputs at 30 layers", range(12, 99), lambda n: train(QNN(n, 1, peers.alternating(30)), n, 1)),
    "lightning": ("`QNN` inputs on lightning.qubit", range(12, 99), state_vector("lightning.qubit")),
    "default": ("`QNN` inputs on default.qubit, with backprop", range(12, 99), state_vector("default.qubit")),
    "mixed": ("`QNN` inputs on default.mixed, with backprop", range(4, 99), state_vector("default.mixed")),
    "star": ("Layers of a gate-level star of 100 wires", range(1, 99), star_layers),
    "chain": ("CNOT layers of a gate-level chain of 100 wires, for its first wire", range(1, 99), chain_layers),
    "probs": ("Wires in `probs`, on such a chain of 2 layers", range(8, 99), lambda n: chain_layers(2, n)),
    "table": ("`BornMachine` qubits for `probs`", range(16, 99), lambda n: BornMachine(n, 2).probs()[0].backward()),
    "depth": ("`BornMachine` depth at 1,000 qubits", range(1, 99), born_depth),
    "weights": (
        "Millions of binary weights in a Bayesian network, in powers of 2",
        [2**k / 8 for k in range(30)],
        binary_step,
    ),
    "given": ("Strings of 100 bits to complete at depth 4, in powers of 2", [2**k for k in range(6, 30)], completions),
    "audit": ("Inputs in an `audit` of XX-ZZ, in powers of 2", [2**k for k in range(8, 30)], lambda n: audit(QNN(n))),
}


def status(name):
    return 1024 * int(re.search(rf"{name}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def grow(name):
    _, sizes, job = LIMITS[name]
    resource.setrlimit(resource.RLIMIT_DATA, (resource.RLIM_INFINITY,) * 2)
    job(sizes[0])  # the imports and thread pools of a first call are no part of the job
    before, largest = status("VmRSS"), None
    resource.setrlimit(resource.RLIMIT_DATA, (status("VmData") + memory_limit(), resource.RLIM_INFINITY))
    for size in sizes:
        try:
            job(size)
        except (SizeError, qp.exceptions.DeviceError):
            return {"largest": largest, "peak": status("VmHWM") - before}
        largest = size
    raise AssertionError("nothing was refused")


if __name__ == "__main__":
    for limit in sys.argv[1:]:
        print(json.dumps({"name": limit, **grow(limit)}), flush=True)
