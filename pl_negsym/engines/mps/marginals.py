"""Marginal and conditional distributions of a matrix product state's bits.

Sites are (states, n, D, 2, D). *Evidence* (states, rows, n, 2) weighs the two values of each bit: (1, 0) says that
the bit is 0, and (1, 1) that nothing is known of it.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from pl_negsym.engines.limits import require_memory, require_samples
from pl_negsym.engines.mps.observables import carry, scanned_lefts, suits_scan, sweep
from pl_negsym.randomness import current_generator

_BEAMS = 32  # a chain forgets its early bits, so a few beginnings are enough
_COPIES = 8  # of each environment, with its scratch and gradients


def _boundary(sites: Tensor, *shape: int) -> Tensor:
    """The environment (*shape, D, D) at the end of a line."""
    boundary = sites.new_zeros(*shape, sites.shape[-1], sites.shape[-1])
    boundary[..., 0, 0] = 1
    return boundary


def _mirrored(sites: Tensor) -> Tensor:
    """The same state with its line reversed, so that what lay to the right of a site lies to its left."""
    return sites.flip(-4).transpose(-3, -1)


def left_environments(sites: Tensor) -> Tensor:
    """What lies to the left of each site: (states, n, D, D)."""
    if suits_scan(sites):
        return scanned_lefts(sites)
    return torch.stack(sweep(sites[:, :-1]), 1)


def right_environments(sites: Tensor, is_canonical: bool) -> Tensor:
    """What lies to the right of each site: (states, n, D, D)."""
    if is_canonical:
        return torch.eye(sites.shape[-1], dtype=sites.dtype, device=sites.device).expand(*sites.shape[:2], -1, -1)
    return left_environments(_mirrored(sites)).flip(1)


def windows(sites: Tensor, lefts: Tensor, rights: Tensor, width: int) -> Tensor:
    """The marginal distribution (states, n - width + 1, 2**width) of each run of `width` neighbouring bits.

    `lefts` and `rights` are the sites' environments.
    """
    states, n, bond = sites.shape[:3]
    count = n - width + 1
    require_memory(
        _COPIES * states * count * bond**2 * sites.dtype.itemsize * 2**width,
        f"The marginals of {count:,} runs of {width} bits",
        "Lower the depth.",
    )
    merged = sites[:, :count]
    for offset in range(1, width):
        product = merged.flatten(2, 3) @ sites[:, offset : offset + count].flatten(3)
        merged = product.view(states, count, bond, -1, bond)
    ket = (lefts[:, :count] @ merged.flatten(3)).view(states, count, -1, bond)
    ket = (ket @ rights[:, width - 1 :].mT).view(merged.shape)
    return (merged.conj() * ket).sum((2, 4)).real


def _weighted_sweep(sites: Tensor, evidence: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """After each site, the environment (states, rows, D, D) and the factor that it has been divided by."""
    states, rows, n, _ = evidence.shape
    require_memory(
        _COPIES * states * rows * n * sites.shape[-1] ** 2 * sites.dtype.itemsize,
        f"Conditioning {rows:,} strings of {n:,} bits",
        "Pass fewer strings at a time.",
    )
    environment = _boundary(sites, states, rows)
    weights_of_sites = evidence[:, :, :, None, :, None].unbind(2)
    tiny = torch.finfo(evidence.dtype).tiny
    for site, weights in zip(sites[:, None].unbind(2), weights_of_sites, strict=True):
        environment = carry(environment, site * weights, site)
        scale = environment.detach().abs().amax((-2, -1), keepdim=True).clamp_min(tiny)
        environment = environment / scale
        yield environment, scale


def log_evidence(sites: Tensor, evidence: Tensor) -> Tensor:
    """The log-probability (states, rows) of the evidence."""
    environments, scales = zip(*_weighted_sweep(sites, evidence), strict=True)
    scaled_probability = environments[-1][..., 0, 0].real.clamp_min(0)
    return scaled_probability.log() + torch.cat(scales, -1).log().sum((-2, -1))


@torch.no_grad()
def sample_given(sites: Tensor, evidence: Tensor, k: int) -> Tensor:
    """Draw `k` strings that agree with each row's evidence, which must be possible: integer bits (states, rows, k, n).

    A sweep from the right gathers the evidence on the later bits, and one from the left then draws each bit.
    """
    states, rows, n, _ = evidence.shape
    require_samples(states * rows * k, n)
    from_the_right = [environment for environment, _ in _weighted_sweep(_mirrored(sites), evidence.flip(2))]
    rights = reversed([_boundary(sites, states, rows), *from_the_right[:-1]])
    uniforms = evidence.new_empty(n, states, rows, k).uniform_(generator=current_generator(sites.device))
    vector = _boundary(sites, states, rows, k)[..., 0]  # the product of the matrices of the bits drawn so far
    bits = []
    for site, weights, right, uniform in zip(sites.unbind(1), evidence.unbind(2), rights, uniforms, strict=True):
        options = (vector @ site.flatten(2)[:, None]).view(states, rows, 2 * k, site.shape[-1])
        chances = (options.conj() * (options @ right.mT)).sum(-1).real.clamp_min(0)
        chance_of_zero, chance_of_one = (chances.view(states, rows, k, 2) * weights[:, :, None]).unbind(-1)
        is_one = uniform * (chance_of_zero + chance_of_one) >= chance_of_zero
        if_zero, if_one = options.unflatten(2, (k, 2)).unbind(3)
        vector = torch.where(is_one[..., None], if_one, if_zero)
        vector = vector / vector.abs().amax(-1, keepdim=True)
        bits.append(is_one)
    return torch.stack(bits, -1).long()


@torch.no_grad()
def beam_search(sites: Tensor) -> Tensor:
    """A likely string (states, n) of right-canonical sites. Only the likeliest few beginnings are kept at each site."""
    states, _, bond = sites.shape[:3]
    beams = _boundary(sites, states, 1)[..., 0]
    choices = []
    for site in sites.unbind(1):
        options = (beams @ site.flatten(2)).view(states, -1, bond)
        norms, chosen = torch.linalg.vector_norm(options, dim=-1).topk(min(_BEAMS, options.shape[1]))
        beams = options.take_along_dim(chosen[..., None], 1) / norms[:, :1, None]
        choices.append(chosen)
    # Walk back from the best beam. An option's number is 2 * (the beam that it continues) + (its bit).
    beam = torch.zeros_like(choices[0][:, :1])
    bits = []
    for chosen in reversed(choices):
        option = chosen.gather(1, beam)
        bits.append(option % 2)
        beam = option // 2
    return torch.cat(bits[::-1], 1)
