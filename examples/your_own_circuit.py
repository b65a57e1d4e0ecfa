"""A circuit in plain PennyLane, at 200 qubits: only the device's name is ours."""

import pennylane as qp
import torch

from pl_negsym import QuantumModule, fit
from pl_negsym.training import Logistic

WIDTH = 200


@qp.qnode(qp.device("negsym.qubit"))
def circuit(x, weights):
    qp.AngleEmbedding(torch.pi * x, wires=range(WIDTH), rotation="X")
    for wire in range(WIDTH):
        qp.CRY(weights[wire], wires=[wire, "readout"])
    return qp.expval(qp.X("readout"))


torch.manual_seed(0)
x = torch.rand(4000, WIDTH).round()
y = x[:, :5].sum(dim=1) > x[:, 5:10].sum(dim=1)  # are more of the first five bits set than of the next five?
train = (x[:3500], y[:3500])
validation = (x[3500:], y[3500:])

# The weights start at zero. With broadcast=True the circuit gets a whole batch at once.
model = QuantumModule(circuit, {"weights": torch.zeros(WIDTH)}, broadcast=True)
history = fit(model, train, Logistic(scale=10), validation=validation, epochs=3, batch_size=100, progress=False)
print(history)
