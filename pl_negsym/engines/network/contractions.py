"""Pairwise contractions of tensors, planned once. Those of one shape that are ready together share one torch call."""

import math
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from pl_negsym.engines.matrices import grouped

_MOST_STACKED = 2**14  # entries of an operand, past which copying it costs more than a call of its own


class Leg(NamedTuple):
    """An index of a tensor. Two tensors that have the same one are summed over it."""

    name: int
    length: int


def _size(legs: Iterable[Leg]) -> int:
    return math.prod(leg.length for leg in legs)


class Node(NamedTuple):
    """A tensor of the network, whose values are held flat, as (rows or 1, entries).

    Attributes:
        legs: In the order of its axes.
        batched: Whether it differs from row to row.
        operands: The numbers of the two earlier nodes that it contracts, or none if it is given.
        level: The longest way down to a given node. Nodes of one level do not depend on each other.
    """

    legs: tuple[Leg, ...]
    batched: bool
    operands: tuple[int, ...] = ()
    level: int = 0

    @property
    def size(self) -> int:
        """Its entries for one row."""
        return _size(self.legs)


class _Layout(NamedTuple):
    """How an operand becomes a matrix: its axes' lengths, their new order, and the matrix's width."""

    lengths: tuple[int, ...]
    axes: tuple[int, ...]
    width: int
    batched: bool

    @classmethod
    def as_matrix(cls, node: Node, down: Sequence[Leg], across: Sequence[Leg]) -> "_Layout":
        """For a matrix with some legs `down` and the rest `across`. Legs that stay side by side move as one axis."""
        places = [node.legs.index(leg) for leg in (*down, *across)]
        runs: list[list[int]] = []
        for place in places:
            if not runs or runs[-1][-1] != place - 1:
                runs.append([])
            runs[-1].append(place)
        in_memory = sorted(runs)
        lengths = tuple(_size(node.legs[place] for place in run) for run in in_memory)
        axes = tuple(in_memory.index(run) for run in runs)
        return cls(lengths, axes, _size(across), node.batched)

    def matrices(self, tensors: Sequence[Tensor], count: int) -> Tensor:
        """`count` matrices from these tensors. Each is for one of their rows, or for all of one's rows at once."""
        stacked = tensors[0] if len(tensors) == 1 else torch.stack(list(tensors))
        if len(self.axes) > 1:
            stacked = stacked.reshape(-1, *self.lengths).permute(0, *(1 + axis for axis in self.axes))
        return stacked.reshape(count, -1, self.width)


class _Call(NamedTuple):
    """One batched matrix product: the nodes that it computes, and the layouts of their operands."""

    nodes: list[int]
    left: _Layout
    right: _Layout


class Contractions:
    """A growing set of tensors. A contraction that has been asked for before is not repeated."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._known: dict[tuple[int, int], int] = {}

    def given(self, legs: Sequence[Leg], batched: bool) -> int:
        """Add a node whose values will be given, and return its number."""
        self.nodes.append(Node(tuple(legs), batched))
        return len(self.nodes) - 1

    def contract(self, first: int, second: int) -> int:
        """The number of the node that sums over the legs that two share. A batched one goes on the left."""
        if self.nodes[second].batched and not self.nodes[first].batched:
            first, second = second, first
        if (first, second) not in self._known:
            left = self.nodes[first]
            right = self.nodes[second]
            shared = set(left.legs) & set(right.legs)
            legs = tuple(leg for leg in (*left.legs, *right.legs) if leg not in shared)
            level = 1 + max(left.level, right.level)
            self.nodes.append(Node(legs, left.batched, (first, second), level))
            self._known[first, second] = len(self.nodes) - 1
        return self._known[first, second]

    def products(self, node: Node) -> int:
        """The multiplications that a node takes for one row."""
        all_legs = {leg for operand in node.operands for leg in self.nodes[operand].legs}
        return _size(all_legs)

    def _layouts(self, node: Node) -> tuple[_Layout, _Layout]:
        left, right = (self.nodes[operand] for operand in node.operands)
        shared = [leg for leg in left.legs if leg in right.legs]
        only_left = [leg for leg in left.legs if leg not in shared]
        only_right = [leg for leg in right.legs if leg not in shared]
        return _Layout.as_matrix(left, only_left, shared), _Layout.as_matrix(right, shared, only_right)

    def schedule(self) -> list[_Call]:
        """The torch calls that compute every node, in order."""
        computed = [number for number, node in enumerate(self.nodes) if node.operands]
        computed.sort(key=lambda number: self.nodes[number].level)
        layouts = {number: self._layouts(self.nodes[number]) for number in computed}

        def call_key(number: int) -> Hashable:
            node = self.nodes[number]
            if max(self.nodes[operand].size for operand in node.operands) > _MOST_STACKED:
                return number  # which no other node shares
            return node.level, layouts[number]

        return [_Call(group, *layouts[group[0]]) for group in grouped(computed, call_key)]

    def evaluate(self, calls: Sequence[_Call], values: dict[int, Tensor], rows: int) -> None:
        """Add every node's tensor to `values`, which holds the given ones, as (rows or 1, entries)."""
        for numbers, left, right in calls:
            operands = [self.nodes[number].operands for number in numbers]
            lefts = [values[first] for first, _ in operands]
            rights = [values[second] for _, second in operands]
            # If only the left operand is batched, its rows just make one matrix taller.
            count = len(numbers) * rows if right.batched else len(numbers)
            product = left.matrices(lefts, count).bmm(right.matrices(rights, count))
            result_rows = rows if left.batched else 1
            if len(numbers) == 1:
                values[numbers[0]] = product.view(result_rows, -1)
            else:
                values.update(zip(numbers, product.view(len(numbers), result_rows, -1).unbind(), strict=True))
