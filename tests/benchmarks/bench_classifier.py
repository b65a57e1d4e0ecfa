"""The estimators beside scikit-learn's, which get the same encoded columns."""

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
from tests.benchmarks.harness import Row, Table, seconds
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


def comparisons():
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
                for peer in peers(kind, y, seed):
                    took = fit_seconds(peer, encoded[:rows], y[:rows])
                    results[-1].append((metric(y[rows:], peer.predict(encoded[rows:])), took))
            yield f"{name}{' (R2)' * (kind is QNNRegressor)}", rows, *np.mean(results, 0).T


def run():
    lines = []
    for name, rows, scores, times in comparisons():
        ours, mlp = times[:2]
        target = 1 if rows >= 1000 else None
        yield Row(f"`fit` on {name}, {rows:,} rows", ours, mlp, "scikit-learn's MLP", at_least=target)
        lines.append([name, f"{rows:,}", *(f"{score:.3f}" for score in scores), f"{ours:.2f}", f"{mlp:.2f}"])
    yield Table(["Table", "Rows", "Ours", "MLP", "Linear", "Boosting", "Our seconds", "The MLP's"], lines)
    x, y = np.random.default_rng(0).integers(2, size=(10_000, 784), dtype=bool), np.arange(10_000) % 10
    classifier = QNNClassifier(512, epochs=1).fit(x, y)
    for rows in (1, 10_000):
        yield Row(f"`predict` {rows:,} x 784 bits with 512 circuits", seconds(partial(classifier.predict, x[:rows])))
