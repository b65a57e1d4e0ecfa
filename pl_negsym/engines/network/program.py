"""Quantities from a tensor network."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pl_negsym.circuit import Circuit, Gate, Parameters
from pl_negsym.circuit.cones import light_cone
from pl_negsym.circuit.quantities import Expectations, Quantity, Word, measured_bases
from pl_negsym.engines.matrices import joined
from pl_negsym.engines.network.graph import Graph
from pl_negsym.engines.network.order import USUAL_ROWS
from pl_negsym.engines.program import CALL_SECONDS, Estimate, Operators, Program, Unsupported, Workload, capped
from pl_negsym.engines.superoperators import PauliTensors, pauli_covectors

_MOST_OPEN_WIRES = 32  # a table over more fits in no memory
_MOST_GATES = 100_000  # finding an order for more would take minutes

# Rough costs; see `Estimate`.
_CALLS_IN_CONTRACTION = 7
_NODE_SECONDS = 6e-6  # to stack a tensor and take it apart again
_ENTRY_SECONDS = 6e-9  # for each entry of float32 that is written, transposed or read, with its gradient
_PRODUCT_SECONDS = 5e-11  # for each multiplication in float32, with its gradient
_COPIES = 3  # of each tensor: itself, stacked, and transposed
_CHEAP_SECONDS = 2e-3  # for each word, below which the words' own light cones are not worth trying


class _Plan:
    """The contractions for some means, with words in one network or each in its own."""

    def __init__(self, gates: Sequence[Gate], wanted: Sequence[Operators | Sequence[Word]], together: bool) -> None:
        graph = Graph(gates)
        self.graph = graph
        self.results: list[tuple[list[int], list[int]]] = []  # nodes, and for operators the axes
        for means in wanted:
            if isinstance(means, Operators):
                node, axes = graph.add_operators(means)
                self.results.append(([node], axes))
            elif together:
                self.results.append((graph.add_words(means), []))
            else:
                self.results.append(([graph.add_words([word])[0] for word in means], []))
        self.tensors = PauliTensors(list(graph.starts), list(graph.blocks))
        self.calls = graph.schedule()

    def _arithmetic(self, batched: bool, dtype: torch.dtype) -> tuple[float, int]:
        """The seconds and the bytes of the batched nodes, for one row, or else of those that all rows share."""
        nodes = [node for node in self.graph.nodes if node.batched == batched]
        entries = sum(node.size for node in nodes)
        products = sum(map(self.graph.products, nodes))
        float32_seconds = _ENTRY_SECONDS * capped(entries) + _PRODUCT_SECONDS * capped(products)
        seconds = float32_seconds * dtype.itemsize / torch.float32.itemsize
        gates = self.tensors.cost(batched, dtype)
        return seconds + gates.seconds, _COPIES * entries * dtype.itemsize + gates.bytes

    def estimate(self, dtype: torch.dtype) -> Estimate:
        overhead = CALL_SECONDS * (self.tensors.calls + _CALLS_IN_CONTRACTION * len(self.calls))
        overhead += _NODE_SECONDS * len(self.graph.nodes)
        shared_seconds, shared_bytes = self._arithmetic(batched=False, dtype=dtype)
        row_seconds, row_bytes = self._arithmetic(batched=True, dtype=dtype)
        return Estimate(overhead + shared_seconds, row_seconds, shared_bytes, row_bytes)


def _usual_seconds(estimate: Estimate) -> float:
    return estimate.seconds + USUAL_ROWS * estimate.row_seconds


def _have_small_cones(gates: Sequence[Gate], words: Sequence[Word]) -> bool:
    """Whether the words' own light cones are worth planning, to judge by one from the middle."""
    middle_word = words[len(words) // 2]
    cone = light_cone(gates, measured_bases([Expectations((middle_word,))]))
    return len(cone) < len(gates) / 2 and len(cone) * len(words) < _MOST_GATES


class NetworkProgram(Program[dict[int, Tensor]]):
    """Plans the contractions for all the quantities once. A run computes every node, and reads the means from some."""

    engine = "network"

    def __init__(self, circuit: Circuit, quantities: tuple[Quantity, ...], dtype: torch.dtype) -> None:
        super().__init__(circuit, quantities, dtype)
        gates, _ = self.needed_gates()
        if len(gates) > _MOST_GATES:
            raise Unsupported(f"its light cone has more than {_MOST_GATES:,} gates")
        self._wanted = [self.as_means(quantity) for quantity in quantities]
        words: list[Word] = []
        for means in self._wanted:
            if not isinstance(means, Operators):
                words += means
            elif len(means.wires) > _MOST_OPEN_WIRES:
                raise Unsupported(f"it measures at most {_MOST_OPEN_WIRES} wires jointly")
        self._plan = _Plan(gates, self._wanted, together=True)
        self._estimate = self._plan.estimate(dtype)

        # On a grid, the union of many small light cones is as hard as the whole circuit.
        is_costly = _usual_seconds(self._estimate) > _CHEAP_SECONDS * len(words)
        if len(words) > 1 and is_costly and _have_small_cones(gates, words):
            apart = _Plan(gates, self._wanted, together=False)
            estimate = apart.estimate(dtype)
            if _usual_seconds(estimate) < _usual_seconds(self._estimate):
                self._plan = apart
                self._estimate = estimate

    def estimate(self, workload: Workload) -> Estimate:
        return self._estimate

    def prepare(self, parameters: Parameters) -> dict[int, Tensor]:
        """The tensor of every node."""
        graph = self._plan.graph
        values: dict[int, Tensor] = {}
        starts, matrices = self._plan.tensors(parameters)
        given_nodes = [*graph.starts.values(), *graph.blocks.values()]
        for nodes, tensor in zip(given_nodes, starts + matrices, strict=True):
            values.update(dict.fromkeys(nodes, tensor.flatten(1)))
        for letters, nodes in graph.letters.items():
            values.update(dict.fromkeys(nodes, pauli_covectors(letters).tensor_like(parameters.shared).view(1, -1)))
        graph.evaluate(self._plan.calls, values, parameters.rows)
        return values

    def means(self, state: dict[int, Tensor], index: int) -> Tensor:
        nodes, axes = self._plan.results[index]
        wanted = self._wanted[index]
        means = joined([state[node] for node in nodes])
        if not isinstance(wanted, Operators):
            return means
        by_leg = means.reshape(-1, *[len(wanted.letters)] * len(axes))
        return by_leg.permute(0, *(1 + axis for axis in axes)).flatten(1)
