"""Quantities from a tensor network."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pl_negsym.circuit import Circuit, Gate, Parameters
from pl_negsym.circuit.cones import light_cone
from pl_negsym.circuit.quantities import Expectations, Quantity, Word, measured_bases
from pl_negsym.engines.matrices import joined
from pl_negsym.engines.network.graph import Graph
from pl_negsym.engines.program import CALL_SECONDS, Estimate, Operators, Program, Unsupported, Workload
from pl_negsym.engines.transfer import PauliTensors, pauli_covectors

_MOST_OPEN_WIRES = 32  # a table over more fits in no memory
_MOST_GATES = 100_000  # finding an order for more would take minutes
_CALLS_IN_CONTRACTION = 7
_NODE_SECONDS = 6e-6  # to stack a tensor and take it apart again
_ENTRY_SECONDS = 6e-9  # for each entry of float32 that is written, transposed or read, with its gradient
_PRODUCT_SECONDS = 5e-11  # for each multiplication in float32, with its gradient
_COPIES = 3  # of each tensor: itself, stacked, and transposed
_USUAL_ROWS = 32
_CHEAP_SECONDS = 2e-3  # for each word, below which the words' own light cones are not worth trying
_HUGE = 10**100


class _Plan:
    """The contractions for some means, with words in one network or each in its own."""

    def __init__(self, gates: Sequence[Gate], wanted: Sequence[Operators | Sequence[Word]], together: bool) -> None:
        self.graph = graph = Graph(gates)
        self.results: list[tuple[list[int], list[int]]] = []  # nodes, and for operators the axes
        for own in wanted:
            if isinstance(own, Operators):
                node, axes = graph.add_operators(own)
                self.results.append(([node], axes))
            else:
                networks = [own] if together else [[word] for word in own]
                self.results.append(([node for words in networks for node in graph.add_words(words)], []))
        self.tensors = PauliTensors(list(graph.starts), list(graph.blocks))
        self.calls = graph.schedule()

    def _arithmetic(self, batched: bool, dtype: torch.dtype) -> tuple[float, int]:
        nodes = [node for node in self.graph.nodes if node.batched == batched]
        entries = sum(node.size for node in nodes)
        products = sum(map(self.graph.products, nodes))
        seconds = (_ENTRY_SECONDS * min(entries, _HUGE) + _PRODUCT_SECONDS * min(products, _HUGE)) * dtype.itemsize / 4
        gates = self.tensors.cost(batched, dtype)
        return seconds + gates.seconds, _COPIES * entries * dtype.itemsize + gates.bytes

    def estimate(self, dtype: torch.dtype) -> Estimate:
        overhead = CALL_SECONDS * (self.tensors.calls + _CALLS_IN_CONTRACTION * len(self.calls))
        overhead += _NODE_SECONDS * len(self.graph.nodes)
        shared_seconds, shared_bytes = self._arithmetic(False, dtype)
        row_seconds, row_bytes = self._arithmetic(True, dtype)
        return Estimate(overhead + shared_seconds, row_seconds, shared_bytes, row_bytes)


def _usual_seconds(estimate: Estimate) -> float:
    return estimate.seconds + _USUAL_ROWS * estimate.row_seconds


def _have_small_cones(gates: Sequence[Gate], words: Sequence[Word]) -> bool:
    """Whether the words' own light cones are worth planning, to judge by one from the middle."""
    cone = light_cone(gates, measured_bases([Expectations((words[len(words) // 2],))]))
    return 2 * len(cone) < len(gates) and len(cone) * len(words) < _MOST_GATES


class NetworkProgram(Program):
    engine = "network"

    def __init__(self, circuit: Circuit, quantities: tuple[Quantity, ...], dtype: torch.dtype) -> None:
        super().__init__(circuit, quantities, dtype)
        gates, _ = self.needed_gates()
        if len(gates) > _MOST_GATES:
            raise Unsupported(f"its light cone has more than {_MOST_GATES:,} gates")
        self._wanted = [self.as_means(quantity) for quantity in quantities]
        for own in self._wanted:
            if isinstance(own, Operators) and len(own.wires) > _MOST_OPEN_WIRES:
                raise Unsupported(f"it measures at most {_MOST_OPEN_WIRES} wires jointly")
        self._plan = _Plan(gates, self._wanted, together=True)
        self._estimate = self._plan.estimate(dtype)

        # On a grid, the union of many small light cones is as hard as the whole circuit.
        words = [word for own in self._wanted if not isinstance(own, Operators) for word in own]
        is_costly = _usual_seconds(self._estimate) > _CHEAP_SECONDS * len(words)
        if len(words) > 1 and is_costly and _have_small_cones(gates, words):
            apart = _Plan(gates, self._wanted, together=False)
            if _usual_seconds(estimate := apart.estimate(dtype)) < _usual_seconds(self._estimate):
                self._plan, self._estimate = apart, estimate

    def estimate(self, workload: Workload) -> Estimate:
        return self._estimate

    def prepare(self, parameters: Parameters) -> dict[int, Tensor]:
        """The tensor of every node."""
        graph, values = self._plan.graph, {}
        starts, matrices = self._plan.tensors(parameters)
        for nodes, tensor in zip((*graph.starts.values(), *graph.blocks.values()), (*starts, *matrices), strict=True):
            values.update(dict.fromkeys(nodes, tensor.flatten(1)))
        for letters, nodes in graph.letters.items():
            values.update(dict.fromkeys(nodes, pauli_covectors(letters).like(parameters.shared).view(1, -1)))
        graph.evaluate(self._plan.calls, values, parameters.rows)
        return values

    def means(self, state: dict[int, Tensor], index: int) -> Tensor:
        (nodes, axes), wanted = self._plan.results[index], self._wanted[index]
        means = joined([state[node] for node in nodes])
        if not isinstance(wanted, Operators):
            return means
        return means.reshape(-1, *[len(wanted.letters)] * len(axes)).permute(0, *(1 + axis for axis in axes)).flatten(1)
