import errno
import json
import os
import pickle
import socket
from pathlib import Path

import pennylane as qp
import pytest
import safetensors.torch
import torch
from torch import nn

from pl_negsym import QNN, BornMachine, Noise, load, save
from pl_negsym.bayes import BinaryMLP, BinaryNetwork
from pl_negsym.nn.baselines import NAMES, baseline
from pl_negsym.nn.ensemble import Ensemble


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def write_header_alone(path, header):
    safetensors.torch.save_file({}, path, {"pl_negsym": json.dumps(header)})


def test_a_qnn_comes_back_whole_without_its_backend(path):
    noise = Noise(dephasing=0.1, readout=0.02)
    qnn = QNN(3, 2, "ZZ-XX-ZZ", readout="Y", bias=True, backend="default.mixed", noise=noise, dtype=torch.float64)
    save(qnn, path)
    state = torch.get_rng_state()
    x = torch.ones(2, 3)
    loaded = load(path)
    assert torch.equal(torch.get_rng_state(), state)
    assert (loaded.backend.name, loaded.noise, loaded.weights.requires_grad) == ("negsym.qubit", noise, True)
    torch.testing.assert_close(loaded(x), qnn(x))
    assert load(path, backend="default.mixed").backend.name == "default.mixed"


@pytest.mark.parametrize("name", NAMES)
def test_baselines(path, name):
    model = baseline(name)
    x = torch.rand(2, 16) > 0.5
    save(model, path)
    assert torch.equal(load(path)(x), model(x))


def test_a_users_module_is_saved_as_its_state_dict(path):
    def build():
        tied = nn.Linear(3, 3)
        return nn.Sequential(tied, tied, nn.Sigmoid(), QNN(3))

    model = build()
    save(model, path)
    torch.testing.assert_close(load(path), dict(model.state_dict()))
    torch.testing.assert_close(load(path, build()).state_dict(), model.state_dict())
    other = nn.Sequential(*build()[:3], QNN(3, layers="ZZ"))
    before = other[0].weight.clone()
    with pytest.raises(ValueError, match="does not fit"):
        load(path, other)
    assert torch.equal(other[0].weight, before)


def test_a_subclass_is_not_mistaken_for_its_parent(path):
    class QNN2(QNN):
        pass

    save(QNN2(2), path)
    assert set(load(path)) == {"weights"}


@pytest.mark.parametrize("keep", [0, 5, 60, -1])
def test_a_truncated_file(path, keep):
    save(QNN(4), path)
    path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(ValueError, match="truncated"):
        load(path)


def test_a_newer_version(path):
    write_header_alone(path, {"version": 99})
    with pytest.raises(ValueError, match="Upgrade pl_negsym"):
        load(path)


