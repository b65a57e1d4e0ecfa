"""Train 784 inputs here, keep 32 of them, predict what a device will measure, and then run there on two qubits.

It needs the extra `qiskit`, and works offline. For a real device, take the backend from `QiskitRuntimeService`.
"""

import torch
from qiskit_ibm_runtime.fake_provider import FakePerth

from pl_negsym import QNN, Noise, fit
from pl_negsym.data import load_mnist
from pl_negsym.training import Logistic, evaluate

torch.manual_seed(0)
train, test = load_mnist((3, 6))
qnn = QNN(784)
fit(qnn, train, Logistic(scale=20), epochs=5, batch_size=128, progress=False)
small = qnn.pruned(32, train)

# The prediction is our own simulation of the device's calibrated noise. Only `remote` sends jobs.
device = FakePerth()
predicted = small.with_backend(None, noise=Noise.from_device(device), shots=1000)
remote = small.with_backend(device, shots=1000)

few = test.select(torch.arange(20))
print("All 784 inputs:         ", evaluate(qnn, test))
print("32 of them:             ", evaluate(small, test))
print("Predicted on the device:", evaluate(predicted, test))
print("20 images will cost", remote.cost(few.x))
print("Measured on the device: ", evaluate(remote, few))
