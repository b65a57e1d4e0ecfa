"""From 784 inputs to a device: accuracy against the inputs that are kept, with and without the device's noise."""

import copy
from typing import Any

import torch

from pl_negsym.data import Split
from pl_negsym.engines.noise import Noise
from pl_negsym.experiments.negational_symmetry.common import protocols
from pl_negsym.experiments.runner.context import Context
from pl_negsym.experiments.runner.result import Result
from pl_negsym.hardware.executable import import_qiskit
from pl_negsym.nn.qnn import QNN
from pl_negsym.training import Logistic, accuracy, fit

_SHOTS = 1000
_SENT_INPUTS = 48  # chosen on validation images, among 16, 32, 48 and 64
_IDEAL, _NOISY, _TRAINED = "no noise", "the device's noise", "the device's noise, trained against it"


def _tuned(qnn: QNN, noise: Noise | None, train: Split, epochs: int, seed: int) -> QNN:
    """A copy after some more training. Models with and without noise get the same, so only the noise differs."""
    twin = copy.deepcopy(qnn).with_backend(None, noise=noise)
    fit(twin, train, Logistic(10), epochs=epochs, batch_size=128, schedule="cosine", seed=seed, progress=False)
    return twin


def _send(result: Result, qnn: QNN, device: Any, test: Split) -> None:
    """Run a model that has the device's noise on the device itself, and compare."""
    remote = qnn.with_backend(device, shots=_SHOTS)
    usage = remote.cost(test.x)
    with torch.no_grad():
        measured = remote(test.x)
        gap = (measured - qnn(test.x)).square().mean().sqrt()
    rows = [
        result.add(device.name, "accuracy", [accuracy(measured, test.y)]),
        result.add(device.name, "root mean square from the prediction", [gap]),
    ]
    result.text(
        f"The first seed's model of {len(qnn.inputs or ())} inputs, trained against the noise, then ran on "
        f"{device.name} itself, which Qiskit Aer simulates. It took the first {len(test.y)} test images: {usage}."
    )
    result.table(["Device", "Accuracy", "Distance from our prediction (RMS)"], [[device.name, *rows]])
    result.summary = f"accuracy {rows[0]} on {device.name}, within {rows[1]} of the prediction"


def run(context: Context) -> Result:
    context.require_own_device()
    fakes = import_qiskit("qiskit_ibm_runtime.fake_provider")
    device = context.pick(fakes.FakeTorino, fakes.FakeManilaV2)()
    noise = Noise.from_device(device)
    train, test = protocols.mnist(context.data, 28)
    widths = context.pick([384, 192, 96, 64, _SENT_INPUTS, 32, 16, 8], [_SENT_INPUTS, 8])
    few = train.select(torch.arange(context.pick(len(train.y), 512)))
    epochs = context.pick(2, 1)
    briefly: dict[str, Any] = context.pick({}, {"epochs": 5})

    scores: dict[tuple[str, int], list[torch.Tensor]] = {}
    sent = []
    for seed, qnn in enumerate(protocols.sound_runs("Q1", context, 3, train)):
        assert isinstance(qnn, QNN)
        for width in widths:
            qnn = qnn.pruned(width, few, seed=seed, **briefly)
            plain, against = (_tuned(qnn, own, few, epochs, seed) for own in (None, noise))
            models = {_IDEAL: plain, _NOISY: plain.with_backend(None, noise=noise), _TRAINED: against}
            for name, model in models.items():
                with torch.no_grad():
                    outputs = model.with_backend(None, shots=_SHOTS)(test.x)
                scores.setdefault((name, width), []).append(accuracy(outputs, test.y))
            if width == _SENT_INPUTS:
                sent.append(against)
            context.tick()

    result = Result("On a device")
    result.text(
        f"Q1 is trained on 28x28 images of 3 and 6 by the sound protocol, and pruned. It then gets {epochs} more "
        f"epochs, with or without the noise of {device.name}. Accuracy is on all test images, from {_SHOTS:,} shots."
    )
    rows = {key: result.add(key[0], f"accuracy, {key[1]} inputs", values) for key, values in scores.items()}
    names = (_IDEAL, _NOISY, _TRAINED)
    result.table(
        ["Inputs", *map(str.capitalize, names)], [[n, *(rows[name, n] for name in names)] for n in widths[::-1]]
    )
    axes = result.figure("hardware", "Accuracy against the inputs that are kept")
    for name in names:
        axes.plot(widths, [rows[name, width].median for width in widths], marker="o", label=name)
    axes.set(xlabel="inputs kept", ylabel="test accuracy", xscale="log")
    axes.set_xticks(widths, widths)
    axes.minorticks_off()
    axes.legend()
    _send(result, sent[0], device, test.select(torch.arange(context.pick(300, 8))))
    return result
