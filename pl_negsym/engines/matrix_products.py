"""Products of a row of matrices (rows or 1, sites, ..., size, size), one for each site, taken from left to right.

Each *round* multiplies all neighbouring pairs in one call, so n sites take log n calls. Nothing is divided, and so the
derivatives are right to any order.
"""

import torch
from torch import Tensor

# A round multiplies square matrices, where going site by site multiplies only the flat one that starts the product.
# Past this ratio of their heights, the rounds' arithmetic costs more than the calls that they save.
_MOST_WASTE = 16


def product(matrices: Tensor) -> Tensor:
    """The product (rows or 1, ..., size, size) of all the sites."""
    leftovers = []
    while (count := matrices.shape[1]) > 1:
        if count % 2:
            matrices, last = matrices.split([count - 1, 1], 1)
            leftovers.append(last)
        left, right = matrices.unflatten(1, (-1, 2)).unbind(2)
        matrices = left @ right
    for last in reversed(leftovers):
        matrices = matrices @ last
    return matrices.squeeze(1)


def product_of_choices(options: Tensor, choices: Tensor) -> Tensor:
    """`product` for many rows, each of which takes at every site one of a few matrices.

    Neighbours are first multiplied out for every pair of options, for as long as there are fewer pairs than rows.

    Args:
        options: The matrices to choose from, (options, sites, ..., size, size).
        choices: Which one each row takes, (rows, sites).
    """
    while len(options) ** 2 <= len(choices) and options.shape[1] > 1:
        n_options = len(options)
        if options.shape[1] % 2:  # add a site at which every option is the identity
            identity = torch.eye(options.shape[-1], dtype=options.dtype, device=options.device)
            options = torch.cat([options, identity.expand(n_options, 1, *options.shape[2:])], 1)
            choices = torch.cat([choices, choices[:, :1]], 1)
        options = (options[:, None, ::2] @ options[None, :, 1::2]).flatten(0, 1)
        choices = n_options * choices[:, ::2] + choices[:, 1::2]
    n_sites = options.shape[1]
    places = n_sites * choices + torch.arange(n_sites, device=choices.device)
    chosen = options.flatten(0, 1).index_select(0, places.flatten())
    return product(chosen.unflatten(0, choices.shape))


def _prefixes_in_rounds(first: Tensor, matrices: Tensor) -> Tensor:
    """A parallel scan: the prefixes of the pairs' products serve the even sites, and one more product the odd ones."""
    n = matrices.shape[1]
    if n == 1:
        return first
    if n % 2:
        matrices = torch.cat([matrices, matrices[:, -1:]], 1)  # the last matrix is never used
    even, odd = matrices.unflatten(1, (-1, 2)).unbind(2)
    before_even = _prefixes_in_rounds(first, even @ odd)
    return torch.stack([before_even, before_even @ even], 2).flatten(1, 2)[:, :n]


def prefixes(first: Tensor, matrices: Tensor) -> Tensor:
    """For each site, `first` (height, size) times all the sites before it: (rows or 1, sites, ..., height, size)."""
    first = first.expand(len(matrices), 1, *matrices.shape[2:-2], -1, -1)
    height, size = first.shape[-2:]
    if size <= _MOST_WASTE * height:
        return _prefixes_in_rounds(first, matrices)
    products = [first]
    for matrix in matrices.split(1, 1)[:-1]:
        products.append(products[-1] @ matrix)
    return torch.cat(products, 1)


def suffixes(last: Tensor, matrices: Tensor) -> Tensor:
    """For each site, all the sites after it times `last` (size, width)."""
    return prefixes(last.mT, matrices.flip(1).mT).flip(1).mT
