"""The algebra of the sum over paths. The package's docstring explains branch pairs, terms and factors.

Everything here is about one qubit. Its density matrix is flattened, row after row, to a vector of 4. A gate or a
channel is then a 4x4 *map* on such vectors, and an observable O is the *covector* whose product with rho is tr(O rho).
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from pl_negsym.circuit import gates
from pl_negsym.engines.precision import in_double
from pl_negsym.engines.superoperators import kraus_map, sandwich
from pl_negsym.randomness import current_generator

PAULIS = {letter: torch.from_numpy(matrix) for letter, matrix in gates.LETTERS.items()}
COVECTORS = {letter: matrix.T.flatten() for letter, matrix in PAULIS.items()}
IDENTITY_MAP = sandwich(PAULIS["I"], PAULIS["I"])

# The branch pairs, named by the ket's branch and then the bra's.
PAIR_00, PAIR_01, PAIR_10, PAIR_11 = range(4)
ALL_PAIRS = [PAIR_00, PAIR_01, PAIR_10, PAIR_11]


def gate_map(kinds: Sequence[gates.PauliGate]) -> Tensor:
    """The map (4, 4) of fixed one-qubit gates in turn."""
    total = IDENTITY_MAP
    for kind in kinds:
        total = kraus_map(torch.from_numpy(kind.matrix)[None]) @ total
    return total


# Each takes the eigenvectors of its Pauli to |0> and |1>, so that the entries of the hub's state are its branch pairs.
TURN_MAPS = {basis: gate_map(gates.BASIS_CHANGES[basis]) for basis in "XYZ"}


def noise_map(channels: Sequence[gates.Channel]) -> Tensor:
    """The map (4, 4) of one-qubit channels in turn."""
    total = IDENTITY_MAP
    for channel in channels:
        total = kraus_map(torch.from_numpy(channel.kraus)) @ total
    return total


def live_pairs(vectors: Tensor) -> list[int]:
    """The branch pairs at which any of the hub's constant states or covectors (..., 4) is not zero.

    A term with any other pair there is zero. If all are, one pair is kept, so that the sum is never empty.
    """
    largest = vectors.abs().reshape(-1, 4).amax(0)
    live = (largest > gates.ROUNDING).nonzero().flatten().tolist()
    return live or [PAIR_00]


def choose_pairs(n_layers: int, first: Sequence[int], last: Sequence[int], *, hermitian: bool) -> list[list[int]]:
    """The branch pairs to sum over in each layer.

    Args:
        n_layers: The number of layers.
        first: The pairs that the hub's state leaves alive in the first layer.
        last: The pairs that its observables leave alive in the last.
        hermitian: Whether the observables are. Swapping the ket's path with the bra's then conjugates a term, and
            leaves its real part as it is. So the terms that end in (1, 0) are left out, and `hub_maps` counts those
            that end in (0, 1) twice.
    """
    pairs = [list(first)] + [ALL_PAIRS] * (n_layers - 1)
    in_last_layer = [pair for pair in pairs[-1] if pair in last]
    if hermitian and PAIR_10 in in_last_layer:
        in_last_layer.remove(PAIR_10)
    pairs[-1] = in_last_layer or [PAIR_00]
    return pairs


def hub_maps(after: Sequence[Tensor], pairs: Sequence[list[int]], *, hermitian: bool) -> list[Tensor]:
    """The hub's maps (..., pairs, 4, 4) in each layer: keep a branch pair's entry, then go on to the next layer.

    Args:
        after: For each layer, the map (..., 4, 4) from its end to the start of the next, or to the measurement.
        pairs: What `choose_pairs` gave.
        hermitian: What it was given.
    """
    maps = []
    last_layer = len(pairs) - 1
    for layer, (onward, kept) in enumerate(zip(after, pairs, strict=True)):
        keep = torch.eye(4, dtype=onward.dtype, device=onward.device)
        if hermitian and layer == last_layer:
            keep[PAIR_01, PAIR_01] = 2  # it stands for its conjugate too
        maps.append(onward[..., None, :, :] * keep[kept].unsqueeze(1))
    return maps


def leaf_maps(unitaries: Tensor, pairs: list[int]) -> Tensor:
    """A leaf's map rho -> U_p rho U_q^dagger (..., pairs, 4, 4) for each branch pair (p, q) of a layer.

    `unitaries` (..., 2, 2, 2) holds U_0 and U_1.
    """
    in_branch = unitaries.unbind(-3)
    maps = []
    for pair in pairs:
        ket_branch, bra_branch = divmod(pair, 2)
        maps.append(sandwich(in_branch[ket_branch], in_branch[bra_branch]))
    return torch.stack(maps, -3)


def pull_back(covectors: Tensor, maps: Sequence[Tensor]) -> Tensor:
    """Carry observables (..., count, 4) back through the layers, as in the Heisenberg picture, once for each term.

    Each layer's maps are (..., pairs, 4, 4), and the result is (..., count, terms, 4).
    """
    count = covectors.shape[-2]
    for layer in reversed(maps):
        side_by_side = layer.transpose(-3, -2).flatten(-2)  # so that one product serves all the branch pairs
        pulled = covectors @ side_by_side
        covectors = pulled.reshape(*pulled.shape[:-2], -1, 4)
    return covectors.unflatten(-2, (count, -1))


def factors(covectors: Tensor, maps: Sequence[Tensor], states: Tensor) -> Tensor:
    """Each wire's factor in each term, for each of some observables: (wires, rows or 1, count, terms).

    Args:
        covectors: The observables (count, 4).
        maps: Each layer's maps (wires, rows or 1, pairs, 4, 4).
        states: The wires' states (wires, rows or 1, 4) before the first layer.
    """
    pulled = pull_back(covectors, maps)
    columns = pulled.flatten(2, 3).mT
    if columns.shape[1] == 1:
        shared_columns = columns.squeeze(1)  # so that all the rows go in one matrix product
        values = states @ shared_columns
    else:
        values = (states[:, :, None] @ columns).squeeze(2)
    return values.unflatten(2, pulled.shape[2:4])


def joint(outcomes: Tensor) -> Tensor:
    """The mean (rows, choices**wires) for each way to choose one observable on every wire.

    `outcomes` (wires, rows, choices, terms) holds the factors of each choice. The wires are multiplied out in two
    halves, and one matrix product both joins those and sums over the terms.
    """
    halves = []
    for half in outcomes.tensor_split([math.ceil(len(outcomes) / 2)]):
        product = torch.ones_like(outcomes[0, :, :1])
        for wire_factors in half:
            product = (product[:, :, None] * wire_factors[:, None]).flatten(1, 2)
        halves.append(product)
    first_half, second_half = halves
    return (first_half @ second_half.mT).real.flatten(1)


def factors_from_both_ends(covectors: Tensor, maps: Sequence[Tensor], states: Tensor) -> Tensor:
    """The factors (..., count, terms, states) of observables (count, 4) in each of some states (states, 4).

    The states go forward through half of the layers and the observables back through the rest, so only the last
    product is as large as the result. The terms come in another order than those of `factors`.
    """
    half = len(maps) // 2
    pulled = pull_back(covectors, maps[half:])
    transposed_maps = [layer.mT for layer in reversed(maps[:half])]
    pushed = pull_back(states, transposed_maps).transpose(-3, -2)
    values = pulled.flatten(-3, -2) @ pushed.flatten(-3, -2).mT
    return values.reshape(*values.shape[:-2], len(covectors), -1, len(states))


def sample(outcomes: Tensor, shots: int) -> Tensor:
    """Measure the qubits one after another, each given the bits before it: booleans (rows, shots, qubits).

    `outcomes` (qubits, rows, 2, terms) holds each qubit's factors for the projectors on 0 and on 1.
    """
    device = outcomes.device
    outcomes = in_double(outcomes.detach())
    n_qubits, rows, _, terms = outcomes.shape

    # A qubit that is not yet measured is traced out, and its factor is the sum of those of its two outcomes.
    traces = outcomes.sum(2)
    products_to_end = traces[1:].flip(0).cumprod(0).flip(0)
    later_traces = torch.cat([products_to_end, torch.ones_like(traces[:1])])
    marginals = (outcomes * later_traces[:, :, None]).mT

    earlier = outcomes.new_ones(rows, shots, terms)  # the product of the drawn bits' factors, over their probability
    bits = torch.empty(n_qubits, rows, shots, dtype=torch.bool, device=outcomes.device)
    for k in range(n_qubits):
        chance_of_zero, chance_of_one = (earlier @ marginals[k]).real.clamp(min=0).unbind(-1)
        uniforms = torch.empty_like(chance_of_one).uniform_(generator=current_generator(outcomes.device))
        bits[k] = uniforms * (chance_of_zero + chance_of_one) < chance_of_one
        earlier *= torch.where(bits[k, :, :, None], outcomes[k, :, None, 1], outcomes[k, :, None, 0])
        earlier *= torch.where(bits[k], chance_of_one, chance_of_zero).reciprocal()[..., None]
    return bits.permute(1, 2, 0).to(device)
