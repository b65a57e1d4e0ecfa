"""Meta-learning networks with a binary hidden layer: sinusoids without learned features, and a demodulator."""

from functools import partial

import torch
from torch import Tensor, nn

from pl_negsym.bayes import BinaryMLP, BinaryNetwork, MetaLearner
from pl_negsym.data import Tasks
from pl_negsym.data.qpsk import qpsk
from pl_negsym.data.sinusoids import sinusoids
from pl_negsym.experiments.born_machines.common import meta_learners as learners
from pl_negsym.experiments.born_machines.common.classifier_scores import class_scores
from pl_negsym.experiments.born_machines.common.families import BORN, FAMILIES, Family
from pl_negsym.experiments.born_machines.common.meta_learners import Budget, Trained
from pl_negsym.experiments.runner.context import Context
from pl_negsym.experiments.runner.result import Result
from pl_negsym.training import fit

_BUMPS, _HIDDEN = 12, 32
_TASKS_A_STEP = 16
_INNER_STEPS = 5


def _on_bumps(family: Family, scale: float | None = None) -> Trained:
    """Only the angles, two scales, the likelihood's sigma and the step sizes can be learned."""
    layers = nn.Linear(_BUMPS, _HIDDEN, bias=False), nn.Tanh(), nn.Linear(_HIDDEN, 1, bias=False)
    network = BinaryNetwork(nn.Sequential(*layers), scale=scale, learn_scale=True)
    learner = MetaLearner(network, family(network.n_weights), steps=_INNER_STEPS, step_size=0.2, samples=8)
    return Trained(learner, partial(learners.bumps, count=_BUMPS))


def meta_learned(family: Family, budget: Budget) -> Trained:
    return _on_bumps(family).train(budget, budget.steps, _TASKS_A_STEP)


def _scale_weights(learner: MetaLearner, factor: float) -> None:
    assert learner.network.log_gains is not None
    learner.network.log_gains.data += torch.tensor(factor).log()


def _tuned(trained: Trained, budget: Budget) -> Trained:
    """Without an outer loop to fit them, the sizes of the weights and of the steps are searched for."""
    for _ in range(2):
        trained = trained.tuned(budget, learners.scale_steps, [0.5, 0.7, 1.0, 1.4, 2.0])
        trained = trained.tuned(budget, _scale_weights, [0.5, 0.7, 1.0, 1.4, 2.0])
    return trained


def from_scratch(family: Family, budget: Budget) -> Trained:
    return _tuned(_on_bumps(family, scale=0.4), budget)


def joint(family: Family, budget: Budget) -> Trained:
    """One posterior for the pooled tasks, with the KL weight that adapts best afterwards."""
    candidates = []
    for beta in (0.001, 0.01, 0.1):
        trained = _on_bumps(family)
        learners.train_jointly(trained, budget, beta)
        candidates.append(_tuned(trained, budget))
    return budget.best(candidates)


def _sinusoid_table(context: Context, result: Result) -> None:
    count, few = context.pick((1000, 200), (20, 5))
    validation = sinusoids(few, queries=20, seed=learners.VALIDATION_SEED)
    test = sinusoids(count, queries=20, seed=learners.TEST_SEED)
    steps = context.pick(1000, 5)
    ways = {name: partial(meta_learned, family) for name, family in FAMILIES.items()}
    ways["joint learning, then adaptation"] = partial(joint, FAMILIES[BORN])
    ways["each task from scratch"] = partial(from_scratch, FAMILIES[BORN])
    rows = []
    for name, train in ways.items():
        errors = []
        for seed in context.seeds(3):
            torch.manual_seed(seed)
            errors.append(train(Budget(seed, steps, 0, validation)).error(test))
        rows.append(result.add(name, "5-shot MSE", errors))
    result.text(
        f"Sinusoids: {_BUMPS} fixed bumps feed {_HIDDEN} tanh units and an output, with binary weights and no bias. "
        f"A learner that trains gets {steps} steps of {_TASKS_A_STEP} tasks. The error is on {count} unseen tasks."
    )
    result.table(["Learner", "5-shot MSE"], [(row.model, row) for row in rows])
    result.summary = f"5-shot MSE {rows[0]}"


def _nearest_symbol(tasks: Tasks) -> Tensor:
    """The textbook receiver, which knows the channel's form: estimate it from the pilots, and undo it."""
    pilots, received = (torch.view_as_complex(x.contiguous()) for x in (tasks.x_support, tasks.x_query))
    symbols = (1j * (torch.arange(4) + 0.5) * torch.pi / 2).exp()
    fading = (pilots / symbols[tasks.y_support]).mean(1, keepdim=True)
    return ((received / fading)[..., None] - symbols).abs().argmin(-1)


def _demodulator_table(context: Context, result: Result) -> None:
    test = qpsk(context.pick(1000, 20), queries=50, seed=learners.TEST_SEED)
    lines = []
    for name, family in FAMILIES.items():
        scores = []
        for seed in context.seeds(3):
            torch.manual_seed(seed)
            network = BinaryMLP([2, 16, 4], likelihood="categorical")
            learner = MetaLearner(network, family(network.n_weights))
            fit(learner, qpsk(context.pick(8000, 32), seed=seed), epochs=context.pick(None, 1), progress=False)
            scores.append(class_scores(learner(*test[:3]), test.y_query))
        lines.append([name, *(result.add(f"QPSK: {name}", key, [own[key] for own in scores]) for key in scores[0])])
    textbook = (_nearest_symbol(test) == test.y_query).double().mean()
    lines.append(["textbook receiver", result.add("QPSK: textbook receiver", "accuracy", [textbook]), None, None])
    result.text(
        "QPSK through Rayleigh fading at 15 dB, from four pilots: a 2-16-4 network of binary weights, with the default "
        f"settings, on {len(test.y_query)} unseen channels."
    )
    result.table(["Demodulator", *map(str.capitalize, scores[0])], lines)
    result.summary += f"; the demodulator's accuracy {lines[0][1]}, and calibration error {lines[0][3]}"


def run(context: Context) -> Result:
    context.require_own_device()
    result = Result("Meta-learning with a binary hidden layer")
    _sinusoid_table(context, result)
    _demodulator_table(context, result)
    return result
