"""Accuracy and the symmetry gap against shots and noise: the paper's open question on mixed states."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import torch

from pl_negsym.data import Digits, Split
from pl_negsym.engines.noise import Noise
from pl_negsym.experiments.negational_symmetry.common import protocols
from pl_negsym.experiments.runner.context import Context
from pl_negsym.experiments.runner.result import Result, Row

_CHANNELS = ["depolarizing", "bit_flip", "dephasing", "amplitude_damping"]
_STRENGTHS = [1e-5, 1e-4, 1e-3, 3e-3, 1e-2]
_SHOTS = [1, 10, 100, 1000, 10_000]
_GRID = [28 * row + column for row in range(4, 26, 2) for column in range(4, 26, 2)]  # 121 of the 784 pixels

Curve = list[list[Row]]  # at each setting, the accuracy, the gap and the contrast


def _one_channel(name: str, strength: Any) -> Noise:
    return Noise(**{name: strength})


@torch.no_grad()
def _measure(result: Result, label: str, setting: str, qnns: Iterable[Any], test: Split) -> list[Row]:
    pairs = [qnn(torch.stack([test.x, 1 - test.x]))[..., 0] for qnn in qnns]
    measures = {
        "accuracy": [((f > 0) == (test.y > 0)).double().mean() for f, _ in pairs],
        "symmetry gap": [(f - negated).abs().mean() for f, negated in pairs],
        "contrast": [f.abs().mean() for f, _ in pairs],
    }
    return [result.add(label, f"{name}, {setting}", values) for name, values in measures.items()]


def _plot(result: Result, name: str, caption: str, curves: dict[str, Curve], xs: Sequence[float], xlabel: str) -> None:
    axes = result.figure(name, caption, 3, height=3.2)
    for column, (ax, ylabel) in enumerate(zip(axes, ("accuracy", "mean |f(x) - f(not x)|", "mean |f|"), strict=True)):
        for index, (label, curve) in enumerate(curves.items()):
            medians = [rows[column].median for rows in curve]
            ax.plot(xs, medians, marker="osv^D"[index], markersize=9 - 1.5 * index, label=label.replace("_", " "))
        ax.set(xlabel=xlabel, ylabel=ylabel, xscale="log")
    axes[0].figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=5, frameon=False)


def run(context: Context) -> Result:
    result = Result("Shots and noise")
    protocols.build("Q1", context, 0, 784, noise=Noise(dephasing=0.1))
    small, large = (protocols.mnist(context.data, side) for side in (4, 28))
    data = {16: small, len(_GRID): Digits(*(Split(x[:, _GRID], y) for x, y in large)), 784: large}
    trained: dict[int, list[Any]] = {
        width: [qnn.double() for qnn in protocols.sound_runs("Q1", context, 3, own.train)]
        for width, own in data.items()
    }

    def measure(width: int, setting: str, **options: Any) -> list[Row]:
        qnns = (qnn.with_backend(context.backend, **options) for qnn in trained[width])
        test = data[width].test.select(torch.arange(context.pick(1968, 200)))
        return _measure(result, f"Q1, {width} qubits", setting, qnns, test)

    result.text(
        "Q1 is trained exactly by the sound protocol, then run on all test images with shots or with noise. The "
        "*symmetry gap* is the mean of |f(x) - f(not x)|."
    )
    curves = {f"{n} qubits": [measure(n, f"{shots} shots", shots=shots) for shots in _SHOTS] for n in (16, 784)}
    _plot(result, "noise-shots", "Accuracy and symmetry gap against shots", curves, _SHOTS, "shots")

    curves = {
        channel: [measure(784, f"{channel} {p}", noise=_one_channel(channel, p)) for p in _STRENGTHS]
        for channel in [*_CHANNELS, "readout"]
    }
    _plot(result, "noise-channels", "Each channel after each gate, at 784 qubits", curves, _STRENGTHS, "strength")
    gaps = {channel: max(max(gap.values) for _, gap, _ in curve) for channel, curve in curves.items()}
    kept, broken = ([c for c, gap in gaps.items() if (gap < 1e-9) == holds] for holds in (True, False))
    result.summary = f"the symmetry survives {', '.join(kept)}; it is broken by {', '.join(broken) or 'none'}"
    result.text(f"On mixed states {result.summary.replace('_', ' ')}.")

    result.text(
        "The readout qubit takes one gate for each pixel and layer, and each gate is noisy. So noise after each layer "
        "flatters a wide circuit. Here is depolarising noise of 0.01 both ways. The contrast is the mean of |f|, which "
        "sets how many shots an answer needs."
    )
    lines = []
    for width, per in itertools.product(trained, ("layer", "gate")):
        noise = Noise(depolarizing=0.01, per=per)
        _, _, contrast = measure(width, f"depolarizing 0.01 per {per}", noise=noise)
        accuracy, _, _ = measure(width, f"depolarizing 0.01 per {per}, 1000 shots", noise=noise, shots=1000)
        lines.append([width, per, contrast, accuracy])
    result.table(["Data qubits", "After each", "Contrast", "Accuracy from 1,000 shots"], lines)
    return result
