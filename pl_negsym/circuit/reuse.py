"""An order of a circuit's gates in which few wires are in use at once.

A wire is *live* from its first gate to its last. After that it can be measured, and its qubit used again. A device
then needs only as many qubits as there are live wires, and a simulator only their state (DeCross et al., arXiv
2210.08039).
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

# The wires that a gate acts on, each with the Pauli in whose basis the gate is diagonal there, or `None`.
Footprint = Mapping[int, str | None]


class Stage(NamedTuple):
    """The numbers of some gates, in order, after which the wire `finished` has had its last."""

    gates: list[int]
    finished: int


class _Queues:
    """The gates that wait on each wire. Neighbours that are diagonal in one basis there commute on it."""

    def __init__(self, footprints: Sequence[Footprint]) -> None:
        self.queues: dict[int, list[int]] = defaultdict(list)
        self._heads: dict[int, int] = defaultdict(int)  # all gates before this place in a queue have run
        self._has_run = [False] * len(footprints)
        self._must_follow: list[dict[int, int]] = []  # for each gate and wire, how much of that queue comes first
        for number, footprint in enumerate(footprints):
            self._must_follow.append({})
            for wire, basis in footprint.items():
                queue = self.queues[wire]
                commutes = queue and basis is not None and footprints[queue[-1]][wire] == basis
                self._must_follow[number][wire] = self._must_follow[queue[-1]][wire] if commutes else len(queue)
                queue.append(number)

    def finish(self, wire: int) -> Iterator[int]:
        """Run the rest of a wire's gates, and whatever must come before them."""
        goals = [(wire, len(self.queues[wire]))]
        while goals:
            wire, length = goals[-1]
            if self._heads[wire] >= length:
                goals.pop()
                continue
            number = self.queues[wire][self._heads[wire]]
            unmet = [(other, first) for other, first in self._must_follow[number].items() if self._heads[other] < first]
            if unmet:
                goals += unmet
                continue
            self._heads[wire] += 1
            if not self._has_run[number]:
                self._has_run[number] = True
                yield number


def stages(footprints: Sequence[Footprint], wires: Iterable[int]) -> list[Stage]:
    """A stage for each wire. Wires finish in the order in which they last meet another."""
    last_meeting = {wire: number for number, own in enumerate(footprints) if len(own) > 1 for wire in own}
    queues = _Queues(footprints)
    in_order = sorted(wires, key=lambda wire: (last_meeting.get(wire, -1), wire))
    return [Stage(list(queues.finish(wire)), wire) for wire in in_order]
