"""Figure 3: test images, their bits and their negations."""

from pl_negsym.data import grey_samples
from pl_negsym.data.mnist import pixels
from pl_negsym.experiments.negational_symmetry.common.protocols import mnist
from pl_negsym.experiments.runner.context import Context
from pl_negsym.experiments.runner.result import Result

_SHOWN = 8
_PAPER_COUNTS = {"train": 3649, "test": 890}


def run(context: Context) -> Result:
    result = Result("Figure 3: the images")
    grey = (grey_samples().x[:_SHOWN] * 255).round().reshape(-1, 28, 28)
    full, small = pixels(grey, 28).reshape(-1, 28, 28), pixels(grey, 4).reshape(-1, 4, 4)
    strips = {"original": grey / 255, "bits": full, "4x4 bits": small}
    strips |= {f"{name},\nnegated": 1 - images for name, images in strips.items()}
    axes = result.figure("images", "Test images and their negations", _SHOWN, len(strips), height=5.4)
    for line, (name, images) in zip(axes, strips.items(), strict=True):
        for ax, image in zip(line, images, strict=True):
            ax.imshow(image, cmap="gray", vmin=0, vmax=1)
            ax.set(xticks=[], yticks=[])
        line[0].set_ylabel(name, rotation=0, ha="right", va="center")
    lines = []
    for name, paper in _PAPER_COUNTS.items():
        every, kept = (getattr(mnist(context.data, filtered=flag), name).patterns() for flag in (False, True))
        count = result.add("MNIST 3 v 6", f"{name} images after filtering", [kept.rows], paper)
        lines.append([name, every.rows, every.distinct, every.contradictory, every.ceiling, count, paper])
    result.text("At 4x4 many images share a pattern. The paper drops those whose pattern has both labels.")
    result.table(["Split", "Images", "Patterns", "Contradictory", "Ceiling", "Images kept", "Paper"], lines)
    result.summary = f"the paper's filter keeps {lines[0][5]} training and {lines[1][5]} test images"
    return result
