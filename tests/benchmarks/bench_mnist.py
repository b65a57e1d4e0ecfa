"""The classifier on all of MNIST, which it downloads unless the variable `MNIST_FOLDER` says where the files are."""

import os

from sklearn.neural_network import MLPClassifier

from pl_negsym import QNNClassifier
from pl_negsym.data import load_mnist
from tests.benchmarks.bench_classifier import fit_seconds
from tests.benchmarks.harness import Table


def run():
    lines = []
    for name, digits in (("3 v 6", (3, 6)), ("all ten", range(10))):
        train, test = load_mnist(digits, root=os.environ.get("MNIST_FOLDER"))
        for model in (
            QNNClassifier(random_state=0),
            QNNClassifier(symmetric=True, random_state=0),
            MLPClassifier(random_state=0),
        ):
            took = fit_seconds(model, train.x.double().numpy(), train.y.numpy())
            scores = [model.score(split.x.numpy(), split.y.numpy()) for split in (test, test.negated())]
            lines.append([name, f"`{model}`", *(f"{score:.2%}" for score in scores), f"{took:.1f}"])
    yield Table(["Digits", "Model", "Test", "Negated test", "Seconds"], lines)
