"""The sum over paths for any star, whatever its gates. The package's docstring explains the method and its terms."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pl_negsym.circuit import Circuit, Parameters
from pl_negsym.circuit.blocks import Block
from pl_negsym.circuit.quantities import Quantity, Samples, Word
from pl_negsym.engines.cached_arrays import Constant, indices
from pl_negsym.engines.limits import by_rows
from pl_negsym.engines.matrices import conditional
from pl_negsym.engines.program import CALL_SECONDS, MOST_COUNTED_WIRES, Estimate, Operators, Program, Workload
from pl_negsym.engines.star import paths
from pl_negsym.engines.star.layers import read_star
from pl_negsym.engines.star.products import leave_one_out, product
from pl_negsym.engines.superoperators import Maps

# Rough costs; see `Estimate`.
_FACTOR_SECONDS = 2e-8  # for one complex number in a table of factors
_SHARED_COPIES = 20  # of such a table, that the layers' maps leave behind with their gradients
_ROW_COPIES = 7  # of it, for each row
_SETUP_CALLS = 60
_HUB_LAYER_CALLS = 12
_LEAF_LAYER_CALLS = 20
_QUANTITY_CALLS = 20
_ROUND_CALLS = 6  # in a tree of products
_DRAW_CALLS = 5  # for one wire's bits
# How many multiplications cost as much as one number in the table, in each way to combine the factors.
_SAMPLING_GAIN = 4
_MATRIX_PRODUCT_GAIN = 50
_TREE_GAIN = 2


class _Factors(NamedTuple):
    """Each wire's factor (wires, rows or 1, letters, terms) in each term, for each letter measured on it."""

    hub: Tensor
    leaves: Tensor


class _Words:
    """Where each of some words finds its factors in `_Factors`.

    The words are sorted by whether they measure no leaf, one leaf or several. The first two kinds share one product
    over the leaves that they trace out.

    Attributes:
        hub_letter: The place of each word's letter on the hub.
        n_without_leaf: How many words measure no leaf.
        single_leaf, single_letter: For the words on one leaf, the places of that leaf and of its letter.
        several: For the words on several leaves, those two places for each leaf.
        in_order: Takes the sorted words back to the order that they came in.
    """

    def __init__(
        self, words: Sequence[Word], hub: int, leaf_places: dict[int, int], hub_letters: str, leaf_letters: str
    ) -> None:
        self.hub_letter = indices([hub_letters.index(dict(word).get(hub, "I")) for word in words])
        on_leaves = []
        for word in words:
            on_leaves.append([(leaf_places[wire], leaf_letters.index(letter)) for wire, letter in word if wire != hub])

        without_leaf = [number for number, places in enumerate(on_leaves) if not places]
        with_one = [number for number, places in enumerate(on_leaves) if len(places) == 1]
        with_several = [number for number, places in enumerate(on_leaves) if len(places) > 1]
        self.in_order = indices(np.argsort(without_leaf + with_one + with_several))

        self.n_without_leaf = len(without_leaf)
        singles = [on_leaves[number][0] for number in with_one]
        self.single_leaf = indices([leaf for leaf, _ in singles])
        self.single_letter = indices([letter for _, letter in singles])
        self.several = [on_leaves[number] for number in with_several]

    def letter_columns(self, n_leaves: int) -> Tensor:
        """For each word on several leaves, the letter's place (words, leaves) on every leaf."""
        columns = torch.zeros(len(self.several), n_leaves, dtype=torch.uint8, device="cpu")
        triples = [(row, leaf, letter) for row, places in enumerate(self.several) for leaf, letter in places]
        rows, leaves, letters = torch.tensor(triples, device="cpu").unbind(1)
        return columns.index_put_((rows, leaves), letters.byte())


def _covectors(letters: str) -> Constant:
    return Constant([paths.COVECTORS[letter].numpy() for letter in letters])


