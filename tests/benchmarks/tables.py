"""Tables on which the estimators' defaults were not tuned. Each is (X, y, the number of training rows)."""

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import datasets


def shuffled(load, share=0.6):
    x, y = load(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(y))
    return x[order], y[order], int(share * len(y))


def customers(rows=8000):
    """Skewed numbers, categories, booleans and gaps."""
    rng = np.random.default_rng(11)
    spend, visits, age = rng.lognormal(3, 1.2, rows), rng.poisson(4, rows), rng.normal(45, 14, rows)
    region, plan = rng.integers(12, size=rows), rng.choice(["free", "basic", "pro"], rows, p=[0.6, 0.3, 0.1])
    online = rng.random(rows) < 0.4
    value = np.log(spend) * (1 + (plan == "pro")) / 2 + rng.normal(size=12)[region] - online * visits / 3
    value += ((age - 45) / 14) ** 2 / 2 + 0.4 * rng.normal(size=rows)
    columns = {"spend": spend, "visits": visits, "age": np.where(rng.random(rows) < 0.15, np.nan, age)}
    return pd.DataFrame(columns | {"region": [f"r{own}" for own in region], "plan": plan, "online": online}), value


def documents(rows=6000, words=1000):
    """Sparse counts of words on four topics."""
    rng = np.random.default_rng(12)
    topics = rng.dirichlet(np.full(words, 1.5), 4)
    y = rng.integers(4, size=rows)
    return sparse.csr_array(np.array([rng.multinomial(25, topics[topic]) for topic in y])), y, 3000


def ising(rows=4000, side=16, sweeps=400):
    """Spins of the 2-D Ising model by Metropolis sweeps from an ordered start, with their temperatures."""
    rng = np.random.default_rng(13)
    temperatures = rng.uniform(1.5, 3.5, rows)
    spins = np.ones((rows, side, side), np.int8) * rng.choice(np.int8([-1, 1]), rows)[:, None, None]
    colours = np.indices((side, side)).sum(0) % 2
    for sweep in range(2 * sweeps):
        field = sum(np.roll(spins, shift, axis) for shift in (1, -1) for axis in (1, 2))
        chance = np.exp(-2 * spins * field / temperatures[:, None, None].astype(np.float32))
        spins[(rng.random(spins.shape, np.float32) < chance) & (colours == sweep % 2)] *= -1
    return spins.reshape(rows, -1), temperatures


def all_tables():
    """Those of classification, and those of regression."""
    frame, value = customers()
    spins, temperatures = ising()
    imbalanced = datasets.make_classification(
        30_000, 15, n_informative=8, weights=[0.98], flip_y=0.002, random_state=21
    )
    classes = {
        "wine": shuffled(datasets.load_wine),
        "breast cancer": shuffled(datasets.load_breast_cancer),
        "digits": shuffled(datasets.load_digits),
        "Hastie's spheres": (*datasets.make_hastie_10_2(12_000, random_state=20), 2000),
        "2% positives": (*imbalanced, 10_000),
        "mixed, with gaps": (frame, value > 2.5, 3000),
        "sparse word counts": documents(),
        "600 columns, 20 useful": (*datasets.make_classification(6000, 600, n_informative=20, random_state=22), 3000),
        "Ising phase": (spins, temperatures < 2.269, 2000),
    }
    values = {
        "diabetes": shuffled(datasets.load_diabetes),
        "Friedman 1": (*datasets.make_friedman1(6000, noise=1, random_state=23), 1000),
        "Friedman 3": (*datasets.make_friedman3(25_000, noise=0.1, random_state=24), 20_000),
        "mixed, with gaps": (frame, value, 3000),
        "three targets": (*datasets.make_regression(5000, 30, n_targets=3, noise=60, random_state=25), 2000),
        "Ising temperature": (spins, temperatures, 2000),
    }
    return classes, values
