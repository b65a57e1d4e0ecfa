"""The settings that `fit` takes where the user gives none. A model says what suits it with `training_plan`."""

import math
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from torch import Tensor, nn

StepFactors = Mapping[nn.Parameter, Callable[[float], Tensor]]

_USUAL_LR = 1e-2
_HIGHEST_CONSTANT_RATE = 0.05  # a higher one that never falls leaves the last steps' noise in the weights
_SMALL_BATCH = 32
_STEPS_AN_EPOCH = 100  # so that the dozens of epochs that people ask for are enough
_STEPS_WITHOUT_DATA = 500  # there an epoch is a single step, and ten of those would minimise nothing


def cosine(done: float) -> float:
    """A schedule from 1 down to 0."""
    return (1 + math.cos(math.pi * done)) / 2


class Plan(NamedTuple):
    """How to train a model.

    Attributes:
        epochs: The fewest passes over the data.
        steps: The fewest steps. A small data set gets more epochs to make them up.
        batch_size: Rows in a step.
        scoring_size: Rows to score at once, if not as many as for any objective.
        rates: The learning rates of those parameters that want their own.
        schedule: The schedule of a run whose length and rates are all the plan's.
        clip: The largest norm of the gradient in such a run.
        step_factors: For some parameters, a function from the share of such a run that is done to a factor on each
            entry's step.
        beta2: Adam's memory of squared gradients.
        calibration_rows: The most rows to calibrate the model on at the end; see `Calibration`. With 0 it is not.
        calibrates_on_training_data: Whether those serve, where there are no validation data.
    """

    epochs: int = 10
    steps: int = 0
    batch_size: int = _SMALL_BATCH
    scoring_size: int | None = None
    rates: Mapping[nn.Parameter, float] = MappingProxyType({})
    schedule: str | Callable[[float], float] | None = None
    clip: float | None = None
    step_factors: StepFactors = MappingProxyType({})
    beta2: float = 0.999
    calibration_rows: int = 0
    calibrates_on_training_data: bool = False

    def for_own_settings(self, rows: int, has_schedule: bool) -> "Plan":
        """Without what assumes the plan's length and rates. Few rows get smaller batches, and so more steps."""
        batch_size = min(self.batch_size, max(_SMALL_BATCH, rows // _STEPS_AN_EPOCH))
        rates = self.rates
        if not has_schedule:
            rates = {parameter: min(rate, _HIGHEST_CONSTANT_RATE) for parameter, rate in rates.items()}
        return self._replace(batch_size=batch_size, rates=rates, schedule=None, clip=None, step_factors={})

    def for_copy(self, model: nn.Module, twin: nn.Module) -> "Plan":
        """The same rates, for the parameters of a copy of the model."""
        pairs = zip(model.parameters(), twin.parameters(), strict=True)
        return self._replace(rates={copied: self.rates[own] for own, copied in pairs if own in self.rates})

    def epochs_of(self, steps_in_epoch: int) -> int:
        return max(self.epochs, math.ceil(self.steps / steps_in_epoch))

    def parameter_groups(self, model: nn.Module) -> list[dict[str, Any]]:
        """The parameters that are trained, by rate. Those without their own share the least `suggested_lr`."""
        shared = min(getattr(module, "suggested_lr", _USUAL_LR) for module in model.modules())
        groups: dict[float, list[nn.Parameter]] = {}
        for parameter in model.parameters():
            if parameter.requires_grad:
                groups.setdefault(self.rates.get(parameter, shared), []).append(parameter)
        return [{"params": parameters, "lr": rate} for rate, parameters in groups.items()]


def plan_for(model: nn.Module, rows: int | None) -> Plan:
    """The plan of the outermost part that has one, for so many rows of data. Inner parts add their rates."""
    plans = [module.training_plan(rows) for module in model.modules() if hasattr(module, "training_plan")]  # type: ignore[operator]
    if not plans:
        return Plan(steps=_STEPS_WITHOUT_DATA if rows is None else 0)
    rates = {parameter: rate for plan in reversed(plans) for parameter, rate in plan.rates.items()}
    is_own = hasattr(model, "training_plan")  # a part cannot be calibrated on the whole model's rows
    return plans[0]._replace(rates=rates, calibration_rows=plans[0].calibration_rows if is_own else 0)
