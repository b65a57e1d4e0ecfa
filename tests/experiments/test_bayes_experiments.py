"""The second paper's experiments: their measures and baselines against solved cases."""

import math
from functools import partial

import pytest
import torch
from sklearn.linear_model import Ridge

from pl_negsym import BornMachine, fit
from pl_negsym.bayes import BinaryMLP
from pl_negsym.data.qpsk import qpsk
from pl_negsym.data.sinusoids import sinusoids
from pl_negsym.experiments.born_machines import deep_meta, large_bnn
from pl_negsym.experiments.born_machines.common import bayes_binn, bump_learners, classifier_scores, feature_learners
from pl_negsym.experiments.born_machines.common.meta_training import Budget


def test_no_fixed_curve_beats_3_01_on_the_sinusoids():
    tasks = sinusoids(100_000, queries=1, seed=0)
    best = -2.55 * 2 / math.pi * tasks.x_query.cos()  # the mean of A sin(x - phase)
    assert (tasks.y_query - best).square().mean().item() == pytest.approx(3.01, abs=0.04)
    assert torch.equal(sinusoids(9, shots=1, seed=3).y_query, sinusoids(9, shots=20, seed=3).y_query)


def test_calibration_error_by_hand():
    scores = large_bnn.binary_scores(torch.tensor([0.25, 0.25, 0.25, 1.0]), torch.tensor([True, True, False, True]))
    assert scores["accuracy"] == 0.5
    assert scores["calibration error"].item() == pytest.approx(0.75 * (2 / 3 - 0.25))


def test_the_top_class_calibration_error_by_hand():
    probabilities = torch.tensor([[0.9, 0.1], [0.1, 0.9], [0.45, 0.55]])
    scores = classifier_scores.class_scores(probabilities, torch.tensor([0, 0, 1]))
    assert scores["calibration error"].item() == pytest.approx(2 / 3 * 0.4 + 1 / 3 * 0.45)


def test_bayes_binn_finds_the_posterior_of_a_clear_case():
    x = torch.eye(4).repeat(25, 1)
    signs = torch.tensor([1.0, -1.0, -1.0, 1.0])
    learner = bayes_binn.BayesBiNN(BinaryMLP([4, 1], scale=1.0, affine=True), 100, 80, bayes_binn.Settings(1e-3))
    fit(learner, (x, 2 * x @ signs), epochs=20, progress=False)
    assert torch.equal(learner.posterior().to_module()[0].weight[0].sign(), signs)


def test_the_textbook_receiver_makes_no_error_without_noise():
    tasks = qpsk(50, snr_db=100, seed=0)
    assert torch.equal(deep_meta.textbook_receiver(tasks), tasks.y_query)


def test_the_ridge_head_is_scikit_learns():
    x = torch.randn(1, 5, 3)
    y = torch.randn(1, 5, 1)
    query = torch.randn(1, 4, 3)
    expected = Ridge(alpha=0.03, fit_intercept=False).fit(x[0], y[0, :, 0]).predict(query[0])
    got = feature_learners.Ridge(torch.nn.Identity())(x, y, query)
    assert got.flatten().tolist() == pytest.approx(expected.tolist(), abs=1e-3)


def test_meta_learning_beats_joint_learning():
    budget = Budget(seed=0, steps=60, validation=sinusoids(30, seed=1000))
    test = sinusoids(300, seed=1)
    family = partial(BornMachine, depth=2)
    meta = bump_learners.meta_learned(family, budget)
    joint = bump_learners.joint(family, budget)
    assert meta.error(test) < 0.9 * joint.error(test)
