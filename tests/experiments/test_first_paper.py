"""The experiments' findings, and each erratum in docs/results.md."""

import math

import pennylane as qp
import pytest
import torch
from torch import nn

from pl_negsym import QNN, Noise
from pl_negsym.experiments.negational_symmetry import full_size, noise, representations, symmetry
from pl_negsym.experiments.negational_symmetry.common.datasets import mnist, negation_task
from pl_negsym.experiments.negational_symmetry.common.models import LAYERS, build, count_parameters
from pl_negsym.experiments.negational_symmetry.common.negation_scores import accuracy
from pl_negsym.experiments.runner.context import Context
from pl_negsym.nn.baselines import baseline
from pl_negsym.training import hinge
from tests.oracles import paper_gates

QUICK = Context(quick=True)


def random_qnn(width=4, layers="XX-ZZ", **options):
    qnn = QNN(width, 1, layers, dtype=torch.float64, **options)
    for parameter in qnn.parameters():
        nn.init.uniform_(parameter, -1, 1)
    return qnn


def test_tables_1_and_2_come_out_as_published():
    rows = [row for row in symmetry.run(QUICK).rows if isinstance(row.paper, str)]
    assert len(rows) == 15
    assert all(row.values == [row.paper] for row in rows)
    assert symmetry.classify(torch.tensor([0.1, 0.2]), torch.tensor([0.1, -0.2])) == "none"


def test_at_full_size_only_the_qnns_keep_their_predictions():
    rows = {row.model: row.median for row in full_size.run(QUICK).rows if row.metric.startswith("same")}
    assert len(rows) == 12
    assert all((share == 1) == name.startswith("Q") for name, share in rows.items())


def test_only_amplitude_damping_breaks_the_symmetry():
    assert noise.run(QUICK).summary.endswith("broken by amplitude_damping")


def test_both_theorems_hold_for_a_mixed_entangled_input():
    root = torch.randn(8, 8, dtype=torch.complex128)
    state = root @ root.mH / root.norm() ** 2
    weights = torch.randn(3, 3, dtype=torch.float64)

    @qp.qnode(qp.device("default.mixed"))
    def circuit(negated):
        qp.QubitDensityMatrix(state.flip(0, 1) if negated else state, wires=[1, 2, 3])
        paper_gates(torch.zeros(3), weights, "ZZ-XX-ZZ")
        return qp.expval(qp.Z(0)), qp.expval(qp.Z(2))

    f, g = circuit(False)
    negated_f, negated_g = circuit(True)
    assert min(abs(f), abs(g)) > 1e-3
    torch.testing.assert_close([f, g], [negated_f, -negated_g], atol=1e-6, rtol=0)


@pytest.mark.parametrize("setting", [None, Noise(depolarizing=0.1, bit_flip=0.1, dephasing=0.1)])
def test_both_theorems_hold_for_grey_values(setting):
    qnn = random_qnn(30, "XX-ZZ-XX-ZZ", noise=setting)
    x = torch.rand(5, 30, dtype=torch.float64)
    qnn.weights.data /= 5
    torch.testing.assert_close([qnn(x), qnn.features(x)], [qnn(1 - x), -qnn.features(1 - x)], atol=1e-12, rtol=0)


def test_erratum_q4_and_q5_differ_from_q1_and_q2_only_with_their_order_swapped():
    q1 = random_qnn()
    q4 = random_qnn(layers=LAYERS["Q4"])
    x = torch.ones(4)
    q4.weights.data = q1.weights.data.flip(1)
    assert not torch.allclose(q1(x), q4(x))
    counts = [count_parameters(build(name, QUICK, 0)) for name in LAYERS]
    assert counts == [32, 48, 64, 32, 48]


@pytest.mark.parametrize("name", ["Q2", "Q4"])
def test_erratum_a_final_xx_layer_does_nothing(name):
    qnn = random_qnn(layers=LAYERS[name], backend="default.qubit")
    qnn(torch.rand(4)).backward()
    assert qnn.weights.grad[0, -1].abs().max() < 1e-12 < qnn.weights.grad[0, :-1].abs().min()


def test_erratum_the_shift_of_equation_4():
    qnn = random_qnn()
    x = torch.ones(4)
    y = torch.ones(1)
    (slope,) = torch.autograd.grad(qnn(x), qnn.weights)

    def shifted(angle, loss=lambda f: f):
        values = []
        for sign in (1, -1):
            weights = qnn.weights.detach().clone()
            weights[0, 1, 0] += sign * angle
            values.append(loss(torch.func.functional_call(qnn, {"weights": weights}, x)).item())
        return (values[0] - values[1]) / 2

    assert shifted(math.pi, lambda f: hinge(f, y)) == pytest.approx(0, abs=1e-12)  # pi/2 in the paper's full angles
    assert shifted(math.pi / 2) == pytest.approx(slope[0, 1, 0].item())
    assert shifted(math.pi / 2, torch.square) != pytest.approx(2 * qnn(x).item() * slope[0, 1, 0].item())


def test_erratum_a_bias_keeps_the_entanglement_and_breaks_the_symmetry():
    qnn = random_qnn(bias=True)
    x = torch.tensor([0.0, 1, 1, 1], dtype=torch.float64)

    @qp.qnode(qp.device("default.qubit"))
    def entropy(bias):
        paper_gates(x, qnn.weights[0], "XX-ZZ", bias)
        return qp.vn_entropy([0])

    assert entropy(qnn.bias[0]).item() == pytest.approx(entropy(None).item())
    assert entropy(None) > 0.01
    assert (qnn(x) - qnn(1 - x)).abs() > 0.05


def test_erratum_the_pearson_correlation_is_minus_one():
    qnn = random_qnn(16)
    x = torch.rand(20, 16).round()
    found = representations.similarities(qnn.features(x)[:, 0], qnn.features(1 - x)[:, 0])
    assert [value.item() for value in found.values()] == pytest.approx([0, -1, -1], abs=1e-9)


def test_erratum_c1_has_801_parameters():
    assert [count_parameters(baseline(name)) for name in ("C1", "C2")] == [801, 1585]


def test_erratum_table_5_is_exactly_one_half():
    task = negation_task(mnist(None, filtered=True).test)
    assert accuracy(random_qnn(16), task) == pytest.approx(0.5, abs=1e-12)


def test_the_papers_filter_leaves_test_patterns_that_training_lacks():
    every = mnist(None)
    kept = mnist(None, filtered=True)

    def codes(split):
        return split.x.long() @ 2 ** torch.arange(16)

    unseen = ~torch.isin(codes(kept.test), codes(kept.train))
    assert (len(every.test.y) - len(kept.test.y), unseen.sum()) == (1078, 362)
