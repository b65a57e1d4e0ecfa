"""The order in which to contract a network, from cotengra's randomised greedy search."""

import functools
import math
from collections.abc import Sequence

from pl_negsym.engines.network.contractions import Leg, Node
from pl_negsym.engines.program import Unsupported

_ROWS: Leg = (-1, 32)  # a usual batch, so that the search contracts what the rows share first
_SEARCH_BUDGET = 8000  # tensors, summed over the trials: about half a second
_MOST_TRIALS = 32
_CHEAP = 10**4  # multiplications for each tensor, below which torch's overhead outweighs a better order
_HOPELESS = 10**30  # multiplications, from which no further trial can come back within the limits


@functools.lru_cache(maxsize=256)
def _search(inputs: tuple[tuple[Leg, ...], ...], output: tuple[Leg, ...]) -> tuple[tuple[int, ...], ...]:
    from cotengra import RandomGreedyOptimizer  # a quarter of a second that narrow circuits do not need

    lengths = {leg: leg[1] for legs in inputs for leg in legs}
    search = RandomGreedyOptimizer(max_repeats=1, seed=0, accel=False, parallel=False)
    path = search.ssa_path(inputs, output, lengths)
    for _ in range(min(_MOST_TRIALS, _SEARCH_BUDGET // len(inputs))):
        if not math.log10(_CHEAP * len(inputs)) < search.best_flops < math.log10(_HOPELESS):
            break
        path = search.ssa_path(inputs, output, lengths)  # the best so far
    return tuple(map(tuple, path))


def contraction_order(nodes: Sequence[Node]) -> tuple[tuple[int, ...], ...]:
    """Groups to contract in turn. The nodes are numbered from 0, and each result takes the next number."""
    # Renamed in order of appearance, so that networks of one shape share one search.
    names: dict[Leg, Leg] = {}
    open_legs: set[Leg] = set()
    inputs = []
    for node in nodes:
        legs = [names.setdefault(leg, (len(names), leg[1])) for leg in node.legs]
        open_legs.symmetric_difference_update(legs)
        inputs.append((*legs, _ROWS) if node.batched else tuple(legs))
    if any(node.batched for node in nodes):
        open_legs.add(_ROWS)
    try:
        return _search(tuple(inputs), tuple(sorted(open_legs)))
    except OverflowError:  # of a size, as a float
        raise Unsupported("its tensors would be too large for any computer") from None
