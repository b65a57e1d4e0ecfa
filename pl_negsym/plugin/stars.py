"""Reading a gate-level circuit as a star, and evaluating it on the path engine."""

import itertools
import math
from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from pl_negsym.engines import paths
from pl_negsym.engines.limits import by_rows, is_constant, require_memory
from pl_negsym.engines.products import leave_one_out, product
from pl_negsym.plugin import gates
from pl_negsym.plugin.gates import TURNS, Unsupported
from pl_negsym.plugin.measuring import PROJECTORS, Word

MAX_LAYERS = 12

_ALL_DIGITS = [0, 1, 2, 3]
_TURN_MAPS = {basis: paths.sandwich(turn, turn) for basis, turn in TURNS.items()}


class Star:
    """Gates sorted into layers, each diagonal in one basis of the hub.

    Attributes:
        sites: Each wire's position; the hub is first.
        bases: The hub's basis in each layer.
        stages: For the opening and for each layer, each site's gates. The hub's follow the layer.
    """

    def __init__(self, ops: Sequence[Any], wires: Sequence[Hashable], hub: Hashable) -> None:
        self.sites = {wire: site for site, wire in enumerate(dict.fromkeys([hub, *wires]))}
        self.hub = hub
        self.bases: list[str] = []
        self.stages: list[list[list[Any]]] = [[[] for _ in self.sites]]
        # A leaf's one-qubit gates join the last stage that touched it, so an embedding stays in the opening.
        latest = [0] * len(self.sites)
        open_basis = None
        for op in ops:
            labels = op.wires.labels
            if len(labels) == 1:
                site = self.sites[labels[0]]
                if site == 0 and gates.bases(op) != (open_basis,):
                    open_basis = None
            else:
                if hub not in labels:
                    raise Unsupported.gate(op, f"does not touch wire {hub!r}, the hub of a star")
                side = labels.index(hub)
                site, basis = self.sites[labels[1 - side]], gates.bases(op)[side]
                if basis is None:
                    raise Unsupported.gate(op, f"is not diagonal in X, Y or Z on the hub, wire {hub!r}")
                if basis != open_basis:
                    if len(self.bases) == MAX_LAYERS:
                        raise Unsupported.gate(op, f"begins a layer past a star's limit of {MAX_LAYERS}")
                    open_basis = self._begin(basis)
                latest[0] = latest[site] = len(self.bases)
            self.stages[latest[site]][site].append(op)
        if not self.bases:
            self._begin("Z")
        self._batched_layers = gates.batch_size(op for stage in self.stages[1:] for own in stage[1:] for op in own)

    def _begin(self, basis: str) -> str:
        self.bases.append(basis)
        self.stages.append([[] for _ in self.sites])
        return basis

    def work(self, rows: int) -> int:
        """Roughly, the numbers that evaluating it touches."""
        return 4 ** (len(self.bases) - 1) * len(self.sites) * (rows * (8 if self._batched_layers else 1) + 8)

    def memory(self, rows: int) -> int:
        """Roughly, the bytes that so many rows need at once."""
        per_term = 600 * rows if self._batched_layers else 600 + 60 * rows
        return len(self.sites) * (600 * rows + 4 ** (len(self.bases) - 1) * per_term)

    def _maps(self, sequences: Sequence[list[Any]], digits: list[int] | None, rows: Tensor) -> Tensor:
        """Each sequence of gates as one map: (sequences, rows or 1, digits or 1, 4, 4).

        The opening has no `digits`. It acts on |0>, so it gets only the first column.
        """
        identity = torch.eye(4, dtype=torch.complex128, device=rows.device).expand(1, 1, 1, 4, 4)

        def key(op: Any) -> Hashable:
            return None if op is None else (gates.kind(op), op.wires.labels[0] == self.hub)

        def build(ops: list[Any]) -> Tensor:
            first = total is None and digits is None
            if ops[0] is None:
                return identity[..., :1] if first else identity
            matrix = gates.matrices(ops, rows)
            matrix = matrix[..., :1] if first else matrix
            if gates.is_channel(ops[0]):
                return paths.channel(matrix)[:, None, None]
            if len(ops[0].wires) == 1:
                return paths.sandwich(matrix, matrix)[:, :, None]
            side = ops[0].wires.index(self.hub)
            return paths.leaf_maps(gates.conditional(matrix, side, gates.bases(ops[0])[side] or ""), digits or [])

        total = None
        for column in itertools.zip_longest(*sequences):
            step = gates.by_kind(column, key, build)
            total = step if total is None else step @ total
        return identity.expand(len(sequences), -1, -1, -1, -1) if total is None else total

    def _factors(self, covectors: Tensor, on_hub: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The hub's and the leaves' factors (sites, rows or 1, observables, terms) of (sites, observables, 4).

        `on_hub` (count, 4) spans those that will be used on the hub.
        """
        turns = [_TURN_MAPS[basis].to(covectors) for basis in [*self.bases, "Z"]]
        opening, *after = (self._maps(stage[:1], [], rows)[:, :, 0] for stage in self.stages)
        state = (turns[0] @ opening)[..., 0]
        after = [new @ own @ old.mH for (old, new), own in zip(itertools.pairwise(turns), after, strict=True)]
        first, last = (paths.live_digits(v) if is_constant(v) else _ALL_DIGITS for v in (state, on_hub @ after[-1]))
        digits = paths.choose_digits(len(self.bases), first, last, hermitian=True)

        entries = len(self.sites) * math.prod(map(len, digits)) * covectors.shape[1]
        require_memory(
            entries * (300 * (len(rows) if self._batched_layers else 1) + 100 * len(rows)),
            f"A star of {len(self.bases)} layers on {len(self.sites)} wires",
            "Each layer multiplies the cost by 4: use fewer, or lightning.qubit for a narrow circuit.",
        )

        def contract(covectors: Tensor, maps: list[Tensor], states: Tensor) -> Tensor:
            pulled = paths.pull_back(covectors[:, None], maps)
            flat = pulled.flatten(2, 3).mT
            values = states @ flat.squeeze(1) if flat.shape[1] == 1 else (states[:, :, None] @ flat).squeeze(2)
            return values.unflatten(2, pulled.shape[2:4])

        hub = contract(covectors[:1], paths.hub_maps(after, digits, hermitian=True), state)
        if len(self.sites) == 1:
            return hub, hub[:0]
        states = self._maps(self.stages[0][1:], None, rows)[:, :, 0, :, 0]
        layers = [self._maps(stage[1:], kept, rows) for stage, kept in zip(self.stages[1:], digits, strict=True)]
        layers = [maps.expand(-1, -1, len(kept), -1, -1) for maps, kept in zip(layers, digits, strict=True)]
        return hub, contract(covectors[1:], layers, states)

    def expect(self, words: Sequence[Word], rows: Tensor) -> Tensor:
        """The expectations (rows or 1, words) of Pauli words."""
        names = list(dict.fromkeys(["I", *(p for word in words for wire, p in word.items() if wire != self.hub)]))
        hub_names = list(dict.fromkeys(word.get(self.hub, "I") for word in words))
        # The hub's observables take the places of the leaves', so that a readout alone costs one column.
        count = max(len(names), len(hub_names))
        of_hub, of_leaf = (
            torch.stack([paths.COVECTORS[name] for name in own + own[:1] * (count - len(own))]).to(rows.device)
            for own in (hub_names, names)
        )
        covectors = torch.cat([of_hub[None], of_leaf.expand(len(self.sites) - 1, -1, -1)])
        hub, leaves = self._factors(covectors, of_hub, rows)
        hub = hub[0][:, [hub_names.index(word.get(self.hub, "I")) for word in words]]
        if len(self.sites) == 1:
            return hub.sum(-1).real
        marks = [[(self.sites[w] - 1, names.index(p)) for w, p in word.items() if w != self.hub] for word in words]

        def few(chosen: list[list[tuple[int, int]]]) -> Tensor:
            if not chosen[0]:
                return product(leaves[:, :, 0])[None]
            site, name = torch.tensor(chosen, device=rows.device)[:, 0].unbind(1)
            return leave_one_out(leaves[:, :, 0])[site] * leaves[site, :, name]

        def many(chosen: list[list[tuple[int, int]]]) -> Tensor:
            columns = torch.zeros(len(chosen), len(leaves), dtype=torch.long)
            for row, mark in zip(columns, chosen, strict=True):
                row[[site for site, _ in mark]] = torch.tensor([name for _, name in mark])
            every = torch.arange(len(leaves), device=rows.device)[:, None]
            return by_rows(lambda c: product(leaves[every, :, c.T]), columns.to(rows.device), 2 * leaves.nbytes)

        rest = gates.by_kind(marks, lambda mark: min(len(mark), 2), lambda m: (few if len(m[0]) < 2 else many)(m))
        return (hub * rest.transpose(0, 1)).sum(-1).real

    def _outcomes(self, bases: Word, rows: Tensor) -> Tensor:
        """The factors (wires, rows or 1, 2, terms) of each measured wire's outcomes. The first carries the rest."""
        covectors = torch.stack([PROJECTORS[bases.get(wire, "Z")].mT.flatten(1) for wire in self.sites])
        covectors = covectors.to(rows.device)
        on_hub = covectors[0] if self.hub in bases else covectors[0].sum(0, keepdim=True)
        parts = self._factors(covectors, on_hub, rows)
        factors = torch.cat([part.expand(-1, max(own.shape[1] for own in parts), -1, -1) for part in parts])
        measured = factors[[self.sites[wire] for wire in bases]]
        if others := [site for wire, site in self.sites.items() if wire not in bases]:
            measured = torch.cat([measured[:1] * product(factors[others].sum(2, keepdim=True)), measured[1:]])
        return measured

    def probs(self, bases: Word, rows: Tensor) -> Tensor:
        """The distribution (rows or 1, 2**wires) of these wires, each measured in its basis."""
        outcomes = self._outcomes(bases, rows)
        halves = []
        for half in outcomes.tensor_split([math.ceil(len(outcomes) / 2)]):
            joint = torch.ones_like(outcomes[0, :, :1])
            for own in half:
                joint = (joint[:, :, None] * own[:, None]).flatten(1, 2)
            halves.append(joint)
        return (halves[0] @ halves[1].mT).real.flatten(1)

    def sample(self, bases: Word, shots: int, rows: Tensor) -> Tensor:
        """Joint outcomes (rows, shots, wires)."""
        outcomes = self._outcomes(bases, rows).expand(-1, len(rows), -1, -1)
        terms, every = outcomes.shape[-1], torch.arange(len(rows), device=rows.device)
        return by_rows(lambda own: paths.sample(outcomes[:, own], shots), every, 48 * shots * terms)


def read_star(ops: Sequence[Any], wires: Sequence[Hashable]) -> Star:
    """The gates as a star with the fewest layers. Raises `Unsupported` if they form none."""
    pairs = (op.wires.labels for op in ops if len(op.wires) == 2)
    hubs = list(next(pairs, wires[:1]))
    for pair in pairs:
        hubs = [wire for wire in hubs if wire in pair] or hubs
        if len(hubs) == 1:
            break
    stars, failures = [], []
    for hub in hubs:
        try:
            stars.append(Star(ops, wires, hub))
        except Unsupported as failure:
            failures.append(failure)
    if not stars:
        raise failures[0]
    return min(stars, key=lambda star: len(star.bases))
