"""Few-shot demodulation: QPSK symbols through a fading channel, of which a receiver knows only a few pilots.

QPSK (quadrature phase-shift keying) sends each of four symbols as a point on the complex unit circle. *Fading*
multiplies all that is sent by one unknown complex number. *Pilots* are symbols that the receiver knows in advance.
"""

import math

import torch
from torch import Tensor

from pl_negsym.checks import check_count
from pl_negsym.data.tasks import Tasks
from pl_negsym.randomness import Seed, Stream, current_generator

SYMBOLS = 4


def symbol_points(symbols: Tensor) -> Tensor:
    """The complex numbers that are sent for the symbols 0 to 3: those at 45, 135, 225 and 315 degrees."""
    phases = (symbols + 0.5) * (2 * math.pi / SYMBOLS)
    return (1j * phases).exp()


def qpsk(count: int, pilots: int = 4, queries: int = 16, *, snr_db: float = 15.0, seed: Seed | None = None) -> Tasks:
    """Draw tasks of telling four radio symbols apart, each task through a channel of its own.

        received = h * symbol + noise,  with complex Gaussian noise and h (Rayleigh fading)

    Inputs (tasks, examples, 2) are the received real and imaginary parts, and labels are the symbols 0 to 3.
    The support examples are the *pilots*, which go through the symbols in turn.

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
    check_count("count", count, 1)
    check_count("pilots", pilots, 1)
    check_count("queries", queries, 1)
    generator = current_generator() if seed is None else Stream(seed).generator()
    pilot_symbols = (torch.arange(pilots) % SYMBOLS).repeat(count, 1)
    query_symbols = torch.randint(SYMBOLS, (count, queries), generator=generator)
    sent = symbol_points(torch.cat([pilot_symbols, query_symbols], 1))

    fading = torch.randn(count, 1, dtype=torch.cfloat, generator=generator)
    noise_amplitude = 10 ** (-snr_db / 20)
    noise = torch.randn(sent.shape, dtype=torch.cfloat, generator=generator) * noise_amplitude
    received = torch.view_as_real(fading * sent + noise)
    return Tasks(received[:, :pilots], pilot_symbols, received[:, pilots:], query_symbols)
