"""Accuracy and the symmetry against shots and noise: the paper's open question on mixed states."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch

from pl_negsym.data import Digits, Split
from pl_negsym.engines.noise import Noise
from pl_negsym.experiments.negational_symmetry.common.datasets import FULL_PIXELS, FULL_SIDE, PAPER_PIXELS, mnist
from pl_negsym.experiments.negational_symmetry.common.models import as_qnn, build
from pl_negsym.experiments.negational_symmetry.common.protocols import sound_runs
from pl_negsym.experiments.runner.context import Context
from pl_negsym.experiments.runner.result import Line, Result, Row, figure_legend
from pl_negsym.nn.qnn import QNN

_SEEDS = 3
_TEST_IMAGES = 1968  # all of them
_SHOTS = [1, 10, 100, 1000, 10_000]
_STRENGTHS = [1e-5, 1e-4, 1e-3, 3e-3, 1e-2]
_CHANNELS: dict[str, Callable[[float], Noise]] = {
    "depolarizing": lambda strength: Noise(depolarizing=strength),
    "bit_flip": lambda strength: Noise(bit_flip=strength),
    "dephasing": lambda strength: Noise(dephasing=strength),
    "amplitude_damping": lambda strength: Noise(amplitude_damping=strength),
    "readout": lambda strength: Noise(readout=strength),
}
_ROUNDING_GAP = 1e-9  # in float64, a symmetry gap below this counts as rounding

# A middle width: every second pixel of the image's centre, 11x11 in all.
_GRID_LINES = range(4, 26, 2)
_GRID_PIXELS = [FULL_SIDE * row + column for row in _GRID_LINES for column in _GRID_LINES]

_MARKERS = "osv^D"


class _Scores(NamedTuple):
    """How a QNN with output f does under some shots or noise.

    Attributes:
        accuracy: On the test images.
        symmetry_gap: The mean of |f(x) - f(not x)|, which is 0 while the symmetry holds.
        contrast: The mean of |f|. The smaller it is, the more shots it takes to tell the sign of f.
    """

    accuracy: Row
    symmetry_gap: Row
    contrast: Row


@dataclass(frozen=True)
class _TrainedQ1:
    """Q1 of one width, trained without noise for each seed, and the images to test it on."""

    qnns: list[QNN]
    test: Split
    backend: str | None

    @torch.no_grad()
    def record(self, result: Result, setting: str, *, shots: int | None = None, noise: Noise | None = None) -> _Scores:
        """Run the QNNs with these shots and this noise, and record their scores under the name `setting`."""
        images, labels = self.test
        images_and_negations = torch.stack([images, 1 - images])
        accuracies = []
        gaps = []
        contrasts = []
        for qnn in self.qnns:
            imperfect = qnn.with_backend(self.backend, shots=shots, noise=noise)
            outputs, negated_outputs = imperfect(images_and_negations)[..., 0]
            is_right = (outputs > 0) == (labels > 0)
            accuracies.append(is_right.double().mean())
            gaps.append((outputs - negated_outputs).abs().mean())
            contrasts.append(outputs.abs().mean())
        model = f"Q1, {images.shape[1]} qubits"
        return _Scores(
            result.add(model, f"accuracy, {setting}", accuracies),
            result.add(model, f"symmetry gap, {setting}", gaps),
            result.add(model, f"contrast, {setting}", contrasts),
        )


def _on_grid(split: Split) -> Split:
    return Split(split.x[:, _GRID_PIXELS], split.y)


def _train_each_width(context: Context) -> dict[int, _TrainedQ1]:
    small = mnist(context.data)
    full = mnist(context.data, FULL_SIDE)
    middle = Digits(_on_grid(full.train), _on_grid(full.test))
    test_rows = torch.arange(context.pick(_TEST_IMAGES, quick=200))
    trained = {}
    for train, test in (small, middle, full):
        width = train.x.shape[1]
        qnns = [as_qnn(model).double() for model in sound_runs("Q1", context, _SEEDS, train)]
        trained[width] = _TrainedQ1(qnns, test.select(test_rows), context.backend)
    return trained


def _plot(
    result: Result, name: str, caption: str, curves: dict[str, list[_Scores]], x_values: Sequence[float], x_label: str
) -> None:
    """A panel for each of the three scores. A curve holds the scores at each of the `x_values`."""
    y_labels = ("accuracy", "mean |f(x) - f(not x)|", "mean |f|")  # in the order of the fields of `_Scores`
    panels = result.panels(name, caption, columns=len(y_labels))
    for score_index, ax in enumerate(panels):
        for curve_index, (label, curve) in enumerate(curves.items()):
            medians = [scores[score_index].median for scores in curve]
            size = 9 - 1.5 * curve_index  # later markers are smaller, so that curves which coincide all show
            ax.plot(x_values, medians, marker=_MARKERS[curve_index], markersize=size, label=label.replace("_", " "))
        ax.set(xlabel=x_label, ylabel=y_labels[score_index], xscale="log")
    figure_legend(panels[0], "outside upper center", columns=5, frame=False)


def _shots_figure(result: Result, trained: dict[int, _TrainedQ1]) -> None:
    curves = {}
    for width in (PAPER_PIXELS, FULL_PIXELS):
        curves[f"{width} qubits"] = [trained[width].record(result, f"{shots} shots", shots=shots) for shots in _SHOTS]
    _plot(result, "noise-shots", "Accuracy and symmetry gap against shots", curves, _SHOTS, "shots")


def _channels_figure(result: Result, widest: _TrainedQ1) -> dict[str, list[_Scores]]:
    """Try each kind of noise on its own. Returns its scores at each strength."""
    curves: dict[str, list[_Scores]] = {}
    for channel, make_noise in _CHANNELS.items():
        curves[channel] = []
        for strength in _STRENGTHS:
            scores = widest.record(result, f"{channel} {strength}", noise=make_noise(strength))
            curves[channel].append(scores)
    _plot(result, "noise-channels", "Each channel after each gate, at 784 qubits", curves, _STRENGTHS, "strength")
    return curves


def _verdict(curves: dict[str, list[_Scores]]) -> str:
    """Say which kinds of noise keep the symmetry at every strength and seed."""
    keeping = []
    breaking = []
    for channel, curve in curves.items():
        largest_gap = max(scores.symmetry_gap.highest for scores in curve)
        if largest_gap < _ROUNDING_GAP:
            keeping.append(channel)
        else:
            breaking.append(channel)
    return f"the symmetry survives {', '.join(keeping)}; it is broken by {', '.join(breaking) or 'none'}"


def _layer_or_gate_table(result: Result, trained: dict[int, _TrainedQ1]) -> None:
    result.text(
        "The readout qubit takes one gate for each pixel and layer, and each gate is noisy. So noise after each layer "
        "flatters a wide circuit. Here is depolarising noise of 0.01 both ways. The contrast is the mean of |f|, which "
        "sets how many shots an answer needs."
    )
    lines: list[Line] = []
    for width, q1 in trained.items():
        for place in ("layer", "gate"):
            noise = Noise(depolarizing=0.01, per=place)
            setting = f"depolarizing 0.01 per {place}"
            exact = q1.record(result, setting, noise=noise)
            sampled = q1.record(result, f"{setting}, 1000 shots", noise=noise, shots=1000)
            lines.append([width, place, exact.contrast, sampled.accuracy])
    result.table(["Data qubits", "After each", "Contrast", "Accuracy from 1,000 shots"], lines)


def run(context: Context) -> Result:
    """Train Q1 exactly at three widths, and then test it with shots and with each kind of noise."""
    # A backend that cannot hold the widest noisy circuit refuses it here, before any training.
    build("Q1", context, seed=0, width=FULL_PIXELS, noise=Noise(dephasing=0.1))
    trained = _train_each_width(context)

    result = Result("Shots and noise")
    result.text(
        "Q1 is trained exactly by the sound protocol, then run on all test images with shots or with noise. The "
        "*symmetry gap* is the mean of |f(x) - f(not x)|."
    )
    _shots_figure(result, trained)
    channel_curves = _channels_figure(result, trained[FULL_PIXELS])
    result.summary = _verdict(channel_curves)
    result.text(f"On mixed states {result.summary.replace('_', ' ')}.")
    _layer_or_gate_table(result, trained)
    return result
