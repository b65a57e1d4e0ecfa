"""Quantities from a matrix product state."""

from functools import cached_property

import torch
from torch import Tensor

from pl_negsym.circuit import Circuit, Parameters
from pl_negsym.circuit.gates import LETTERS
from pl_negsym.circuit.quantities import Distribution, MeanSquare, Probabilities, Quantity, Samples, Word
from pl_negsym.circuit.templates import StaircaseTemplate
from pl_negsym.engines.cached_arrays import Constant, indices
from pl_negsym.engines.mps import bits, observables
from pl_negsym.engines.mps.line import Line
from pl_negsym.engines.mps.observables import Environments, SumOfWords, WordMeans, span
from pl_negsym.engines.mps.staircase import Staircase
from pl_negsym.engines.program import (
    CALL_SECONDS,
    MOST_COUNTED_WIRES,
    Estimate,
    Operators,
    Program,
    Work,
    Workload,
    capped,
)

# Rough costs; see `Estimate`.
_NUMBER_SECONDS = 1e-8  # for each number that is written, with its gradient
_PRODUCT_SECONDS = 2e-10  # for each multiplication inside a matrix product
_STEP_CALLS = 12  # to carry an environment across a site
_STEP_PRODUCTS = 4  # times bond**3, to do so: a product with the ket and one with the bra, for both values of the bit
_QR_CALLS = 8  # to make one site right-canonical
_USUAL_STRINGS = 256  # that a distribution is asked to draw or to score
_NUMBER_COPIES = 8  # of each number, that building and using the sites leaves behind with its gradients
_ENVIRONMENT_COPIES = 5  # of an outcome's environment, with its scratch
_AMPLITUDE_GAIN = 4  # how much less an entry of the table of all amplitudes costs than another number


class _State:
    """The sites, and their environments once a quantity needs them."""

    def __init__(self, sites: Tensor, last_start: int, first_end: int) -> None:
        self.sites = sites
        self._last_start = last_start
        self._first_end = first_end

    @cached_property
    def environments(self) -> Environments:
        return Environments.by_sweeps(self.sites, self._last_start, self._first_end)


# What is worked out once for a quantity. A `Constant` holds the sites to be sampled, or the matrices of the letters of
# `Operators`. `None` is for what needs only the sites or their amplitudes.
_Plan = SumOfWords | WordMeans | Constant | None


