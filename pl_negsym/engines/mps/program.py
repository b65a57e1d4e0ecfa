"""Quantities from a matrix product state."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from pl_negsym.circuit import Circuit, Parameters
from pl_negsym.circuit.gates import LETTERS
from pl_negsym.circuit.quantities import Distribution, MeanSquare, Probabilities, Quantity, Samples, Word
from pl_negsym.circuit.templates import StaircaseTemplate
from pl_negsym.engines.constants import Constant, indices
from pl_negsym.engines.mps import bits, observables
from pl_negsym.engines.mps.line import Line
from pl_negsym.engines.mps.observables import Environments, SumOfWords, WordMeans, span
from pl_negsym.engines.mps.staircase import Staircase
from pl_negsym.engines.program import CALL_SECONDS, Estimate, Operators, Program, Workload

_NUMBER_SECONDS = 1e-8  # for each number that is written, with its gradient
_PRODUCT_SECONDS = 2e-10  # for each multiplication inside a matrix product
_STEP_CALLS = 12  # to carry an environment across a site
_USUAL_STRINGS = 256  # that a distribution is asked to draw or to score
_SITE_COPIES = 16  # of the sites, that building and using them leaves behind with its gradients


class _State:
    """The sites, and their environments once a quantity needs them."""

    def __init__(self, sites: Tensor, last_start: int, first_end: int) -> None:
        self.sites = sites
        self._reach = last_start, first_end

    @cached_property
    def environments(self) -> Environments:
        return Environments.of(self.sites, *self._reach)


class MpsProgram(Program):
    """Its `Distribution` is the sites.

    Attributes:
        line: What builds the sites, and knows the wire of each.
    """

    engine = "mps"

    def __init__(self, circuit: Circuit, quantities: tuple[Quantity, ...], dtype: torch.dtype) -> None:
        super().__init__(circuit, quantities, dtype)
        template = circuit.template
        self.line: Line | Staircase
        wants_bits = all(map(self._wants_bits, quantities))
        if isinstance(template, StaircaseTemplate) and not template.noise and not template.block and wants_bits:
            self.line = Staircase(template, circuit.batched[0])
        else:
            self.line = Line(*self.needed_gates())
        self._site_of = {wire: site for site, wire in enumerate(self.line.wires)}
        self._spans: list[range] = []  # of all that needs environments
        self._plans = [self._plan(quantity) for quantity in quantities]

    def _wants_bits(self, quantity: Quantity) -> bool:
        """Whether it is about all the wires, so that a light cone would save nothing."""
        return (
            isinstance(quantity, Samples | Distribution | Probabilities) and len(quantity.wires) == self.circuit.n_wires
        )

    def _on_sites(self, word: Word) -> dict[int, str]:
        return {self._site_of[wire]: letter for wire, letter in word}

    def _plan(self, quantity: Quantity) -> SumOfWords | WordMeans | Constant | None:
        if isinstance(quantity, MeanSquare):
            return SumOfWords([self._on_sites(word) for word in quantity.words], len(self._site_of))
        if isinstance(quantity, Samples):
            return indices([self._site_of[wire] for wire in quantity.wires])
        wanted = self.as_means(quantity)
        if not isinstance(wanted, Operators):
            words = [self._on_sites(word) for word in wanted]
            self._spans += map(span, words)
            return WordMeans(words)
        if isinstance(quantity, Distribution) or self._by_amplitudes(wanted):
            return None
        self._spans.append(span(self._on_sites(tuple((wire, "Z") for wire in wanted.wires))))
        return Constant([LETTERS[letter] for letter in wanted.letters])

    def _by_amplitudes(self, operators: Operators) -> bool:
        """Whether all the amplitudes are fewer numbers than an environment for each outcome, with its scratch."""
        by_environments = 5 * self.line.bond**2 << len(operators.wires)
        return operators.letters == "01" and (self.line.is_real or 1 << len(self._site_of) <= by_environments)

    def estimate(self, workload: Workload) -> Estimate:
        n, bond = len(self._site_of), self.line.bond
        calls = self.line.calls
        numbers, products = 2 * n * bond**2, 0  # for each row
        steps = sum(map(len, self._spans))
        if self._spans:
            sweeps = max(own[0] for own in self._spans) + n - min(own[-1] for own in self._spans)
            calls += _STEP_CALLS * (sweeps + sum({len(own) + 1 for own in self._spans}))
            numbers += steps * bond**2
            products += 4 * (sweeps + steps) * bond**3
        for quantity, plan in zip(self.quantities, self._plans, strict=True):
            if isinstance(plan, SumOfWords):
                calls += _STEP_CALLS * n
                numbers += 2 * n * (plan.bond * bond) ** 2
                products += 4 * n * (plan.bond * bond) ** 3
            elif isinstance(quantity, Samples | Distribution):
                strings = quantity.shots if isinstance(quantity, Samples) else _USUAL_STRINGS
                calls += n // 2 + (0 if self.line.is_canonical else 8 * n)
                products += 4 * n * strings * bond**2 + (0 if self.line.is_canonical else 4 * n * bond**3)
            elif isinstance(wanted := self.as_means(quantity), Operators):
                outcomes = len(wanted.letters) ** min(n if plan is None else len(wanted.wires), 100)
                numbers += outcomes // 4 if plan is None else outcomes * bond**2
                products += outcomes * (bond if plan is None else 8 * bond**3)
        reals = 1 if self.line.is_real else 2
        row_seconds = reals * (
            _NUMBER_SECONDS * min(numbers, 10**100) + reals * _PRODUCT_SECONDS * min(products, 10**100)
        )
        return Estimate(CALL_SECONDS * calls, row_seconds, 0, _SITE_COPIES // 2 * reals * numbers * self.dtype.itemsize)

    def prepare(self, parameters: Parameters) -> _State:
        last_start = max((own[0] for own in self._spans), default=0)
        first_end = min((own[-1] for own in self._spans), default=0)
        return _State(self.line.sites(parameters), last_start, first_end)

    def means(self, state: _State, index: int) -> Tensor:
        plan, wanted = self._plans[index], self.as_means(self.quantities[index])
        if isinstance(plan, WordMeans):
            return plan(state.environments)
        assert isinstance(wanted, Operators)
        sites = [self._site_of[wire] for wire in wanted.wires]
        if isinstance(plan, Constant):
            means = observables.operator_means(state.environments, sites, plan.like(state.sites))
        else:
            means = bits.probs(state.sites).view(-1, *[2] * len(self._site_of))
            if others := [1 + site for site in self._site_of.values() if site not in sites]:
                means = means.sum(others)
        from_left_to_right = means.reshape(-1, *[len(wanted.letters)] * len(sites))
        return from_left_to_right.permute(0, *(1 + np.argsort(np.argsort(sites))).tolist()).flatten(1)

    def answer(self, state: _State, index: int, parameters: Parameters) -> Tensor:
        quantity, plan = self.quantities[index], self._plans[index]
        if isinstance(quantity, Distribution):
            return state.sites
        if isinstance(quantity, MeanSquare) and isinstance(plan, SumOfWords):
            return plan.mean_square(state.sites, parameters.arrays[quantity.slot][0])
        if isinstance(quantity, Samples) and isinstance(plan, Constant):
            sites = state.sites if self.line.is_canonical else observables.right_canonical(state.sites)
            drawn = bits.sample(sites.expand(parameters.rows, -1, -1, -1, -1), quantity.shots)
            return drawn.bool().index_select(-1, plan.like(sites))
        return super().answer(state, index, parameters)
