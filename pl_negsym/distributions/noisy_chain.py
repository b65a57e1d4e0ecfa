"""The distribution of a noisy chain of qubits."""

import functools

import torch
from torch import Tensor

from pl_negsym.distributions.chain import ChainDistribution
from pl_negsym.engines import chains, tables
from pl_negsym.engines.limits import by_rows, require_memory
from pl_negsym.engines.mpo import measuring
from pl_negsym.engines.mps.parities import ZWord
from pl_negsym.engines.precision import widened
from pl_negsym.randomness import drawing_from
from pl_negsym.tensors import eager

_COPIES = 8  # of a site, or of a vector on a bond, with its scratch and gradients


@functools.lru_cache(maxsize=16)
def _z_word_means(words: tuple[ZWord, ...]) -> measuring.WordMeans:
    return measuring.WordMeans([dict.fromkeys(word, "Z") for word in words], "IZ")


class NoisyChainDistribution(ChainDistribution):
    """Real sites A_k, as in a hidden Markov model whose weights may be negative:

        q(s) = (A_0[:, s_0, :] A_1[:, s_1, :] ... A_{n-1}[:, s_{n-1}, :])[0, 0]

    They keep the trace. So the first entry after any sites is the probability of their bits alone.
    """

    @property
    def depth(self) -> int:
        return (self._sites.shape[-1].bit_length() - 1) // 2

    @property
    def _edge(self) -> Tensor:
        return widened(torch.eye(1, self._sites.shape[-1], dtype=self.dtype, device=self.device))

    @property
    def _reported(self) -> Tensor:
        """The sites of the bits as they are reported, in the layout of `measuring`."""
        sites = widened(self._states).transpose(2, 3)[:, :, :, None]
        return torch.lerp(sites, sites.flip(2), self._readout) if self._readout else sites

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
        bits, known = self._by_site(bits).bool(), self._by_site(known).bool()
        allowed = torch.stack([~bits | ~known, bits | ~known], -1)
        return allowed.reshape(self.batch_shape.numel(), *allowed.shape[-3:])

    @eager
    def score(self, bits: Tensor) -> Tensor:
        return self.score_known(bits, torch.ones_like(bits))

    def score_known(self, bits: Tensor, known: Tensor) -> Tensor:
        both_values = self._reported.squeeze(3).transpose(2, 3).flatten(3).unbind(1)
        states, bond, _ = both_values[0].shape

        def piece(evidence: Tensor) -> Tensor:
            left = self._edge.expand(states, len(evidence), -1)
            chances = []
            for site, allowed in zip(both_values, evidence.to(self.dtype).permute(2, 1, 0, 3), strict=True):
                left = ((left @ site).unflatten(2, (2, bond)) * allowed[..., None]).sum(2)
                # The result is multiplied by this again, so it needs no derivative.
                chances.append(left.detach()[..., :1].clamp_min(torch.finfo(self.dtype).tiny))
                left = (left / chances[-1]).where(left.detach()[..., :1] > 0, 0)
            return (left[..., 0].log() + torch.cat(chances, 2).log().sum(2)).T

        row_bytes = _COPIES * states * self.n * bond * self.dtype.itemsize
        scores = by_rows(piece, self._evidence(bits, known).transpose(0, 1), row_bytes, costly=True)
        return scores.T.reshape(bits.shape[:-1]).to(self.dtype)

    def draw_given(self, k: int, bits: Tensor, known: Tensor) -> Tensor:
        sites, evidence = self._reported[:, None], self._evidence(bits, known)
        job = f"Conditioning {evidence.shape[1]:,} strings of {self.n:,} noisy bits"
        require_memory(2 * evidence.shape[1] * sites.nbytes, job, "Pass fewer strings at a time.")
        with drawing_from(self.stream):
            drawn = measuring.sample((sites * evidence[..., None, None, None]).flatten(0, 1), self._edge, k)
        return self._by_bit(drawn.long()).view(*bits.shape[:-1], k, self.n)

    def windows(self, width: int) -> Tensor:
        sites = self._reported.squeeze(3)
        count = self.n - width + 1
        job = f"The marginals of {count:,} runs of {width} bits"
        require_memory(_COPIES * count * sites[:, 0, 0, 0].nbytes << width, job, "Lower the depth.")
        lefts = chains.prefixes(self._edge, sites.sum(2))[:, :count]
        for offset in range(width):
            lefts = (lefts[:, :, None] @ sites[:, offset : offset + count]).transpose(2, 3).flatten(2, 3)
        return tables.non_negative(lefts[..., 0]).reshape(*self.batch_shape, count, -1).to(self.dtype)

    def z_means(self, words: tuple[ZWord, ...]) -> Tensor:
        of_zero, of_one = self._reported.unbind(2)
        sites = torch.stack([of_zero + of_one, of_zero - of_one], 2)
        return _z_word_means(self._on_sites(words))(sites, self._edge).view(*self.batch_shape, -1).to(self.dtype)