class MpsProgram(Program[_State]):
    """Builds the sites once, and computes each quantity from them. Its answer to `Distribution` is the sites.

    Attributes:
        line: What builds the sites, and knows the wire of each.
    """

    engine = "mps"

    def __init__(self, circuit: Circuit, quantities: tuple[Quantity, ...], dtype: torch.dtype) -> None:
        super().__init__(circuit, quantities, dtype)
        template = circuit.template
        self.line: Line | Staircase
        wants_bits = all(self._wants_bits(quantity) for quantity in quantities)
        if isinstance(template, StaircaseTemplate) and not template.noise and not template.block and wants_bits:
            self.line = Staircase(template, circuit.batched[0])
        else:
            self.line = Line(*self.needed_gates())
        self._site_of = {wire: site for site, wire in enumerate(self.line.wires)}
        self._spans: list[range] = []  # of all that needs environments
        self._plans = [self._plan(quantity) for quantity in quantities]

    def _wants_bits(self, quantity: Quantity) -> bool:
        """Whether it is about all the wires, so that a light cone would save nothing."""
        if not isinstance(quantity, Samples | Distribution | Probabilities):
            return False
        return len(quantity.wires) == self.circuit.n_wires

    def _on_sites(self, word: Word) -> dict[int, str]:
        return {self._site_of[wire]: letter for wire, letter in word}

    def _plan(self, quantity: Quantity) -> _Plan:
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
        measured = [self._site_of[wire] for wire in wanted.wires]
        self._spans.append(span(dict.fromkeys(measured, "Z")))
        return Constant([LETTERS[letter] for letter in wanted.letters])

    def _by_amplitudes(self, operators: Operators) -> bool:
        """Whether to get some wires' probabilities from all the amplitudes, and not from an environment for each."""
        if operators.letters != "01":
            return False
        n_amplitudes = 2 ** len(self._site_of)
        in_environments = _ENVIRONMENT_COPIES * self.line.bond**2 * 2 ** len(operators.wires)
        return self.line.is_real or n_amplitudes <= in_environments

    @cached_property
    def _last_start(self) -> int:
        """The last site whose left environment is needed."""
        return max((sites[0] for sites in self._spans), default=0)

    @cached_property
    def _first_end(self) -> int:
        """The first site whose right environment is needed."""
        return min((sites[-1] for sites in self._spans), default=0)

    def _environment_work(self) -> Work:
        """The sweeps from both ends, and the steps across the sites that the observables span."""
        if not self._spans:
            return Work()
        bond = self.line.bond
        swept = self._last_start + len(self._site_of) - self._first_end
        spanned = sum(len(sites) for sites in self._spans)
        shared_steps = sum({len(sites) + 1 for sites in self._spans})  # spans of one length share their calls
        return Work(
            calls=_STEP_CALLS * (swept + shared_steps),
            numbers=spanned * bond**2,
            products=_STEP_PRODUCTS * (swept + spanned) * bond**3,
        )

    def _quantity_work(self, quantity: Quantity, plan: _Plan) -> Work:
        """What a quantity takes beyond the sites and their environments."""
        n = len(self._site_of)
        bond = self.line.bond
        if isinstance(plan, SumOfWords):
            joined_bond = plan.bond * bond
            return Work(_STEP_CALLS * n, 2 * n * joined_bond**2, _STEP_PRODUCTS * n * joined_bond**3)
        if isinstance(quantity, Samples | Distribution):
            strings = quantity.shots if isinstance(quantity, Samples) else _USUAL_STRINGS
            calls = n // 2  # a rough count, for a sweep over merged sites
            products = _STEP_PRODUCTS * n * strings * bond**2
            if not self.line.is_canonical:
                calls += _QR_CALLS * n
                products += _STEP_PRODUCTS * n * bond**3
            return Work(calls=calls, products=products)
        wanted = self.as_means(quantity)
        if not isinstance(wanted, Operators):
            return Work()
        if plan is None:
            amplitudes = len(wanted.letters) ** min(n, MOST_COUNTED_WIRES)
            return Work(numbers=amplitudes // _AMPLITUDE_GAIN, products=amplitudes * bond)
        outcomes = len(wanted.letters) ** min(len(wanted.wires), MOST_COUNTED_WIRES)
        environments = 2 * outcomes  # with those of the outcomes' beginnings
        return Work(numbers=outcomes * bond**2, products=_STEP_PRODUCTS * environments * bond**3)

    def estimate(self, workload: Workload) -> Estimate:
        building = Work(calls=self.line.calls, numbers=2 * len(self._site_of) * self.line.bond**2)
        measuring = map(self._quantity_work, self.quantities, self._plans)
        calls, numbers, products = Work.total([building, self._environment_work(), *measuring])
        reals = 1 if self.line.is_real else 2  # in a number. A multiplication takes the square of that
        return Estimate(
            seconds=CALL_SECONDS * calls,
            row_seconds=reals * (_NUMBER_SECONDS * capped(numbers) + reals * _PRODUCT_SECONDS * capped(products)),
            bytes=0,
            row_bytes=_NUMBER_COPIES * reals * numbers * self.dtype.itemsize,
        )

    def prepare(self, parameters: Parameters) -> _State:
        return _State(self.line.sites(parameters), self._last_start, self._first_end)

    def means(self, state: _State, index: int) -> Tensor:
        plan = self._plans[index]
        if isinstance(plan, WordMeans):
            return plan(state.environments)
        wanted = self.as_means(self.quantities[index])
        assert isinstance(wanted, Operators)
        measured = [self._site_of[wire] for wire in wanted.wires]
        if isinstance(plan, Constant):
            means = observables.operator_means(state.environments, measured, plan.tensor_like(state.sites))
        else:
            means = bits.probs(state.sites).view(-1, *[2] * len(self._site_of))
            other_axes = [1 + site for site in self._site_of.values() if site not in measured]
            if other_axes:
                means = means.sum(other_axes)
        # The axes are in the order of the line, and are wanted in that of the wires.
        along_line = means.reshape(-1, *[len(wanted.letters)] * len(measured))
        in_line_order = sorted(measured)
        axes = [1 + in_line_order.index(site) for site in measured]
        return along_line.permute(0, *axes).flatten(1)

    def answer(self, state: _State, index: int, parameters: Parameters) -> Tensor:
        quantity = self.quantities[index]
        plan = self._plans[index]
        if isinstance(quantity, Distribution):
            return state.sites
        if isinstance(quantity, MeanSquare) and isinstance(plan, SumOfWords):
            return plan.mean_square(state.sites, parameters.arrays[quantity.slot][0])
        if isinstance(quantity, Samples) and isinstance(plan, Constant):
            sites = state.sites if self.line.is_canonical else observables.right_canonical(state.sites)
            drawn = bits.sample(sites.expand(parameters.rows, -1, -1, -1, -1), quantity.shots)
            return drawn.bool().index_select(-1, plan.tensor_like(sites))
        return super().answer(state, index, parameters)
