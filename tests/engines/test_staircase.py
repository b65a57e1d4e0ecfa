"""The Born machine's matrix product state against a gate-by-gate default.qubit circuit."""

import itertools
import math

import pennylane as qp
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pl_negsym import BornMachine
from pl_negsym.circuit import Parameters
from pl_negsym.circuit.templates import NoisePlaces, staircase_template
from pl_negsym.engines import tables
from pl_negsym.engines.limits import SizeError
from pl_negsym.engines.mps import bits as mps
from pl_negsym.engines.mps.staircase import Staircase
from tests.born_oracles import assert_fits, born_probs, strings
from tests.oracles import derivatives

ROTATIONS = st.lists(st.sampled_from(["RX", "RY", "RZ"]), min_size=1, max_size=3).map(tuple)


def sites_of(weights, rotations=("RY",), entangler="CNOT"):
    """For weights (*tasks, layers, qubits, rotations)."""
    *tasks, layers, n, _ = weights.shape
    template = staircase_template(n, layers - 1, rotations, entangler, NoisePlaces())
    sites = Staircase(template, True).sites(Parameters(weights.new_empty(0), weights.reshape(-1, *template.sizes)))
    return sites.reshape(*tasks, *sites.shape[1:])


def assert_same_derivatives(ours, theirs, weights):
    for got, expected in zip(derivatives(ours, [weights]), derivatives(theirs(), [weights]), strict=True):
        torch.testing.assert_close(got, expected, atol=1e-10, rtol=1e-10)


@given(
    st.integers(1, 6), st.integers(0, 3), ROTATIONS, st.sampled_from(["CZ", "CNOT"]), st.booleans(), st.integers(0, 99)
)
def test_values_and_two_derivatives(n, depth, rotations, entangler, special, seed):
    torch.manual_seed(seed)
    weights = 2 * torch.randn(depth + 1, n, len(rotations), dtype=torch.float64)
    if special:  # many amplitudes vanish
        weights = weights.round() * math.pi / 2
    weights.requires_grad_()
    sites, table = sites_of(weights, rotations, entangler), torch.randn(2**n, dtype=torch.float64)
    on_vector = BornMachine(
        n, depth, rotations=rotations, entangler=entangler, backend=qp.device("negsym.qubit", engine="vector")
    )
    expected = born_probs(weights, rotations, entangler)
    likely = expected.detach() > 1e-3
    ours = [
        mps.probs(sites),
        on_vector.distribution(weights).probs(),
        mps.expectation(sites, table)[None],
        mps.log_prob(sites, strings(n)[likely]),
    ]
    theirs = [expected, expected, (expected @ table)[None], expected[likely].log()]
    assert_same_derivatives(torch.cat(ours), lambda: torch.cat(theirs), weights)


@pytest.mark.parametrize(("depth", "rotations"), [(0, ("RY",)), (1, ("RX", "RY")), (2, ("RY", "RZ"))])
def test_readout_error_is_a_confusion_matrix_on_each_bit(depth, rotations):
    weights = torch.randn(depth + 1, 5, len(rotations), dtype=torch.float64, requires_grad=True)
    flips = (strings(5)[:, None] != strings(5)).sum(-1).double()
    expected = (0.1**flips * 0.9 ** (5 - flips)) @ born_probs(weights, rotations)
    sites = sites_of(weights, rotations)
    torch.testing.assert_close(tables.flip_table(mps.probs(sites), 0.1), expected)
    assert_fits(tables.flip_bits(mps.sample(sites, 20_000), 0.1), expected)
    assert_same_derivatives(mps.log_prob(sites, strings(5), 0.1), expected.log, weights)


@pytest.mark.parametrize(("depth", "k"), [(0, 20_000), (2, 500), (2, 50_000), (5, 5_000)])
@pytest.mark.parametrize("rotations", [("RY",), ("RY", "RX")])
def test_samples_of_each_task_fit_its_distribution(depth, k, rotations):
    weights = torch.randn(2, depth + 1, 7, len(rotations))
    for task_weights, bits in zip(weights, mps.sample(sites_of(weights, rotations), k), strict=True):
        assert_fits(bits, born_probs(task_weights.double(), rotations))


def test_frequencies_are_multinomial():
    probs = torch.tensor([0.1, 0.0, 0.0, 0.0, 0.25, 0.05, 0.6, 0.0], dtype=torch.float64)
    shares = tables.frequencies(probs.expand(40_000, -1), 10)
    torch.testing.assert_close(shares.mean(0), probs, atol=3e-3, rtol=0)
    torch.testing.assert_close(10 * shares.T.cov(), probs.diag() - probs.outer(probs), atol=5e-3, rtol=0)


def test_a_wide_ghz_state_gives_only_its_two_strings():
    weights = torch.zeros(2, 3000, 1)
    weights[0, 0] = math.pi / 2
    sites = sites_of(weights)
    assert mps.sample(sites, 64).sum(-1).unique().tolist() == [0, 3000]
    bits = torch.zeros(2, 3000)
    bits[1, 1500] = 1
    assert mps.log_prob(sites, bits).tolist() == [pytest.approx(-math.log(2)), -math.inf]


def test_float32_log_prob_at_10_000_qubits():
    weights = 2 * torch.randn(3, 10_000, 1)
    bits = torch.cat([mps.sample(sites_of(weights), 2), torch.randint(2, (2, 10_000))])
    state = torch.eye(4, dtype=torch.float64)[[0] * 4]
    expected = torch.zeros(4, dtype=torch.float64)
    for site, column in zip(sites_of(weights.double()), bits.T, strict=True):
        state = torch.einsum("ka,akb->kb", state, site[:, column])
        expected += 2 * state.norm(dim=1).log()
        state = state / state.norm(dim=1, keepdim=True)
    got = mps.log_prob(sites_of(weights.requires_grad_()), bits)
    torch.testing.assert_close(got.double(), expected, rtol=1e-5, atol=0)
    assert torch.autograd.grad(got.sum(), weights)[0].isfinite().all()


@pytest.mark.parametrize("n", [64, 150, 257, 2000])
def test_an_unlikely_string_does_not_underflow_beside_an_unreachable_branch(n):
    weights = torch.zeros(2, n, 1)
    weights[1] = 0.2
    got = mps.log_prob(sites_of(weights), torch.ones(1, n))
    assert got.item() == pytest.approx(2 * n * math.log(math.sin(0.1)), rel=1e-5)


def test_many_rows_go_in_pieces_with_the_same_result():
    sites = sites_of(torch.randn(3, 9, 1, dtype=torch.float64))
    index = torch.randint(2**9, (30_000,))
    torch.testing.assert_close(mps.log_prob(sites, strings(9)[index]), mps.probs(sites).log()[index])


def test_bits_and_indices_are_in_pennylanes_order():
    assert tables.to_bits(torch.arange(8), 3).tolist() == [list(s) for s in itertools.product([0, 1], repeat=3)]
    assert tables.to_index(strings(3)).tolist() == list(range(8))


def test_sizes_past_the_limit_are_refused():
    with pytest.raises(SizeError, match="all strings of 100 bits"):
        mps.probs(sites_of(torch.zeros(2, 100, 1)))
    with pytest.raises(SizeError, match="A Born machine of 100 qubits"):
        BornMachine(100, depth=20)
    with pytest.raises(SizeError, match="Draw fewer"):
        mps.sample(sites_of(torch.zeros(2, 100, 1)), 10**9)
