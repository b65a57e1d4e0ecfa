"""Figure 3: test images, their bits and their negations. Also how many images the paper's filter keeps."""

from torch import Tensor

from pl_negsym.data import Split, grey_samples
from pl_negsym.data.mnist import pixels
from pl_negsym.experiments.negational_symmetry.common.datasets import FULL_SIDE, PAPER_SIDE, mnist
from pl_negsym.experiments.runner.context import Context
from pl_negsym.experiments.runner.result import Line, Result

_SHOWN_IMAGES = 8
_PUBLISHED_COUNTS = {"train": 3649, "test": 890}  # of the images that the filter keeps


def _image_strips() -> dict[str, Tensor]:
    """The images (images, side, side) in [0, 1] of each row of the figure, by its label."""
    grey_rows = grey_samples().x[:_SHOWN_IMAGES]
    grey_bytes = (grey_rows * 255).round().reshape(-1, FULL_SIDE, FULL_SIDE)
    strips = {
        "original": grey_bytes / 255,
        "bits": pixels(grey_bytes, FULL_SIDE).reshape(-1, FULL_SIDE, FULL_SIDE),
        "4x4 bits": pixels(grey_bytes, PAPER_SIDE).reshape(-1, PAPER_SIDE, PAPER_SIDE),
    }
    negated_strips = {f"{label},\nnegated": 1 - images for label, images in strips.items()}
    return strips | negated_strips


def _plot(result: Result) -> None:
    strips = _image_strips()
    grid = result.grid("images", "Test images and their negations", len(strips), _SHOWN_IMAGES, height=5.4)
    for panels, (label, images) in zip(grid, strips.items(), strict=True):
        for ax, image in zip(panels, images, strict=True):
            ax.imshow(image, cmap="gray", vmin=0, vmax=1)
            ax.set(xticks=[], yticks=[])
        panels[0].set_ylabel(label, rotation=0, ha="right", va="center")


def _filter_line(result: Result, split_name: str, unfiltered: Split, filtered: Split) -> Line:
    """Count a split's patterns before the paper's filter, and record how many images it keeps."""
    before = unfiltered.patterns()
    published = _PUBLISHED_COUNTS[split_name]
    kept = result.add("MNIST 3 v 6", f"{split_name} images after filtering", [len(filtered.y)], published)
    return [split_name, before.rows, before.distinct, before.contradictory, before.ceiling, kept, published]


def run(context: Context) -> Result:
    """Show the images at each step of the paper's preprocessing, and count them."""
    result = Result("Figure 3: the images")
    _plot(result)

    unfiltered = mnist(context.data)
    filtered = mnist(context.data, filtered=True)
    lines = [
        _filter_line(result, "train", unfiltered.train, filtered.train),
        _filter_line(result, "test", unfiltered.test, filtered.test),
    ]
    result.text("At 4x4 many images share a pattern. The paper drops those whose pattern has both labels.")
    result.table(["Split", "Images", "Patterns", "Contradictory", "Ceiling", "Images kept", "Paper"], lines)
    result.summary = f"the paper's filter keeps {len(filtered.train.y)} training and {len(filtered.test.y)} test images"
    return result
