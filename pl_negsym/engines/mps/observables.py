"""Means of observables in a matrix product state. No canonical form is assumed.

An *environment* (rows, bond, bond) is the state's overlap with itself on all the sites to one side of a bond.
"""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pl_negsym.circuit.gates import LETTERS
from pl_negsym.engines.constants import Constant, indices
from pl_negsym.engines.matrices import Selection, grouped

SiteWord = Mapping[int, str]  # a letter for each of some sites


def carry(environment: Tensor, ket: Tensor, bra: Tensor) -> Tensor:
    """Carry (..., bra bond, ket bond) across one site."""
    half = (environment @ ket.flatten(-2)).unflatten(-1, ket.shape[-2:]).flatten(-3, -2)
    return bra.flatten(-3, -2).mH @ half


def _sweep(sites: Sequence[Tensor], first: Tensor) -> list[Tensor]:
    """What lies before each of `sites`, and after the last. `first` is a site that gives the shape."""
    edge = torch.zeros_like(first[..., 0, :])
    edge[..., 0, 0] = 1
    return list(itertools.accumulate(sites, lambda left, site: carry(left, site, site), initial=edge))


class Environments(NamedTuple):
    """Sites, with what lies to the left of each and to the right of each, as far as that is needed."""

    sites: Tensor
    lefts: list[Tensor]
    rights: list[Tensor]  # from the last site backwards

    @classmethod
    def of(cls, sites: Tensor, last_start: int, first_end: int) -> "Environments":
        """For observables of which none starts after the site `last_start`, or ends before `first_end`."""
        mirrored = sites[:, first_end + 1 :].flip(1).transpose(-3, -1)
        return cls(sites, _sweep(sites[:, :last_start].unbind(1), sites[:, 0]), _sweep(mirrored.unbind(1), sites[:, 0]))

    def right_of(self, site: int) -> Tensor:
        return self.rights[self.sites.shape[1] - 1 - site]


def span(word: SiteWord) -> range:
    return range(min(word, default=0), max(word, default=0) + 1)


class WordMeans:
    """The means (rows, words) of words. Those that span equally many sites are computed together."""

    def __init__(self, words: Sequence[SiteWord]) -> None:
        groups = grouped(range(len(words)), lambda number: len(span(words[number])))
        self._groups = []
        for group in groups:
            spans = [span(words[number]) for number in group]
            letters = [
                [LETTERS[words[number].get(site, "I")] for site in own]
                for number, own in zip(group, spans, strict=True)
            ]
            self._groups.append((spans, indices(spans), Constant(np.real_if_close(np.array(letters)))))
        self._in_order = Selection(np.argsort(list(itertools.chain(*groups))).tolist(), len(words))

    def __call__(self, environments: Environments) -> Tensor:
        sites, means = environments.sites, []
        for spans, places, letters in self._groups:
            bras = sites[:, places.like(sites)]
            kets = letters.like(sites).to(sites)[:, :, None] @ bras
            environment = torch.stack([environments.lefts[own[0]] for own in spans], 1)
            for ket, bra in zip(kets.unbind(2), bras.unbind(2), strict=True):
                environment = carry(environment, ket, bra)
            rights = torch.stack([environments.right_of(own[-1]) for own in spans], 1)
            means.append((environment * rights).sum((-2, -1)).real)
        return self._in_order(torch.cat(means, 1))


def operator_means(environments: Environments, measured: Sequence[int], letters: Tensor) -> Tensor:
    """The means (rows, choices) for each choice of one of `letters` (count, 2, 2) on every measured site.

    The leftmost site's choice varies slowest.
    """
    first, last = min(measured), max(measured)
    environment = environments.lefts[first][None]
    for site, bra in enumerate(environments.sites[:, first : last + 1].unbind(1), first):
        ket = letters[:, None, None] @ bra if site in measured else bra
        environment = carry(environment[:, None], ket, bra).flatten(0, 1)
    return (environment * environments.right_of(last)).sum((-2, -1)).real.T


class SumOfWords:
    """A sum of Pauli words H as a matrix product operator, so that <H^2> = |H psi|^2 costs one sweep.

    Its bond holds how much of a word has been applied: nothing, all of it, or some letters from its start. Words
    that start alike share that state, and each takes its coefficient with its last letter.
    """

    _NOTHING, _ALL = 0, 1

    def __init__(self, words: Sequence[SiteWord], n_sites: int) -> None:
        # On the bond after each site, the state for each state before it and letter on it.
        states: list[dict[tuple[int, int], int]] = [{} for _ in range(n_sites)]
        endings = []
        for word in words:
            state = self._NOTHING
            *passed, last = span(word)
            for site in passed:
                state = states[site].setdefault((state, "IXYZ".index(word.get(site, "I"))), 2 + len(states[site]))
            endings.append((last, state, self._ALL, "IXYZ".index(word.get(last, "I"))))
        self.bond = 2 + max(map(len, states))
        self._shape = (n_sites, self.bond, self.bond, 4)
        steps = [(site, state, state, 0) for site in range(n_sites) for state in (self._NOTHING, self._ALL)]
        for site, own in enumerate(states):
            steps += [(site, before, after, letter) for (before, letter), after in own.items()]
        self._steps = indices(np.ravel_multi_index(np.transpose(steps), self._shape))
        self._endings = indices(np.ravel_multi_index(np.transpose(endings), self._shape))
        self._paulis = Constant([LETTERS[letter] for letter in "IXYZ"])

    def mean_square(self, sites: Tensor, coefficients: Tensor) -> Tensor:
        weights = coefficients.new_zeros(self._shape).flatten().index_fill(0, self._steps.like(sites), 1)
        weights = weights.index_add(0, self._endings.like(sites), coefficients).view(self._shape)
        paulis = self._paulis.like(sites)
        operator = torch.einsum("nabp,pts->nabts", weights.to(paulis), paulis)
        applied = torch.einsum("nabts,znlsr->znaltbr", operator, sites).flatten(5).flatten(2, 3)
        finished = self._ALL * sites.shape[-1]
        return _sweep(applied.unbind(1), applied[:, 0])[-1][:, finished, finished].real


def right_canonical(sites: Tensor) -> Tensor:
    """The same state, with every site but the first an isometry from its left bond. No gradient."""
    each = list(sites.detach().unbind(-4))
    for index in range(len(each) - 1, 0, -1):
        q, r = torch.linalg.qr(each[index].flatten(-2).mH)
        each[index] = q.mH.reshape(each[index].shape)
        each[index - 1] = each[index - 1] @ r.mH.unsqueeze(-3)
    return torch.stack(each, -4)
