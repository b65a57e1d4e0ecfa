"""The families of posterior over binary weights that the second paper's experiments compare.

In a *mean-field* posterior the weights are independent. The Born machine and the classical Markov chain can both
correlate the weights within a block.
"""

from collections.abc import Callable

from pl_negsym.nn.bit_model import BitModel
from pl_negsym.nn.born import BornMachine
from pl_negsym.nn.markov import MarkovChain

# Makes an untrained posterior over a given number of bits.
Family = Callable[[int], BitModel]

BORN = "Born machine, depth 1"
MEAN_FIELD = "mean-field circuit"
CHAIN = "Markov chain, order 1"

_BLOCK_BITS = 4

# The chain has the Born machine's blocks, and as many weights.
FAMILIES: dict[str, Family] = {
    BORN: lambda n_bits: BornMachine(n_bits, depth=1, block=_BLOCK_BITS),
    MEAN_FIELD: lambda n_bits: BornMachine(n_bits, depth=0),
    CHAIN: lambda n_bits: MarkovChain(n_bits, order=1, block=_BLOCK_BITS),
}