class StarProgram(Program[_Factors]):
    """Computes every wire's factors once, and each quantity as a sum of their products."""

    engine = "star"

    def __init__(self, circuit: Circuit, quantities: tuple[Quantity, ...], dtype: torch.dtype) -> None:
        super().__init__(circuit, quantities, dtype)
        star = read_star(*self.needed_gates())
        hub, *leaves = star.wires
        self._bases = star.bases
        self._hub = hub
        self._leaves = {wire: place for place, wire in enumerate(leaves)}

        self._wanted = [self.as_means(quantity) for quantity in quantities]
        self._hub_letters = self._letters_on_hub()
        self._leaf_letters = self._letters_on_leaves()
        self._hub_covectors = _covectors(self._hub_letters)
        self._leaf_covectors = _covectors(self._leaf_letters)
        self._words = [self._find_words(wanted) for wanted in self._wanted]

        # The hub's gates in each stage are taken from one layer's basis to the next. Both ends are in that of Z.
        hub_blocks = [Block((hub,), tuple(stage[hub])) for stage in star.stages]
        self._hub_maps = Maps(hub_blocks)
        turns_after = [paths.TURN_MAPS[basis] for basis in [*star.bases, "Z"]]
        turns_before = [paths.TURN_MAPS[basis] for basis in ["Z", *star.bases]]
        self._into_basis = Constant(torch.stack(turns_after).numpy())
        self._out_of_basis = Constant(torch.stack(turns_before).mH.resolve_conj().numpy())
        self._pairs = self._choose_pairs(hub_blocks[0], hub_blocks[-1])

        opening, *layers = star.stages
        self._openings = None
        self._layers = []
        if leaves:
            self._openings = Maps([Block((leaf,), tuple(opening[leaf])) for leaf in leaves])
            for layer in layers:
                self._layers.append(Maps([Block((hub, leaf), tuple(layer[leaf])) for leaf in leaves]))
        self._has_batched_layers = any(gate.batched for layer in layers for leaf in leaves for gate in layer[leaf])

    def _letters_on_hub(self) -> str:
        """The letters that any quantity needs on the hub."""
        letters: list[str] = []
        for wanted in self._wanted:
            if not isinstance(wanted, Operators):
                letters += [dict(word).get(self._hub, "I") for word in wanted]
            elif self._hub in wanted.wires:
                letters += wanted.letters
            else:
                letters.append("I")
        return "".join(dict.fromkeys(letters))

    def _letters_on_leaves(self) -> str:
        """The letters that any quantity needs on any leaf. The first is "I", which traces a leaf out."""
        letters = ["I"]
        for wanted in self._wanted:
            if not isinstance(wanted, Operators):
                letters += [letter for word in wanted for wire, letter in word if wire != self._hub]
            elif any(wire != self._hub for wire in wanted.wires):
                letters += wanted.letters
        return "".join(dict.fromkeys(letters))

    def _find_words(self, wanted: Sequence[Word] | Operators) -> _Words | None:
        if isinstance(wanted, Operators):
            return None
        return _Words(wanted, self._hub, self._leaves, self._hub_letters, self._leaf_letters)

    def _choose_pairs(self, opening: Block, closing: Block) -> list[list[int]]:
        """Each layer's branch pairs. Where the hub's first or last gates are fixed, they rule some pairs out."""
        no_parameters = Parameters(torch.zeros(0, dtype=torch.float64), torch.zeros(1, 0, dtype=torch.float64))
        first = paths.ALL_PAIRS
        if all(gate.slot is None for gate in opening.gates):
            state = Maps([opening]).on_entries(no_parameters)[0, 0, :, 0]
            first = paths.live_pairs(paths.TURN_MAPS[self._bases[0]] @ state)
        last = paths.ALL_PAIRS
        if all(gate.slot is None for gate in closing.gates):
            covectors = torch.from_numpy(self._hub_covectors.array) @ Maps([closing]).on_entries(no_parameters)[0, 0]
            last = paths.live_pairs(covectors @ paths.TURN_MAPS[self._bases[-1]].mH)
        return paths.choose_pairs(len(self._bases), first, last, hermitian=True)

    def estimate(self, workload: Workload) -> Estimate:
        n_wires = 1 + len(self._leaves)
        terms = math.prod(len(pairs) for pairs in self._pairs)
        # These count complex numbers. A covector has 4 of them, and a map 16.
        factors = n_wires * terms * len(self._leaf_letters)
        map_entries = n_wires * 16 * len(self._bases)
        pulling_back = 4 * factors + map_entries
        row_numbers = factors + n_wires
        if self._has_batched_layers:
            row_numbers += pulling_back
        row_products = 0  # of factors, which are not all kept

        calls = _SETUP_CALLS + self._hub_maps.calls + _HUB_LAYER_CALLS * len(self._bases)
        calls += sum(layer.calls + _LEAF_LAYER_CALLS for layer in self._layers)
        for quantity, wanted, words in zip(self.quantities, self._wanted, self._words, strict=True):
            calls += _QUANTITY_CALLS + _ROUND_CALLS * n_wires.bit_length()
            if isinstance(quantity, Samples):
                calls += _DRAW_CALLS * len(quantity.wires)
                row_numbers += quantity.shots * terms
                row_products += quantity.shots * terms * len(quantity.wires) // _SAMPLING_GAIN
            elif isinstance(wanted, Operators):
                outcomes = len(wanted.letters) ** min(len(wanted.wires), MOST_COUNTED_WIRES)
                row_numbers += terms * math.isqrt(outcomes) + outcomes  # `paths.joint` works in two halves
                row_products += terms * outcomes // _MATRIX_PRODUCT_GAIN
            elif words is not None:
                row_numbers += len(wanted) * terms
                row_products += len(words.several) * n_wires * terms // _TREE_GAIN

        number_bytes = 2 * self.dtype.itemsize
        return Estimate(
            seconds=CALL_SECONDS * calls + _FACTOR_SECONDS * pulling_back,
            row_seconds=_FACTOR_SECONDS * (row_numbers + row_products),
            bytes=_SHARED_COPIES * number_bytes * (factors + map_entries),
            row_bytes=_ROW_COPIES * number_bytes * row_numbers,
        )

    def _layer_maps(self, layer: Maps, basis: str, pairs: list[int], parameters: Parameters) -> Tensor:
        """Every leaf's map in one layer, for each of its branch pairs: (leaves, rows or 1, pairs, 4, 4)."""

        def from_unitaries(unitaries: Tensor) -> Tensor:
            return paths.leaf_maps(conditional(unitaries, 0, basis), pairs)

        def from_channels(maps: Tensor, _places: tuple[int, ...]) -> Tensor:
            return maps[:, :, None].expand(-1, -1, len(pairs), -1, -1)  # a leaf's noise is the same in every branch

        return layer(parameters, from_unitaries, from_channels).transpose(0, 1)

    def _hub_factors(self, parameters: Parameters) -> Tensor:
        shared = parameters.shared
        stages = (
            self._into_basis.tensor_like(shared)
            @ self._hub_maps.on_entries(parameters)
            @ self._out_of_basis.tensor_like(shared)
        )
        opening, *after_layers = stages[None].unbind(2)
        maps = paths.hub_maps(after_layers, self._pairs, hermitian=True)
        state = opening[..., 0]  # what the opening makes of |0><0|
        return paths.factors(self._hub_covectors.tensor_like(shared), maps, state)

    def prepare(self, parameters: Parameters) -> _Factors:
        hub = self._hub_factors(parameters)
        if self._openings is None:
            return _Factors(hub, leaves=hub.new_ones(0, 1, 1, hub.shape[-1]))
        states = self._openings.entries_from_zero(parameters).transpose(0, 1)
        layers = zip(self._layers, self._bases, self._pairs, strict=True)
        maps = [self._layer_maps(layer, basis, pairs, parameters) for layer, basis, pairs in layers]
        return _Factors(hub, paths.factors(self._leaf_covectors.tensor_like(parameters.shared), maps, states))

    def _word_means(self, factors: _Factors, words: _Words) -> Tensor:
        """The means (rows or 1, words)."""
        hub, leaves = factors
        on_hub = hub[0].index_select(1, words.hub_letter.tensor_like(hub))
        if not len(leaves):
            return on_hub.sum(-1).real

        traces = leaves[:, :, 0]
        parts = []  # each word's product over the leaves, (words, rows or 1, terms), for each kind of word
        if words.n_without_leaf:
            parts.append(product(traces).expand(words.n_without_leaf, -1, -1))
        if words.single_leaf.array.size:
            leaf = words.single_leaf.tensor_like(hub)
            letter = words.single_letter.tensor_like(hub)
            parts.append(leave_one_out(traces)[leaf] * leaves[leaf, :, letter])
        if words.several:
            every_leaf = torch.arange(len(leaves), device=hub.device)[:, None]

            def over_all_leaves(letters: Tensor) -> Tensor:
                return product(leaves[every_leaf, :, letters.T.long()])

            columns = words.letter_columns(len(leaves)).to(hub.device)
            parts.append(by_rows(over_all_leaves, columns, 2 * leaves.nbytes))
        on_leaves = parts[0]
        if len(parts) > 1:
            on_leaves = torch.cat(parts).index_select(0, words.in_order.tensor_like(hub))
        return (on_hub * on_leaves.transpose(0, 1)).sum(-1).real

    def _outcomes(self, factors: _Factors, operators: Operators) -> Tensor:
        """The factors (measured wires, rows or 1, letters, terms) of wires that are measured together.

        The other wires are traced out, and their factors are multiplied into those of the first measured wire.
        """
        hub, leaves = factors
        measured_parts = []
        measured_wires = []
        traced_parts = []
        if self._hub in operators.wires:
            letters = [self._hub_letters.index(letter) for letter in operators.letters]
            measured_parts.append(hub[:, :, letters])
            measured_wires.append(self._hub)
        else:
            traced_parts.append(hub[:, :, self._hub_letters.index("I")])

        measured_leaves = [wire for wire in operators.wires if wire != self._hub]
        if measured_leaves:
            letters = [self._leaf_letters.index(letter) for letter in operators.letters]
            places = [self._leaves[wire] for wire in measured_leaves]
            measured_parts.append(leaves[places][:, :, letters])
            measured_wires += measured_leaves
        traced_leaves = sorted(self._leaves.keys() - set(measured_leaves))
        if traced_leaves:
            places = [self._leaves[wire] for wire in traced_leaves]
            traced_parts.append(leaves[places, :, 0])

        rows = max(hub.shape[1], leaves.shape[1])
        place_of = {wire: place for place, wire in enumerate(measured_wires)}
        outcomes = torch.cat([part.expand(-1, rows, -1, -1) for part in measured_parts])
        outcomes = outcomes[[place_of[wire] for wire in operators.wires]]
        if not traced_parts:
            return outcomes
        traced = product(torch.cat([part.expand(-1, rows, -1) for part in traced_parts]))
        return torch.cat([outcomes[:1] * traced[:, None], outcomes[1:]])

    def means(self, state: _Factors, index: int) -> Tensor:
        wanted = self._wanted[index]
        words = self._words[index]
        if words is not None:
            return self._word_means(state, words)
        assert isinstance(wanted, Operators)
        return paths.joint(self._outcomes(state, wanted))

    def answer(self, state: _Factors, index: int, parameters: Parameters) -> Tensor:
        quantity = self.quantities[index]
        if not isinstance(quantity, Samples):
            return super().answer(state, index, parameters)
        outcomes = self._outcomes(state, Operators(quantity.wires, "01"))
        return paths.sample(outcomes.expand(-1, parameters.rows, -1, -1), quantity.shots)
