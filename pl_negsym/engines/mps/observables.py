"""Means of observables in a matrix product state. No canonical form is assumed.

An *environment* (rows, bond, bond) is the state's overlap with itself on all the sites to one side of a bond.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pl_negsym.circuit.gates import LETTERS
from pl_negsym.engines import matrix_products
from pl_negsym.engines.cached_arrays import Constant, indices
from pl_negsym.engines.matrices import Selection, grouped
from pl_negsym.engines.superoperators import PAULIS

SiteWord = Mapping[int, str]  # a letter for each of some sites

_SCAN_MAX_BOND = 4  # a scan multiplies matrices of side D**2, which pays only while they are small
_SCAN_MIN_SITES = 16  # fewer sites take fewer steps one by one
_SCAN_MOST_PRODUCTS = 2**14  # for each site, over all rows. Past roughly this, they cost more than a step's calls


def carry(environment: Tensor, ket: Tensor, bra: Tensor) -> Tensor:
    """Extend a left environment (..., bra bond, ket bond) by one site. An operator there is applied to `ket` first."""
    with_ket = (environment @ ket.flatten(-2)).unflatten(-1, ket.shape[-2:]).flatten(-3, -2)
    return bra.flatten(-3, -2).mH @ with_ket


def suits_scan(sites: Tensor) -> bool:
    """Whether a line (rows, n, D, 2, D) is long and thin enough for `scanned_lefts` to beat a loop of `carry`."""
    _, n, bond = sites.shape[:3]
    return bond <= _SCAN_MAX_BOND and n >= _SCAN_MIN_SITES


def scanned_lefts(sites: Tensor) -> Tensor:
    """The left environment of every site, (rows, n, D, D), in log n steps."""
    rows, n, bond = sites.shape[:3]
    # A site's transfer matrix does to a flattened environment what `carry` does.
    transfers = (sites.conj()[:, :, :, None, :, :, None] * sites[:, :, None, :, :, None, :]).sum(4)
    boundary = torch.eye(1, bond**2, dtype=sites.dtype, device=sites.device)
    lefts = matrix_products.prefixes(boundary, transfers.reshape(rows, n, bond**2, bond**2))
    return lefts.unflatten(-1, (bond, bond)).squeeze(2)


def sweep(sites: Tensor) -> list[Tensor]:
    """The left environment of each of the sites (rows, n, D, 2, D), and that after the last. There may be none."""
    rows, _, bond = sites.shape[:3]
    if suits_scan(sites) and rows * bond**6 <= _SCAN_MOST_PRODUCTS:
        environments = list(scanned_lefts(sites).unbind(1))
        return [*environments, carry(environments[-1], sites[:, -1], sites[:, -1])]
    boundary = sites.new_zeros(rows, bond, bond)
    boundary[..., 0, 0] = 1
    environments = [boundary]
    for site in sites.unbind(1):
        environments.append(carry(environments[-1], site, site))
    return environments


class Environments(NamedTuple):
    """Sites, with what lies to the left of each and to the right of each, as far as that is needed."""

    sites: Tensor
    lefts: list[Tensor]
    rights: list[Tensor]  # from the last site backwards

    @classmethod
    def by_sweeps(cls, sites: Tensor, last_start: int, first_end: int) -> "Environments":
        """For observables of which none starts after the site `last_start`, or ends before `first_end`."""
        mirrored = sites[:, first_end + 1 :].flip(1).transpose(-3, -1)
        lefts = sweep(sites[:, :last_start])
        rights = sweep(mirrored)
        return cls(sites, lefts, rights)

    def right_of(self, site: int) -> Tensor:
        """The environment of all the sites after this one."""
        return self.rights[self.sites.shape[1] - 1 - site]


def span(word: SiteWord) -> range:
    """The sites from a word's first letter to its last. The empty word spans site 0."""
    return range(min(word, default=0), max(word, default=0) + 1)


def spelled_out(word: SiteWord) -> list[str]:
    """A word's letter on each site that it spans, with "I" in the gaps."""
    return [word.get(site, "I") for site in span(word)]


