"""What a training run recorded."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class History(dict[str, list[float]]):
    """One value an epoch under each name: `"loss"`, and with validation `"val_loss"`, `"val_accuracy"`.

    Attributes:
        best_epoch: Index of the epoch whose weights the model holds after validation, else `None`.
    """

    best_epoch: int | None = None

    @property
    def epochs(self) -> int:
        """How many epochs ran."""
        return len(self.get("loss", ()))

    def plot(self, *names: str, ax: "Axes | None" = None) -> "Axes":
        """Draw the named curves (by default, the losses) against the epoch."""
        from matplotlib import pyplot  # half a second that most runs do not need

        ax = ax or pyplot.subplots()[1]
        names = names or tuple(name for name in self if name.endswith("loss"))
        for name in names:
            ax.plot(range(1, self.epochs + 1), self[name], label=name)
        if self.best_epoch is not None:
            ax.axvline(self.best_epoch + 1, color="grey", linestyle=":", label="best epoch")
        ax.set(xlabel="epoch", ylabel=", ".join(dict.fromkeys(name.split("_")[-1] for name in names)))
        ax.legend()
        return ax

    def __repr__(self) -> str:
        shown = -1 if self.best_epoch is None else self.best_epoch
        values = "".join(f", {name}={curve[shown]:.4g}" for name, curve in self.items())
        return f"History(epochs={self.epochs}, best_epoch={self.best_epoch}{values})"
