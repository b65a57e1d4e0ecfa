"""Train one circuit of 784 data qubits on MNIST's 3 and 6, and see that it cannot tell black from white."""

import torch

from pl_negsym import QNN, fit
from pl_negsym.data import load_mnist
from pl_negsym.training import Logistic, evaluate

torch.manual_seed(0)
data = load_mnist((3, 6))
train, validation = data.train.hold_out(0.1)

qnn = QNN(784)
history = fit(qnn, train, Logistic(scale=20), validation=validation, epochs=5, batch_size=128, schedule="cosine")
print(history)
print(f"test accuracy:    {evaluate(qnn, data.test)['accuracy']:.2%}")
print(f"on the negations: {evaluate(qnn, data.test.negated())['accuracy']:.2%}")
