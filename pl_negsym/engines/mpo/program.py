"""Quantities from a matrix product operator."""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from pl_negsym.circuit import Circuit, Parameters
from pl_negsym.circuit.quantities import Distribution, Quantity, Samples, Word
from pl_negsym.engines import matrix_products
from pl_negsym.engines.cached_arrays import Constant, indices
from pl_negsym.engines.matrices import OrderedProducts
from pl_negsym.engines.mpo import measuring
from pl_negsym.engines.mpo.ladder import Ladder
from pl_negsym.engines.mpo.sites import SiteBuilder
from pl_negsym.engines.mpo.stages import Stages
from pl_negsym.engines.program import (
    CALL_SECONDS,
    MOST_COUNTED_WIRES,
    Estimate,
    Operators,
    Program,
    Unsupported,
    Work,
    Workload,
)
from pl_negsym.engines.star.qnn import are_bits
from pl_negsym.engines.superoperators import pauli_covectors

_LONG_CHAIN = 32  # for more sites, a search of the network takes seconds, and finds no better order than the chain's

# Rough costs; see `Estimate`.
_NUMBER_SECONDS = 2e-8  # for each entry of a site, with its gradient
_PRODUCT_SECONDS = 1.5e-10  # for each multiplication in a product of sites, with its gradient
_GATE_SECONDS = 2e-6  # for a gate's transfer matrix
_GATE_NUMBERS = 4 * 256  # that it leaves behind: those of two wires, with their products and gradients
_SITE_COPIES = 10  # of the sites, that building and multiplying them leaves behind
_ROUND_CALLS = 6  # in a tree of products
_STEP_CALLS = 12  # to draw one wire's bits
_DRAW_PRODUCTS = 16  # what drawing a bit costs beyond its matrix product, in multiplications for each entry
_TABLE_GAIN = 4  # how much less an entry of a joint table costs than one of a site


def _covectors(letters_of_sites: Sequence[str]) -> Constant:
    return Constant([pauli_covectors(letters).array for letters in letters_of_sites])


class _OneWord:
    """The mean of one word, for which each site needs only its own letter.

    Like `_Words` and `_Joint`, it says which `covectors` the sites need, and is then called with those sites.
    """

    letters = 1

    def __init__(self, word: Word, wires: Sequence[int]) -> None:
        letters = dict(word)
        self.covectors = _covectors([letters.get(wire, "I") for wire in wires])

    def __call__(self, sites: Tensor, edge: Tensor) -> Tensor:
        return measuring.closed(matrix_products.product(sites), edge)


class _Words:
    """The means of several words. Every site gets all the letters that any of them has."""

    def __init__(self, words: Sequence[Word], wires: Sequence[int]) -> None:
        site_of = {wire: site for site, wire in enumerate(wires)}
        used = [letter for word in words for _, letter in word]
        letters = "".join(dict.fromkeys(["I", *used]))
        self.letters = len(letters)
        self.covectors = _covectors([letters] * len(wires))
        on_sites = [{site_of[wire]: letter for wire, letter in word} for word in words]
        self.means = measuring.WordMeans(on_sites, letters)

    def __call__(self, sites: Tensor, edge: Tensor) -> Tensor:
        return self.means(sites, edge)


class _Joint:
    """The means of `Operators`. The sites of the wires that are traced out are multiplied into a measured neighbour.

    Attributes:
        places: For each measured site, its wire's place among the operators' wires.
        site_of_place: The inverse of that.
        merged: Takes all the sites to the measured ones.
    """

    def __init__(self, operators: Operators, wires: Sequence[int]) -> None:
        place_of = {wire: place for place, wire in enumerate(operators.wires)}
        self.letters = len(operators.letters)
        self.covectors = _covectors([operators.letters if wire in place_of else "I" * self.letters for wire in wires])
        self.places = [place_of[wire] for wire in wires if wire in place_of]
        self.site_of_place = indices(np.argsort(self.places))
        measured_sites = [site for site, wire in enumerate(wires) if wire in place_of]
        bounds = [0, *measured_sites[1:], len(wires)]
        # Each run is reversed, since `OrderedProducts` takes the rightmost matrix first.
        runs = [range(start, end)[::-1] for start, end in itertools.pairwise(bounds)]
        self.merged = OrderedProducts(runs, len(wires))

    def __call__(self, sites: Tensor, edge: Tensor) -> Tensor:
        by_site = measuring.table(self.merged(sites), edge).view(-1, *[self.letters] * len(self.places))
        return by_site.permute(0, *(1 + self.site_of_place.array).tolist()).flatten(1)


