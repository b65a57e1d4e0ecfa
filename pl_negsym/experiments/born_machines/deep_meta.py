"""Meta-learning networks with a binary hidden layer: sinusoids without learned features, and a demodulator."""

from functools import partial

import torch
from torch import Tensor, nn

from pl_negsym.bayes import BinaryMLP, BinaryNetwork, MetaLearner
from pl_negsym.data import Tasks
from pl_negsym.data.qpsk import SYMBOLS, qpsk, symbol_points
from pl_negsym.data.sinusoids import sinusoids
from pl_negsym.experiments.born_machines.common.bump_learners import bumps
from pl_negsym.experiments.born_machines.common.classifier_scores import class_scores
from pl_negsym.experiments.born_machines.common.families import BORN, FAMILIES, Family
from pl_negsym.experiments.born_machines.common.meta_training import (
    SCORED_QUERIES,
    TASKS_PER_STEP,
    TEST_SEED,
    VALIDATION_SEED,
    Budget,
    Learner,
    Recipe,
    best_on_validation,
    scale_steps,
    train_jointly,
)
from pl_negsym.experiments.runner.context import Context
from pl_negsym.experiments.runner.result import Line, Result, Row
from pl_negsym.training import fit

_SEEDS = 3
_BUMPS = 12
_HIDDEN = 32
_INNER_STEPS = 5
_TUNING_ROUNDS = 2
_TUNING_FACTORS = [0.5, 0.7, 1.0, 1.4, 2.0]


def _untrained(family: Family, weight_size: float | None = None) -> Learner[MetaLearner]:
    """Two binary layers on fixed bumps.

    Only the posterior's weights, the two layers' scales, the likelihood's sigma and the step sizes can be learned.
    """
    module = nn.Sequential(nn.Linear(_BUMPS, _HIDDEN, bias=False), nn.Tanh(), nn.Linear(_HIDDEN, 1, bias=False))
    network = BinaryNetwork(module, scale=weight_size, learn_scale=True)
    model = MetaLearner(network, family(network.n_weights), steps=_INNER_STEPS, step_size=0.2, samples=8)
    return Learner(model, encode=partial(bumps, count=_BUMPS))


def _scale_weights(model: MetaLearner, factor: float) -> None:
    assert model.network.log_gains is not None
    model.network.log_gains.data += torch.tensor(factor).log()


def _tune_adaptation(learner: Learner[MetaLearner], budget: Budget) -> Learner[MetaLearner]:
    """Without an outer loop to fit them, search in turn for the size of the steps and that of the weights."""
    for _ in range(_TUNING_ROUNDS):
        learner = learner.tuned(budget, scale_steps, _TUNING_FACTORS)
        learner = learner.tuned(budget, _scale_weights, _TUNING_FACTORS)
    return learner


def _meta_learned(family: Family, budget: Budget) -> Learner[MetaLearner]:
    return _untrained(family).meta_train(budget)


def _from_scratch(family: Family, budget: Budget) -> Learner[MetaLearner]:
    return _tune_adaptation(_untrained(family, weight_size=0.4), budget)


def _joint(family: Family, budget: Budget) -> Learner[MetaLearner]:
    """Fit one posterior to the pooled tasks, with the KL weight that adapts best afterwards."""
    candidates = []
    for beta in (0.001, 0.01, 0.1):
        learner = _untrained(family)
        train_jointly(learner, budget, beta)
        candidates.append(_tune_adaptation(learner, budget))
    return best_on_validation(candidates, budget)


def _sinusoid_recipes() -> dict[str, Recipe]:
    recipes: dict[str, Recipe] = {name: partial(_meta_learned, family) for name, family in FAMILIES.items()}
    recipes["joint learning, then adaptation"] = partial(_joint, FAMILIES[BORN])
    recipes["each task from scratch"] = partial(_from_scratch, FAMILIES[BORN])
    return recipes


