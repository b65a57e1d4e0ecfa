"""The distribution of a noisy chain of qubits."""

import functools

import torch
from torch import Tensor

from pl_negsym.distributions.chain import ChainDistribution
from pl_negsym.engines import matrix_products, tables
from pl_negsym.engines.limits import by_rows, require_memory
from pl_negsym.engines.mpo import measuring
from pl_negsym.engines.mps.parities import ZWord
from pl_negsym.engines.precision import widened
from pl_negsym.randomness import drawing_from
from pl_negsym.tensors import eager

_COPIES = 8  # of a site, or of a vector on a bond, with its scratch and gradients
_CONDITIONED_COPIES = 2  # of the sites, for each string that is completed: a rough allowance


@functools.lru_cache(maxsize=16)
def _z_word_means(words: tuple[ZWord, ...]) -> measuring.WordMeans:
    return measuring.WordMeans([dict.fromkeys(word, "Z") for word in words], "IZ")


class NoisyChainDistribution(ChainDistribution):
    """The measured bits of a noisy chain of qubits. It takes the arguments of `ChainDistribution`.

    Its sites A_k are real, as in a hidden Markov model whose weights may be negative:

        q(s) = (A_0[:, s_0, :] A_1[:, s_1, :] ... A_{n-1}[:, s_{n-1}, :])[0, 0]

    They keep the trace. So the first entry after any sites is the probability of their bits alone.
    """

    @property
    def depth(self) -> int:
        return (self._bond.bit_length() - 1) // 2  # each layer multiplies a density matrix's bond by four

    @property
    def _edge(self) -> Tensor:
        """The row (1, 0, ..., 0) that starts the product of sites."""
        return widened(torch.eye(1, self._bond, dtype=self.dtype, device=self.device))

    @property
    def _reported(self) -> Tensor:
        """The sites with readout errors mixed in, in the layout of `measuring`: (states, n, 2, 1, D, D)."""
        sites = widened(self._states).transpose(2, 3)[:, :, :, None]
        if not self._readout:
            return sites
        return torch.lerp(sites, sites.flip(2), self._readout)

    def _table_by_site(self) -> Tensor:
        tables.require_table(self.n, self.batch_shape.numel(), self.dtype)
        table = tables.non_negative(measuring.table(self._reported, self._edge))
        return table.view(*self.batch_shape, -1).to(self.dtype)

    @eager
    def draw(self, k: int) -> Tensor:
        with drawing_from(self.stream):
            bits = measuring.sample(self._reported, self._edge, k)
        return self._by_bit(bits.long()).view(*self.batch_shape, k, self.n)

    def _evidence(self, bits: Tensor, known: Tensor) -> Tensor:
        """Whether each of a site's two values agrees with what is known: (states, K, n, 2)."""
        is_one = self._by_site(bits).bool()
        is_unknown = ~self._by_site(known).bool()
        allowed = torch.stack([~is_one | is_unknown, is_one | is_unknown], -1)
        return allowed.reshape(self.batch_shape.numel(), *allowed.shape[-3:])

    @eager
    def score(self, bits: Tensor) -> Tensor:
        return self.score_known(bits, torch.ones_like(bits))

    def score_known(self, bits: Tensor, known: Tensor) -> Tensor:
        # Each site's two matrices side by side, (states, D, 2 D), so that one product serves both values.
        sites = self._reported.squeeze(3).transpose(2, 3).flatten(3).unbind(1)
        n_states, bond, _ = sites[0].shape
        tiny = torch.finfo(self.dtype).tiny

        def score_rows(evidence: Tensor) -> Tensor:
            """Multiply through the sites, and divide by each bit's conditional probability so as not to underflow."""
            left = self._edge.expand(n_states, len(evidence), -1)
            allowed_by_site = evidence.to(self.dtype).permute(2, 1, 0, 3)  # (n, states, rows, 2)
            conditionals = []
            for site, allowed in zip(sites, allowed_by_site, strict=True):
                for_each_value = (left @ site).unflatten(2, (2, bond))
                left = (for_each_value * allowed[..., None]).sum(2)
                # The result is multiplied by this again, so it needs no derivative.
                conditional = left.detach()[..., :1]
                divisor = conditional.clamp_min(tiny)
                left = (left / divisor).where(conditional > 0, 0)
                conditionals.append(divisor)
            scores = left[..., 0].log() + torch.cat(conditionals, 2).log().sum(2)
            return scores.T

        rows = self._evidence(bits, known).transpose(0, 1)
        row_bytes = _COPIES * n_states * self.n * bond * self.dtype.itemsize
        scores = by_rows(score_rows, rows, row_bytes, costly=True)
        return scores.T.reshape(bits.shape[:-1]).to(self.dtype)

    def draw_given(self, k: int, bits: Tensor, known: Tensor) -> Tensor:
        sites = self._reported[:, None]
        evidence = self._evidence(bits, known)
        n_strings = evidence.shape[1]
        job = f"Conditioning {n_strings:,} strings of {self.n:,} noisy bits"
        require_memory(_CONDITIONED_COPIES * n_strings * sites.nbytes, job, "Pass fewer strings at a time.")
        # Each string gets a chain of its own, in which the matrices that contradict it are zero.
        conditioned = (sites * evidence[..., None, None, None]).flatten(0, 1)
        with drawing_from(self.stream):
            drawn = measuring.sample(conditioned, self._edge, k)
        return self._by_bit(drawn.long()).view(*bits.shape[:-1], k, self.n)

    def windows(self, width: int) -> Tensor:
        sites = self._reported.squeeze(3)
        count = self.n - width + 1
        job = f"The marginals of {count:,} runs of {width} bits"
        vector_bytes = sites[:, 0, 0, 0].nbytes  # of a vector on a bond, for each state
        require_memory(_COPIES * count * 2**width * vector_bytes, job, "Lower the depth.")

        # Start each window from the product of the sites before it, with their bits summed out. Then each of its own
        # sites doubles the number of strings: (states, windows, strings, D).
        lefts = matrix_products.prefixes(self._edge, sites.sum(2))[:, :count]
        for offset in range(width):
            for_each_value = lefts[:, :, None] @ sites[:, offset : offset + count]
            lefts = for_each_value.transpose(2, 3).flatten(2, 3)
        probs = tables.non_negative(lefts[..., 0])
        return probs.reshape(*self.batch_shape, count, -1).to(self.dtype)

    def z_means(self, words: tuple[ZWord, ...]) -> Tensor:
        if_zero, if_one = self._reported.unbind(2)
        identity_and_z = torch.stack([if_zero + if_one, if_zero - if_one], 2)
        word_means = _z_word_means(self._on_sites(words))
        means = word_means(identity_and_z, self._edge)
        return means.view(*self.batch_shape, -1).to(self.dtype)
