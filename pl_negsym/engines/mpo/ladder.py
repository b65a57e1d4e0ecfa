"""The sites of a star with any noise.

The hub makes some *passes* along the leaves. Its gates with one leaf in one pass are a *rung*, and its own gates before
a pass or after the last are a *link*. A leaf's site takes the hub's Pauli means through that leaf's rung in every pass
at once. The hub's site comes last, and holds the links, which join the end of each pass to the start of the next.

A pass of ZZ gates mixes the hub's I with Z and its X with Y, and most noise keeps those two halves apart. A *term*
picks one half in each pass, so that a site has the side 2**passes in place of 4**passes.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pl_negsym.circuit import Gate, Parameters
from pl_negsym.circuit.blocks import Block
from pl_negsym.engines.cached_arrays import indices
from pl_negsym.engines.matrices import joined
from pl_negsym.engines.mpo.sites import MAX_BOND, SiteBuilder
from pl_negsym.engines.program import Unsupported, require_one_or_two_wires
from pl_negsym.engines.star.layers import possible_hubs
from pl_negsym.engines.superoperators import Maps, pauli_covectors

_MAX_PASSES = MAX_BOND.bit_length() - 1  # each at least doubles the bond
_HALVES = [([0, 1], [2, 3]), ([0, 2], [1, 3]), ([0, 3], [1, 2])]  # the ways to halve I, X, Y and Z
_PROBE_ANGLES = (0.3, 1.2)  # a range in which no sine or cosine is near zero
_ROUNDING = 1e-13  # an entry of a transfer matrix below this, at random angles, is always zero
_MAPS_CALLS = 12  # roughly, to bring one pass's or link's maps into the sites


class _Passes:
    """A star's gates, sorted into the parts of a ladder.

    Attributes:
        leaves: In the order in which the hub first meets them. Going back to an earlier one begins a new pass.
        openings: Each leaf's gates before it meets the hub.
        rungs: For each pass, each leaf's rung.
        links: The hub's gates before each pass, and after the last.
    """

    def __init__(self, gates: Sequence[Gate], wires: Sequence[int]) -> None:
        require_one_or_two_wires(gates)
        self.hub = possible_hubs(gates, wires)[0]
        met = [wire for gate in gates if len(gate.wires) == 2 for wire in gate.wires]
        self.leaves = [wire for wire in dict.fromkeys([*met, *wires]) if wire != self.hub]
        if not met:
            raise Unsupported("no gate joins two wires")
        self.openings: dict[int, list[Gate]] = {leaf: [] for leaf in self.leaves}
        self.rungs: list[dict[int, list[Gate]]] = []
        self.links: list[list[Gate]] = []

        place_of = {leaf: place for place, leaf in enumerate(self.leaves)}
        latest = dict(self.openings)  # where a leaf's own gates go
        on_hub: list[Gate] = []  # the hub's own gates since its last with a leaf
        reached = len(self.leaves)  # how far along the leaves this pass is. The first gate begins a new one
        for gate in gates:
            if len(gate.wires) == 1:
                latest.get(gate.wires[0], on_hub).append(gate)
                continue
            if self.hub not in gate.wires:
                raise Unsupported.gate(gate, "does not touch the wire that the gates before it share")
            leaf = gate.wires[1 - gate.wires.index(self.hub)]
            if place_of[leaf] < reached:
                if len(self.rungs) == _MAX_PASSES:
                    raise Unsupported.gate(gate, f"begins a pass over the leaves past the limit of {_MAX_PASSES}")
                self.links.append(on_hub)
                self.rungs.append({wire: [] for wire in self.leaves})
                on_hub = []
            reached = place_of[leaf]
            latest[leaf] = self.rungs[-1][leaf]
            latest[leaf] += [*on_hub, gate]
            on_hub = []
        self.links.append(on_hub)


def _mixing(blocks: Sequence[Block], maps: Maps) -> NDArray[np.bool_]:
    """Whether any of these blocks can take each of the hub's Pauli means to each other: (to, from)."""
    with_values = [gate for block in blocks for gate in block.gates if gate.slot is not None]
    if not all(gate.kind.takes_angle for gate in with_values):
        return np.ones((4, 4), bool)
    count = 1 + max((gate.slot or 0 for gate in with_values), default=0)
    shared, batched = torch.from_numpy(np.random.default_rng(0).uniform(*_PROBE_ANGLES, (2, count)))
    matrices = maps.on_paulis(Parameters(shared, batched[None])).abs().amax((0, 1))
    side = len(matrices) // 4  # the leaf's share of an index, or 1 in a link
    return matrices.view(4, side, 4, side).amax((1, 3)).numpy() > _ROUNDING


def _parts(mixing: NDArray[np.bool_]) -> Sequence[list[int]]:
    """Two halves of the hub's means that a pass keeps apart, or else all four together."""
    for first, second in _HALVES:
        if not (mixing | mixing.T)[np.ix_(first, second)].any():
            return first, second
    return ([0, 1, 2, 3],)


