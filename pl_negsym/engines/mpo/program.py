"""Quantities from a matrix product operator."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from pl_negsym.circuit import Circuit, Parameters
from pl_negsym.circuit.quantities import Distribution, Quantity, Samples, Word
from pl_negsym.engines import chains
from pl_negsym.engines.constants import Constant, indices
from pl_negsym.engines.matrices import OrderedProducts
from pl_negsym.engines.mpo import measuring
from pl_negsym.engines.mpo.ladder import Ladder
from pl_negsym.engines.mpo.sites import SiteBuilder
from pl_negsym.engines.mpo.stages import Stages
from pl_negsym.engines.program import CALL_SECONDS, Estimate, Operators, Program, Unsupported, Workload
from pl_negsym.engines.star.qnn import are_bits
from pl_negsym.engines.transfer import pauli_covectors

_NUMBER_SECONDS = 2e-8  # for each entry of a site, with its gradient
_PRODUCT_SECONDS = 1.5e-10  # for each multiplication in a product of sites, with its gradient
_GATE_SECONDS = 2e-6  # for a gate's transfer matrix
_GATE_NUMBERS = 4 * 256  # that it leaves behind: those of two wires, with their products and gradients
_SITE_COPIES = 10  # of the sites, that building and multiplying them leaves behind
_LONG_CHAIN = 32  # for more sites, a search of the network takes seconds, and finds no better order than the chain's
_ROUND_CALLS = 6
_STEP_CALLS = 12  # to draw one wire's bits


def _covectors(letters_of_sites: Sequence[str]) -> Constant:
    return Constant([pauli_covectors(letters).array for letters in letters_of_sites])


class _OneWord:
    """Each site needs only its own letter."""

    letters = 1

    def __init__(self, word: Word, wires: Sequence[int]) -> None:
        letters = dict(word)
        self.covectors = _covectors([letters.get(wire, "I") for wire in wires])

    def __call__(self, sites: Tensor, edge: Tensor) -> Tensor:
        return measuring.closed(chains.product(sites), edge)


class _Words:
    def __init__(self, words: Sequence[Word], wires: Sequence[int]) -> None:
        site_of = {wire: site for site, wire in enumerate(wires)}
        letters = "".join(dict.fromkeys(["I", *(letter for word in words for _, letter in word)]))
        self.letters = len(letters)
        self.covectors = _covectors([letters] * len(wires))
        self.means = measuring.WordMeans([{site_of[wire]: letter for wire, letter in word} for word in words], letters)

    def __call__(self, sites: Tensor, edge: Tensor) -> Tensor:
        return self.means(sites, edge)


class _Joint:
    """Some wires that are measured together. The site of each takes in those of the others beside it.

    Attributes:
        places: For each of those sites, its wire's place among the measured ones.
    """

    def __init__(self, operators: Operators, wires: Sequence[int]) -> None:
        place_of = {wire: place for place, wire in enumerate(operators.wires)}
        self.letters = len(operators.letters)
        self.covectors = _covectors([operators.letters if wire in place_of else "I" * self.letters for wire in wires])
        self.places = [place_of[wire] for wire in wires if wire in place_of]
        self.site_of_place = indices(np.argsort(self.places))
        starts = [site for site, wire in enumerate(wires) if wire in place_of][1:]
        runs = itertools.starmap(range, itertools.pairwise([0, *starts, len(wires)]))
        self.merged = OrderedProducts([run[::-1] for run in runs], len(wires))

    def __call__(self, sites: Tensor, edge: Tensor) -> Tensor:
        by_site = measuring.table(self.merged(sites), edge).view(-1, *[self.letters] * len(self.places))
        return by_site.permute(0, *(1 + self.site_of_place.array).tolist()).flatten(1)


class MpoProgram(Program):
    """Its `Distribution` is real sites (rows, wires, bond, 2, bond), whose product's first entry is a probability."""

    engine = "mpo"

    def __init__(self, circuit: Circuit, quantities: tuple[Quantity, ...], dtype: torch.dtype) -> None:
        super().__init__(circuit, quantities, dtype)
        if not circuit.is_mixed:
            raise Unsupported("it is for noise, and the circuit has none")
        wanted = [self.as_means(quantity) for quantity in quantities]
        self._builder = self._choose_builder(wanted)
        self._edge = Constant(np.eye(self._builder.edge_rows, self._builder.bond))
        self._plans = [self._plan(own) for own in wanted]
        self.is_best_order = len(self._builder.wires) > _LONG_CHAIN

    def _choose_builder(self, wanted: Sequence[Sequence[Word] | Operators]) -> SiteBuilder:
        gates, wires = self.needed_gates()
        if isinstance(self.quantities[0], Distribution):
            return Stages(gates, wires)
        letters_on: dict[int, str] = defaultdict(str)
        for own in wanted:
            if isinstance(own, Operators):
                for wire in own.wires:
                    letters_on[wire] += own.letters
            else:
                for wire, letter in set(itertools.chain(*own)):
                    letters_on[wire] += letter
        if len(wanted) > 1 or (not isinstance(wanted[0], Operators) and len(wanted[0]) > 1):
            letters_on = {wire: f"I{letters}" for wire, letters in letters_on.items()}  # some mean may leave it out
        try:
            return Ladder(gates, wires, dict(letters_on))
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

    def estimate(self, workload: Workload) -> Estimate:
        builder = self._builder
        n = len(builder.wires)
        site = builder.terms * builder.bond**2
        partial_product = builder.terms * builder.edge_rows * builder.bond
        calls, numbers, products = 0, 0, 0
        for quantity, plan in zip(self.quantities, self._plans, strict=True):
            calls += builder.calls + _ROUND_CALLS * n.bit_length()
            numbers += n * plan.letters * site
            products += n * plan.letters * site * (1 if isinstance(quantity, Distribution) else builder.bond)
            if isinstance(plan, _Words):
                numbers += (2 * n + plan.means.spanned) * site
                products += (2 * n + plan.means.spanned) * site * builder.bond
            elif isinstance(quantity, Samples):
                calls += _STEP_CALLS * len(quantity.wires)
                numbers += quantity.shots * partial_product
                products += quantity.shots * len(quantity.wires) * partial_product * (builder.bond + 16)
            elif isinstance(plan, _Joint) and not isinstance(quantity, Distribution):
                halves = plan.letters ** min((len(plan.places) + 1) // 2, 50)
                numbers += halves * partial_product + halves**2 // 4
                products += halves**2 * partial_product
        gates = list(itertools.chain(*builder.gates))
        is_batched_pair = any(gate.batched and len(gate.wires) > 1 for gate in gates)
        own_gates = len(gates) if is_batched_pair else 0  # whose matrices each row has for itself
        seconds = CALL_SECONDS * calls + _GATE_SECONDS * len(gates)
        n_bytes = _GATE_NUMBERS * len(gates) * self.dtype.itemsize
        row_seconds = _NUMBER_SECONDS * numbers + _PRODUCT_SECONDS * products + _GATE_SECONDS * own_gates
        row_bytes = (_SITE_COPIES * numbers + _GATE_NUMBERS * own_gates) * self.dtype.itemsize
        if any(gate.batched for gate in gates) or any(isinstance(own, Samples) for own in self.quantities):
            return Estimate(seconds, row_seconds, n_bytes, row_bytes)
        return Estimate(seconds + row_seconds, 0.0, n_bytes + row_bytes, 0)

    def prepare(self, parameters: Parameters) -> Parameters:
        return parameters

    def _sites(self, parameters: Parameters, index: int) -> Tensor:
        return self._builder.sites(parameters, self._plans[index].covectors.like(parameters.shared))

    def _slots_of_sites(self, batched: bool) -> list[list[int]]:
        """The batched angles that each site depends on, or the shared ones."""
        return [
            list({gate.slot or 0: None for gate in gates if gate.kind.takes_angle and gate.batched == batched})
            for gates in self._builder.gates
        ]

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
        edge = self._edge.like(state.shared)
        if isinstance(plan, _OneWord) and state.rows > 2 and self._input_of_site and are_bits(state.batched):
            # Then a site has only two forms, which all the rows share.
            zeros = torch.zeros_like(state.batched[:1])
            forms = self._sites(state._replace(batched=torch.cat([zeros, 1 + zeros])), index)
            bits = state.batched.long().index_select(1, self._input_of_site.like(edge))
            return measuring.closed(chains.product_of_choices(forms, bits), edge)
        return plan(self._sites(state, index), edge)

    def answer(self, state: Parameters, index: int, parameters: Parameters) -> Tensor:
        quantity, plan = self.quantities[index], self._plans[index]
        if not isinstance(quantity, Samples | Distribution):
            return super().answer(state, index, parameters)
        assert isinstance(plan, _Joint)
        sites = plan.merged(self._sites(parameters, index))
        if isinstance(quantity, Distribution):
            return sites.squeeze(3).transpose(2, 3)
        sites = sites.expand(parameters.rows, *sites.shape[1:])
        bits = measuring.sample(sites, self._edge.like(sites), quantity.shots)
        return bits.index_select(-1, plan.site_of_place.like(sites))

    def with_each_moved(self, parameters: Parameters, batched: bool, step: float) -> Tensor:
        """One angle of every site moves at once, and each site then meets the others as they were."""
        slots_of_sites = self._slots_of_sites(batched)
        used = list(itertools.chain(*slots_of_sites))
        if len(set(used)) < len(used):
            return super().with_each_moved(parameters, batched, step)
        edge = self._edge.like(parameters.shared)
        sites = self._sites(parameters, 0)[:, :, 0]
        environments = measuring.environments(sites, edge)
        count = (parameters.batched if batched else parameters.shared).shape[-1]
        means = measuring.closed(chains.product(sites), edge).expand(parameters.rows)[:, None].repeat(1, count)
        for turn in range(max(map(len, slots_of_sites))):
            chosen = {site: slots[turn] for site, slots in enumerate(slots_of_sites) if turn < len(slots)}
            moved = self._sites(parameters.moved(batched, list(chosen.values()), step), 0)[:, :, 0]
            means[:, list(chosen.values())] = (environments * moved).sum((2, 3, 4))[:, list(chosen)]
        return means
