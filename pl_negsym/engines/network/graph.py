"""A circuit's quantities as contractions."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence

from pl_negsym.circuit import Gate
from pl_negsym.circuit.blocks import Block
from pl_negsym.circuit.cones import light_cone, wires_in
from pl_negsym.circuit.quantities import Expectations, Word, measured_bases
from pl_negsym.engines.network.contractions import Contractions, Leg
from pl_negsym.engines.network.order import contraction_order
from pl_negsym.engines.program import Operators
from pl_negsym.engines.superoperators import PAULIS, PauliTensors

_FEW_WIRES = 20  # up to here a state vector serves if the first order is poor, so a better one is not sought


class Graph(Contractions):
    """Networks of one circuit. Each wire ends in the covector of a letter, where "I" traces it out.

    Attributes:
        starts, blocks, letters: The given nodes, under what each stands for.
    """

    def __init__(self, gates: Sequence[Gate]) -> None:
        super().__init__()
        self._gates = gates
        self._is_wide = len(wires_in(gates, {})) > _FEW_WIRES
        self._names = itertools.count()
        self.starts: dict[Block, list[int]] = defaultdict(list)
        self.blocks: dict[Block, list[int]] = defaultdict(list)
        self.letters: dict[str, list[int]] = defaultdict(list)

    def _new_legs(self, wires: Sequence[int]) -> dict[int, Leg]:
        return {wire: Leg(next(self._names), len(PAULIS)) for wire in wires}

    def _add_cone(self, bases: Mapping[int, str | None]) -> tuple[list[int], dict[int, Leg]]:
        """The nodes of the gates in a light cone, and each wire's last leg."""
        gates = light_cone(self._gates, bases)
        starts, blocks = PauliTensors.fused(gates, wires_in(gates, bases) or [0])
        nodes: list[int] = []
        ends: dict[int, Leg] = {}
        for block in starts:
            ends |= self._new_legs(block.wires)
            nodes.append(self.given([ends[wire] for wire in block.wires], block.batched))
            self.starts[block].append(nodes[-1])
        for block in blocks:
            after = self._new_legs(block.wires)
            nodes.append(self.given([*after.values(), *(ends[wire] for wire in block.wires)], block.batched))
            self.blocks[block].append(nodes[-1])
            ends |= after
        return nodes, ends

    def _add_ending(self, letters: str, end: Leg, choice: Leg | None = None) -> int:
        """The node that ends a wire in one letter, or in several that a further leg chooses among."""
        legs = [end] if choice is None else [choice, end]
        node = self.given(legs, batched=False)
        self.letters[letters].append(node)
        return node

    def _tree(self, leaves: Sequence[int]) -> list[tuple[int, int]]:
        """The pairs to contract, numbered as in `contraction_order`, but always two at a time."""
        numbers = list(range(len(leaves)))  # ours, for each of cotengra's
        pairs: list[tuple[int, int]] = []

        def join(first: int, second: int) -> int:
            pairs.append((first, second))
            return len(leaves) + len(pairs) - 1

        for group in contraction_order([self.nodes[leaf] for leaf in leaves], self._is_wide):
            numbers.append(functools.reduce(join, [numbers[member] for member in group]))
        return pairs

    def add_operators(self, operators: Operators) -> tuple[int, list[int]]:
        """The node that holds these means, and its axis for each wire."""
        basis = "Z" if operators.letters == "01" else None
        nodes, ends = self._add_cone(dict.fromkeys(operators.wires, basis))
        choices = {wire: Leg(next(self._names), len(operators.letters)) for wire in operators.wires}
        for wire, end in ends.items():
            if wire in choices:
                nodes.append(self._add_ending(operators.letters, end, choices[wire]))
            else:
                nodes.append(self._add_ending("I", end))
        for first, second in self._tree(nodes):
            nodes.append(self.contract(nodes[first], nodes[second]))
        root = nodes[-1]
        return root, [self.nodes[root].legs.index(choice) for choice in choices.values()]

    def add_words(self, words: Sequence[Word]) -> list[int]:
        """The node that holds each word's mean. They share one network, and all that they can of its contraction.

        The network in which every wire is traced out is contracted along a tree. A word changes only the branches
        from its wires up to the one where they meet, and the rest of the network is that branch's *environment*.
        """
        leaves, ends = self._add_cone(measured_bases([Expectations(tuple(words))]))
        usual = dict(words[0]) if len(words) == 1 else {}  # a lone word goes straight into the tree
        leaf_of = {wire: len(leaves) + place for place, wire in enumerate(ends)}
        leaves += [self._add_ending(usual.get(wire, "I"), end) for wire, end in ends.items()]
        tree = _Tree(self, leaves, self._tree(leaves))
        if len(words) == 1:
            return [tree.plain(tree.root)]

        @functools.cache
        def ending(wire: int, letter: str) -> int:
            return self._add_ending(letter, ends[wire])

        means = []
        for word in words:
            replaced = {leaf_of[wire]: ending(wire, letter) for wire, letter in word}
            means.append(tree.with_leaves(replaced))
        return means


class _Tree:
    """A tree of contractions, whose branches are computed only when they are needed.

    The branches have numbers of their own: first the leaves, and then the contraction of each of `pairs`.
    """

    def __init__(self, graph: Contractions, leaves: Sequence[int], pairs: Sequence[tuple[int, int]]) -> None:
        self._graph = graph
        self._children = dict(enumerate(pairs, len(leaves)))
        self._parent = {child: branch for branch, pair in self._children.items() for child in pair}
        self._plain = dict(enumerate(leaves))
        self.root = len(leaves) + len(pairs) - 1
        self._environments: dict[int, int | None] = {self.root: None}

    def plain(self, branch: int) -> int:
        """The node of a branch with the tree's own leaves."""
        missing = [] if branch in self._plain else [branch]
        for lower in missing:  # grows as it goes, since a tree can be deeper than Python's stack
            missing += [child for child in self._children[lower] if child not in self._plain]
        for lower in reversed(missing):
            self._plain[lower] = self._graph.contract(*(self._plain[child] for child in self._children[lower]))
        return self._plain[branch]

    def _environment(self, branch: int) -> int | None:
        """The node of all that lies outside a branch."""
        path = [branch]
        while path[-1] not in self._environments:
            path.append(self._parent[path[-1]])
        for parent, child in itertools.pairwise(reversed(path)):
            sibling = self.plain(next(other for other in self._children[parent] if other != child))
            outside = self._environments[parent]
            self._environments[child] = sibling if outside is None else self._graph.contract(outside, sibling)
        return self._environments[branch]

    def with_leaves(self, replaced: dict[int, int]) -> int:
        """The node of the whole network, with other nodes at some leaves."""
        if not replaced:
            return self.plain(self.root)
        changed = dict(replaced)
        while len(changed) > 1:
            parent = min(self._parent[branch] for branch in changed)  # children are numbered before their parents
            nodes = [changed.pop(child) if child in changed else self.plain(child) for child in self._children[parent]]
            changed[parent] = self._graph.contract(*nodes)
        ((branch, node),) = changed.items()
        outside = self._environment(branch)
        return node if outside is None else self._graph.contract(node, outside)
