"""The estimators beside scikit-learn's, which get the same encoded columns.

`run` times them. `python -m tests.benchmarks.bench_classifier [MNIST_FOLDER]` prints the accuracy tables.
"""

import sys
import time
import warnings
from functools import partial

import numpy as np
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import balanced_accuracy_score, r2_score
from sklearn.multioutput import MultiOutputRegressor
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.preprocessing import StandardScaler

from pl_negsym import QNNClassifier, QNNRegressor
from pl_negsym.data import load_mnist
from tests.benchmarks.harness import Row, seconds
from tests.benchmarks.tables import all_tables

warnings.simplefilter("ignore", ConvergenceWarning)
SEEDS = range(3)


def fit_seconds(model, x, y):
    start = time.perf_counter()
    model.fit(x, y)
    return time.perf_counter() - start


def peers(kind, y, seed):
    """The MLP, a linear model and gradient boosting. The MLP's targets are standardised, as ours are."""
    if kind is QNNClassifier:
        return (
            MLPClassifier(random_state=seed),
            LogisticRegression(max_iter=1000),
            HistGradientBoostingClassifier(random_state=seed),
        )
    mlp = TransformedTargetRegressor(MLPRegressor(random_state=seed), transformer=StandardScaler())
    boosting = HistGradientBoostingRegressor(random_state=seed)
    return mlp, Ridge(), boosting if y.ndim == 1 else MultiOutputRegressor(boosting)


def comparisons(n_peers):
    """For each table, its name and size, and the means over seeds of each model's score and seconds."""
    QNNClassifier(epochs=1).fit([[0], [1]], [0, 1])  # the first optimiser of a process imports much of torch
    for kind, metric, tables in zip(
        (QNNClassifier, QNNRegressor), (balanced_accuracy_score, r2_score), all_tables(), strict=True
    ):
        for name, (x, y, rows) in tables.items():
            results = []
            for seed in SEEDS:
                ours = kind(random_state=seed)
                took = fit_seconds(ours, x[:rows], y[:rows])
                results.append([(metric(y[rows:], ours.predict(x[rows:])), took)])
                encoded = ours.encode(x).numpy()
                for peer in peers(kind, y, seed)[:n_peers]:
                    took = fit_seconds(peer, encoded[:rows], y[:rows])
                    results[-1].append((metric(y[rows:], peer.predict(encoded[rows:])), took))
            yield f"{name}{' (R2)' * (kind is QNNRegressor)}", rows, *np.mean(results, 0).T


def run():
    for name, rows, _, (ours, mlp) in comparisons(1):
        yield Row(
            f"fit on {name}, {rows:,} rows", ours, mlp, "scikit-learn's MLP", at_least=1 if rows >= 1000 else None
        )
    x, y = np.random.default_rng(0).integers(2, size=(10_000, 784), dtype=bool), np.arange(10_000) % 10
    classifier = QNNClassifier(512, epochs=1).fit(x, y)
    for rows in (1, 10_000):
        yield Row(f"predict {rows:,} x 784 bits with 512 circuits", seconds(partial(classifier.predict, x[:rows])))


def mnist_table(root):
    print("| Digits | Model | Test | Negated test | Seconds |\n|---|---|---|---|---|")
    for name, digits in (("3 v 6", (3, 6)), ("all ten", range(10))):
        train, test = load_mnist(digits, root=root)
        for model in (
            QNNClassifier(random_state=0),
            QNNClassifier(symmetric=True, random_state=0),
            MLPClassifier(random_state=0),
        ):
            took = fit_seconds(model, train.x.double().numpy(), train.y.numpy())
            scores = " | ".join(f"{model.score(own.x.numpy(), own.y.numpy()):.2%}" for own in (test, test.negated()))
            print(f"| {name} | `{model}` | {scores} | {took:.0f} |", flush=True)


def tabular_table():
    print("| Table | Rows | Ours | MLP | Linear | Boosting | Our seconds | The MLP's |\n" + "|---" * 8 + "|")
    for name, rows, scores, times in comparisons(3):
        cells = [name, f"{rows:,}", *(f"{score:.3f}" for score in scores), *(f"{took:.2f}" for took in times[:2])]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    tabular_table()
    print()
    mnist_table(*sys.argv[1:] or [None])
