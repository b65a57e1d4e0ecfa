"""From 784 inputs to a device: accuracy against the inputs that are kept, with and without the device's noise."""

import copy
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from pl_negsym.data import Split
from pl_negsym.engines.noise import Noise
from pl_negsym.experiments.negational_symmetry.common.datasets import FULL_SIDE, mnist
from pl_negsym.experiments.negational_symmetry.common.models import as_qnn
from pl_negsym.experiments.negational_symmetry.common.protocols import sound_runs
from pl_negsym.experiments.runner.context import Context
from pl_negsym.experiments.runner.result import Line, Result, Row
from pl_negsym.hardware.executable import import_qiskit
from pl_negsym.nn.qnn import QNN
from pl_negsym.training import Logistic, accuracy, fit

if TYPE_CHECKING:
    from qiskit.providers import BackendV2

_SEEDS = 3
_SHOTS = 1000
_SENT_INPUTS = 48  # of the model that goes to the device; chosen on validation images, among 16, 32, 48 and 64
_SENT_IMAGES = 300
_WIDTHS = [384, 192, 96, 64, _SENT_INPUTS, 32, 16, 8]  # each model is pruned from the one before it

# The training that follows pruning.
_TUNING_EPOCHS = 2
_TUNING_BATCH = 128
_TUNING_LOSS = Logistic(scale=10)

# The conditions under which each pruned model is tested.
_NOISELESS = "no noise"
_NOISY = "the device's noise"
_TRAINED_AGAINST_NOISE = "the device's noise, trained against it"
_CONDITIONS = (_NOISELESS, _NOISY, _TRAINED_AGAINST_NOISE)


def _first_rows(split: Split, count: int) -> Split:
    return split.select(torch.arange(count))


def _pruned(context: Context, qnn: QNN, width: int, train: Split, seed: int) -> QNN:
    if context.quick:
        return qnn.pruned(width, train, seed=seed, epochs=5)
    return qnn.pruned(width, train, seed=seed)


def _model_for_each_condition(qnn: QNN, noise: Noise, train: Split, epochs: int, seed: int) -> dict[str, QNN]:
    """Train two copies some more, one with the noise and one without. Nothing else differs between them."""

    def tuned_copy(training_noise: Noise | None) -> QNN:
        tuned = copy.deepcopy(qnn).with_backend(None, noise=training_noise)
        fit(
            tuned,
            train,
            _TUNING_LOSS,
            epochs=epochs,
            batch_size=_TUNING_BATCH,
            schedule="cosine",
            seed=seed,
            progress=False,
        )
        return tuned

    noiseless = tuned_copy(None)
    trained_against_noise = tuned_copy(noise)
    return {
        _NOISELESS: noiseless,
        _NOISY: noiseless.with_backend(None, noise=noise),
        _TRAINED_AGAINST_NOISE: trained_against_noise,
    }


@torch.no_grad()
def _accuracy_from_shots(qnn: QNN, test: Split) -> Tensor:
    sampled = qnn.with_backend(None, shots=_SHOTS)
    return accuracy(sampled(test.x), test.y)


def _report_widths(result: Result, accuracies: dict[tuple[str, int], list[Tensor]], widths: Sequence[int]) -> None:
    """Add the rows, the table and the figure of the accuracies under each condition and at each width."""
    rows: dict[tuple[str, int], Row] = {}
    for (condition, width), values in accuracies.items():
        rows[condition, width] = result.add(condition, f"accuracy, {width} inputs", values)

    lines: list[Line] = []
    for width in reversed(widths):
        cells = [rows[condition, width] for condition in _CONDITIONS]
        lines.append([width, *cells])
    result.table(["Inputs", *map(str.capitalize, _CONDITIONS)], lines)

    ax = result.figure("hardware", "Accuracy against the inputs that are kept")
    for condition in _CONDITIONS:
        medians = [rows[condition, width].median for width in widths]
        ax.plot(widths, medians, marker="o", label=condition)
    ax.set(xlabel="inputs kept", ylabel="test accuracy", xscale="log")
    ax.set_xticks(widths, map(str, widths))
    ax.minorticks_off()
    ax.legend()


def _run_on_device(result: Result, qnn: QNN, device: "BackendV2", test: Split) -> None:
    """Send a QNN to the device, and compare the answers with what our simulation of the device's noise predicts."""
    on_device = qnn.with_backend(device, shots=_SHOTS)
    usage = on_device.cost(test.x)
    with torch.no_grad():
        measured = on_device(test.x)
        predicted = qnn(test.x)
    root_mean_square = (measured - predicted).square().mean().sqrt()
    device_accuracy = result.add(device.name, "accuracy", [accuracy(measured, test.y)])
    distance = result.add(device.name, "root mean square from the prediction", [root_mean_square])
    result.text(
        f"The first seed's model of {_SENT_INPUTS} inputs, trained against the noise, then ran on "
        f"{device.name} itself, which Qiskit Aer simulates. It took the first {len(test.y)} test images: {usage}."
    )
    header = ["Device", "Accuracy", "Distance from our prediction (RMS)"]
    result.table(header, [[device.name, device_accuracy, distance]])
    result.summary = f"accuracy {device_accuracy} on {device.name}, within {distance} of the prediction"


def run(context: Context) -> Result:
    """Prune Q1 step by step, test it under a device's simulated noise, and send one model to a fake IBM device."""
    context.require_own_device()
    fake_devices = import_qiskit("qiskit_ibm_runtime.fake_provider")
    device_class = context.pick(fake_devices.FakeTorino, quick=fake_devices.FakeManilaV2)
    device = device_class()
    noise = Noise.from_device(device)
    train, test = mnist(context.data, FULL_SIDE)
    widths = context.pick(_WIDTHS, quick=[_SENT_INPUTS, 8])
    retraining_set = _first_rows(train, context.pick(len(train.y), quick=512))
    epochs = context.pick(_TUNING_EPOCHS, quick=1)

    accuracies: dict[tuple[str, int], list[Tensor]] = defaultdict(list)
    ready_to_send = []  # a model for each seed
    for seed, full_width_model in enumerate(sound_runs("Q1", context, _SEEDS, train)):
        qnn = as_qnn(full_width_model)
        for width in widths:
            qnn = _pruned(context, qnn, width, retraining_set, seed)
            models = _model_for_each_condition(qnn, noise, retraining_set, epochs, seed)
            for condition, model in models.items():
                accuracies[condition, width].append(_accuracy_from_shots(model, test))
            if width == _SENT_INPUTS:
                ready_to_send.append(models[_TRAINED_AGAINST_NOISE])
            context.tick()

    result = Result("On a device")
    result.text(
        f"Q1 is trained on 28x28 images of 3 and 6 by the sound protocol, and pruned. It then gets {epochs} more "
        f"epochs, with or without the noise of {device.name}. Accuracy is on all test images, from {_SHOTS:,} shots."
    )
    _report_widths(result, accuracies, widths)
    sent_images = _first_rows(test, context.pick(_SENT_IMAGES, quick=8))
    _run_on_device(result, ready_to_send[0], device, sent_images)
    return result
