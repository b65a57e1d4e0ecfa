"""Section 4.3 and Figure 4: the features of a negated image are the opposite vector."""

from typing import Any

import torch
from sklearn.manifold import TSNE
from torch import Tensor
from torch.nn.functional import cosine_similarity

from pl_negsym.data import Split
from pl_negsym.experiments.negational_symmetry.common import protocols
from pl_negsym.experiments.runner.context import Context
from pl_negsym.experiments.runner.result import Result

_PAPER = {"sum of norms of g(x) + g(not x)": 1e-6, "mean Pearson correlation": -0.5, "mean cosine similarity": -1.0}


def similarities(plain: Tensor, negated: Tensor) -> list[Tensor]:
    """The measures in `_PAPER`, for feature vectors (images, features)."""
    centred = [features - features.mean(1, keepdim=True) for features in (plain, negated)]
    return [
        (plain + negated).norm(dim=1).sum(),
        cosine_similarity(centred[0], centred[1]).mean(),
        cosine_similarity(plain, negated).mean(),
    ]


def _plot(result: Result, qnn: Any, test: Split) -> None:
    """t-SNE cannot place equal points, so each pattern is one point, sized by its images."""
    patterns, counts = torch.cat([test.x, test.y[:, None]], 1).unique(dim=0, return_counts=True)
    x, y = patterns[:, :-1], patterns[:, -1]
    axes = result.figure("representations", "Figure 4: t-SNE of the features; a point's area grows with its images", 2)
    for ax, title, rows in zip(axes, ("test set", "negated test set"), (x, 1 - x), strict=True):
        points = TSNE(perplexity=15, random_state=0, method="exact").fit_transform(qnn.features(rows)[:, 0].numpy())
        for label, digit in ((1, 3), (-1, 6)):
            own = (y == label).numpy()
            ax.scatter(*points[own].T, s=12 * counts[own].sqrt(), alpha=0.6, label=f"digit {digit}")
        ax.set(title=title, xlabel="t-SNE 1", ylabel="t-SNE 2")
    axes[0].figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)


def run(context: Context) -> Result:
    result, test = (
        Result("Section 4.3 and Figure 4: representations"),
        protocols.mnist(context.data, filtered=True).test,
    )
    qnns: list[Any] = [qnn.double().requires_grad_(False) for qnn, _ in protocols.authors_runs("Q1", context, 5)]
    found = [similarities(qnn.features(test.x)[:, 0], qnn.features(1 - test.x)[:, 0]) for qnn in qnns]
    rows = [result.add("Q1", name, (own[k] for own in found), _PAPER[name]) for k, name in enumerate(_PAPER)]
    result.text(
        "The Z features g of Q1, trained by the authors' protocol, on their 890 test images, in float64. The paper "
        "gives the sum of norms as an upper bound. Opposite vectors have a Pearson correlation of -1."
    )
    result.table(["Measure", "Ours", "Paper"], [[row.metric, row, row.paper] for row in rows])
    _plot(result, qnns[0], test)
    result.summary = f"Pearson correlation {rows[1]}, cosine similarity {rows[2]}"
    return result
