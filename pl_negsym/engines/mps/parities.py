"""The means of Z words, which are products of the spins 1 - 2 s at some sites, in a matrix product state."""

import functools
import itertools
from collections import defaultdict

import numpy as np
import torch
from torch import Tensor

from pl_negsym.engines.cached_arrays import Constant, indices
from pl_negsym.engines.mps.observables import Environments, WordMeans, carry

ZWord = tuple[int, ...]  # its sites, in rising order


class _PrefixSweep:
    """One pass from left to right, with an environment for each beginning of a word that is still open.

    Words that begin alike share that environment, so all pairs of n sites cost n**2 steps and not n**3.
    """

    def __init__(self, words: tuple[ZWord, ...], n_sites: int) -> None:
        # A *prefix* is a word's first few sites. Its environment is needed until the last site that extends it.
        needed_until: dict[ZWord, int] = defaultdict(int, {(): n_sites})
        ending_at: list[dict[ZWord, None]] = [{} for _ in range(n_sites)]  # an ordered set of prefixes for each site
        for word in words:
            for length, site in enumerate(word):
                prefix = word[:length]
                needed_until[prefix] = max(needed_until[prefix], site)
                ending_at[site][(*prefix, site)] = None

        # At each site, the prefixes that are kept pass it with I, and each new one extends an older one with Z.
        self._steps = []
        places: dict[ZWord, int] = {(): 0}
        for site, new in enumerate(ending_at):
            kept = [prefix for prefix in places if needed_until[prefix] > site]
            parents = [places[prefix] for prefix in kept] + [places[prefix[:-1]] for prefix in new]
            signs = np.array([[1.0, 1.0]] * len(kept) + [[1.0, -1.0]] * len(new))
            self._steps.append((indices(parents), Constant(signs[:, None, :, None]), len(kept)))
            places = {prefix: place for place, prefix in enumerate([*kept, *new])}

        column_of = {prefix: column for column, prefix in enumerate(itertools.chain(*ending_at))}
        self._wanted = indices([column_of[word] for word in words])

    def __call__(self, environments: Environments) -> Tensor:
        sites = environments.sites
        lefts = environments.lefts[0][:, None]  # (states, prefixes, D, D)
        means = []
        for number, (site, step) in enumerate(zip(sites.unbind(1), self._steps, strict=True)):
            parents, signs, n_kept = step
            bra = site[:, None]
            lefts = carry(lefts.index_select(1, parents.tensor_like(sites)), bra * signs.tensor_like(sites), bra)
            closed = lefts[:, n_kept:] * environments.right_of(number)[:, None]
            means.append(closed.sum((-2, -1)).real)
        return torch.cat(means, 1).index_select(1, self._wanted.tensor_like(sites))


@functools.lru_cache(maxsize=16)
def _plan(words: tuple[ZWord, ...], n_sites: int) -> WordMeans | _PrefixSweep:
    """Whichever takes fewer steps. `WordMeans` walks once along each length of word."""
    lengths = {word[-1] - word[0] + 1 for word in words}
    if sum(lengths) <= n_sites:
        return WordMeans([dict.fromkeys(word, "Z") for word in words])
    return _PrefixSweep(words, n_sites)


def z_means(sites: Tensor, lefts: Tensor, rights: Tensor, words: tuple[ZWord, ...]) -> Tensor:
    """The means (states, words) of Z words that are not empty, given the sites' environments (states, n, D, D)."""
    environments = Environments(sites, list(lefts.unbind(1)), list(rights.unbind(1))[::-1])
    return _plan(words, sites.shape[1])(environments)
