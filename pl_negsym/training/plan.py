"""The settings that `fit` takes where the user gives none. A model says what suits it with `training_plan`."""

import math
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from torch import Tensor, nn

from pl_negsym.training.batches import DEFAULT_BATCH_SIZE

Schedule = Callable[[float], float]  # from the share of the run that is done to a factor on the learning rate
StepFactors = Mapping[nn.Parameter, Callable[[float], Tensor]]

_DEFAULT_LR = 1e-2  # for a module without `suggested_lr`
_HIGHEST_CONSTANT_RATE = 0.05  # a higher one that never falls leaves the last steps' noise in the weights
_STEPS_PER_EPOCH = 100  # so that the dozens of epochs that people ask for are enough
_STEPS_WITHOUT_DATA = 500  # there an epoch is a single step, and ten of those would minimise nothing


def cosine(done: float) -> float:
    """A schedule that falls from 1 to 0 along half a cosine, as the share `done` of the run goes from 0 to 1."""
    return (1 + math.cos(math.pi * done)) / 2


class Plan(NamedTuple):
    """How to train a model.

    Attributes:
        epochs: The fewest passes over the data.
        steps: The fewest steps. A small data set gets more epochs to make them up.
        batch_size: Rows in a step.
        scoring_size: Rows in a batch of validation data, if not the usual number.
        rates: The learning rates of those parameters that want their own.
        schedule: The schedule of a run whose length and rates are all the plan's.
        clip: The largest norm of the gradient in such a run.
        step_factors: For some parameters, a function from the share of such a run that is done to a factor on each
            entry's step.
        beta2: The decay rate of Adam's mean of squared gradients.
        calibration_rows: The most rows to calibrate the model on at the end; see `Calibration`. With 0 it is not.
        calibrates_on_training_data: Whether the training data serve for that, where there are no validation data.
    """

    epochs: int = 10
    steps: int = 0
    batch_size: int = DEFAULT_BATCH_SIZE
    scoring_size: int | None = None
    rates: Mapping[nn.Parameter, float] = MappingProxyType({})
    schedule: str | Schedule | None = None
    clip: float | None = None
    step_factors: StepFactors = MappingProxyType({})
    beta2: float = 0.999
    calibration_rows: int = 0
    calibrates_on_training_data: bool = False

    def for_user_settings(self, rows: int, has_schedule: bool) -> "Plan":
        """The plan for a user who sets the epochs, the rate or the optimiser, and perhaps a schedule.

        It drops what assumes the plan's own length and rates. Few rows get smaller batches, and so more steps.
        """
        size_for_enough_steps = max(DEFAULT_BATCH_SIZE, rows // _STEPS_PER_EPOCH)
        batch_size = min(self.batch_size, size_for_enough_steps)
        rates = self.rates
        if not has_schedule:
            rates = {parameter: min(rate, _HIGHEST_CONSTANT_RATE) for parameter, rate in rates.items()}
        return self._replace(batch_size=batch_size, rates=rates, schedule=None, clip=None, step_factors={})

    def for_copy(self, model: nn.Module, model_copy: nn.Module) -> "Plan":
        """The same plan, with its rates moved to the parameters of a copy of the model."""
        rates = {}
        for original, copied in zip(model.parameters(), model_copy.parameters(), strict=True):
            if original in self.rates:
                rates[copied] = self.rates[original]
        return self._replace(rates=rates)

    def epochs_of(self, steps_in_epoch: int) -> int:
        """How many epochs of so many steps it takes to reach both `epochs` and `steps`."""
        return max(self.epochs, math.ceil(self.steps / steps_in_epoch))

    def parameter_groups(self, model: nn.Module) -> list[dict[str, Any]]:
        """The optimiser's groups, one for each rate. Parameters not in `rates` share the least `suggested_lr`."""
        shared_rate = min(getattr(module, "suggested_lr", _DEFAULT_LR) for module in model.modules())
        by_rate: dict[float, list[nn.Parameter]] = {}
        for parameter in model.parameters():
            if parameter.requires_grad:
                rate = self.rates.get(parameter, shared_rate)
                by_rate.setdefault(rate, []).append(parameter)
        return [{"params": parameters, "lr": rate} for rate, parameters in by_rate.items()]


def plan_for(model: nn.Module, rows: int | None) -> Plan:
    """The plan of the outermost part that has one, for so many rows of data. Inner parts add their rates."""
    plans: list[Plan] = []
    for module in model.modules():  # outer modules come first
        if training_plan := getattr(module, "training_plan", None):
            plans.append(training_plan(rows))
    if not plans:
        return Plan(steps=_STEPS_WITHOUT_DATA if rows is None else 0)

    rates: dict[nn.Parameter, float] = {}
    for plan in reversed(plans):  # so that an outer part has the last word
        rates.update(plan.rates)
    outermost = plans[0]._replace(rates=rates)
    if not hasattr(model, "training_plan"):  # a part cannot be calibrated on the whole model's rows
        return outermost._replace(calibration_rows=0)
    return outermost
