"""Every question to a distribution over bits, against its whole table from PennyLane's simulators."""

import math

import pennylane as qp
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.distributions import Bernoulli, Independent, kl_divergence

from pl_negsym import BornMachine, Noise, fit
from pl_negsym.distributions import MatrixProductDistribution
from pl_negsym.nn.markov import MarkovChain
from tests.born_oracles import assert_fits, born_gates, born_probs, strings
from tests.oracles import derivatives

N = 7
ORDER = [3, 0, 6, 1, 5, 2, 4]
MPS = qp.device("negsym.qubit", engine="mps")


def by_blocks(weights, block, *gates, **options):
    table = torch.ones(1, dtype=torch.float64)
    for block_weights in weights.split(block, 1):
        table = torch.kron(table, born_probs(block_weights, *gates, **options))
    return table


def misread(table, chance):
    differing = (strings(N)[:, None] != strings(N)).sum(-1).double()
    return (chance**differing * (1 - chance) ** (N - differing)) @ table


def chain_table(weights, order, block):
    table = torch.ones(2**N, dtype=torch.float64)
    for place in range(N):
        before = strings(N)[:, max(place - order, place - place % block) : place]
        context = (before * 2 ** torch.arange(before.shape[1]).flip(0)).sum(1)
        table = table * (2 * weights[place, context] * (2 * strings(N)[:, place] - 1)).sigmoid()
    return table


def damping(wire):
    qp.AmplitudeDamping(0.2, wire)


def shuffled(weights, wires):
    born_gates(weights, ORDER)


def shuffled_table(weights):
    return born_probs(weights).view([2] * N).permute(torch.tensor(ORDER).argsort().tolist()).flatten()


COMPLEX = {"rotations": ("RY", "RZ"), "entangler": "CZ", "backend": MPS}
# How to make each model, and its table from its weights.
MODELS = {
    "chain": (lambda: BornMachine(N, 2, backend=MPS), born_probs),
    "complex chain": (lambda: BornMachine(N, 2, **COMPLEX), lambda w: born_probs(w, ("RY", "RZ"), "CZ")),
    "misread chain": (
        lambda: BornMachine(N, backend=MPS, noise=Noise(readout=0.1)),
        lambda w: misread(born_probs(w), 0.1),
    ),
    "own chain": (lambda: BornMachine(N, ansatz=shuffled, backend=MPS), shuffled_table),
    "mean-field": (lambda: BornMachine(N, 0), born_probs),
    "table": (lambda: BornMachine(N, backend="default.qubit"), born_probs),
    "blocks": (lambda: BornMachine(N, 2, block=3), lambda w: by_blocks(w, 3)),
    "blocks with CZ": (lambda: BornMachine(N, 3, block=4, entangler="CZ"), lambda w: by_blocks(w, 4, ("RY",), "CZ")),
    "blocks of chains": (lambda: BornMachine(N, block=3, **COMPLEX), lambda w: by_blocks(w, 3, ("RY", "RZ"), "CZ")),
    "blocks on lightning": (lambda: BornMachine(N, block=5, backend="lightning.qubit"), lambda w: by_blocks(w, 5)),
    "noisy blocks": (
        lambda: BornMachine(N, block=2, noise=Noise(amplitude_damping=0.2, per="layer")),
        lambda w: by_blocks(w, 2, device="default.mixed", after_layer=damping),
    ),
    "Markov": (lambda: MarkovChain(N, 2), lambda w: chain_table(w, 2, N)),
    "Markov in blocks": (lambda: MarkovChain(N, 2, block=4), lambda w: chain_table(w, 2, 4)),
}


@pytest.fixture(params=MODELS)
def case(request):
    build, oracle = MODELS[request.param]
    model = build().double()
    torch.nn.init.normal_(model.weights, 0.5)
    return model, oracle(model.weights)


def assert_same_with_gradient(got, expected, model):
    torch.testing.assert_close(got, expected, atol=1e-9, rtol=1e-9)
    mix = torch.rand_like(got)
    gradients = [torch.autograd.grad((side * mix).sum(), model.weights, retain_graph=True) for side in (got, expected)]
    torch.testing.assert_close(*gradients, atol=1e-8, rtol=1e-8)


def test_summaries(case):
    model, table = case
    q = model.distribution()
    mean = table @ strings(N).double()
    got = torch.cat([q.probs(), q.mean, q.variance, q.entropy()[None]])
    expected = torch.cat([table, mean, mean * (1 - mean), -(table * table.log()).sum()[None]])
    assert_same_with_gradient(got, expected, model)
    assert torch.equal(q.mode, strings(N)[table.argmax()])
    assert torch.equal(q.likeliest(), q.mode)
    assert_fits(model.sample(4000), table)


