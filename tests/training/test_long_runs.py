"""Runs that are killed, interrupted or extended go on from their checkpoints."""

import signal
import subprocess
import sys

import pytest
import torch

from pl_negsym.training import checkpoint
from tests.training import job


def assert_equal_runs(first, second):
    first_model, first_history = first
    second_model, second_history = second
    torch.testing.assert_close(first_model.state_dict(), second_model.state_dict(), rtol=0, atol=0)
    assert first_history == second_history
    assert first_history.best_epoch == second_history.best_epoch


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
    path = tmp_path / "run"
    options = {"schedule": None}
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
