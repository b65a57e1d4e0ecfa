"""Probabilities and samples of a matrix product state's bits, in time linear in the number of qubits.

Sites are (..., n, D, 2, D), real or complex, and leading axes hold independent states. `sample` needs them
right-canonical: the rows of each, read as a (D, 2 D) matrix, are orthonormal wherever they can be reached. Everything
is built from polynomials and exact rescalings, so autograd is right to any order, also where an amplitude is zero.
"""

import math

import torch
from torch import Tensor

from pl_negsym.engines.limits import by_rows, can_branch, require_memory
from pl_negsym.engines.tables import require_table, squared, to_bits
from pl_negsym.randomness import current_generator

_TREE_MAX_BOND = 4  # up to this, multiplying whole matrices in a tree beats a sweep with vectors
_MERGE_MAX_BOND = 8  # past this, merging neighbours costs more arithmetic than the steps that it saves
_SMALL_TABLE_BITS = 16  # a larger table gains more from halves of equal size than from fewer steps


def _merge(sites: Tensor) -> Tensor:
    """Contract neighbours: (B, m, D, S, D) -> (B, m / 2, D, S * S, D)."""
    batch, count, bond, outcomes, _ = sites.shape
    left, right = sites.reshape(batch * count // 2, 2, -1).unbind(1)
    merged = torch.bmm(left.view(-1, bond * outcomes, bond), right.view(-1, bond, outcomes * bond))
    return merged.view(batch, count // 2, bond, outcomes * outcomes, bond)


def _blocks(sites: Tensor, width: int) -> Tensor:
    """(B, n, D, 2, D) -> (B, ceil(n / width), D, 2**width, D). Added sites always give the bit 0."""
    batch, n, bond = sites.shape[:3]
    if n % width:
        blank = sites.new_zeros(bond, 2, bond)
        blank[:, 0] = torch.eye(bond, dtype=sites.dtype, device=sites.device)
        sites = torch.cat([sites, blank.expand(batch, -n % width, -1, -1, -1)], 1)
    for _ in range(width.bit_length() - 1):
        sites = _merge(sites)
    return sites


def _halves(sites: Tensor) -> tuple[Tensor, Tensor]:
    """Matrices (B, 2**i, D) and (B, D, 2**(n - i)) whose product holds all the amplitudes."""
    n, bond = sites.shape[-4:-2]
    sites = sites.reshape(-1, n, bond, 2, bond)
    batch = sites.shape[0]
    require_table(n, batch, sites.dtype)
    tail: list[Tensor] = []
    merges = 2 if n <= _SMALL_TABLE_BITS else 1
    for _ in range(merges if bond <= _MERGE_MAX_BOND else 0):
        if sites.shape[1] < 4:
            break
        if sites.shape[1] % 2:
            tail.insert(0, sites[:, -1])
            sites = sites[:, :-1]
        sites = _merge(sites)
    pieces = [*sites.unbind(1), *tail]
    left = pieces.pop(0)[:, 0]
    right = pieces.pop()[..., 0] if pieces else torch.eye(bond, 1).to(sites).expand(batch, -1, -1)
    while pieces:
        if left.shape[1] <= right.shape[2]:
            left = torch.bmm(left, pieces.pop(0).flatten(2)).view(batch, -1, bond)
        else:
            right = torch.bmm(pieces.pop().flatten(1, 2), right).view(batch, bond, -1)
    return left, right


def probs(sites: Tensor) -> Tensor:
    """The probabilities (..., 2**n) of all bit strings, in PennyLane's order."""
    return squared(torch.bmm(*_halves(sites))).view(*sites.shape[:-4], -1)


def expectation(sites: Tensor, table: Tensor) -> Tensor:
    """The mean (...) of `table` (..., 2**n), whose leading axes are those of `sites`, or absent.

    At small bonds the table is contracted between the two halves' density matrices, so that neither
    the probabilities nor their gradient is ever formed.
    """
    if sites.shape[-1] > _TREE_MAX_BOND:
        return (probs(sites) * table).sum(-1)
    left, right = _halves(sites)
    left = (left[:, :, None] * left.conj()[:, :, :, None]).flatten(2)
    right = (right[:, None] * right.conj()[:, :, None]).flatten(1, 2)
    if sites.is_complex():  # Each density matrix is Hermitian, so one real matrix holds it.
        left, right = left.real + left.imag, right.real - right.imag
    grid = table.reshape(-1, left.shape[1], right.shape[2]).expand(left.shape[0], -1, -1)
    return (torch.bmm(left.mT, grid) * right).sum((1, 2)).view(sites.shape[:-4])


def _block_width(bond: int, rows: int) -> int:
    """Sites a step: wide blocks save Python's overhead, and narrow ones save arithmetic."""
    if bond <= 8 and rows * bond <= 4096:
        return 4
    return 2 if bond <= 16 else 1


def _steps(blocks: Tensor) -> tuple[Tensor, ...]:
    """For each block, the matrices (B, S * D, D) that take a bond vector to its S continuations."""
    return blocks.permute(1, 0, 3, 4, 2).flatten(2, 3).contiguous().unbind(0)


def _start(blocks: Tensor, rows: int) -> Tensor:
    batch, _, bond = blocks.shape[:3]
    return torch.eye(bond, 1, dtype=blocks.dtype, device=blocks.device).expand(batch, bond, rows)


def _draw(blocks: Tensor, rows: int) -> Tensor:
    """The outcomes (m, B, rows) of each block in turn, by inverting its conditional distribution."""
    batch, count, bond, outcomes, _ = blocks.shape
    uniforms = blocks.real.new_empty(count, batch, 1, rows).uniform_(generator=current_generator(blocks.device))
    running_sum = uniforms.new_ones(outcomes, outcomes).tril().repeat_interleave(bond, 1)
    running_sum = running_sum.expand(batch, -1, -1)
    # A step is a few microseconds of arithmetic, so its buffers and views are made once, out here.
    state, options = _start(blocks, rows).clone(), blocks.new_empty(batch, outcomes * bond, rows)
    cumulative, below = uniforms.new_empty(2, batch, outcomes, rows)
    total, chosen, by_outcome = cumulative[:, -1:], state[:, None], options.view(batch, outcomes, bond, rows)
    codes = torch.empty(count, batch, rows, dtype=torch.long, device=blocks.device)
    indices = codes[:, :, None, None].expand(-1, -1, 1, bond, -1)
    for step, uniform, code, index in zip(_steps(blocks), uniforms, codes, indices, strict=True):
        torch.bmm(step, state, out=options)
        torch.bmm(running_sum, squared(options), out=cumulative)
        code.copy_(torch.le(cumulative, uniform.mul_(total), out=below).sum(1))
        torch.gather(by_outcome, 1, index, out=chosen)
        state.mul_(total.rsqrt_())  # the previous step's norm, which is at hand and bounds the state as well
    return codes


def sample(sites: Tensor, k: int) -> Tensor:
    """`k` independent samples of each state, as int64 bits (..., k, n).

    >>> ghz = torch.zeros(3, 2, 2, 2)
    >>> ghz[0, 0, 0, 0] = ghz[0, 0, 1, 1] = 0.5**0.5
    >>> ghz[1, 0, 0, 0] = ghz[1, 1, 1, 1] = ghz[2, 0, 0, 0] = ghz[2, 1, 1, 0] = 1
    >>> sample(ghz, 100).unique(dim=0).tolist()
    [[0, 0, 0], [1, 1, 1]]
    """
    *lead, n, bond, _, _ = sites.shape
    batch = math.prod(lead)
    require_memory(16 * batch * k * n, f"{batch * k:,} samples of {n:,} bits", "Draw fewer at a time.")
    if batch * k == 0:
        return torch.zeros(*lead, k, n, dtype=torch.long, device=sites.device)
    width = _block_width(bond, batch * k)
    blocks = _blocks(sites.detach().reshape(batch, n, bond, 2, bond), width)
    step = max(64, (2**18 if sites.is_cpu else 2**26) // (batch * bond << width))
    codes = torch.cat([_draw(blocks, min(step, k - done)) for done in range(0, k, step)], 2)
    patterns = to_bits(torch.arange(1 << width, device=sites.device), width)
    bits = patterns.index_select(0, codes.permute(1, 2, 0).flatten())
    return bits.view(*lead, k, -1)[..., :n]


def _largest(values: Tensor, axes: tuple[int, ...]) -> Tensor:
    """A constant to divide by. The result is multiplied by it again, so it needs no derivative."""
    largest = values.detach().abs().amax(axes, keepdim=True)
    return largest.clamp_min(torch.finfo(largest.dtype).tiny)


def _sweep(blocks: Tensor, codes: Tensor) -> tuple[Tensor, Tensor]:
    """The entry that outcomes `codes` (B, m, K) pick, as a factor and a log scale, from left to right."""
    batch, _, bond, outcomes, _ = blocks.shape
    state, scales = _start(blocks, codes.shape[2]), []
    for step, code in zip(_steps(blocks), codes.unbind(1), strict=True):
        options = torch.bmm(step, state).view(batch, outcomes, bond, -1)
        state = options.gather(1, code[:, None, None].expand(-1, 1, bond, -1)).squeeze(1)
        scales.append(_largest(state, (1,)))
        state = state / scales[-1]
    return state[:, 0], torch.cat(scales, 1).log().sum(1)


def _tree(blocks: Tensor, codes: Tensor) -> tuple[Tensor, Tensor]:
    """What `_sweep` gives, in log(m) steps. Matrix axes come first, so that the long axes vectorise."""
    bond = blocks.shape[2]
    matrices = blocks.permute(2, 4, 0, 1, 3).gather(4, codes.expand(bond, bond, -1, -1, -1))
    scales = []
    while True:
        scales.append(_largest(matrices, (0, 1)))
        matrices = matrices / scales[-1]
        count = matrices.shape[3]
        if count == 1:
            break
        if count % 2:
            matrices, last = matrices.split(count - 1, 3)
        left, right = matrices.unflatten(3, (-1, 2)).unbind(4)
        matrices = (left[:, :, None] * right).sum(1)
        if count % 2:
            matrices = torch.cat([matrices, last], 3)
    entry, logs = matrices[0, 0, :, 0], torch.cat(scales, 3)[0, 0].log()
    # A tiny product of two normalised halves means that the entries which matter may have underflowed
    # beside entries that the boundary never reaches. A sweep carries only those that it does reach.
    floor = math.log(torch.finfo(logs.dtype).tiny) / 2
    if can_branch() and codes.shape[1] > 1 and logs[:, codes.shape[1] :].min() < floor:
        return _sweep(blocks, codes)
    return entry, logs.sum(1)


def _reported(sites: Tensor, readout: float) -> Tensor:
    """Real sites of bond D**2 whose product is the probability of the bits reported with errors."""
    batch, n, bond = sites.shape[:3]
    require_memory(
        16 * batch * n * bond**4 * sites.dtype.itemsize,
        f"log_prob with readout error, which squares the bond dimension of {bond},",
        "Lower the depth, or use samples alone.",
    )
    pairs = sites[:, :, :, None, :, :, None] * sites.conj()[:, :, None, :, :, None, :]
    if pairs.is_complex():  # The same map, on Hermitian matrices held as real part plus imaginary part.
        pairs = pairs.real + pairs.imag.transpose(2, 3)
    pairs = pairs.reshape(batch, n, bond * bond, 2, bond * bond)
    return torch.lerp(pairs, pairs.flip(3), readout)


def log_prob(sites: Tensor, bits: Tensor, readout: float = 0.0) -> Tensor:
    """The log-probabilities (..., K) of `bits` (..., K, n), whose leading axes are those of `sites`.

    `readout` is the probability that each bit is reported flipped.
    """
    *lead, n, bond, _, _ = sites.shape
    batch, rows = math.prod(lead), bits.shape[-2]
    if batch * rows == 0:
        return sites.real.sum() * sites.real.new_zeros(*lead, rows)
    sites = sites.reshape(batch, n, bond, 2, bond)
    if readout:
        sites, bond = _reported(sites, readout), bond * bond
    product = _tree if bond <= _TREE_MAX_BOND else _sweep
    width = 4 if product is _tree else _block_width(bond, batch * rows)
    blocks = _blocks(sites, width)
    places = 2.0 ** torch.arange(width - 1, -1, -1, dtype=torch.float32, device=sites.device)

    def piece(bits: Tensor) -> Tensor:
        padded = torch.nn.functional.pad(bits.detach().float(), (0, -n % width))
        codes = (padded.reshape(-1, width) @ places).view(-1, batch, blocks.shape[1])
        entry, log_scale = product(blocks, codes.permute(1, 2, 0).contiguous().long())
        if readout:
            return (entry.clamp_min(0).log() + log_scale).T
        return 2 * (entry.abs().log() + log_scale).T

    scratch = 6 * bond**2 if product is _tree else bond << width
    # A power of two, so that each piece's rows fill whole vector registers.
    row_bytes = 1 << (batch * blocks.shape[1] * scratch * sites.dtype.itemsize - 1).bit_length()
    result = by_rows(piece, bits.reshape(batch, rows, n).transpose(0, 1), row_bytes)
    return result.T.reshape(*lead, rows)
