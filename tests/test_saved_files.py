"""Files that a release wrote must open in every later one, and give the outputs that were recorded with them.

`python -m tests.test_saved_files` adds the files of the present format that are missing. It rewrites none.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from qiskit_ibm_runtime.fake_provider import FakeManilaV2
from torch import nn

from pl_negsym import QNN, BornMachine, MetaLearner, Noise, QNNClassifier, QNNRegressor, fit, load, save, saving
from pl_negsym.bayes import BayesianNetwork, BinaryMLP, BinaryNetwork, FreeEnergy
from pl_negsym.nn.baselines import baseline
from pl_negsym.nn.discriminator import Discriminator
from pl_negsym.nn.ensemble import Ensemble
from pl_negsym.nn.markov import MarkovChain

FOLDER = Path(__file__).parent / "saved"
X = torch.tensor([[0.0, 1, 1, 0], [1, 1, 0, 1], [0, 0, 0, 1]])
Y = torch.tensor([[0.5], [-1.0], [2.0]])


TABLE = [["abc"[row % 3], row % 2, None if row == 4 else row, 2.0**row] for row in range(20)]


def call(model):
    return model(X)


def own_module():
    return nn.Sequential(nn.Linear(4, 2), nn.Sigmoid(), QNN(2))


# For each kind, how to make a model, and what to record of it.
KINDS = {
    "QNN": (lambda: QNN(4, 2, "ZZ-XX-ZZ", readout="Y", bias=True, noise=Noise(amplitude_damping=0.1)), call),
    "Calibration": (lambda: QNN(4, inputs=[3, 0, 1], noise=Noise.from_device(FakeManilaV2())), call),
    "Ensemble": (lambda: Ensemble(4, 3, 2), call),
    "QNNClassifier": (
        lambda: QNNClassifier(2, epochs=2, random_state=0).fit(X * Y, ["a", "b", "a"]),
        lambda model: torch.tensor(model.predict_proba(X)[:, model.classes_ == "b"]),
    ),
    "QNNRegressor": (
        lambda: QNNRegressor(2, epochs=2, random_state=0).fit(TABLE, np.arange(40.0).reshape(20, 2)),
        lambda model: torch.tensor(model.predict([*TABLE[:3], ["new", None, 5, 1e6]])),
    ),
    "BornMachine": (lambda: BornMachine(4, 2, rotations=("RX", "RY"), entangler="CZ", noise=Noise(readout=0.1)), call),
    "MarkovChain": (lambda: MarkovChain(4), lambda model: model.log_prob(X)),
    "BinaryMLP": (lambda: BinaryMLP([4, 4, 1], [-1], activation="tanh", scale=0.3), lambda model: model(X, X)),
    "PackedNetwork": (lambda: BayesianNetwork(BinaryMLP([4, 3, 1])).pack(torch.arange(15) % 3 == 0), call),
    "Discriminator": (lambda: Discriminator(4, 2), call),
    "FreeEnergy": (
        lambda: FreeEnergy(BornMachine(4), beta=0.5, prior=BornMachine(4, 0)),
        lambda model: model(torch.arange(16.0)),
    ),
    "BayesianNetwork": (lambda: BayesianNetwork(BinaryMLP([4, 1]), n_examples=9), lambda model: model.objective(X, Y)),
    "MetaLearner": (lambda: MetaLearner(BinaryMLP([4, 3, 1], [-1]), steps=2), lambda model: model.adapt(X, Y)(X)),
    "Dense": (lambda: baseline("D1", 4), call),
    "ChannelCNN": (lambda: baseline("C1", 4), call),
    "ImageCNN": (lambda: baseline("CNN", 4), call),
    "state_dict": (own_module, call),
}


def resume(checkpoint, epochs):
    qnn = QNN(4)
    fit(qnn, (X, Y > 0), epochs=epochs, batch_size=None, lr=0.1, seed=0, progress=False, checkpoint=checkpoint)
    return qnn(X)


def assert_as_recorded(values, file):
    expected = json.loads(file.with_suffix(".json").read_text())
    assert values.flatten().tolist() == pytest.approx(expected, abs=1e-4)


def test_version_1_had_its_noise_after_each_layer(tmp_path):
    assert load(FOLDER / "v1" / "QNN.safetensors").noise.per == "layer"
    shutil.copy(FOLDER / "v1" / "run.ckpt", tmp_path)
    noisy = QNN(4, noise=Noise(dephasing=0.1))
    with pytest.raises(ValueError, match="'per': 'layer'"):
        fit(noisy, (X, Y > 0), epochs=4, batch_size=None, lr=0.1, seed=0, checkpoint=tmp_path / "run.ckpt")


def test_every_kind_has_a_file():
    present = {file.stem for file in (FOLDER / f"v{saving.VERSION}").glob("*.safetensors")}
    assert present == set(saving.KINDS) - {"Noise"} | {"state_dict"}


@pytest.mark.parametrize("file", sorted(FOLDER.glob("*/*.safetensors")), ids=lambda f: f"{f.parent.name}-{f.stem}")
def test_a_saved_model_opens_and_saves_again(file, tmp_path):
    for path in (file, tmp_path / "again"):
        model = load(path, own_module() if file.stem == "state_dict" else None)
        assert_as_recorded(KINDS[file.stem][1](model), file)
        save(model, tmp_path / "again")


@pytest.mark.parametrize("file", sorted(FOLDER.glob("*/*.ckpt")), ids=lambda file: file.parent.name)
def test_a_checkpoint_resumes(file, tmp_path):
    assert_as_recorded(resume(shutil.copy(file, tmp_path), 4), file)


def wide_own_network():
    module = nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 1))
    return BayesianNetwork(BinaryNetwork(module, ["0", "2"]), n_examples=3)


def score_of_fixed_bits(model):
    bits = torch.arange(50).view(2, 25) % 3 == 0
    return torch.cat([model.log_prob(bits), model.network(bits, X).flatten()])


@pytest.mark.parametrize(
    ("file", "build", "probe"),
    [
        ("v1/BinaryMLP", *KINDS["BinaryMLP"]),
        ("v1/BayesianNetwork", *KINDS["BayesianNetwork"]),
        ("v1/MetaLearner", *KINDS["MetaLearner"]),
        ("v1/own/network", wide_own_network, score_of_fixed_bits),
    ],
)
def test_the_code_that_made_a_version_1_model_still_loads_it(file, build, probe):
    """That code now makes models with blocks, biases and learned scales."""
    assert_as_recorded(probe(load(FOLDER / f"{file}.safetensors", build())), FOLDER / file)


def test_a_version_1_file_that_does_not_fit_changes_nothing():
    model = wide_own_network()
    with pytest.raises(ValueError, match="does not fit"):
        load(FOLDER / "v1/BayesianNetwork.safetensors", model)
    assert (model.born.block, model.network.learns_scale) == (4, True)


def test_a_version_1_run_goes_on_with_the_settings_that_it_began_with(tmp_path):
    checkpoint = shutil.copy(FOLDER / "v1/own/network.ckpt", tmp_path)

    def resumed(model, epochs):
        fit(model, (X, Y), epochs=epochs, seed=0, progress=False, checkpoint=checkpoint)
        return model.objective(X, Y)

    with pytest.raises(ValueError, match="another model"):
        resumed(BayesianNetwork(BinaryMLP([4, 1]), n_examples=3), 3)
    for epochs in (3, 5):
        value = resumed(BayesianNetwork(BinaryMLP([4, 1], affine=False), n_examples=3), epochs)
    assert_as_recorded(value, FOLDER / "v1/own/run")


def _record(file, values):
    file.with_suffix(".json").write_text(json.dumps(values.flatten().tolist()) + "\n")


def _add_model_file(file, build, probe):
    torch.manual_seed(0)
    model = build()
    if isinstance(model, nn.Module):
        for parameter in model.parameters():  # so that none is still at its first value
            parameter.data += 0.3 * torch.randn_like(parameter)
    save(model, file)
    _record(file, probe(model))


def _add_checkpoint(file):
    """Write a checkpoint after two epochs, and record what an unbroken run gives after four."""
    torch.manual_seed(0)
    resume(file, epochs=2)
    torch.manual_seed(0)
    _record(file, resume(None, epochs=4))


if __name__ == "__main__":
    folder = FOLDER / f"v{saving.VERSION}"
    for kind, (build, probe) in KINDS.items():
        file = folder / f"{kind}.safetensors"
        if not file.exists():
            _add_model_file(file, build, probe)
    if not (folder / "run.ckpt").exists():
        _add_checkpoint(folder / "run.ckpt")