def test_a_file_cannot_run_code_or_choose_a_device(path, tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    path.write_bytes(pickle.dumps(Touch()))
    with pytest.raises(ValueError, match="not written by"):
        load(path)
    assert not (tmp_path / "ran").exists()
    write_header_alone(path, {"version": 1, "model": {"kind": "Path", "arguments": {}}})
    with pytest.raises(ValueError, match="unknown kind"):
        load(path)
    with_backend = {"kind": "QNN", "arguments": {"in_features": 1, "backend": "null.qubit"}}
    write_header_alone(path, {"version": 1, "model": with_backend})
    with pytest.raises(ValueError, match="names a backend"):
        load(path)


def test_a_full_disk_harms_no_earlier_file(path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    save(QNN(2), path)
    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space left.*unchanged"):
        save(QNN(3), path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("wrap", [lambda module: module, lambda module: nn.Sequential(nn.Sigmoid(), module)])
@pytest.mark.parametrize(
    ("saved", "other"),
    [
        (lambda: QNN(3, layers="ZZ-XX"), lambda: QNN(3)),
        (lambda: QNN(3, readout="Y"), lambda: QNN(3)),
        (lambda: BornMachine(3, entangler="CZ"), lambda: BornMachine(3)),
        (lambda: BinaryMLP([2, 2, 1], activation="tanh"), lambda: BinaryMLP([2, 2, 1])),
        (lambda: BinaryNetwork(nn.Linear(2, 1), scale=2.0), lambda: BinaryNetwork(nn.Linear(2, 1), scale=1.0)),
        (lambda: BornMachine(3, block=2), lambda: BornMachine(3)),
    ],
)
def test_into_refuses_other_layers_of_the_same_shape(path, saved, other, wrap):
    save(wrap(saved()), path)
    with pytest.raises(ValueError, match="was saved with"):
        load(path, wrap(other()))


def test_into_checks_the_layers_of_a_version_1_file():
    with pytest.raises(ValueError, match="readout='Y'"):
        load(Path(__file__).parent / "saved/v1/QNN.safetensors", QNN(4, 2, "ZZ-XX-ZZ", bias=True))


def test_into_refuses_two_values_for_a_tied_weight(path):
    save(nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)), path)
    with pytest.raises(ValueError, match="ties"):
        load(path, nn.Sequential(*[nn.Linear(2, 2)] * 2))


def test_a_model_whose_parts_were_replaced_is_not_rebuilt_as_another(path):
    def build():
        ensemble = Ensemble(3, 2, 4)
        ensemble.circuits = QNN(3, 4, "ZZ", readout="Y", bias=True)
        return ensemble

    model = build()
    x = torch.ones(3)
    save(model, path)
    assert isinstance(load(path), dict)
    assert torch.equal(load(path, build())(x), model(x))


def test_a_noise_model_is_not_dropped_in_silence(path):
    rules = qp.NoiseModel({qp.noise.op_eq(qp.IsingZZ): lambda op, **_: qp.PhaseFlip(0.2, op.wires[0])})
    qnn = QNN(2, noise=rules)
    x = torch.ones(2)
    save(qnn, path)
    with pytest.raises(ValueError, match="noise="):
        load(path)
    assert torch.equal(load(path, noise=rules)(x), qnn(x))
    assert load(path, noise=None).noise is None


def test_a_backend_for_bare_weights_is_refused(path):
    save(nn.Sequential(QNN(2)), path)
    with pytest.raises(ValueError, match="into="):
        load(path, backend="lightning.qubit")


@pytest.fixture
def process_group(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", next(name for _, name in socket.if_nameindex() if name.startswith("lo")))
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    yield
    torch.distributed.destroy_process_group()


@pytest.mark.usefixtures("process_group")
@pytest.mark.parametrize("wrap", [nn.parallel.DistributedDataParallel, nn.DataParallel, torch.compile])
def test_a_wrapper_is_seen_through(path, wrap):
    qnn = QNN(3, layers="ZZ-XX")
    save(wrap(qnn), path)
    assert (load(path).layers, load(path).weights.tolist()) == ("ZZ-XX", qnn.weights.tolist())
    assert torch.equal(next(load(path, wrap(QNN(3, layers="ZZ-XX"))).parameters()), qnn.weights)


def test_a_version_1_file_of_a_parallel_wrapper(path):
    weights = torch.rand(1, 2, 3)
    safetensors.torch.save_file({"module.weights": weights}, path, {"pl_negsym": '{"version": 1, "model": null}'})
    assert torch.equal(load(path, nn.DataParallel(QNN(3))).module.weights, weights)


@pytest.mark.usefixtures("process_group")
def test_a_process_saves_the_model_that_it_trained_alone(path, monkeypatch):
    monkeypatch.setattr(torch.distributed, "get_rank", lambda: 1)
    save(QNN(2), path)
    assert path.exists()


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666])
def test_saving_keeps_a_files_permissions(path, mode):
    save(QNN(2), path)
    path.chmod(mode)
    save(QNN(2), path)
    assert path.stat().st_mode & 0o777 == mode


def test_saving_clears_what_a_killed_write_left_and_nothing_else(path):
    leftover, other = (path.with_name(f".{name}.0123abcd.tmp") for name in (path.name, "other"))
    leftover.touch()
    other.touch()
    save(QNN(2), path)
    assert set(path.parent.iterdir()) == {path, other}


def test_two_writers_of_one_file_both_succeed(path, monkeypatch):
    def overtake(_):
        monkeypatch.undo()
        save(QNN(3), path)

    monkeypatch.setattr(os, "fsync", overtake)
    save(QNN(2), path)
    assert (load(path).in_features, list(path.parent.iterdir())) == (2, [path])


def test_only_a_file_is_replaced(path):
    os.mkfifo(path)
    with pytest.raises(OSError, match="folder or a device"):
        save(QNN(2), path)
    assert path.is_fifo()
