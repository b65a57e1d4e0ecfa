"""The families of posterior that stand beside each other in the second paper's experiments."""

from collections.abc import Callable

from pl_negsym.nn.bit_model import BitModel
from pl_negsym.nn.born import BornMachine
from pl_negsym.nn.markov import MarkovChain

Family = Callable[[int], BitModel]  # from the number of bits

BLOCK = 4
BORN, MEAN_FIELD, CHAIN = "Born machine, depth 1", "mean-field circuit", "Markov chain, order 1"

# The chain has the Born machine's blocks, and as many weights.
FAMILIES: dict[str, Family] = {
    BORN: lambda n: BornMachine(n, 1, block=BLOCK),
    MEAN_FIELD: lambda n: BornMachine(n, 0),
    CHAIN: lambda n: MarkovChain(n, 1, block=BLOCK),
}