def _sinusoid_table(result: Result, context: Context) -> Row:
    """Add each learner's error on the sinusoids. Returns the Born machine's."""
    n_test_tasks = context.pick(1000, quick=20)
    n_validation_tasks = context.pick(200, quick=5)
    validation = sinusoids(n_validation_tasks, queries=SCORED_QUERIES, seed=VALIDATION_SEED)
    test = sinusoids(n_test_tasks, queries=SCORED_QUERIES, seed=TEST_SEED)
    steps = context.pick(1000, quick=5)
    rows = {}
    for name, recipe in _sinusoid_recipes().items():
        errors = []
        for seed in context.seeds(_SEEDS):
            torch.manual_seed(seed)
            learner = recipe(Budget(seed=seed, steps=steps, validation=validation))
            errors.append(learner.error(test))
        rows[name] = result.add(name, "5-shot MSE", errors)
    result.text(
        f"Sinusoids: {_BUMPS} fixed bumps feed {_HIDDEN} tanh units and an output, with binary weights and no bias. "
        f"A learner that trains gets {steps} steps of {TASKS_PER_STEP} tasks. The error is on {n_test_tasks} unseen "
        "tasks."
    )
    result.table(["Learner", "5-shot MSE"], rows.items())
    return rows[BORN]


def textbook_receiver(tasks: Tasks) -> Tensor:
    """Demodulate each query as one who knows the channel's form: estimate the fading from the pilots, and undo it.

    Returns:
        The nearest symbol (tasks, queries).
    """
    pilots = torch.view_as_complex(tasks.x_support.contiguous())
    received = torch.view_as_complex(tasks.x_query.contiguous())
    constellation = symbol_points(torch.arange(SYMBOLS))
    fading = (pilots / constellation[tasks.y_support]).mean(1, keepdim=True)
    equalised = received / fading
    distances = (equalised[..., None] - constellation).abs()
    return distances.argmin(-1)


def _demodulator_scores(context: Context, family: Family, seed: int, test: Tasks) -> dict[str, Tensor]:
    """Meta-train a demodulator with the default settings, and score it."""
    torch.manual_seed(seed)
    network = BinaryMLP([2, 16, SYMBOLS], likelihood="categorical")
    model = MetaLearner(network, family(network.n_weights))
    tasks = qpsk(context.pick(8000, quick=32), seed=seed)
    fit(model, tasks, epochs=context.pick(None, quick=1), progress=False)
    probabilities = model(test.x_support, test.y_support, test.x_query)
    return class_scores(probabilities, test.y_query)


def _demodulator_table(result: Result, context: Context) -> dict[str, Row]:
    """Add each demodulator's scores. Returns the Born machine's, by metric."""
    test = qpsk(context.pick(1000, quick=20), queries=50, seed=TEST_SEED)
    rows = {}
    lines: list[Line] = []
    for name, family in FAMILIES.items():
        seed_scores = [_demodulator_scores(context, family, seed, test) for seed in context.seeds(_SEEDS)]
        rows[name] = result.add_scores(f"QPSK: {name}", seed_scores)
        lines.append([name, *rows[name].values()])

    is_right = textbook_receiver(test) == test.y_query
    textbook_accuracy = result.add("QPSK: textbook receiver", "accuracy", [is_right.double().mean()])
    lines.append(["textbook receiver", textbook_accuracy, None, None])  # it gives no probabilities to score
    result.text(
        "QPSK through Rayleigh fading at 15 dB, from four pilots: a 2-16-4 network of binary weights, with the default "
        f"settings, on {len(test.y_query)} unseen channels."
    )
    metrics = list(rows[BORN])
    result.table(["Demodulator", *map(str.capitalize, metrics)], lines)
    return rows[BORN]


def run(context: Context) -> Result:
    """Compare the families of posterior on both kinds of task."""
    context.require_own_device()
    result = Result("Meta-learning with a binary hidden layer")
    sinusoid_error = _sinusoid_table(result, context)
    demodulator = _demodulator_table(result, context)
    result.summary = (
        f"5-shot MSE {sinusoid_error}; the demodulator's accuracy {demodulator['accuracy']}, "
        f"and calibration error {demodulator['calibration error']}"
    )
    return result
