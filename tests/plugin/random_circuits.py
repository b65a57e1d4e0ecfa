"""Random stars and chains, as functions of `(x, weights)` that queue gates."""

import random

import pennylane as qp

LABELS = ["a", 7, "hub", 0, -2, "q"]
SINGLES = [
    (0, qp.H), (0, qp.X), (0, qp.Y), (0, qp.Z), (0, qp.S), (0, qp.T), (0, qp.SX), (0, qp.adjoint(qp.T)),
    (1, qp.RX), (1, qp.RY), (1, qp.RZ), (1, qp.PhaseShift), (1, qp.adjoint(qp.RY)), (2, qp.U2), (3, qp.Rot), (3, qp.U3),
]  # fmt: skip
CHANNELS = [qp.DepolarizingChannel, qp.BitFlip, qp.PhaseFlip, qp.AmplitudeDamping, qp.PhaseDamping]


def _rotation(word):
    return lambda angle, wires: qp.PauliRot(angle, word, wires)


def _reversed(gate):
    return lambda *angles, wires: gate(*angles, wires=wires[::-1])


def _zero_controlled(angle, wires):
    return qp.ctrl(qp.RX(angle, wires[1]), wires[0], control_values=[0])


# Gates on (hub, leaf), by the hub's basis.
PAIRS = {
    "X": [(1, qp.IsingXX), (0, _reversed(qp.CNOT)), (1, _reversed(qp.CRX)), (1, _rotation("XY")),
          (1, qp.adjoint(qp.IsingXX)), (1, _reversed(_zero_controlled))],
    "Y": [(1, qp.IsingYY), (0, _reversed(qp.CY)), (1, _reversed(qp.CRY)), (1, _reversed(_rotation("ZY")))],
    "Z": [(1, qp.IsingZZ), (0, qp.CNOT), (0, qp.CZ), (0, _reversed(qp.CZ)), (1, qp.CRX), (1, qp.CRY), (3, qp.CRot),
          (1, _reversed(qp.CRZ)), (1, qp.ControlledPhaseShift), (0, qp.CH), (1, qp.MultiRZ), (1, _zero_controlled)],
}  # fmt: skip
GENERAL_PAIRS = [(0, qp.SWAP), (0, qp.ISWAP), (1, qp.IsingXY), (1, qp.SingleExcitation)]


class Circuit:
    """A circuit that grows at random. Each step is a gate, the indices of its weights or `None` for x, and wires."""

    def __init__(self, seed, width):
        self.random = random.Random(seed)
        self.wires = self.random.sample(LABELS, width)
        self.steps = []
        self.n_weights = 1

    def add(self, choices, wires):
        """Append one of the choices, each a number of angles and a gate, with new weights."""
        count, gate = self.random.choice(choices)
        self.steps.append((gate, range(self.n_weights, self.n_weights + count), wires))
        self.n_weights += count

    def sprinkle(self, wires, noisy=False):
        """Put a one-qubit gate or channel on some of these wires."""
        for wire in wires:
            draw = self.random.random()
            if draw < 0.5:
                self.add(SINGLES, wire)
            elif draw < 0.6:
                self.steps.append((qp.RY, None, wire))  # the input again
            elif draw < 0.8 and noisy:
                channel = self.random.choice(CHANNELS)
                self.add([(0, lambda wires, channel=channel: channel(0.2, wires))], wire)

    def __call__(self, x, weights):
        if self.wires[1:]:
            qp.AngleEmbedding(x[..., 1:], self.wires[1:], rotation="Y")
        qp.RX(weights[0], self.wires[0])
        for gate, indices, wires in self.steps:
            angles = [x[..., 0]] if indices is None else [weights[index] for index in indices]
            gate(*angles, wires=wires)

    def word(self):
        wires = self.random.sample(self.wires, self.random.randint(1, len(self.wires)))
        paulis = [self.random.choice([qp.X, qp.Y, qp.Z]) for _ in wires]
        return lambda: qp.prod(*(pauli(wire) for pauli, wire in zip(paulis, wires, strict=True)))

    def measurements(self):
        a = self.word()
        b = self.word()
        c = self.word()
        some = self.random.sample(self.wires, self.random.randint(1, len(self.wires)))
        every = [
            lambda: qp.expval(a()),
            lambda: qp.expval(qp.X(self.wires[0])),
            lambda: qp.expval(qp.Z(self.wires[-1])),
            lambda: qp.expval(0.5 * a() - 2 * b() + 3 * qp.I(self.wires[0])),
            lambda: qp.var(c()),
            lambda: qp.probs(some),
        ]
        return self.random.sample(every, self.random.randint(1, 4))


def star(seed, width, depth, noisy=False):
    circuit = Circuit(seed, width)
    hub, *leaves = circuit.random.sample(circuit.wires, width)
    for _ in range(depth):
        circuit.sprinkle([hub, *leaves], noisy)
        basis = circuit.random.choice("XYZ")
        for leaf in circuit.random.choices(leaves, k=len(leaves) + 1) if leaves else ():
            circuit.add(PAIRS[basis], [hub, leaf])
            circuit.sprinkle([leaf], noisy)
    circuit.sprinkle([hub], noisy)
    return circuit


def chain(seed, width, depth):
    circuit = Circuit(seed, width)
    line = circuit.random.sample(circuit.wires, width)
    for _ in range(depth):
        for k in circuit.random.sample(range(width - 1), width - 1):
            circuit.sprinkle(line[k : k + 2])
            choices = circuit.random.choice([*PAIRS.values(), GENERAL_PAIRS])
            if circuit.random.random() < 0.9:
                direction = circuit.random.choice([1, -1])
                circuit.add(choices, line[k : k + 2][::direction])
    circuit.sprinkle(line)
    return circuit


def _any_noise(circuit, wires):
    thermal = (0, lambda wires: qp.ThermalRelaxationError(0.2, 1.0, 0.8, 0.1, wires))
    fixed = [(0, lambda wires, channel=channel: channel(0.1, wires)) for channel in CHANNELS]
    for wire in wires:
        circuit.add([*fixed, thermal], wire)


def ladder(seed, width, passes):
    """A star with noise on both wires after each gate, and sometimes with gates on the hub in mid-pass."""
    circuit = Circuit(seed, width)
    hub, *leaves = circuit.random.sample(circuit.wires, width)
    for _ in range(passes):
        circuit.sprinkle([hub, *leaves])
        basis = circuit.random.choice("XYZ")
        is_plain = circuit.random.random() < 0.6
        for leaf in leaves:
            circuit.add(PAIRS[basis] if is_plain else PAIRS[basis] + GENERAL_PAIRS, [hub, leaf])
            if is_plain:
                circuit.add([(0, lambda wires: qp.DepolarizingChannel(0.1, wires))], hub)
            _any_noise(circuit, [leaf] if is_plain else [hub, leaf])
    circuit.sprinkle([hub])
    return circuit


def noisy_staircase(seed, width, depth):
    circuit = Circuit(seed, width)
    line = circuit.random.sample(circuit.wires, width)
    for _ in range(depth):
        for k in range(width - 1):
            circuit.sprinkle(line[k : k + 2])
            circuit.add(circuit.random.choice([*PAIRS.values(), GENERAL_PAIRS]), line[k : k + 2])
            _any_noise(circuit, line[k : k + 2])
    return circuit