def _letters_on_wires(wanted: Sequence[Sequence[Word] | Operators]) -> dict[int, str]:
    """For each measured wire, all the letters that some mean has on it."""
    letters_on: dict[int, str] = defaultdict(str)
    for means in wanted:
        if isinstance(means, Operators):
            for wire in means.wires:
                letters_on[wire] += means.letters
        else:
            for wire, letter in set(itertools.chain(*means)):
                letters_on[wire] += letter
    first = wanted[0]
    all_on_same_wires = len(wanted) == 1 and (isinstance(first, Operators) or len(first) <= 1)
    if all_on_same_wires:
        return dict(letters_on)
    return {wire: f"I{letters}" for wire, letters in letters_on.items()}  # some mean may leave the wire out


class MpoProgram(Program[Parameters]):
    """Builds sites for each quantity, since they depend on its letters. So it prepares nothing.

    Its answer to `Distribution` is real sites (rows, wires, bond, 2, bond), whose product's first entry is a
    probability.
    """

    engine = "mpo"

    def __init__(self, circuit: Circuit, quantities: tuple[Quantity, ...], dtype: torch.dtype) -> None:
        super().__init__(circuit, quantities, dtype)
        if not circuit.is_mixed:
            raise Unsupported("it is for noise, and the circuit has none")
        wanted = [self.as_means(quantity) for quantity in quantities]
        self._builder = self._choose_builder(wanted)
        self._edge = Constant(np.eye(self._builder.edge_rows, self._builder.bond))
        self._plans = [self._plan(means) for means in wanted]
        self.is_best_order = len(self._builder.wires) > _LONG_CHAIN

    def _choose_builder(self, wanted: Sequence[Sequence[Word] | Operators]) -> SiteBuilder:
        gates, wires = self.needed_gates()
        if isinstance(self.quantities[0], Distribution):  # which must have one term, and an edge of one row
            return Stages(gates, wires)
        try:
            return Ladder(gates, wires, _letters_on_wires(wanted))
        except Unsupported:
            return Stages(gates, wires)

    def _plan(self, wanted: Sequence[Word] | Operators) -> _OneWord | _Words | _Joint:
        wires = self._builder.wires
        if isinstance(wanted, Operators):
            return _Joint(wanted, wires)
        return _OneWord(wanted[0], wires) if len(wanted) == 1 else _Words(wanted, wires)

    @property
    def bit_of_site(self) -> list[int]:
        """For each site of a `Distribution`, the place of its bit in a string."""
        (plan,) = self._plans
        assert isinstance(plan, _Joint)
        return plan.places

    def _quantity_work(self, quantity: Quantity, plan: _OneWord | _Words | _Joint) -> Work:
        """What it takes to build a quantity's sites from the gates' matrices, and to compute with them."""
        builder = self._builder
        n = len(builder.wires)
        site_entries = builder.terms * builder.bond**2
        edge_entries = builder.terms * builder.edge_rows * builder.bond  # in the edge times some sites

        calls = builder.calls + _ROUND_CALLS * n.bit_length()
        numbers = n * plan.letters * site_entries
        if isinstance(quantity, Distribution):  # whose sites are handed over, and not multiplied
            return Work(calls, numbers, products=numbers)
        products = numbers * builder.bond
        if isinstance(plan, _Words):
            matrices = 2 * n + plan.means.spanned  # the products from both ends, and those across each word
            numbers += matrices * site_entries
            products += matrices * site_entries * builder.bond
        elif isinstance(quantity, Samples):
            calls += _STEP_CALLS * len(quantity.wires)
            numbers += quantity.shots * edge_entries
            products += quantity.shots * len(quantity.wires) * edge_entries * (builder.bond + _DRAW_PRODUCTS)
        elif isinstance(plan, _Joint):
            wires_in_half = math.ceil(len(plan.places) / 2)
            half_outcomes = plan.letters ** min(wires_in_half, MOST_COUNTED_WIRES // 2)
            numbers += half_outcomes * edge_entries + half_outcomes**2 // _TABLE_GAIN
            products += half_outcomes**2 * edge_entries
        return Work(calls, numbers, products)

    def estimate(self, workload: Workload) -> Estimate:
        work = Work.total(map(self._quantity_work, self.quantities, self._plans))
        gates = list(itertools.chain(*self._builder.gates))
        has_batched_pair = any(gate.batched and len(gate.wires) > 1 for gate in gates)
        row_gates = len(gates) if has_batched_pair else 0  # whose matrices each row has for itself

        seconds = CALL_SECONDS * work.calls + _GATE_SECONDS * len(gates)
        n_bytes = _GATE_NUMBERS * len(gates) * self.dtype.itemsize
        row_seconds = _NUMBER_SECONDS * work.numbers + _PRODUCT_SECONDS * work.products + _GATE_SECONDS * row_gates
        row_bytes = (_SITE_COPIES * work.numbers + _GATE_NUMBERS * row_gates) * self.dtype.itemsize
        has_samples = any(isinstance(quantity, Samples) for quantity in self.quantities)
        if has_samples or any(gate.batched for gate in gates):
            return Estimate(seconds, row_seconds, n_bytes, row_bytes)
        return Estimate(seconds + row_seconds, 0.0, n_bytes + row_bytes, 0)  # one row serves them all

    def prepare(self, parameters: Parameters) -> Parameters:
        return parameters

    def _sites(self, parameters: Parameters, index: int) -> Tensor:
        return self._builder.sites(parameters, self._plans[index].covectors.tensor_like(parameters.shared))

    def _slots_of_sites(self, batched: bool) -> list[list[int]]:
        """The slots of the batched angles that each site depends on, or those of the shared ones."""
        slots_of_sites = []
        for gates in self._builder.gates:
            slots = [gate.slot or 0 for gate in gates if gate.kind.takes_angle and gate.batched == batched]
            slots_of_sites.append(list(dict.fromkeys(slots)))
        return slots_of_sites

    @cached_property
    def _input_of_site(self) -> Constant | None:
        """The slot of each site's one batched angle, or `None` if a site has more than that from each row."""
        slots_of_sites = self._slots_of_sites(batched=True)
        has_arrays = any(gate.batched and not gate.kind.takes_angle for gate in self.circuit.gates)
        if has_arrays or max(map(len, slots_of_sites)) != 1:
            return None
        return indices([slots[0] if slots else 0 for slots in slots_of_sites])

    def means(self, state: Parameters, index: int) -> Tensor:
        plan = self._plans[index]
        edge = self._edge.tensor_like(state.shared)
        if isinstance(plan, _OneWord) and state.rows > 2 and self._input_of_site and are_bits(state.batched):
            # Then a site has only two forms, for the input 0 and for 1. Past two rows, sharing those saves work.
            zeros = torch.zeros_like(state.batched[:1])
            forms = self._sites(state._replace(batched=torch.cat([zeros, 1 + zeros])), index)
            bits = state.batched.long().index_select(1, self._input_of_site.tensor_like(edge))
            return measuring.closed(matrix_products.product_of_choices(forms, bits), edge)
        return plan(self._sites(state, index), edge)

    def answer(self, state: Parameters, index: int, parameters: Parameters) -> Tensor:
        quantity = self.quantities[index]
        plan = self._plans[index]
        if not isinstance(quantity, Samples | Distribution):
            return super().answer(state, index, parameters)
        assert isinstance(plan, _Joint)
        sites = plan.merged(self._sites(parameters, index))
        if isinstance(quantity, Distribution):
            return sites.squeeze(3).transpose(2, 3)
        sites = sites.expand(parameters.rows, *sites.shape[1:])
        bits = measuring.sample(sites, self._edge.tensor_like(sites), quantity.shots)
        return bits.index_select(-1, plan.site_of_place.tensor_like(sites))

    def with_each_moved(self, parameters: Parameters, batched: bool, step: float) -> Tensor:
        """One angle of every site moves at once, and each site then meets the others as they were."""
        slots_of_sites = self._slots_of_sites(batched)
        used = list(itertools.chain(*slots_of_sites))
        if len(set(used)) < len(used):  # then some angle is in two sites
            return super().with_each_moved(parameters, batched, step)
        edge = self._edge.tensor_like(parameters.shared)
        sites = self._sites(parameters, 0)[:, :, 0]
        environments = measuring.environments(sites, edge)
        angles = parameters.batched if batched else parameters.shared
        unmoved = measuring.closed(matrix_products.product(sites), edge).expand(parameters.rows)
        means = unmoved[:, None].repeat(1, angles.shape[-1])  # which stays for the angles outside the light cone
        for turn in range(max(map(len, slots_of_sites))):
            moving_sites = [site for site, slots in enumerate(slots_of_sites) if turn < len(slots)]
            moving_slots = [slots_of_sites[site][turn] for site in moving_sites]
            moved = self._sites(parameters.shifted(batched, moving_slots, step), 0)[:, :, 0]
            means[:, moving_slots] = (environments * moved).sum((2, 3, 4))[:, moving_sites]
        return means
