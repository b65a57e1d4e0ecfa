import errno
import json
import os
import pickle
from pathlib import Path

import pytest
import safetensors.torch
import torch
from torch import nn

from pl_negsym import QNN, Noise, load, save
from pl_negsym.nn.baselines import NAMES, baseline


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def write(path, header):
    safetensors.torch.save_file({}, path, {"pl_negsym": json.dumps(header)})


def test_a_qnn_comes_back_whole_without_its_backend(path):
    noise = Noise(dephasing=0.1, readout=0.02)
    qnn = QNN(3, 2, "ZZ-XX-ZZ", readout="Y", bias=True, backend="default.mixed", noise=noise, dtype=torch.float64)
    save(qnn, path)
    state, x = torch.get_rng_state(), torch.ones(2, 3)
    loaded = load(path)
    assert torch.equal(torch.get_rng_state(), state)
    assert (loaded.backend.name, loaded.noise, loaded.weights.requires_grad) == ("negsym.qubit", noise, True)
    torch.testing.assert_close(loaded(x), qnn(x))
    assert load(path, backend="default.mixed").backend.name == "default.mixed"


@pytest.mark.parametrize("name", NAMES)
def test_baselines(path, name):
    model, x = baseline(name), torch.rand(2, 16) > 0.5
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
    write(path, {"version": 2})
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
    write(path, {"version": 1, "model": {"kind": "Path", "arguments": {}}})
    with pytest.raises(ValueError, match="unknown kind"):
        load(path)
    write(path, {"version": 1, "model": {"kind": "QNN", "arguments": {"in_features": 1, "backend": "null.qubit"}}})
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
