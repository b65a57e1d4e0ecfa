import os
import signal
import socket
import subprocess
import sys

import pytest
import torch

from pl_negsym import load
from pl_negsym.training import checkpoint
from tests.training import job


def assert_equal_runs(first, second):
    torch.testing.assert_close(first[0].state_dict(), second[0].state_dict(), rtol=0, atol=0)
    assert (first[1], first[1].best_epoch) == (second[1], second[1].best_epoch)


@pytest.mark.parametrize("kind", ["shots", "meta"])
def test_a_run_killed_while_writing_resumes_to_the_same_weights(tmp_path, kind):
    stem = tmp_path / "run"
    killed = subprocess.run([sys.executable, job.__file__, kind, tmp_path / "out", stem, "3"], check=False)
    assert killed.returncode == -signal.SIGKILL
    assert len(checkpoint.read_checkpoint(f"{stem}-{kind}")["history"]["loss"]) == 2
    assert_equal_runs(job.train(kind, f"{stem}-{kind}"), job.train(kind))
    assert [file.name for file in tmp_path.iterdir()] == [f"run-{kind}"]


def test_ctrl_c_keeps_the_last_checkpoint(tmp_path):
    def schedule(done):
        if done > 0.5 and interrupting:
            raise KeyboardInterrupt
        return 1 - done

    interrupting = True
    with pytest.raises(KeyboardInterrupt):
        job.train("qnn", tmp_path / "run", schedule=schedule)
    interrupting = False
    assert_equal_runs(job.train("qnn", tmp_path / "run", schedule=schedule), job.train("qnn", schedule=schedule))


def test_a_finished_run_resumes_to_its_result_and_can_go_on(tmp_path):
    path, options = tmp_path / "run", {"schedule": None}
    assert_equal_runs(job.train("qnn", path, **options), job.train("qnn", path, **options))
    assert_equal_runs(job.train("qnn", path, epochs=8, **options), job.train("qnn", epochs=8, **options))


@pytest.mark.parametrize("change", [{"batch_size": 4}, {"lr": 0.5}, {"seed": 1}, {"loss": "hinge"}, {"clip": 1.0}])
def test_a_checkpoint_of_another_run_is_refused_and_kept(tmp_path, change):
    path = tmp_path / "run"
    job.train("qnn", path)
    before = path.read_bytes()
    with pytest.raises(ValueError, match=f"another .*{next(iter(change))}"):
        job.train("qnn", path, **change)
    assert path.read_bytes() == before


def test_a_damaged_or_newer_checkpoint(tmp_path, monkeypatch):
    path = tmp_path / "run"
    job.train("qnn", path)
    content = path.read_bytes()
    for damaged in (content[:-200], b"", b"notes of mine"):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="truncated"):
            job.train("qnn", path)
    path.write_bytes(content)
    monkeypatch.setattr(checkpoint, "VERSION", 0)
    with pytest.raises(ValueError, match="Upgrade"):
        job.train("qnn", path)


def test_two_processes_match_one(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    arguments = [job.__file__, "qnn,meta", tmp_path / "out", tmp_path / "run"]
    subprocess.run(
        [sys.executable, *launch, *arguments],
        check=True,
        timeout=180,
        env={**os.environ, "GLOO_SOCKET_IFNAME": loopback},
    )
    assert sorted(file.name for file in tmp_path.iterdir()) == ["out-meta-0", "out-qnn-0", "run-meta", "run-qnn"]
    for kind in ("qnn", "meta"):
        model, history = job.train(kind)
        torch.testing.assert_close(load(tmp_path / f"out-{kind}-0").state_dict(), model.state_dict(), rtol=0, atol=1e-9)
        torch.testing.assert_close(checkpoint.read_checkpoint(tmp_path / f"run-{kind}")["history"], dict(history))
