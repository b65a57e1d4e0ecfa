"""Train here, then run the same weights on lightning, with noise, and on a fake IBM device.

The last needs the extra `qiskit`. It works offline, with the noise that IBM measured on the real device.
"""

import torch
from qiskit_ibm_runtime.fake_provider import FakeManilaV2

from pl_negsym import QNN, Noise, fit

torch.manual_seed(0)
bit = torch.tensor([0, 1])
x = torch.cartesian_prod(bit, bit, bit)  # all eight rows of three bits
y = x[:, 0] == x[:, 2]  # do the outer bits agree? Negation keeps the answer, so a QNN can learn it
qnn = QNN(3)
fit(qnn, (x, y), "hinge", epochs=150, progress=False)

# All five share one set of weights. The backend None is the package's own simulator.
models = {
    "exact": qnn,
    "lightning": qnn.with_backend("lightning.qubit"),
    "100 shots": qnn.with_backend(None, shots=100),
    "noise": qnn.with_backend(None, noise=Noise(depolarizing=0.02, readout=0.03)),
    "fake IBM": qnn.with_backend(FakeManilaV2(), shots=1000),
}
rows = x[:4]
print("Predictions on IBM's device will cost", models["fake IBM"].cost(rows))
print("A training step there would cost", models["fake IBM"].cost(rows, gradient=True))

labels = torch.where(y[:4], 1, -1)
print(f"{'labels':10}", *(f"{label:+5d}" for label in labels))
with torch.no_grad():
    for name, model in models.items():
        print(f"{name:10}", *(f"{value:+.2f}" for value in model(rows)[:, 0]))
