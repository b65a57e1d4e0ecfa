"""Table 3, the differences of the logits, and other pairs of digits."""

import torch
from torch import nn

from pl_negsym.experiments.negational_symmetry.common import protocols
from pl_negsym.experiments.negational_symmetry.common.negation_scores import score, sound_table
from pl_negsym.experiments.negational_symmetry.common.protocols import LAYERS, mnist
from pl_negsym.experiments.runner.context import Context
from pl_negsym.experiments.runner.result import Result, Row

_TABLE_3 = {"Q1": 0.9783, "Q2": 0.9674, "Q3": 0.9922, "Q4": 0.9707, "Q5": 0.9967}
_LOGIT_DIFFERENCES = {"Q1": (-4.4240963e-8, 1.05649356e-7)}
_OTHER_PAIRS = [(0, 1), (1, 8), (2, 7), (4, 9)]
_SEEDS = 20


def _differences(result: Result, name: str, models: list[nn.Module], x: torch.Tensor) -> list[object]:
    with torch.no_grad():
        gaps = [model(x) - model(1 - x) for model in models]
    mean, spread = _LOGIT_DIFFERENCES.get(name, (None, None))
    rows = [
        result.add(name, "logit difference, mean", (gap.mean() for gap in gaps), mean),
        result.add(name, "logit difference, standard deviation", (gap.std() for gap in gaps), spread),
    ]
    return [name, rows[0], mean, rows[1], spread]


def _plot(result: Result, theirs: dict[str, Row], ours: dict[str, Row]) -> None:
    ax = result.figure("architectures", "Accuracy of each seed beside Table 3")
    for offset, label, rows in ((-0.15, "authors' protocol", theirs), (0.15, "sound protocol", ours)):
        points = [(k + offset, value) for k, row in enumerate(rows.values()) for value in row.values]
        ax.scatter(*zip(*points, strict=True), s=18, alpha=0.5, label=f"{label}, one seed")
    ax.scatter(range(len(_TABLE_3)), list(_TABLE_3.values()), marker="*", s=110, color="black", label="Table 3")
    ax.set_xticks(range(len(LAYERS)), [f"{name}\n{layers}" for name, layers in LAYERS.items()])
    ax.set(xlabel="model", ylabel="accuracy on the 890 test images")
    ax.figure.legend(loc="outside upper center", ncols=3, frameon=False)


def run(context: Context) -> Result:
    result, test = Result("Table 3: architectures"), mnist(context.data, filtered=True).test
    lines, gaps, theirs, inside = [], [], {}, []
    for name, paper in _TABLE_3.items():
        models = [model for model, _ in protocols.authors_runs(name, context, _SEEDS)]
        theirs[name], negated, same = score(result, name, models, test, "authors' protocol", (paper, paper))
        inside.append(round(min(theirs[name].values), 4) <= paper <= round(max(theirs[name].values), 4))
        lines.append([name, LAYERS[name], paper, theirs[name], "yes" if inside[-1] else "no", negated, same])
        gaps.append(_differences(result, name, models, test.x))
    result.text(f"{protocols.AUTHORS} Seeds: {len(models)}.")
    result.table(["Model", "Layers", "Paper", "Ours", "Paper inside our range", "Negated", "Same predictions"], lines)
    result.text("f(x) - f(not x) over those test images, in float32. The theorem makes it 0, so any rest is rounding.")
    result.table(["Model", "Mean", "Paper", "Standard deviation", "Paper"], gaps)
    result.text(f"{protocols.SOUND} Its results vary little, so by default only Q1 gets all {_SEEDS} seeds.")
    ours = sound_table(result, context, dict.fromkeys(LAYERS, 5) | {"Q1": _SEEDS})
    _plot(result, theirs, ours)

    lines = []
    for pair in context.pick(_OTHER_PAIRS, _OTHER_PAIRS[:1]):
        data, label = mnist(context.data, 4, pair), f"{pair[0]} v {pair[1]}"
        rows = score(result, "Q1", protocols.sound_runs("Q1", context, 3, data.train), data.test, label)
        lines.append([label, data.test.patterns().ceiling, *rows])
    result.text("Q1 on other digits, by the sound protocol, on all their test images:")
    result.table(["Digits", "Ceiling", "Accuracy", "Negated", "Same predictions"], lines)
    result.summary = (
        f"{sum(inside)} of 5 published accuracies inside our range; Q1's median is {theirs['Q1'].median:.4f} by the "
        f"authors' protocol and {ours['Q1'].median:.4f} by ours"
    )
    return result
