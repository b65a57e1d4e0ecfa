"""Any star, as a sum over paths."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from pl_negsym.circuit import Circuit, Parameters
from pl_negsym.circuit.blocks import Block
from pl_negsym.circuit.quantities import Quantity, Samples, Word
from pl_negsym.engines.constants import Constant, indices
from pl_negsym.engines.limits import by_rows
from pl_negsym.engines.matrices import conditional
from pl_negsym.engines.program import CALL_SECONDS, Estimate, Operators, Program, Workload
from pl_negsym.engines.star import paths
from pl_negsym.engines.star.layers import read_star
from pl_negsym.engines.star.products import leave_one_out, product
from pl_negsym.engines.transfer import Maps

_ALL_DIGITS = [0, 1, 2, 3]
_FACTOR_SECONDS = 2e-8  # for one complex number in a table of factors
_SHARED_COPIES = 20  # of such a table, that the layers' maps leave behind with their gradients
_ROW_COPIES = 7  # of it, for each row


class _Factors(NamedTuple):
    """Each wire's factor (wires, rows or 1, letters, terms) in each term, for each letter measured on it."""

    hub: Tensor
    leaves: Tensor


class _Words:
    """Where each of some words finds its factors. Those with at most one leaf share one product over the rest."""

    def __init__(self, words: Sequence[Word], hub: int, leaves: dict[int, int], letters: dict[bool, str]) -> None:
        self.on_hub = indices([letters[True].index(dict(word).get(hub, "I")) for word in words])
        marks = [
            [(leaves[wire], letters[False].index(letter)) for wire, letter in word if wire != hub] for word in words
        ]
        by_count = [[place for place, own in enumerate(marks) if min(len(own), 2) == count] for count in range(3)]
        self.counts = [len(places) for places in by_count]
        self.order = indices(sorted(range(len(words)), key=list(itertools.chain(*by_count)).__getitem__))
        self.single_leaf = indices([marks[place][0][0] for place in by_count[1]])
        self.single_letter = indices([marks[place][0][1] for place in by_count[1]])
        self.several = [marks[place] for place in by_count[2]]

    def letter_columns(self, n_leaves: int) -> Tensor:
        """For each word on several leaves, the letter's place (words, leaves) on every leaf."""
        columns = torch.zeros(len(self.several), n_leaves, dtype=torch.uint8, device="cpu")
        triples = [(row, leaf, letter) for row, own in enumerate(self.several) for leaf, letter in own]
        rows, leaves, letters = torch.tensor(triples, device="cpu").unbind(1)
        return columns.index_put_((rows, leaves), letters.byte())


