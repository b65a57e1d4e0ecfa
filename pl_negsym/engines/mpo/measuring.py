"""Means, tables and samples from sites (rows or 1, sites, letters, terms, bond, bond) and their edge (height, bond)."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from pl_negsym.engines import matrix_products
from pl_negsym.engines.cached_arrays import indices
from pl_negsym.engines.limits import require_memory, require_samples
from pl_negsym.engines.matrices import Selection, grouped
from pl_negsym.engines.mps.observables import span, spelled_out
from pl_negsym.randomness import current_generator

_COPIES = 6  # of the sites that words span, with their products and gradients


def closed(products: Tensor, edge: Tensor) -> Tensor:
    """The mean (...) that each term's product (..., terms, bond, bond) of all the sites gives: their traces, summed."""
    return products.diagonal(0, -2, -1)[..., : len(edge)].sum((-2, -1))


def environments(traced: Tensor, edge: Tensor) -> Tensor:
    """For sites of one letter, the derivative of the mean with respect to each site. It has their shape.

    The mean is linear in each site. So with one site replaced, it is the sum of the new one's entries times these.
    """
    return matrix_products.prefixes(edge, traced).mT @ matrix_products.suffixes(edge.T, traced).mT


class WordMeans:
    """The means (rows or 1, words) of words, which give some sites a letter other than the first, "I"."""

    def __init__(self, words: Sequence[Mapping[int, str]], letters: str) -> None:
        groups = grouped(range(len(words)), lambda number: len(span(words[number])))
        self._groups = []
        for group in groups:
            spans = [span(words[number]) for number in group]
            chosen = [[letters.index(letter) for letter in spelled_out(words[number])] for number in group]
            self._groups.append((indices(np.transpose(spans)), indices(np.transpose(chosen))))
        self._in_order = Selection.ungrouping(groups)
        self.spanned = sum(len(span(word)) for word in words)

    def __call__(self, sites: Tensor, edge: Tensor) -> Tensor:
        n_bytes = _COPIES * self.spanned * sites[:, 0, 0].nbytes
        require_memory(n_bytes, "The means of so many long words under noise", "Ask for fewer, or use samples.")
        lefts = matrix_products.prefixes(edge, sites[:, :, 0])
        rights = matrix_products.suffixes(edge.T, sites[:, :, 0])
        means = []
        for spans, letters in self._groups:
            places = spans.tensor_like(sites)
            inside = matrix_products.product(sites[:, places, letters.tensor_like(sites)])
            means.append((lefts[:, places[0]] @ inside * rights[:, places[-1]].mT).sum((2, 3, 4)))
        return self._in_order(torch.cat(means, 1))


def table(sites: Tensor, edge: Tensor) -> Tensor:
    """The value (rows or 1, letters**sites) of each choice of letters. The first site's varies slowest."""
    each = sites.unbind(1)
    left = edge.expand(len(sites), 1, sites.shape[3], -1, -1)
    right = left.mT
    half = len(each) // 2
    for site in each[:half]:
        left = (left[:, :, None] @ site[:, None]).flatten(1, 2)
    for site in reversed(each[half:]):
        right = (site[:, :, None] @ right[:, None]).flatten(1, 2)
    return (left.flatten(2) @ right.mT.flatten(2).mT).flatten(1)


def _rescaled(values: Tensor) -> Tensor:
    """Each row divided by its largest entry, since a long chain's probabilities would underflow."""
    largest = values.abs().flatten(1).amax(1).clamp_min(torch.finfo(values.dtype).tiny)
    return values / largest.view(-1, *[1] * (values.ndim - 1))


@torch.no_grad()
def sample(sites: Tensor, edge: Tensor, shots: int) -> Tensor:
    """Booleans (rows, shots, sites) from sites of the letters "0" and "1". Their sum need not be normalised."""
    rows, n, _, terms, bond, _ = sites.shape
    require_samples(rows * shots, n)
    each = sites.unbind(1)
    rights = [edge.T.expand(rows, terms, -1, -1)]  # the product of the later sites, summed over their bits
    for site in reversed(each[1:]):
        rights.append(_rescaled(site.sum(1) @ rights[-1]))
    uniforms = sites.new_empty(n, rows, shots).uniform_(generator=current_generator(sites.device))
    left = edge.expand(rows, terms, shots, -1, -1)  # the product of the earlier sites, at the bits that were drawn
    bits = []
    for site, right, uniform in zip(each, reversed(rights), uniforms, strict=True):
        options = (left.flatten(2, 3)[:, None] @ site).view(rows, 2, terms, shots, len(edge) * bond)
        closing = right.mT.flatten(2)[:, None, :, :, None]
        chance_of_zero, chance_of_one = (options @ closing).sum((2, 4)).clamp_min(0).unbind(1)
        is_one = uniform * (chance_of_zero + chance_of_one) >= chance_of_zero
        chosen = torch.where(is_one[:, None, :, None], options[:, 1], options[:, 0])
        chance = torch.where(is_one, chance_of_one, chance_of_zero)
        left = (chosen / chance[:, None, :, None]).unflatten(3, edge.shape)
        bits.append(is_one)
    return torch.stack(bits, -1)
