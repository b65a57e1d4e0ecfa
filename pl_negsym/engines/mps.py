"""Expectations in any matrix product state, given as tensors (sites, rows, bond, 2, bond).

The outer bonds are index 0. No canonical form is assumed.
"""

import itertools
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor


def _step(environment: Tensor, ket: Tensor, bra: Tensor) -> Tensor:
    """Carry (..., bra bond, ket bond) across one site."""
    half = (environment @ ket.flatten(-2)).unflatten(-1, ket.shape[-2:]).flatten(-3, -2)
    return bra.flatten(-3, -2).mH @ half


def _environments(sites: Sequence[Tensor]) -> list[Tensor]:
    """What lies before each site, and before the end."""
    edge = torch.zeros_like(sites[0][..., 0, :])
    edge[..., 0, 0] = 1
    return list(itertools.accumulate(sites, lambda left, site: _step(left, site, site), initial=edge))


def expectations(tensors: Tensor, words: Sequence[Mapping[int, Tensor]]) -> list[Tensor]:
    """For each word, a matrix for some sites, its expectation (1, rows).

    A site may have several matrices (count, 2, 2) in place of one (1, 2, 2). The result then has an entry
    for each choice, with the first site's varying slowest.
    """
    sites = tensors.unbind()
    lefts = _environments(sites)
    rights = _environments(tensors.flip(0).transpose(-3, -1).unbind())[::-1]
    values = []
    for word in words:
        first, last = min(word, default=0), max(word, default=0)
        environment = lefts[first][None]
        for index in range(first, last + 1):
            ket = word[index][:, None, None] @ sites[index] if index in word else sites[index]
            environment = _step(environment[:, None], ket, sites[index]).flatten(0, 1)
        values.append((environment * rights[last + 1]).sum((-2, -1)).real)
    return values


def right_canonical(tensors: Tensor) -> Tensor:
    """The same state, with every site but the first an isometry from its left bond. No gradient."""
    sites = list(tensors.detach().unbind())
    for index in range(len(sites) - 1, 0, -1):
        q, r = torch.linalg.qr(sites[index].flatten(-2).mH)
        sites[index] = q.mH.reshape(sites[index].shape)
        sites[index - 1] = sites[index - 1] @ r.mH[:, None]
    return torch.stack(sites)
