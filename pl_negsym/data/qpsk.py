"""Few-shot demodulation: QPSK symbols through a fading channel, of which a receiver knows only a few pilots."""

import math

import torch

from pl_negsym.checks import check_count
from pl_negsym.data.tasks import Tasks
from pl_negsym.randomness import Seed, Stream, current_generator

_SYMBOLS = 4


def qpsk(count: int, pilots: int = 4, queries: int = 16, *, snr_db: float = 15.0, seed: Seed | None = None) -> Tasks:
    """Tasks that each have a channel of their own: received = h * symbol + noise, with Rayleigh fading h.

    Inputs (tasks, examples, 2) are the received real and imaginary parts, and labels are the symbols 0 to 3.
    The pilots go through the symbols in turn.

    Args:
        count: The number of channels.
        pilots: Known symbols in a task.
        queries: Symbols to demodulate.
        snr_db: The signal's power over the noise's, in decibels, on average over channels.
        seed: Decides the tasks.

    Examples:
        >>> qpsk(10, seed=0).y_support[0].tolist()
        [0, 1, 2, 3]
    """
    for name, value in (("count", count), ("pilots", pilots), ("queries", queries)):
        check_count(name, value, 1)
    generator = current_generator() if seed is None else Stream(seed).generator()
    known = (torch.arange(pilots) % _SYMBOLS).repeat(count, 1)
    unknown = torch.randint(_SYMBOLS, (count, queries), generator=generator)
    phases = (torch.cat([known, unknown], 1) + 0.5) * (2 * math.pi / _SYMBOLS)
    fading = torch.randn(count, 1, dtype=torch.cfloat, generator=generator)
    noise = torch.randn(phases.shape, dtype=torch.cfloat, generator=generator) * 10 ** (-snr_db / 20)
    received = torch.view_as_real(fading * (1j * phases).exp() + noise)
    return Tasks(received[:, :pilots], known, received[:, pilots:], unknown)