class WordMeans:
    """The means (rows, words) of words. Those that span equally many sites are computed together."""

    def __init__(self, words: Sequence[SiteWord]) -> None:
        groups = grouped(range(len(words)), lambda number: len(span(words[number])))
        self._groups = []
        for group in groups:
            spans = [span(words[number]) for number in group]
            matrices = [[LETTERS[letter] for letter in spelled_out(words[number])] for number in group]
            self._groups.append((spans, indices(spans), Constant(np.real_if_close(np.array(matrices)))))
        self._in_order = Selection.ungrouping(groups)

    def __call__(self, environments: Environments) -> Tensor:
        sites = environments.sites
        means = []
        for spans, places, matrices in self._groups:
            bras = sites[:, places.tensor_like(sites)]
            kets = matrices.tensor_like(sites).to(sites)[:, :, None] @ bras
            environment = torch.stack([environments.lefts[spanned[0]] for spanned in spans], 1)
            for ket, bra in zip(kets.unbind(2), bras.unbind(2), strict=True):
                environment = carry(environment, ket, bra)
            rights = torch.stack([environments.right_of(spanned[-1]) for spanned in spans], 1)
            means.append((environment * rights).sum((-2, -1)).real)
        return self._in_order(torch.cat(means, 1))


def operator_means(environments: Environments, measured: Sequence[int], letters: Tensor) -> Tensor:
    """The means (rows, choices) for each choice of one of `letters` (count, 2, 2) on every measured site.

    The leftmost site's choice varies slowest.
    """
    first = min(measured)
    last = max(measured)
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

    _NOTHING = 0
    _ALL = 1
    _FIRST_PARTIAL = 2

    def __init__(self, words: Sequence[SiteWord], n_sites: int) -> None:
        # For each site: from the state on its left bond and a letter, to the state on its right bond.
        transitions: list[dict[tuple[int, int], int]] = [{} for _ in range(n_sites)]
        # An entry of the operator is a site, the states before and after it, and a letter.
        endings = []
        for word in words:
            letters = [PAULIS.index(letter) for letter in spelled_out(word)]
            *passed, (last_site, last_letter) = zip(span(word), letters, strict=True)
            state = self._NOTHING
            for site, letter in passed:
                unused_state = self._FIRST_PARTIAL + len(transitions[site])
                state = transitions[site].setdefault((state, letter), unused_state)
            endings.append((last_site, state, self._ALL, last_letter))

        identity = PAULIS.index("I")
        ones = [(site, state, state, identity) for site in range(n_sites) for state in (self._NOTHING, self._ALL)]
        for site, at_site in enumerate(transitions):
            ones += [(site, before, after, letter) for (before, letter), after in at_site.items()]

        self.bond = self._FIRST_PARTIAL + max(map(len, transitions))
        self._shape = (n_sites, self.bond, self.bond, len(PAULIS))
        self._ones = indices(np.ravel_multi_index(np.transpose(ones), self._shape))
        self._endings = indices(np.ravel_multi_index(np.transpose(endings), self._shape))
        self._paulis = Constant([LETTERS[letter] for letter in PAULIS])

    def mean_square(self, sites: Tensor, coefficients: Tensor) -> Tensor:
        """<H^2> (rows,), where H has these coefficients (words,)."""
        weights = coefficients.new_zeros(self._shape).flatten().index_fill(0, self._ones.tensor_like(sites), 1)
        weights = weights.index_add(0, self._endings.tensor_like(sites), coefficients).view(self._shape)
        paulis = self._paulis.tensor_like(sites)
        # Rows z and sites n; the operator's bonds a and b, and the state's l and r; the new and the old bit, t and s.
        operator = torch.einsum("nabp,pts->nabts", weights.to(paulis), paulis)
        applied = torch.einsum("nabts,znlsr->znaltbr", operator, sites).flatten(5).flatten(2, 3)
        overlap = sweep(applied)[-1]
        finished = self._ALL * sites.shape[-1]  # the place of (_ALL, 0) on the joined bond
        return overlap[:, finished, finished].real


def right_canonical(sites: Tensor) -> Tensor:
    """The same state, with every site but the first an isometry from its left bond. No gradient."""
    each = list(sites.detach().unbind(-4))
    for index in range(len(each) - 1, 0, -1):
        q, r = torch.linalg.qr(each[index].flatten(-2).mH)
        each[index] = q.mH.reshape(each[index].shape)
        each[index - 1] = each[index - 1] @ r.mH.unsqueeze(-3)
    return torch.stack(each, -4)
