"""The QNN's fast way against PennyLane's simulators."""

import math

import pennylane as qp
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from pl_negsym import QNN, Noise
from pl_negsym.engines import limits
from pl_negsym.engines.star import qnn as star
from pl_negsym.engines.star import series
from pl_negsym.engines.star.products import leave_one_out, product
from tests.oracles import assert_same, reference

OFFSETS = [0, 1e-13, 1e-9, 1e-6, 9e-5, 2e-4, 1e-2, 4e-2]


@st.composite
def cases(draw, max_layers=8, max_width=4):
    """A QNN and its inputs. Some of its angles are at or near multiples of pi/2, where factors vanish."""
    torch.manual_seed(draw(st.integers(0, 2**31)))
    first = draw(st.integers(0, 1))
    depth = draw(st.integers(1, max_layers))
    alternates = draw(st.booleans())
    kinds = range(first, first + depth) if alternates else torch.randint(2, (depth,)).tolist()
    qnn = QNN(
        draw(st.integers(1, max_width)),
        draw(st.integers(1, 2)),
        [("XX", "ZZ")[kind % 2] for kind in kinds],
        readout=draw(st.sampled_from("ZYX")),
        bias=draw(st.booleans()),
        dtype=torch.float64,
    )
    with torch.no_grad():
        for parameter in qnn.parameters():
            parameter.uniform_(-4, 4)
        special = torch.randint_like(qnn.weights, -4, 5) * (math.pi / 2) + draw(st.sampled_from(OFFSETS))
        is_special = torch.rand_like(special) < draw(st.sampled_from([0, 0.5, 1]))
        qnn.weights.copy_(special.where(is_special, qnn.weights))
    x = torch.rand(3, qnn.in_features, dtype=torch.float64)
    inputs = {"bits": x.round(), "grey": x.clone().requires_grad_(), "corners": x.round().requires_grad_()}
    return qnn, inputs[draw(st.sampled_from(["bits", "bits", "grey", "corners"]))]


def inputs_of(qnn, x):
    return [*qnn.parameters(), *([x] if x.requires_grad else [])]


@pytest.fixture(params=["star", "vector"])
def device(request, monkeypatch):
    """The star engine, whose formulas assume `StarTemplate`'s structure, or one that runs the template's gates.

    Holding both to one reference is what keeps those formulas and the template the same circuit. With the two bounds at
    0, these small cases take the ways that are meant for large ones.
    """
    monkeypatch.setattr(star, "_FEW_FACTORS", 0)
    monkeypatch.setattr(star, "_MANY_INPUTS", 0)
    return qp.device("negsym.qubit", engine=request.param)


@settings(max_examples=80)
@given(cases())
def test_readout_and_two_derivatives_match_default_qubit(device, case):
    qnn, x = case
    assert_same(qnn.with_backend(device)(x), reference(qnn, x), inputs_of(qnn, x))


@settings(max_examples=40)
@given(cases(), st.sampled_from("XYZ"))
def test_features_and_two_derivatives_match_default_qubit(device, case, basis):
    qnn, x = case
    assert_same(qnn.with_backend(device).features(x, basis), reference(qnn, x, basis), inputs_of(qnn, x))


strengths = st.sampled_from([0, 0, 0.07, 0.3, 0.5])
noises = st.builds(
    Noise, depolarizing=strengths, bit_flip=strengths, dephasing=strengths, amplitude_damping=strengths,
    readout=st.sampled_from([0, 0.1]),
)  # fmt: skip


@settings(max_examples=40)
@given(cases(max_layers=5, max_width=2), noises, st.sampled_from([None, None, "X", "Y", "Z"]))
def test_noise_matches_default_mixed(case, noise, basis):
    qnn, x = case
    noisy = qnn.with_backend(None, noise=noise)
    ours = noisy.features(x, basis) if basis else noisy(x)
    assert_same(ours, reference(qnn, x, basis, noise), inputs_of(qnn, x))


@pytest.mark.parametrize("layers", ["ZZ", "XX-ZZ", "XX-ZZ-XX-ZZ", "ZZ-XX-ZZ-XX-ZZ"])
@pytest.mark.parametrize("scale", [0.01, 1, 3])
def test_float32_stays_near_float64_at_784_qubits(layers, scale):
    single = QNN(784, 2, layers).requires_grad_(False)
    single.weights *= scale
    double = QNN(784, 2, layers, dtype=torch.float64)
    double.load_state_dict(single.state_dict())
    for x in (torch.rand(8, 784), torch.rand(8, 784) < 0.1, torch.zeros(1, 784)):
        torch.testing.assert_close(single(x).double(), double(x), atol=1e-4, rtol=0)
        torch.testing.assert_close(single.features(x).double(), double.features(x), atol=1e-4, rtol=0)


def test_one_layer_is_a_cosine_at_any_width():
    qnn, x = QNN(5000, layers="ZZ", dtype=torch.float64), torch.rand(4, 5000).round().double()
    expected = -torch.cos((1 - 2 * x) @ qnn.weights[0].T)
    torch.testing.assert_close(qnn(x), expected)
    torch.testing.assert_close(qnn(x.requires_grad_()), expected)


@pytest.mark.parametrize(("readout", "bias"), [("Z", False), ("Y", False), ("Z", True)])
@pytest.mark.parametrize("scale", [0, 0.5, 1.5])
def test_the_series_for_many_circuits_equals_the_product(monkeypatch, readout, bias, scale):
    qnn = QNN(64, 64, "ZZ", readout=readout, bias=bias, dtype=torch.float64)
    qnn.weights.data *= scale
    x = torch.rand(64, 64, dtype=torch.float64, requires_grad=True)
    assert series.order(qnn.weights[:, 0], len(x))
    ours = qnn(x)
    monkeypatch.setattr(series, "order", lambda *_: 0)
    assert_same(ours, qnn(x), inputs_of(qnn, x))


@pytest.mark.parametrize("grey", [False, True])
def test_a_batch_in_pieces_gives_the_same_derivatives(monkeypatch, grey):
    qnn, x = QNN(3, 2, "XX-ZZ-XX-ZZ", bias=True, dtype=torch.float64), torch.rand(7, 3, dtype=torch.float64)
    x = x.requires_grad_() if grey else x.round()
    monkeypatch.setattr(star, "_FEW_FACTORS", 0)
    monkeypatch.setattr(star, "_MANY_INPUTS", 0)
    monkeypatch.setattr(limits, "_CACHE_BYTES", 1)
    monkeypatch.setattr(limits, "_LARGE_BYTES", 1)
    assert_same(qnn(x), reference(qnn, x), inputs_of(qnn, x))
    assert_same(qnn.features(x), reference(qnn, x, "Z"), inputs_of(qnn, x))


def test_a_deep_narrow_circuit_runs_on_a_state_vector():
    qnn, x = QNN(5, layers=["XX", "ZZ"] * 15, dtype=torch.float64), torch.rand(2, 5)
    assert_same(qnn(x), reference(qnn, x), [qnn.weights])


@pytest.mark.parametrize("count", range(1, 10))
def test_products_with_a_zero(count):
    factors = torch.arange(count, dtype=torch.float64) + 2
    assert product(factors) == math.prod(factors.tolist())
    factors[-1] = 0
    assert leave_one_out(factors).tolist() == [0] * (count - 1) + [math.factorial(count)]
