"""What a training run recorded."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class History(dict[str, list[float]]):
    """The learning curves that `fit` returns: a dict from a curve's name to its value after each epoch.

    `"loss"` is the training loss. Validation data add `"val_loss"`, and a curve such as `"val_accuracy"` for each
    metric.

    Attributes:
        best_epoch: The index of the epoch with the best monitored score, whose weights the model holds at the end.
            It is `None` if no score was monitored.
    """

    best_epoch: int | None = None

    @property
    def epochs(self) -> int:
        """How many epochs ran."""
        return len(self.get("loss", ()))

    def plot(self, *names: str, ax: "Axes | None" = None) -> "Axes":
        """Draw curves against the epoch, and mark the best epoch.

        Args:
            *names: The curves to draw. By default, the losses.
            ax: The matplotlib axes to draw on. By default, those of a new figure.

        Returns:
            The axes.
        """
        from matplotlib import pyplot, ticker  # it takes half a second, which most runs do not need to spend

        if ax is None:
            _, ax = pyplot.subplots()
        if not names:
            names = tuple(name for name in self if name.endswith("loss"))

        epoch_numbers = range(1, self.epochs + 1)
        for name in names:
            ax.plot(epoch_numbers, self[name], label=name)
        if self.best_epoch is not None:
            ax.axvline(self.best_epoch + 1, color="grey", linestyle=":", label="best epoch")

        quantities = [name.split("_")[-1] for name in names]  # "val_loss" is a "loss"
        distinct_quantities = dict.fromkeys(quantities)
        ax.set(xlabel="epoch", ylabel=", ".join(distinct_quantities))
        ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
        ax.legend()
        return ax

    def __repr__(self) -> str:
        shown_epoch = -1 if self.best_epoch is None else self.best_epoch
        fields = [f"epochs={self.epochs}", f"best_epoch={self.best_epoch}"]
        for name, curve in self.items():
            fields.append(f"{name}={curve[shown_epoch]:.4g}")
        return f"History({', '.join(fields)})"
