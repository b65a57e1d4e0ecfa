"""Section 4.3 and Figure 4: the features of a negated image are the opposite vector.

A QNN's *features* g(x) are the means of Z on its data qubits, at the end of the circuit.
"""

import torch
from matplotlib.axes import Axes
from sklearn.manifold import TSNE
from torch import Tensor
from torch.nn.functional import cosine_similarity

from pl_negsym.data import Split
from pl_negsym.experiments.negational_symmetry.common.datasets import mnist
from pl_negsym.experiments.negational_symmetry.common.models import as_qnn
from pl_negsym.experiments.negational_symmetry.common.protocols import authors_runs
from pl_negsym.experiments.runner.context import Context
from pl_negsym.experiments.runner.result import Result, figure_legend
from pl_negsym.nn.qnn import QNN

_SUM_OF_NORMS = "sum of norms of g(x) + g(not x)"
_PEARSON = "mean Pearson correlation"
_COSINE = "mean cosine similarity"
_PUBLISHED = {_SUM_OF_NORMS: 1e-6, _PEARSON: -0.5, _COSINE: -1.0}
_DIGIT_OF_LABEL = {1: 3, -1: 6}
_SEEDS = 5


def _features(qnn: QNN, x: Tensor) -> Tensor:
    """The features (images, data qubits) of a QNN that has one circuit."""
    return qnn.features(x)[:, 0]


def similarities(features: Tensor, negated_features: Tensor) -> dict[str, Tensor]:
    """The paper's three measures of how the features (images, features) of images and of their negations compare."""
    centred = features - features.mean(1, keepdim=True)
    negated_centred = negated_features - negated_features.mean(1, keepdim=True)
    return {
        _SUM_OF_NORMS: (features + negated_features).norm(dim=1).sum(),
        _PEARSON: cosine_similarity(centred, negated_centred).mean(),
        _COSINE: cosine_similarity(features, negated_features).mean(),
    }


def _draw_embedding(ax: Axes, qnn: QNN, patterns: Split, image_counts: Tensor, title: str) -> None:
    tsne = TSNE(perplexity=15, random_state=0, method="exact")
    points = tsne.fit_transform(_features(qnn, patterns.x).numpy())
    areas = 12 * image_counts.sqrt()
    for label, digit in _DIGIT_OF_LABEL.items():
        is_digit = (patterns.y == label).numpy()
        ax.scatter(points[is_digit, 0], points[is_digit, 1], s=areas[is_digit], alpha=0.6, label=f"digit {digit}")
    ax.set(title=title, xlabel="t-SNE 1", ylabel="t-SNE 2")


def _plot(result: Result, qnn: QNN, test: Split) -> None:
    # t-SNE cannot place equal points. So each distinct pattern is one point, whose size tells how many images have it.
    labelled_images = torch.cat([test.x, test.y[:, None]], dim=1)
    distinct, image_counts = labelled_images.unique(dim=0, return_counts=True)
    patterns = Split(x=distinct[:, :-1], y=distinct[:, -1])

    caption = "Figure 4: t-SNE of the features; a point's area grows with its images"
    left, right = result.panels("representations", caption, columns=2)
    _draw_embedding(left, qnn, patterns, image_counts, "test set")
    _draw_embedding(right, qnn, patterns.negated(), image_counts, "negated test set")
    figure_legend(left, "outside upper center", columns=2, frame=False)


def run(context: Context) -> Result:
    """Train Q1 by the authors' protocol, and compare the features of the test images and of their negations."""
    result = Result("Section 4.3 and Figure 4: representations")
    test = mnist(context.data, filtered=True).test
    runs = authors_runs("Q1", context, _SEEDS)
    qnns = [as_qnn(trained.model).double().requires_grad_(False) for trained in runs]
    seed_measures = [similarities(_features(qnn, test.x), _features(qnn, 1 - test.x)) for qnn in qnns]
    rows = {}
    for name, published in _PUBLISHED.items():
        rows[name] = result.add("Q1", name, [measures[name] for measures in seed_measures], published)

    result.text(
        "The Z features g of Q1, trained by the authors' protocol, on their 890 test images, in float64. The paper "
        "gives the sum of norms as an upper bound. Opposite vectors have a Pearson correlation of -1."
    )
    result.table(["Measure", "Ours", "Paper"], [[name, row, row.paper] for name, row in rows.items()])
    _plot(result, qnns[0], test)
    result.summary = f"Pearson correlation {rows[_PEARSON]}, cosine similarity {rows[_COSINE]}"
    return result
