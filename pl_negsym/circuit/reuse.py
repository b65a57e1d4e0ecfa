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
    """The indices of some gates, in order, after which the wire `finished` has had its last."""

    gates: list[int]
    finished: int


class _Scheduler:
    """Runs gates only when a wire needs them.

    Each wire has a queue of its gates. Neighbours in it that are diagonal in one basis there commute on that wire, so
    a gate waits only for the part of the queue that comes before its own run of such gates.
    """

    def __init__(self, footprints: Sequence[Footprint]) -> None:
        self._queues: dict[int, list[int]] = defaultdict(list)
        self._heads: dict[int, int] = defaultdict(int)  # all gates before this place in a queue have run
        self._has_run = [False] * len(footprints)
        self._waits_for: list[dict[int, int]] = []  # for each gate and wire, how much of that queue comes first
        for gate, footprint in enumerate(footprints):
            waits_for = {}
            for wire, basis in footprint.items():
                queue = self._queues[wire]
                commutes_with_previous = queue and basis is not None and footprints[queue[-1]][wire] == basis
                if commutes_with_previous:
                    waits_for[wire] = self._waits_for[queue[-1]][wire]
                else:
                    waits_for[wire] = len(queue)
                queue.append(gate)
            self._waits_for.append(waits_for)

    def finish(self, finished_wire: int) -> Iterator[int]:
        """Run the rest of a wire's gates, and whatever must come before them."""
        # A goal is to run so many gates of a wire's queue. A stack of them stands in for a deep recursion.
        goals = [(finished_wire, len(self._queues[finished_wire]))]
        while goals:
            wire, length = goals[-1]
            if self._heads[wire] >= length:
                goals.pop()
                continue
            gate = self._queues[wire][self._heads[wire]]
            unmet = [(other, needed) for other, needed in self._waits_for[gate].items() if self._heads[other] < needed]
            if unmet:
                goals += unmet
                continue
            self._heads[wire] += 1
            if not self._has_run[gate]:  # it is in the queues of its other wires too
                self._has_run[gate] = True
                yield gate


def stages(footprints: Sequence[Footprint], wires: Iterable[int]) -> list[Stage]:
    """Reorder gates into a stage for each wire. Wires finish in the order in which they last meet another.

    Args:
        footprints: Those of the circuit's gates, in order.
        wires: The wires to finish.
    """
    last_meeting: dict[int, int] = {}
    for gate, footprint in enumerate(footprints):
        if len(footprint) > 1:
            last_meeting.update(dict.fromkeys(footprint, gate))
    scheduler = _Scheduler(footprints)
    in_order = sorted(wires, key=lambda wire: (last_meeting.get(wire, -1), wire))
    return [Stage(list(scheduler.finish(wire)), wire) for wire in in_order]