def test_part_of_a_string(case):
    model, table = case
    bits = torch.randint(2, (6, N))
    known = torch.rand(6, N) < 0.5
    known[0] = False
    known[1] = True
    agrees = ((strings(N)[:, None] == bits) | ~known).all(-1)
    blanked = bits.double().masked_fill(~known, torch.nan)
    assert_same_with_gradient(model.log_prob(blanked, known=known), (table @ agrees.double()).log(), model)
    drawn = model.sample(3000, given=blanked, known=known)
    assert drawn.shape == (3000, 6, N)
    assert (drawn == bits)[:, known].all()
    for row in (0, 2, 3):
        conditional = table * agrees[:, row]
        assert_fits(drawn[:, row], conditional / conditional.sum())


@pytest.mark.parametrize(
    "words", [[(0, 1), (2,), (5, 6)], [(0, 6), (0, 3, 4), (1, 6), (2, 5), (0, 3), (3, 4, 5), (4,)]]
)
def test_an_ising_hamiltonian(case, words):
    model, table = case
    coefficients = torch.randn(len(words), dtype=torch.float64, requires_grad=True)
    hamiltonian = qp.dot(coefficients, [qp.prod(*map(qp.Z, word)) for word in words]) + 0.5 * qp.I(0)
    parities = torch.stack([(1.0 - 2 * strings(N)[:, word]).prod(1) for word in words], 1).double()
    energy = model.expectation(hamiltonian)
    assert_same_with_gradient(energy, table @ parities @ coefficients + 0.5, model)
    torch.testing.assert_close(torch.autograd.grad(energy, coefficients)[0], table @ parities)
    torch.testing.assert_close(model.distribution().tabulate(hamiltonian), parities @ coefficients + 0.5)


@pytest.mark.parametrize("other", ["chain", "blocks", "mean-field", "Markov", "Bernoulli"])
def test_the_divergence(case, other):
    model, table = case
    if other == "Bernoulli":
        p = Independent(Bernoulli(torch.rand(N, dtype=torch.float64)), 1)
        theirs = p.log_prob(strings(N).double()).exp()
    else:
        second = MODELS[other][0]().double()
        p = second.distribution()
        theirs = MODELS[other][1](second.weights)
    q = model.distribution()
    assert_same_with_gradient(kl_divergence(q, p), table @ (table / theirs).log(), model)
    torch.testing.assert_close(kl_divergence(p, q), theirs @ (theirs / table).log())


def test_torchs_contract(case):
    model, table = case
    q = model.distribution(model.weights.detach()[None])
    wide = q.expand((2, 3))
    assert (wide.batch_shape, wide.event_shape, q.batch_shape) == ((2, 3), (N,), (1,))
    assert wide.sample((5,)).shape == (5, 2, 3, N)
    assert (wide.mean.shape, wide.mode.shape, wide.entropy().shape) == ((2, 3, N), (2, 3, N), (2, 3))
    assert wide.enumerate_support().shape == (2**N, 2, 3, N)
    torch.testing.assert_close(q.log_prob(strings(N)), table.log())  # one task against many strings
    torch.testing.assert_close(wide.log_prob(strings(N)[5]), table[5].log().expand(2, 3))
    known = torch.arange(N) < 3
    assert wide.sample(4, given=torch.ones(N), known=known).shape == (4, 2, 3, N)
    torch.testing.assert_close(wide.log_prob(torch.ones(N), known=known)[1, 2], table[-16:].sum().log())


@given(st.integers(1, 6), st.integers(0, 3), st.sampled_from(["CNOT", "CZ"]))
def test_thousands_of_blocks_agree_with_the_gates_to_second_order(block, depth, entangler):
    born = BornMachine(1100 * block, depth, block=block, entangler=entangler, dtype=torch.float64)
    torch.nn.init.normal_(born.weights)
    last = born_probs(born.weights[:, -block:], ("RY",), entangler) @ strings(block).double()
    torch.manual_seed(0)
    ours = derivatives(born.distribution().mean[-block:], [born.weights])
    torch.manual_seed(0)
    torch.testing.assert_close(ours, derivatives(last, [born.weights]), atol=1e-10, rtol=0)
    first_order = torch.autograd.grad(born.distribution().mean[-block:].sum(), born.weights)
    again = born_probs(born.weights[:, -block:], ("RY",), entangler) @ strings(block).double()
    torch.testing.assert_close(first_order, torch.autograd.grad(again.sum(), born.weights), atol=1e-10, rtol=0)


@pytest.mark.parametrize("block", [4, 8, 16])
def test_one_sample_of_many_like_blocks_follows_their_table(block):
    born = BornMachine(5000 * block, block=block)
    angles = torch.randn(2, block, 1, dtype=torch.float64)
    born.weights.data = angles.repeat(1, 5000, 1).float()
    first_four = born_probs(angles).view(16, -1).sum(1)
    assert_fits(born.sample(1).view(-1, block)[:, :4], first_four)