class StarProgram(Program):
    engine = "star"

    def __init__(self, circuit: Circuit, quantities: tuple[Quantity, ...], dtype: torch.dtype) -> None:
        super().__init__(circuit, quantities, dtype)
        star = read_star(*self.needed_gates())
        hub, *leaves = star.wires
        self._bases = star.bases
        self._hub = hub
        self._leaves = {wire: place for place, wire in enumerate(leaves)}
        self._wanted = [self.as_means(quantity) for quantity in quantities]
        self._letters = {on_hub: self._measured_letters(on_hub) for on_hub in (True, False)}
        self._covectors = {
            on_hub: Constant([paths.COVECTORS[letter].numpy() for letter in letters])
            for on_hub, letters in self._letters.items()
        }
        self._words = [
            None if isinstance(wanted, Operators) else _Words(wanted, hub, self._leaves, self._letters)
            for wanted in self._wanted
        ]

        hub_blocks = [Block((hub,), tuple(stage[hub])) for stage in star.stages]
        self._hub_maps = Maps(hub_blocks)
        turns = [paths.TURN_MAPS[basis] for basis in [*star.bases, "Z"]]
        self._turn_after = Constant(torch.stack(turns).numpy())
        self._turn_before = Constant(torch.stack([turns[-1], *turns[:-1]]).mH.resolve_conj().numpy())
        self._digits = self._choose_digits(hub_blocks[0], hub_blocks[-1], turns)

        opening, *layers = star.stages
        self._openings = Maps([Block((leaf,), tuple(opening[leaf])) for leaf in leaves]) if leaves else None
        self._layers = [Maps([Block((hub, leaf), tuple(own[leaf])) for leaf in leaves]) for own in layers if leaves]
        self._has_batched_layers = any(gate.batched for own in layers for leaf in leaves for gate in own[leaf])

    def _measured_letters(self, on_hub: bool) -> str:
        """The letters needed on the hub, or on the leaves, where "I" comes first."""
        letters = dict.fromkeys("" if on_hub else "I")
        for wanted in self._wanted:
            if isinstance(wanted, Operators):
                is_measured = any((wire == self._hub) == on_hub for wire in wanted.wires)
                letters |= dict.fromkeys(wanted.letters if is_measured else "I")
            elif on_hub:
                letters |= dict.fromkeys(dict(word).get(self._hub, "I") for word in wanted)
            else:
                letters |= dict.fromkeys(letter for word in wanted for wire, letter in word if wire != self._hub)
        return "".join(letters)

    def _choose_digits(self, opening: Block, closing: Block, turns: list[Tensor]) -> list[list[int]]:
        """Where the hub's first or last gates are fixed, its state or its observables rule some digits out."""
        no_parameters = Parameters(torch.zeros(0, dtype=torch.float64), torch.zeros(1, 0, dtype=torch.float64))
        first = last = _ALL_DIGITS
        if all(gate.slot is None for gate in opening.gates):
            first = paths.live_digits(turns[0] @ Maps([opening]).on_entries(no_parameters)[0, 0, :, 0])
        if all(gate.slot is None for gate in closing.gates):
            covectors = torch.from_numpy(self._covectors[True].array)
            last = paths.live_digits(covectors @ Maps([closing]).on_entries(no_parameters)[0, 0] @ turns[-2].mH)
        return paths.choose_digits(len(self._bases), first, last, hermitian=True)

    def estimate(self, workload: Workload) -> Estimate:
        n_wires = 1 + len(self._leaves)
        terms = math.prod(map(len, self._digits))
        table = n_wires * terms * len(self._letters[False])
        in_layers = n_wires * 16 * len(self._bases)
        per_row = table + n_wires + (4 * table + in_layers) * self._has_batched_layers
        calls = 60 + self._hub_maps.calls + 12 * len(self._bases) + sum(layer.calls + 20 for layer in self._layers)
        products = 0  # of factors, which are not all kept
        for quantity, wanted, words in zip(self.quantities, self._wanted, self._words, strict=True):
            calls += 20 + 6 * n_wires.bit_length()
            if isinstance(quantity, Samples):
                calls += 5 * len(quantity.wires)
                per_row += quantity.shots * terms
                products += quantity.shots * terms * len(quantity.wires) // 4
            elif isinstance(wanted, Operators):
                outcomes = len(wanted.letters) ** min(len(wanted.wires), 100)
                per_row += terms * math.isqrt(outcomes) + outcomes
                products += terms * outcomes // 50
            elif words is not None:
                per_row += len(wanted) * terms
                products += len(words.several) * n_wires * terms // 2
        number_bytes = 2 * self.dtype.itemsize
        return Estimate(
            seconds=CALL_SECONDS * calls + _FACTOR_SECONDS * (4 * table + in_layers),
            row_seconds=_FACTOR_SECONDS * (per_row + products),
            bytes=_SHARED_COPIES * number_bytes * (table + in_layers),
            row_bytes=_ROW_COPIES * number_bytes * per_row,
        )

    def _layer_maps(self, layer: Maps, basis: str, digits: list[int], parameters: Parameters) -> Tensor:
        """(leaves, rows or 1, digits, 4, 4)."""

        def of_unitaries(unitaries: Tensor) -> Tensor:
            return paths.leaf_maps(conditional(unitaries, 0, basis), digits)

        def of_channels(maps: Tensor, _: tuple[int, ...]) -> Tensor:
            return maps[:, :, None].expand(-1, -1, len(digits), -1, -1)

        return layer(parameters, of_unitaries, of_channels).transpose(0, 1)

    def prepare(self, parameters: Parameters) -> _Factors:
        like = parameters.shared
        in_bases = self._turn_after.like(like) @ self._hub_maps.on_entries(parameters) @ self._turn_before.like(like)
        opening, *after = in_bases[None].unbind(2)
        hub_maps = paths.hub_maps(after, self._digits, hermitian=True)
        hub = paths.factors(self._covectors[True].like(like), hub_maps, opening[..., 0])
        if self._openings is None:
            return _Factors(hub, hub.new_ones(0, 1, 1, hub.shape[-1]))
        states = self._openings.entries_from_zero(parameters).transpose(0, 1)
        layers = zip(self._layers, self._bases, self._digits, strict=True)
        maps = [self._layer_maps(layer, basis, digits, parameters) for layer, basis, digits in layers]
        return _Factors(hub, paths.factors(self._covectors[False].like(like), maps, states))

    def _word_means(self, factors: _Factors, words: _Words) -> Tensor:
        hub, leaves = factors
        on_hub = hub[0].index_select(1, words.on_hub.like(hub))
        if not len(leaves):
            return on_hub.sum(-1).real
        traces, parts = leaves[:, :, 0], []
        if words.counts[0]:
            parts.append(product(traces).expand(words.counts[0], -1, -1))
        if words.counts[1]:
            leaf, letter = words.single_leaf.like(hub), words.single_letter.like(hub)
            parts.append(leave_one_out(traces)[leaf] * leaves[leaf, :, letter])
        if words.counts[2]:
            every = torch.arange(len(leaves), device=hub.device)[:, None]
            columns = words.letter_columns(len(leaves)).to(hub.device)
            parts.append(by_rows(lambda some: product(leaves[every, :, some.T.long()]), columns, 2 * leaves.nbytes))
        on_leaves = parts[0] if len(parts) == 1 else torch.cat(parts).index_select(0, words.order.like(hub))
        return (on_hub * on_leaves.transpose(0, 1)).sum(-1).real

    def _outcomes(self, factors: _Factors, operators: Operators) -> Tensor:
        """The factors (measured wires, rows or 1, letters, terms). The first also carries the other wires'."""
        hub, leaves = factors
        rows = max(hub.shape[1], leaves.shape[1])
        measured = {self._hub: hub} if self._hub in operators.wires else {}
        rest = [] if measured else [hub[:, :, self._letters[True].index("I")]]
        parts, order = [], list(measured)
        if measured:
            parts.append(hub[:, :, [self._letters[True].index(letter) for letter in operators.letters]])
        if on_leaves := [wire for wire in operators.wires if wire != self._hub]:
            letters = [self._letters[False].index(letter) for letter in operators.letters]
            parts.append(leaves[[self._leaves[wire] for wire in on_leaves]][:, :, letters])
            order += on_leaves
        if others := sorted(self._leaves.keys() - set(on_leaves)):
            rest.append(leaves[[self._leaves[wire] for wire in others], :, 0])
        places = {wire: place for place, wire in enumerate(order)}
        outcomes = torch.cat([part.expand(-1, rows, -1, -1) for part in parts])[[places[w] for w in operators.wires]]
        if not rest:
            return outcomes
        traced = product(torch.cat([part.expand(-1, rows, -1) for part in rest]))
        return torch.cat([outcomes[:1] * traced[:, None], outcomes[1:]])

    def means(self, state: _Factors, index: int) -> Tensor:
        wanted, words = self._wanted[index], self._words[index]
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
