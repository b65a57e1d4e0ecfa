"""Sampling, ceilings, printing and errors."""

import collections
import itertools
import pickle

import numpy as np
import pandas as pd
import pennylane as qp
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from torch import nn

from pl_negsym import QNN, audit
from pl_negsym.data import load_mnist


def test_table_5_has_a_ceiling_of_one_half():
    images = load_mnist((3, 6), size=4, drop_contradictory=True).test.x
    x = torch.cat([images, 1 - images])
    y = torch.arange(2).repeat_interleave(len(images))
    report = audit(QNN(16))
    assert report.ceiling(x, y) == 0.5
    first, second = report.collisions(x, y).T
    assert len(first) == len(images)
    assert torch.equal(x[first], 1 - x[second])
    assert audit(QNN(16, bias=True)).ceiling(x, y) == audit(QNN(16, readout="Y")).ceiling(x, y) == 1


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 2**32))
def test_ceiling_and_collisions_against_a_parity_check(seed):
    rng = np.random.default_rng(seed)
    checks = rng.integers(2, size=(rng.integers(1, 5), 6))
    report = audit(lambda x: 1 + checks @ x % 2, 6)
    x = rng.integers(2, size=(60, 6))
    y = rng.choice(list("abc"), 60)
    seen = x @ checks.T % 2
    best = pd.crosstab(list(seen.T), y).max(axis=1).sum()
    assert report.ceiling(x, y) == best / 60
    first, second = report.collisions(x, y).T
    assert len(first) == 60 - best
    assert (seen[first] == seen[second]).all()
    assert (y[first] != y[second]).all()
    assert not (report.even_flips @ checks.T % 2).any()
    for mask in itertools.product([0, 1], repeat=6):
        assert report.sign(mask) == (None if (checks @ mask % 2).any() else 1)


def test_data_in_any_container():
    x = np.array([[0, 0, 1, 1], [1, 1, 0, 0], [1, 0, 0, 0], [1, 0, 0, 0]])
    y = ["a", "b", None, None]
    report = audit(QNN(4))
    for rows in (x.tolist(), x > 0, pd.DataFrame(x), sparse.csr_array(x), torch.tensor(x).view(4, 2, 2), x.T.copy().T):
        assert report.ceiling(rows, y) == 0.75


@pytest.mark.parametrize("n_bits", [5, 40])
def test_a_classical_model_gets_a_counterexample_and_is_left_as_it_was(n_bits):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(n_bits, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.Tanh(), nn.Linear(4, 1))
    report = audit(model)
    assert (report.proved, report.negation, report.dead_weights) == (False, "none", {})
    assert model.training
    assert not model[1].num_batches_tracked
    x, output, negated = report.counterexample
    values = model.eval()(torch.tensor(np.stack([x, 1 - x])).float()).numpy(force=True)
    np.testing.assert_allclose(values, [output, negated], atol=1e-6)
    assert abs(abs(output) - abs(negated)) > 1e-3
    assert "Counter-example" in str(report)


def test_sampling_finds_each_kind_of_output():
    report = audit(lambda x: [abs(x[1:].sum() - 5.5), x.sum() - 6, 0, 2, x[0]], 12)
    assert [output.negation for output in report.outputs] == ["even", "odd", "zero", "even", "none"]
    assert report.outputs[0].sign(np.eye(12)[0]) == 1
    assert report.outputs[0].counterexample is None
    assert "Constant outputs: 2, 3." in str(report)


@pytest.mark.parametrize("container", [dict, collections.OrderedDict, collections.namedtuple("Result", "even odd")])
def test_sampling_opens_any_container_of_results(container):
    report = audit(lambda x: container(even=(x[:2] - x[2]) ** 2, odd=x[0] - 0.5), 3)
    assert [output.negation for output in report.outputs] == ["even", "even", "odd"]


def test_sampling_sees_through_rounding_and_shots():
    torch.manual_seed(0)
    assert audit(nn.Sequential(QNN(784, 3), nn.Linear(3, 2))).negation == "even"
    report = audit(nn.Sequential(QNN(12, shots=10_000)))
    assert report.negation == "even"
    assert "noise" in str(report)
    assert audit(lambda x: QNN(3)(x) * 0 + 1e-4 * x[0], 3).negation == "none"


def test_a_function_that_needs_a_batch():
    assert audit(lambda x: (x[:, 0] - x[:, 1]) ** 2, 2).negation == "even"


def test_the_report_reads_plainly_and_pickles():
    @qp.qnode(qp.device("default.qubit"))
    def circuit(x, weights):
        qp.BasisEmbedding(x, range(4))
        qp.RX(weights[0], 0)
        qp.RX(weights[1], 3)
        return qp.expval(qp.Z(0) @ qp.Z(1))

    report = pickle.loads(pickle.dumps(audit(circuit, 4, args=(np.zeros(2),))))
    assert str(report).splitlines()[2:-1] == [
        "It ignores x[2, 3].",
        "It cannot see a flip of x[0, 1].",
        "A flip of x[1] only changes its sign.",
        "Weights with no effect (1 of 2): weights[1].",
    ]
    assert "weights[0, 0:2], weights[0, 3:5], weights[1, :]." in str(audit(QNN(5).features).outputs[2])
    assert "bias=True" in str(audit(QNN(4)))
    assert "readout='Z'" in str(audit(QNN(4, readout="X")))
    assert "Remedy" not in str(audit(QNN(4, bias=True)))


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: audit(3), TypeError, "model must be"),
        (lambda: audit(np.sum), ValueError, "n_bits must be"),
        (lambda: audit(np.sum, 0), ValueError, "n_bits must be"),
        (lambda: audit(QNN(4), 5), ValueError, "takes 4 bits"),
        (lambda: audit(QNN(4).features, args=("W",)), ValueError, "basis must be"),
        (lambda: audit(np.dot, 2, args=np.ones(2)), TypeError, r"args=\(weights,\)"),
        (lambda: audit(lambda x: x[5], 2), IndexError, "Check n_bits"),
        (lambda: audit(lambda x: "cat", 2), TypeError, "real numbers"),
        (lambda: audit(lambda x: np.nan, 2), ValueError, "finite"),
        (lambda: audit(QNN(2)).sign([1]), ValueError, "mask must have shape"),
        (lambda: audit(QNN(2)).sign([1, 2]), ValueError, "only 0 and 1"),
        (lambda: audit(QNN(2)).ceiling([[0, 0.5]], [1]), ValueError, "only 0 and 1"),
        (lambda: audit(QNN(2)).ceiling([[0, 1]], [1, 0]), ValueError, r"shape \(rows, 2\)"),
        (lambda: audit(QNN(2)).ceiling([[0, 1]], [np.nan]), ValueError, "NaN"),
    ],
)
def test_errors(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()
