"""`QNNClassifier` beside MLPs.

`run` times it. `python -m tests.benchmarks.bench_classifier [MNIST_FOLDER]` prints the accuracy tables.
"""

import sys
import time
import warnings
from functools import partial

import numpy as np
import torch
from sklearn import datasets
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from pl_negsym import QNNClassifier
from pl_negsym.data import load_mnist
from tests.benchmarks.harness import Row, seconds

warnings.simplefilter("ignore", ConvergenceWarning)


class Rectifiers(torch.nn.Module):
    """A classical hidden layer with the weights and biases of one-layer circuits."""

    def __init__(self, circuits):
        super().__init__()
        self.in_features, self.out_features = circuits.in_features, circuits.out_features
        self.weights, self.bias = circuits.weights, torch.nn.Parameter(torch.zeros(circuits.out_features))

    def forward(self, x):
        return (x.to(self.weights.dtype) @ self.weights[:, 0].T + self.bias).relu()


class TwinMLP(QNNClassifier):
    """An MLP of equal size, trained in the same way."""

    def _train(self, module, x, y):
        module.circuits = Rectifiers(module.circuits)
        super()._train(module, x, y)


def standardised_mlp():
    return make_pipeline(StandardScaler(), MLPClassifier(random_state=0))


def fit_seconds(model, x, y):
    start = time.perf_counter()
    model.fit(x, y)
    return time.perf_counter() - start


def run():
    QNNClassifier(epochs=1).fit([[0], [1]], [0, 1])  # the first optimiser of a process imports much of torch
    wide = datasets.make_classification(5000, 500, n_informative=30, random_state=0)
    tall = datasets.make_classification(20_000, 20, n_informative=10, random_state=0)
    tasks = {
        "wine": datasets.load_wine(return_X_y=True),
        "digits": datasets.load_digits(return_X_y=True),
        "5,000 rows of 500 numbers": wide,
        "20,000 rows of 20 numbers": tall,
    }
    for name, data in tasks.items():
        ours, peer = (fit_seconds(model, *data) for model in (QNNClassifier(), standardised_mlp()))
        yield Row(f"classifier, fit on {name}", ours, peer, "MLPClassifier")
    x, y = np.random.default_rng(0).integers(2, size=(60_000, 784), dtype=bool), np.arange(60_000) % 10
    classifier = QNNClassifier(symmetric=True)
    yield Row("classifier, fit on 60,000 rows of 784 bits", fit_seconds(classifier, x, y), at_most=75)
    for rows in (1, 10_000):
        yield Row(f"classifier, predict {rows:,} x 784 bits", seconds(partial(classifier.predict, x[:rows])))


def mnist_table(root):
    print("| Digits | Model | Weights | Test | Negated test | Seconds |\n|---|---|---|---|---|---|")
    for name, digits in (("3 v 6", (3, 6)), ("all ten", range(10))):
        train, test = load_mnist(digits, root=root)
        for model in (QNNClassifier(symmetric=True, random_state=0), TwinMLP(random_state=0)):
            took = fit_seconds(model, *train)
            size = sum(weight.numel() for weight in model.module_.parameters())
            scores = f"{model.score(*test):.2%} | {model.score(*test.negated()):.2%}"
            print(f"| {name} | {type(model).__name__} | {size:,} | {scores} | {took:.0f} |", flush=True)


def tabular_table():
    print("| Data | QNNClassifier | MLPClassifier |\n|---|---|---|")
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    for name in ("digits", "wine", "breast_cancer"):
        data = getattr(datasets, f"load_{name}")(return_X_y=True)
        models = QNNClassifier(random_state=0), standardised_mlp()
        ours, peer = (cross_val_score(model, *data, cv=folds).mean() for model in models)
        print(f"| {name} | {ours:.2%} | {peer:.2%} |", flush=True)


if __name__ == "__main__":
    tabular_table()
    print()
    mnist_table(*sys.argv[1:] or [None])
