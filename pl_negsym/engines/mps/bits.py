"""Probabilities and samples of a matrix product state's bits, in time linear in the number of qubits.

Sites are (..., n, D, 2, D), real or complex, and leading axes hold independent states. Inside, those axes are joined
into one, of length B. To save steps, a few neighbouring sites are *merged* into one with S = 2**width *outcomes*, each
of which is those sites' bits read as a number.

Everything is built from polynomials and exact rescalings, so autograd is right to any order, also where an amplitude is
zero.
"""

import math

import torch
from torch import Tensor

from pl_negsym.engines.limits import by_rows, require_memory, require_samples
from pl_negsym.engines.shortcuts import can_branch
from pl_negsym.engines.tables import require_table, squared, to_bits
from pl_negsym.randomness import current_generator

# Rough bounds between ways that give the same result.
_TREE_MAX_BOND = 4  # up to this, multiplying whole matrices in a tree beats a sweep with vectors
_TREE_WIDTH = 4  # sites that are merged before a tree
_MERGE_MAX_BOND = 8  # past this, merging neighbours costs more arithmetic than the steps that it saves
_PAIR_MAX_BOND = 16  # in a sweep, merging just two of them pays up to this
_FEW_ENTRIES = 4096  # in a sweep's vectors, up to which merging four sites pays
_SMALL_TABLE_BITS = 16  # a larger table gains more from halves of equal size than from fewer steps
_LEAST_MERGED = 4  # sites; merging fewer would not leave a table two halves

# Samples are drawn in pieces, each with about this many numbers in a step's buffer.
_DRAWN_NUMBERS_ON_CPU = 2**18
_DRAWN_NUMBERS_ON_ACCELERATOR = 2**26
_LEAST_DRAWN = 64  # samples in a piece

# Rough counts of copies, with scratch and gradients.
_TREE_COPIES = 6  # of each matrix in a tree
_REPORTED_COPIES = 16  # of a matrix whose bond dimension is squared, for each site


