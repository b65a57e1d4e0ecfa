"""Random circuits of any shape, with any measurements, as functions of `(x, weights)`."""

import random

import numpy as np
import pennylane as qp
from scipy.stats import unitary_group

LABELLINGS = [[0, 1, 2, 3, 4], [0, 1, 2, 3, 4], [1, 3, 4, 7, 9], ["a", 0, "q", -2, 1]]


def _unitary(size):
    return lambda wires: qp.QubitUnitary(unitary_group.rvs(size, random_state=size), wires)


# For each number of wires: the number of angles, and the gate.
GATES = {
    1: [(0, qp.H), (0, qp.X), (0, qp.Y), (0, qp.S), (0, qp.SX), (0, qp.adjoint(qp.T)), (0, qp.I), (0, _unitary(2)),
        (1, qp.RX), (1, qp.RY), (1, qp.RZ), (1, qp.PhaseShift), (1, qp.adjoint(qp.RY)), (2, qp.U2), (3, qp.Rot),
        (3, qp.U3), (1, lambda a, wires: qp.pow(qp.RX(a, wires), 2)), (1, lambda a, wires: qp.GlobalPhase(a, wires))],
    2: [(0, qp.CNOT), (0, qp.CZ), (0, qp.CY), (0, qp.CH), (0, qp.SWAP), (0, qp.ISWAP), (0, qp.ECR), (0, _unitary(4)),
        (1, qp.CRX), (1, qp.CRY), (1, qp.CRZ), (1, qp.IsingXX), (1, qp.IsingYY), (1, qp.IsingZZ), (1, qp.IsingXY),
        (1, qp.ControlledPhaseShift), (1, qp.SingleExcitation), (1, qp.PSWAP), (3, qp.CRot), (0, qp.QFT),
        (1, lambda a, wires: qp.PauliRot(a, "YX", wires)),
        (1, lambda a, wires: qp.ctrl(qp.RY(a, wires[1]), wires[0], control_values=[0]))],
    3: [(0, qp.Toffoli), (0, qp.CSWAP), (0, qp.CCZ), (1, qp.MultiRZ), (0, _unitary(8)),
        (1, lambda a, wires: qp.PauliRot(a, "XIY", wires)),
        (1, lambda a, wires: qp.ctrl(qp.RX(a, wires[2]), wires[:2], control_values=[1, 0])),
        (3, lambda *a, wires: qp.BasicEntanglerLayers(qp.math.stack(a)[None], wires))],
}  # fmt: skip
CHANNELS = [qp.DepolarizingChannel, qp.BitFlip, qp.PhaseFlip, qp.AmplitudeDamping, qp.PhaseDamping]
N_WEIGHTS = 6


class AnyCircuit:
    """A random circuit on three wires. Some wires appear only in measurements, and some measurements name none."""

    def __init__(self, seed, *, noisy=False, gates=8):
        self.random = rng = random.Random(seed)
        self.noisy = noisy
        labels = rng.choice(LABELLINGS)
        n_labels = rng.randint(3, 4 if noisy else 5)
        self.wires = rng.sample(labels[:n_labels], k=3)
        used = self.wires[: rng.randint(1, 3)]
        self.steps = [(qp.RY, "x", [rng.choice(used)]), (qp.RX, [0], [rng.choice(used)])]
        for _ in range(rng.randint(0, gates)):
            wires = rng.sample(used, rng.randint(1, len(used)))
            count, gate = rng.choice(GATES[len(wires)])
            self.steps.append((gate, rng.choices(range(N_WEIGHTS), k=count), wires))
            if noisy and rng.random() < 0.4:
                channel = rng.choice(CHANNELS)
                self.steps.append((lambda wires, channel=channel: channel(0.2, wires), [], wires[:1]))

    def __call__(self, x, weights):
        for gate, indices, wires in self.steps:
            angles = [x] if indices == "x" else [weights[index] for index in indices]
            gate(*angles, wires=wires)

    def _some_wires(self, most=3):
        return self.random.sample(self.wires, self.random.randint(1, most))

    def _word(self):
        factors = [(self.random.choice([qp.X, qp.Y, qp.Z]), wire) for wire in self._some_wires()]
        return lambda: qp.prod(*(pauli(wire) for pauli, wire in factors))

    def _hermitian(self):
        wires = self._some_wires(2)
        matrix = unitary_group.rvs(2 ** len(wires), random_state=self.random.randrange(99))
        return lambda: qp.Hermitian(matrix + matrix.conj().T, wires)

    def measurements(self, *, real_only=False):
        """Functions that each make one. Those that are `real_only` can be differentiated by any method."""
        a = self._word()
        b = self._word()
        matrix = self._hermitian()
        some = self._some_wires()
        few = self._some_wires(2)
        choices = [
            lambda: qp.expval(a()),
            lambda: qp.expval(0.5 * a() - 2 * b() + 3 * qp.I(some[0])),
            lambda: qp.expval(matrix()),
            lambda: qp.expval(qp.Projector(np.ones(len(few), int), few)),
            lambda: qp.var(b()),
            lambda: qp.probs(some),
            lambda: qp.probs(),
            lambda: qp.probs(),
        ]
        if not real_only:
            choices += [
                lambda: qp.var(matrix()),
                lambda: qp.var(a() + 0.3 * b()),
                lambda: qp.probs(op=qp.X(some[0])),
                lambda: qp.density_matrix(few),
                lambda: qp.purity(few),
            ]
            if not self.noisy:
                choices.append(lambda: qp.state())
        return self.random.sample(choices, self.random.randint(1, 3))
