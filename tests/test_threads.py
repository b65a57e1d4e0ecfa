"""Work in several threads gives what it gives in one."""

import copy
import sys
import threading

import numpy as np
import pennylane as qp
import pytest
import torch
from joblib import Parallel, delayed
from torch import nn

from pl_negsym import QNN, QNNClassifier, audit, fit
from pl_negsym.bayes import BinaryMLP

X = torch.rand(40, 4, generator=torch.Generator().manual_seed(0)).round()
Y = X[:, 0] == X[:, 1]


@pytest.fixture(autouse=True)
def _switch_often():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(usual)


def assert_same_in_threads(jobs, laps=5):
    expected, found = [job() for job in jobs], {}

    def work(index):
        found[index] = [jobs[index]() for _ in range(laps)]

    threads = [threading.Thread(target=work, args=(index,), daemon=True) for index in range(len(jobs))]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(60)
    assert len(found) == len(jobs), "a thread is stuck, or has failed"
    for index, value in enumerate(expected):
        assert found[index] == [value] * laps


def test_circuits_modules_and_audits():
    device = qp.device("negsym.qubit")

    def star(x):
        for wire in range(1, 30):
            qp.RY(np.pi * x[wire % 4], wire)
            qp.adjoint(qp.CRY(0.1, [wire, 0]))
        return qp.expval(qp.Z(0))

    def gradient(qnn):
        assert torch.get_default_dtype() == torch.float32
        return torch.autograd.grad(qnn(X[:2]).sum(), qnn.weights)[0].tolist()

    qnns = [QNN(4, backend=name, dtype=torch.float64) for name in ("default.qubit", "lightning.qubit")]
    # A QNode keeps its last call's measurements, so each thread has its own.
    jobs = [lambda x=x: qp.QNode(star, device)(x) for x in np.eye(4)[:2]] + [lambda: str(audit(QNN(9)))]
    assert_same_in_threads([*jobs, *(lambda qnn=qnn: gradient(qnn) for qnn in qnns)])


def test_one_binary_network_serves_two_threads():
    network = BinaryMLP([4, 1])
    assert_same_in_threads([lambda bits=bits: network(bits, X).tolist() for bits in X.split(20)], laps=200)


def test_seeded_fits_repeat_beside_a_thread_that_draws():
    start = nn.Sequential(QNN(4, shots=10))

    def train(seed):
        return fit(copy.deepcopy(start), (X, Y), epochs=3, batch_size=8, seed=seed, progress=False)["loss"]

    assert_same_in_threads([lambda: train(0), lambda: train(1), lambda: len([torch.rand(1) for _ in range(3000)])])


def test_seeded_fits_with_dropout():
    start = nn.Sequential(nn.Dropout(), nn.Linear(4, 1))
    jobs = [lambda s=s: fit(copy.deepcopy(start), (X, Y), batch_size=8, seed=s, progress=False)["loss"] for s in (0, 1)]
    assert_same_in_threads(jobs)


@pytest.mark.parametrize("shots", [None, 10])
def test_classifiers_under_joblibs_threads(shots):
    def probabilities(seed):
        return QNNClassifier(4, epochs=5, shots=shots, random_state=seed).fit(X, Y).predict_proba(X)

    state = torch.get_rng_state()
    found = Parallel(4, prefer="threads")(delayed(probabilities)(seed) for seed in range(4))
    np.testing.assert_array_equal(found, [probabilities(seed) for seed in range(4)])
    np.testing.assert_array_equal(*(probabilities(np.random.default_rng(1)) for _ in range(2)))
    assert torch.equal(torch.get_rng_state(), state)