def test_a_wide_ghz_state_is_answered_exactly():
    born = BornMachine(3000)
    torch.nn.init.zeros_(born.weights)
    born.weights.data[0, 0] = 2 * math.asin(0.3**0.5)
    q = born.distribution()
    known = torch.arange(3000) == 2999
    torch.testing.assert_close(q.mean, torch.full((3000,), 0.3), atol=1e-4, rtol=0)
    assert born.sample(3, given=torch.ones(3000), known=known).all()
    assert born.log_prob(torch.ones(3000), known=known).item() == pytest.approx(math.log(0.3), abs=1e-3)
    assert born.expectation(qp.Z(0) @ qp.Z(2999) + qp.Z(1500)).item() == pytest.approx(1.4, abs=1e-3)
    assert not q.likeliest().any()
    with pytest.raises(ValueError, match="probability zero"):
        born.sample(given=torch.arange(3000) % 2, known=torch.arange(3000) < 2)


def test_a_wide_chain_says_how_to_estimate_what_it_cannot_give():
    q = BornMachine(30).distribution()
    for question in (q.entropy, lambda: q.mode, lambda: kl_divergence(q, q)):
        with pytest.raises(NotImplementedError, match=r"Estimate it as .*q.sample\(1000\)"):
            question()


@pytest.mark.parametrize("build", [lambda: MarkovChain(300, 2), lambda: BornMachine(300, 2, block=12)])
def test_wide_entropies_and_divergences_are_what_samples_average_to(build):
    q, p = (model.distribution(torch.randn_like(model.weights) + 1) for model in (build(), build()))
    bits = q.sample(3000)
    for exact, values in ((q.entropy(), -q.log_prob(bits)), (kl_divergence(q, p), q.log_prob(bits) - p.log_prob(bits))):
        assert (exact - values.mean()).abs() < 4 * values.std() / 3000**0.5
    assert q.log_prob(q.mode) > q.log_prob(bits).max()


def test_the_rough_entropy_of_a_chain_is_a_close_upper_bound():
    born = BornMachine(18, backend=MPS, dtype=torch.float64)
    q = born.distribution(torch.randn(8, 2, 18, 1, dtype=torch.float64))
    assert isinstance(q, MatrixProductDistribution)
    rough = sum(sign * torch.special.entr(tables).sum((1, 2)) for tables, sign in q.marginals(roughly=True))
    assert ((rough - q.entropy()).min() > 0) & ((rough - q.entropy()).max() < 0.02 * 18)


def test_what_the_prior_rules_out_is_infinitely_far():
    assert kl_divergence(BornMachine(3).distribution(), Bernoulli(torch.tensor([0.5, 0.0, 0.5]))) == math.inf


def test_blocks_need_only_a_small_device_and_export_whole():
    born = BornMachine(10, block=3, dtype=torch.float64)
    torch.nn.init.normal_(born.weights)
    torch.testing.assert_close(born.qnode(), by_blocks(born.weights, 3))
    assert born.to_qasm().count("cx ") == 6
    small = born.with_backend(qp.device("default.qubit", wires=3, seed=0), shots=3000)
    assert_fits(small.sample(3000), born.probs())
    with pytest.raises(qp.exceptions.DeviceError, match="needs 10 qubits"):
        _ = small.qnode


def test_strings_with_gaps_can_be_fitted():
    bits = (torch.rand(600, 8) < 0.1).cumsum(1) % 2
    born = BornMachine(8)
    fit(born, (bits, torch.rand(600, 8) < 0.7), epochs=20, progress=False)
    assert -born(bits).mean() / 8 < 0.42  # the source's entropy is 0.325, and independent bits give 0.6


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda born: born.sample(given=[0, 1, 1]), ValueError, "both given"),
        (lambda born: born.log_prob([0, 1, 1], known=[0, 1, 2]), ValueError, "must be a mask"),
        (lambda born: born.log_prob([0, 2, 1], known=[True] * 3), ValueError, "include 2"),
        (lambda born: born.log_prob(torch.ones(4, 3), known=torch.ones(2, 3)), ValueError, "does not fit"),
        (lambda born: born.expectation(qp.X(0)), ValueError, "only Z words"),
        (lambda born: born.expectation(qp.Z(3)), ValueError, "wires 0 to 2"),
        (lambda born: born.expectation(1j * qp.Z(0)), ValueError, "not real"),
        (lambda born: born.expectation(qp.Hermitian([[1, 0], [0, 2]], 0)), ValueError, "sum of Z words"),
        (lambda born: born.with_backend(None, shots=9).distribution().mean, RuntimeError, "shots give only samples"),
        (lambda born: kl_divergence(born.distribution(), MarkovChain(4).distribution()), ValueError, "one length"),
        (lambda born: BornMachine(4, block=0), ValueError, "block must be"),
        (lambda born: BornMachine(4, block=2, ansatz=born_gates), ValueError, "block belongs"),
        (lambda born: fit(born, (torch.ones(4, 3), torch.ones(4)), progress=False), ValueError, "bits alone"),
    ],
)
def test_bad_input_names_its_cause(call, error, message):
    with pytest.raises(error, match=message):
        call(BornMachine(3))
