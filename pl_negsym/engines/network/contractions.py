"""Pairwise contractions of tensors, planned once. Those of one shape that are ready together share one torch call."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from pl_negsym.engines.matrices import grouped

Leg = tuple[int, int]  # a name, and a length

_MOST_STACKED = 2**14  # entries of an operand, past which copying it costs more than a call of its own


class Node(NamedTuple):
    """A tensor (rows or 1, entries) that is given, or that contracts the two earlier `operands`."""

    legs: tuple[Leg, ...]
    batched: bool
    operands: tuple[int, ...] = ()
    level: int = 0

    @property
    def size(self) -> int:
        return math.prod(length for _, length in self.legs)


class _Layout(NamedTuple):
    """How an operand becomes a matrix: its axes' lengths, their new order, and the matrix's width."""

    lengths: tuple[int, ...]
    axes: tuple[int, ...]
    width: int
    batched: bool

    @classmethod
    def of(cls, node: Node, first: Sequence[Leg], second: Sequence[Leg]) -> "_Layout":
        """For a matrix whose rows are the legs `first`. Legs that stay side by side move as one axis."""
        places = [node.legs.index(leg) for leg in (*first, *second)]
        runs: list[list[int]] = []
        for place in places:
            if not runs or runs[-1][-1] != place - 1:
                runs.append([])
            runs[-1].append(place)
        in_memory = sorted(runs)
        lengths = tuple(math.prod(node.legs[place][1] for place in run) for run in in_memory)
        return cls(lengths, tuple(map(in_memory.index, runs)), math.prod(n for _, n in second), node.batched)

    def matrices(self, tensors: Sequence[Tensor], count: int) -> Tensor:
        """`count` matrices from these tensors. Each is for one of their rows, or for all of one's rows at once."""
        stacked = tensors[0] if len(tensors) == 1 else torch.stack(list(tensors))
        if len(self.axes) > 1:
            stacked = stacked.reshape(-1, *self.lengths).permute(0, *(1 + axis for axis in self.axes))
        return stacked.reshape(count, -1, self.width)


class _Call(NamedTuple):
    nodes: list[int]
    left: _Layout
    right: _Layout


class Contractions:
    """A growing set of tensors. A contraction that has been asked for before is not repeated."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._known: dict[tuple[int, int], int] = {}

    def given(self, legs: Sequence[Leg], batched: bool) -> int:
        self.nodes.append(Node(tuple(legs), batched))
        return len(self.nodes) - 1

    def contract(self, first: int, second: int) -> int:
        """Sum over the legs that two nodes share. If only one is batched, it goes on the left."""
        if self.nodes[second].batched and not self.nodes[first].batched:
            first, second = second, first
        if (first, second) not in self._known:
            left, right = self.nodes[first], self.nodes[second]
            shared = set(left.legs) & set(right.legs)
            legs = tuple(leg for leg in (*left.legs, *right.legs) if leg not in shared)
            self.nodes.append(Node(legs, left.batched, (first, second), 1 + max(left.level, right.level)))
            self._known[first, second] = len(self.nodes) - 1
        return self._known[first, second]

    def products(self, node: Node) -> int:
        """The multiplications that a node takes for one row."""
        return math.prod(length for _, length in {leg for place in node.operands for leg in self.nodes[place].legs})

    def _layouts(self, node: Node) -> tuple[_Layout, _Layout]:
        left, right = (self.nodes[place] for place in node.operands)
        shared = [leg for leg in left.legs if leg in right.legs]
        free_left, free_right = ([leg for leg in own.legs if leg not in shared] for own in (left, right))
        return _Layout.of(left, free_left, shared), _Layout.of(right, shared, free_right)

    def schedule(self) -> list[_Call]:
        """The torch calls that compute every node, in order."""
        places = sorted(
            (place for place, node in enumerate(self.nodes) if node.operands), key=lambda p: self.nodes[p].level
        )
        layouts = {place: self._layouts(self.nodes[place]) for place in places}

        def key(place: int) -> object:
            node = self.nodes[place]
            is_large = max(self.nodes[operand].size for operand in node.operands) > _MOST_STACKED
            return place if is_large else (node.level, layouts[place])

        return [_Call(group, *layouts[group[0]]) for group in grouped(places, key)]

    def evaluate(self, calls: Sequence[_Call], values: dict[int, Tensor], rows: int) -> None:
        """Add every node's tensor to `values`, which holds the given ones, as (rows or 1, entries)."""
        for places, left, right in calls:
            lefts, rights = zip(*((values[own] for own in self.nodes[place].operands) for place in places), strict=True)
            count = len(places) * (rows if right.batched else 1)
            product = left.matrices(lefts, count).bmm(right.matrices(rights, count))
            own_rows = rows if left.batched else 1
            if len(places) == 1:
                values[places[0]] = product.view(own_rows, -1)
            else:
                values.update(zip(places, product.view(len(places), own_rows, -1).unbind(), strict=True))
