"""The order in which to contract a network, from cotengra's randomised greedy search and its annealing."""

import functools
import math
from collections.abc import Sequence

from pl_negsym.engines.network.contractions import Leg, Node
from pl_negsym.engines.program import Unsupported

USUAL_ROWS = 32  # in a batch. An order is found before the batch is known

_ROWS = Leg(name=-1, length=USUAL_ROWS)  # on every batched node, so that what the rows share is contracted first
_SEARCH_BUDGET = 8000  # tensors, summed over the trials: about half a second
_MOST_TRIALS = 32
_CHEAP = 10**4  # multiplications for each tensor, below which torch's overhead outweighs a better order
_HOPELESS = 10**30  # multiplications, from which no further trial can come back within the limits
_HOPELESS_TO_ANNEAL = 10**14  # it gains about tenfold, and a tenth of these take over an hour
_MOST_MOVES = 300_000  # of annealing: a little over a second
_PRODUCTS_FOR_EACH_MOVE = 5000  # so that annealing takes as long as about ten steps of training
_LEAST_ROUNDS = 3  # of annealing; fewer are skipped
_FIRST_TEMPERATURE = 0.5  # of annealing
_OBJECTIVE = "combo-64"  # cotengra's name for counting an entry that is written as 64 multiplications


@functools.lru_cache(maxsize=256)
def _search(inputs: tuple[tuple[Leg, ...], ...], output: tuple[Leg, ...], anneal: bool) -> tuple[tuple[int, ...], ...]:
    from cotengra import ContractionTree, RandomGreedyOptimizer  # slow, and narrow circuits do not need it

    lengths = {leg: leg.length for legs in inputs for leg in legs}
    search = RandomGreedyOptimizer(max_repeats=1, seed=0, accel=False, parallel=False)
    path = search.ssa_path(inputs, output, lengths)
    for _ in range(min(_MOST_TRIALS, _SEARCH_BUDGET // len(inputs))):
        # `best_flops` is the base 10 logarithm of the multiplications in the best order so far.
        if not math.log10(_CHEAP * len(inputs)) < search.best_flops < math.log10(_HOPELESS):
            break
        path = search.ssa_path(inputs, output, lengths)  # one more trial, and the best so far
    if anneal and search.best_flops < math.log10(_HOPELESS_TO_ANNEAL):
        moves = min(_MOST_MOVES, 10**search.best_flops / _PRODUCTS_FOR_EACH_MOVE)
        rounds = math.isqrt(int(moves / len(inputs)))  # so many temperatures, and so many sweeps of the tree at each
        if rounds >= _LEAST_ROUNDS:
            tree = ContractionTree.from_path(inputs, output, lengths, ssa_path=path)
            tree.simulated_anneal_(
                tstart=_FIRST_TEMPERATURE, tsteps=rounds, numiter=rounds, minimize=_OBJECTIVE, seed=0
            )
            path = tree.get_ssa_path()
    return tuple(map(tuple, path))


def contraction_order(nodes: Sequence[Node], anneal: bool) -> tuple[tuple[int, ...], ...]:
    """Groups to contract in turn. The nodes are numbered from 0, and each result takes the next number."""
    # Renamed in order of appearance, so that networks of one shape share one search.
    names: dict[Leg, Leg] = {}
    open_legs: set[Leg] = set()
    inputs = []
    for node in nodes:
        legs = [names.setdefault(leg, Leg(len(names), leg.length)) for leg in node.legs]
        open_legs.symmetric_difference_update(legs)  # a leg that comes a second time is summed over
        inputs.append((*legs, _ROWS) if node.batched else tuple(legs))
    if any(node.batched for node in nodes):
        open_legs.add(_ROWS)
    try:
        return _search(tuple(inputs), tuple(sorted(open_legs)), anneal)
    except OverflowError:  # of a size, as a float
        raise Unsupported("its tensors would be too large for any computer") from None