def _merge_pairs(sites: Tensor) -> Tensor:
    """Merge each pair of neighbours: (B, m, D, S, D) -> (B, m / 2, D, S * S, D)."""
    batch, count, bond, outcomes, _ = sites.shape
    left, right = sites.reshape(batch * count // 2, 2, -1).unbind(1)
    merged = torch.bmm(left.view(-1, bond * outcomes, bond), right.view(-1, bond, outcomes * bond))
    return merged.view(batch, count // 2, bond, outcomes * outcomes, bond)


def _merge(sites: Tensor, width: int) -> Tensor:
    """Merge each run of `width` sites, a power of two: (B, n, D, 2, D) -> (B, ceil(n / width), D, 2**width, D).

    The last run is filled up with sites that always give the bit 0.
    """
    batch, n, bond = sites.shape[:3]
    n_missing = -n % width
    if n_missing:
        blank = sites.new_zeros(bond, 2, bond)
        blank[:, 0] = torch.eye(bond, dtype=sites.dtype, device=sites.device)
        sites = torch.cat([sites, blank.expand(batch, n_missing, -1, -1, -1)], 1)
    while sites.shape[3] < 2**width:
        sites = _merge_pairs(sites)
    return sites


def _merging_rounds(n: int, bond: int) -> int:
    """How often to merge neighbours before all the amplitudes are multiplied out."""
    if bond > _MERGE_MAX_BOND:
        return 0
    return 2 if n <= _SMALL_TABLE_BITS else 1


def _halves(sites: Tensor) -> tuple[Tensor, Tensor]:
    """Matrices (B, 2**i, D) and (B, D, 2**(n - i)), for the first i bits and the rest, whose product is the state."""
    n, bond = sites.shape[-4:-2]
    sites = sites.reshape(-1, n, bond, 2, bond)
    batch = sites.shape[0]
    require_table(n, batch, sites.dtype)

    unpaired: list[Tensor] = []
    for _ in range(_merging_rounds(n, bond)):
        if sites.shape[1] < _LEAST_MERGED:
            break
        if sites.shape[1] % 2:
            unpaired.insert(0, sites[:, -1])
            sites = sites[:, :-1]
        sites = _merge_pairs(sites)

    # Start from both ends of the line, and let the smaller half take the next site.
    remaining = [*sites.unbind(1), *unpaired]
    left = remaining.pop(0)[:, 0]
    if not remaining:
        return left, torch.eye(bond, 1).to(sites).expand(batch, -1, -1)
    right = remaining.pop()[..., 0]
    while remaining:
        if left.shape[1] <= right.shape[2]:
            left = torch.bmm(left, remaining.pop(0).flatten(2)).view(batch, -1, bond)
        else:
            right = torch.bmm(remaining.pop().flatten(1, 2), right).view(batch, bond, -1)
    return left, right


def probs(sites: Tensor) -> Tensor:
    """The probabilities (..., 2**n) of all bit strings, in PennyLane's order."""
    amplitudes = torch.bmm(*_halves(sites))
    return squared(amplitudes).view(*sites.shape[:-4], -1)


def expectation(sites: Tensor, table: Tensor) -> Tensor:
    """The mean (...) of a function of the bits, given as a `table` (..., 2**n) of its values.

    The table's leading axes are those of `sites`, or absent. At small bonds it is contracted between the two halves'
    density matrices, so that neither the probabilities nor their gradient is ever formed.
    """
    if sites.shape[-1] > _TREE_MAX_BOND:
        return (probs(sites) * table).sum(-1)
    left, right = _halves(sites)
    left = (left[:, :, None] * left.conj()[:, :, :, None]).flatten(2)
    right = (right[:, None] * right.conj()[:, :, None]).flatten(1, 2)
    if sites.is_complex():
        # A Hermitian matrix has a symmetric real part and an antisymmetric imaginary one, so their sum holds both.
        left = left.real + left.imag
        right = right.real - right.imag
    grid = table.reshape(-1, left.shape[1], right.shape[2]).expand(left.shape[0], -1, -1)
    return (torch.bmm(left.mT, grid) * right).sum((1, 2)).view(sites.shape[:-4])


def _sweep_width(bond: int, strings: int) -> int:
    """How many sites to merge for each step of a sweep. More save Python's overhead, and fewer save arithmetic."""
    if bond <= _MERGE_MAX_BOND and strings * bond <= _FEW_ENTRIES:
        return 4
    if bond <= _PAIR_MAX_BOND:
        return 2
    return 1


def _step_matrices(merged: Tensor) -> tuple[Tensor, ...]:
    """For each merged site, the matrix (B, S * D, D) that takes a vector on its left bond to one for each outcome."""
    return merged.permute(1, 0, 3, 4, 2).flatten(2, 3).contiguous().unbind(0)


def _left_boundary(merged: Tensor, strings: int) -> Tensor:
    """The vector (1, 0, ..., 0) that a sweep starts from, for each string: (B, D, strings)."""
    batch, _, bond = merged.shape[:3]
    return torch.eye(bond, 1, dtype=merged.dtype, device=merged.device).expand(batch, bond, strings)


def _draw(merged: Tensor, strings: int) -> Tensor:
    """Draw the outcomes (m, B, strings) of right-canonical sites, each given those before it.

    An outcome's conditional probability is proportional to the squared norm of the vector that it leads to.
    """
    batch, count, bond, n_outcomes, _ = merged.shape
    uniforms = merged.real.new_empty(count, batch, 1, strings).uniform_(generator=current_generator(merged.device))
    # One product with this both sums the squares in each outcome's vector and accumulates over the outcomes.
    running_sum = uniforms.new_ones(n_outcomes, n_outcomes).tril().repeat_interleave(bond, 1)
    running_sum = running_sum.expand(batch, -1, -1)

    # A step is a few microseconds of arithmetic, so its buffers and their views are made once, out here.
    vector = _left_boundary(merged, strings).clone()
    next_vectors = merged.new_empty(batch, n_outcomes * bond, strings)
    cumulative, is_passed = uniforms.new_empty(2, batch, n_outcomes, strings)
    outcomes = torch.empty(count, batch, strings, dtype=torch.long, device=merged.device)
    total = cumulative[:, -1:]
    vector_as_choice = vector[:, None]
    next_by_outcome = next_vectors.view(batch, n_outcomes, bond, strings)
    outcomes_as_indices = outcomes[:, :, None, None].expand(-1, -1, 1, bond, -1)

    steps = zip(_step_matrices(merged), uniforms, outcomes, outcomes_as_indices, strict=True)
    for matrix, uniform, outcome, index in steps:
        torch.bmm(matrix, vector, out=next_vectors)
        torch.bmm(running_sum, squared(next_vectors), out=cumulative)
        torch.le(cumulative, uniform.mul_(total), out=is_passed)
        outcome.copy_(is_passed.sum(1))
        torch.gather(next_by_outcome, 1, index, out=vector_as_choice)
        vector.mul_(total.rsqrt_())  # the previous step's norm, which is at hand and bounds this vector as well
    return outcomes


def sample(sites: Tensor, k: int) -> Tensor:
    """`k` independent samples of each state, as int64 bits (..., k, n).

    The sites must be right-canonical: the rows of each, read as a (D, 2 D) matrix, are orthonormal wherever they can be
    reached.

    >>> ghz = torch.zeros(3, 2, 2, 2)
    >>> ghz[0, 0, 0, 0] = ghz[0, 0, 1, 1] = 0.5**0.5
    >>> ghz[1, 0, 0, 0] = ghz[1, 1, 1, 1] = ghz[2, 0, 0, 0] = ghz[2, 1, 1, 0] = 1
    >>> sample(ghz, 100).unique(dim=0).tolist()
    [[0, 0, 0], [1, 1, 1]]
    """
    *lead, n, bond, _, _ = sites.shape
    batch = math.prod(lead)
    require_samples(batch * k, n)
    if batch * k == 0:
        return torch.zeros(*lead, k, n, dtype=torch.long, device=sites.device)
    width = _sweep_width(bond, batch * k)
    merged = _merge(sites.detach().reshape(batch, n, bond, 2, bond), width)

    most_numbers = _DRAWN_NUMBERS_ON_CPU if sites.is_cpu else _DRAWN_NUMBERS_ON_ACCELERATOR
    at_once = max(_LEAST_DRAWN, most_numbers // (batch * bond * 2**width))
    pieces = [_draw(merged, min(at_once, k - done)) for done in range(0, k, at_once)]
    outcomes = torch.cat(pieces, 2)

    bits_of_outcome = to_bits(torch.arange(2**width, device=sites.device), width)
    bits = bits_of_outcome.index_select(0, outcomes.permute(1, 2, 0).flatten())
    return bits.view(*lead, k, -1)[..., :n]


def _largest(values: Tensor, axes: tuple[int, ...]) -> Tensor:
    """A constant to divide by. The result is multiplied by it again, so it needs no derivative."""
    largest = values.detach().abs().amax(axes, keepdim=True)
    return largest.clamp_min(torch.finfo(largest.dtype).tiny)


def _amplitude_by_sweep(merged: Tensor, outcomes: Tensor) -> tuple[Tensor, Tensor]:
    """The amplitudes (B, K) of K strings of outcomes (B, m, K), by carrying a vector from left to right.

    A long string's amplitude would underflow. So each is given as a number and the logarithm of its scale.
    """
    batch, _, bond, n_outcomes, _ = merged.shape
    vector = _left_boundary(merged, outcomes.shape[2])
    scales = []
    for matrix, outcome in zip(_step_matrices(merged), outcomes.unbind(1), strict=True):
        next_vectors = torch.bmm(matrix, vector).view(batch, n_outcomes, bond, -1)
        index = outcome[:, None, None].expand(-1, 1, bond, -1)
        vector = next_vectors.gather(1, index).squeeze(1)
        scale = _largest(vector, (1,))
        scales.append(scale)
        vector = vector / scale
    return vector[:, 0], torch.cat(scales, 1).log().sum(1)


def _multiply_neighbours(matrices: Tensor) -> Tensor:
    """One round of a tree of products: (D, D, B, m, K) -> (D, D, B, ceil(m / 2), K)."""
    count = matrices.shape[3]
    unpaired = None
    if count % 2:
        matrices, unpaired = matrices.split(count - 1, 3)
    left, right = matrices.unflatten(3, (-1, 2)).unbind(4)
    products = (left[:, :, None] * right).sum(1)
    if unpaired is None:
        return products
    return torch.cat([products, unpaired], 3)


def _amplitude_by_tree(merged: Tensor, outcomes: Tensor) -> tuple[Tensor, Tensor]:
    """What `_amplitude_by_sweep` gives, in log(m) steps. Matrix axes come first, so that the long axes vectorise."""
    bond = merged.shape[2]
    count = outcomes.shape[1]
    matrices = merged.permute(2, 4, 0, 1, 3).gather(4, outcomes.expand(bond, bond, -1, -1, -1))
    scales = []
    while True:
        scale = _largest(matrices, (0, 1))
        scales.append(scale)
        matrices = matrices / scale
        if matrices.shape[3] == 1:
            break
        matrices = _multiply_neighbours(matrices)
    amplitude = matrices[0, 0, :, 0]
    log_scales = torch.cat(scales, 3)[0, 0].log()  # first those of the `count` sites, and then those of the products

    # A tiny product of two normalised halves means that the entries which matter may have underflowed
    # beside entries that the boundary never reaches. A sweep carries only those that it does reach.
    floor = math.log(torch.finfo(log_scales.dtype).tiny) / 2
    if can_branch() and count > 1 and log_scales[:, count:].min() < floor:
        return _amplitude_by_sweep(merged, outcomes)
    return amplitude, log_scales.sum(1)


def _with_readout_error(sites: Tensor, readout: float) -> Tensor:
    """Real sites of bond D**2, whose product is not an amplitude but the probability that bits are reported."""
    batch, n, bond = sites.shape[:3]
    require_memory(
        _REPORTED_COPIES * batch * n * bond**4 * sites.dtype.itemsize,
        f"log_prob with readout error, which squares the bond dimension of {bond},",
        "Lower the depth, or use samples alone.",
    )
    ket_and_bra = sites[:, :, :, None, :, :, None] * sites.conj()[:, :, None, :, :, None, :]
    if ket_and_bra.is_complex():  # the same map, on Hermitian matrices held as real part plus imaginary part
        ket_and_bra = ket_and_bra.real + ket_and_bra.imag.transpose(2, 3)
    without_error = ket_and_bra.reshape(batch, n, bond * bond, 2, bond * bond)
    return torch.lerp(without_error, without_error.flip(3), readout)


def _next_power_of_two(number: int) -> int:
    return 2 ** (number - 1).bit_length()


def log_prob(sites: Tensor, bits: Tensor, readout: float = 0.0) -> Tensor:
    """The log-probabilities (..., K) of `bits` (..., K, n), whose leading axes are those of `sites`.

    `readout` is the probability that each bit is reported flipped.
    """
    *lead, n, bond, _, _ = sites.shape
    batch = math.prod(lead)
    strings = bits.shape[-2]
    if batch * strings == 0:
        return sites.real.sum() * sites.real.new_zeros(*lead, strings)  # empty, but a backward pass still works
    sites = sites.reshape(batch, n, bond, 2, bond)
    if readout:
        sites = _with_readout_error(sites, readout)
        bond = bond * bond

    if bond <= _TREE_MAX_BOND:
        multiply = _amplitude_by_tree
        width = _TREE_WIDTH
        site_scratch = _TREE_COPIES * bond**2
    else:
        multiply = _amplitude_by_sweep
        width = _sweep_width(bond, batch * strings)
        site_scratch = bond * 2**width
    merged = _merge(sites, width)
    n_merged = merged.shape[1]
    place_values = 2.0 ** torch.arange(width - 1, -1, -1, dtype=torch.float32, device=sites.device)

    def on_strings(bits: Tensor) -> Tensor:
        """(K, B, n) -> (K, B)."""
        padded = torch.nn.functional.pad(bits.detach().float(), (0, -n % width))
        outcomes = (padded.reshape(-1, width) @ place_values).view(-1, batch, n_merged)
        value, log_scale = multiply(merged, outcomes.permute(1, 2, 0).contiguous().long())
        if readout:  # then it is a probability already
            return (value.clamp_min(0).log() + log_scale).T
        return 2 * (value.abs().log() + log_scale).T

    # A power of two, so that each piece's strings fill whole vector registers.
    string_bytes = _next_power_of_two(batch * n_merged * site_scratch * sites.dtype.itemsize)
    result = by_rows(on_strings, bits.reshape(batch, strings, n).transpose(0, 1), string_bytes)
    return result.T.reshape(*lead, strings)