def _kronecker(left: Tensor, right: Tensor) -> Tensor:
    return (left[..., :, None, :, None] * right[..., None, :, None, :]).flatten(-2).flatten(-3, -2)


class Ladder(SiteBuilder):
    """Builds a site for each leaf of a star, and a last one for its hub.

    Args:
        gates: The circuit.
        wires: Its wires.
        letters_on: The letters that are measured on each wire. A wire that is left out has only "I".
    """

    def __init__(self, gates: Sequence[Gate], wires: Sequence[int], letters_on: dict[int, str]) -> None:
        passes = _Passes(gates, wires)
        hub = passes.hub
        leaves = passes.leaves
        self.wires = [*leaves, hub]
        self.gates = []
        for leaf in leaves:
            in_rungs = [gate for rung_of in passes.rungs for gate in rung_of[leaf]]
            self.gates.append(passes.openings[leaf] + in_rungs)
        self.gates.append(list(itertools.chain(*passes.links)))

        rungs = [[Block((hub, leaf), tuple(rung_of[leaf])) for leaf in leaves] for rung_of in passes.rungs]
        links = [[Block((hub,), tuple(link))] for link in passes.links]
        self._openings = Maps([Block((leaf,), tuple(passes.openings[leaf])) for leaf in leaves])
        self._rungs = [Maps(blocks) for blocks in rungs]
        self._links = [Maps(blocks) for blocks in links]
        self.calls = sum(maps.calls + _MAPS_CALLS for maps in (self._openings, *self._rungs, *self._links))

        parts_of_passes = [_parts(_mixing(blocks, maps)) for blocks, maps in zip(rungs, self._rungs, strict=True)]
        self.bond = math.prod(len(parts[0]) for parts in parts_of_passes)
        if self.bond > MAX_BOND:
            raise Unsupported(f"its {len(rungs)} noisy passes take the bond dimension past the limit of {MAX_BOND}")
        self.edge_rows = self.bond  # a full trace, which joins the hub's site back to the first leaf's
        link_mixings = [_mixing(blocks, maps) for blocks, maps in zip(links, self._links, strict=True)]
        terms = self._live_terms(parts_of_passes, link_mixings, letters_on.get(hub, "I"))
        self.terms = len(terms)
        # For each pass, which of the hub's means each term keeps: (terms, 2 or 4).
        self._kept = [indices(parts) for parts in zip(*terms, strict=True)]

    @staticmethod
    def _live_terms(
        parts: Sequence[Sequence[list[int]]], links: Sequence[NDArray[np.bool_]], letters: str
    ) -> list[tuple[list[int], ...]]:
        """The choices of parts along which the links lead from |0> to one of the letters."""
        start = np.flatnonzero(pauli_covectors("0").array).tolist()
        end = np.flatnonzero(pauli_covectors(letters).array.any(0)).tolist()

        def is_live(term: tuple[list[int], ...]) -> bool:
            steps = zip(links, itertools.pairwise([start, *term, end]), strict=True)
            return all(link[np.ix_(after, before)].any() for link, (before, after) in steps)

        terms = list(itertools.product(*parts))
        live = [term for term in terms if is_live(term)]
        return live or terms[:1]  # the sum must not be empty

    def _leaf_sites(self, parameters: Parameters, covectors: Tensor) -> Tensor:
        """Carry each leaf's letters back through its rungs, last first, and close them with its opening state."""
        # Rows r, leaves n, letters k, terms t. The hub enters as i and j, and leaves as o and p. The leaf is a and b.
        pulled = covectors[None, :, :, None, None, None, :]
        for maps, kept in zip(reversed(self._rungs), reversed(self._kept), strict=True):
            means = kept.tensor_like(covectors)
            rungs = maps.on_paulis(parameters).unflatten(3, (4, 4)).unflatten(2, (4, 4)).transpose(3, 4)
            rungs = rungs[:, :, means[:, None, :], means[:, :, None]]
            pulled = torch.einsum("rnktioa,rntjpab->rnktjipob", pulled, rungs).flatten(6, 7).flatten(4, 5)
        return torch.einsum("rnb,rnktiob->rnktio", self._openings.means_from_zero(parameters), pulled)

    def _hub_site(self, parameters: Parameters, covectors: Tensor) -> Tensor:
        """The links as one matrix, from the hub's means where each pass ends to those where each begins."""
        first, *between, last = self._links
        kept = [means.tensor_like(covectors) for means in self._kept]
        site = first.means_from_zero(parameters)[:, 0, kept[0][:, None, :]]
        for maps, (before, after) in zip(between, itertools.pairwise(kept), strict=True):
            site = _kronecker(site, maps.on_paulis(parameters)[:, 0, after[:, None, :], before[:, :, None]])
        measured = (covectors @ last.on_paulis(parameters)[:, 0])[:, :, kept[-1][:, :, None]]
        return _kronecker(site[:, None], measured)[:, None]

    def sites(self, parameters: Parameters, covectors: Tensor) -> Tensor:
        leaves = self._leaf_sites(parameters, covectors[:-1])
        hub = self._hub_site(parameters, covectors[-1])
        return joined([leaves, hub])
