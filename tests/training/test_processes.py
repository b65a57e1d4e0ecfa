"""Training under torchrun, and why it does not use torch's DistributedDataParallel (DDP)."""

import os
import socket
import subprocess
import sys

import pytest
import torch

from pl_negsym import load
from pl_negsym.training import checkpoint
from tests.training import gradients_job, job


def run_in_two_processes(script, *arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    subprocess.run(
        [sys.executable, *launch, script.__file__, *arguments],
        check=True,
        timeout=180,
        env={**os.environ, "GLOO_SOCKET_IFNAME": loopback},
    )


def test_two_processes_match_one(tmp_path):
    run_in_two_processes(job, "qnn,meta", tmp_path / "out", tmp_path / "run")
    assert sorted(file.name for file in tmp_path.iterdir()) == ["out-meta-0", "out-qnn-0", "run-meta", "run-qnn"]
    for kind in ("qnn", "meta"):
        model, history = job.train(kind)
        torch.testing.assert_close(load(tmp_path / f"out-{kind}-0").state_dict(), model.state_dict(), rtol=0, atol=1e-9)
        torch.testing.assert_close(checkpoint.read_checkpoint(tmp_path / f"run-{kind}")["history"], dict(history))


@pytest.fixture(scope="module")
def results_by_rank(tmp_path_factory):
    out = tmp_path_factory.mktemp("gradients") / "out"
    run_in_two_processes(gradients_job, out)
    return [torch.load(f"{out}-{rank}") for rank in range(2)]


def gradient_of_rows(start, stop):
    model = gradients_job.Regression()
    model.objective(gradients_job.X[start:stop], gradients_job.Y[start:stop]).backward()
    return model.slopes.grad


def test_every_process_gets_the_whole_batchs_gradient(results_by_rank):
    alone = gradients_job.fitted(5, optimizer=torch.optim.LBFGS, lr=0.1)
    for results in results_by_rank:
        torch.testing.assert_close(results["uneven shards"], gradient_of_rows(0, 5))
        torch.testing.assert_close(results["empty shard"], gradient_of_rows(0, 1))
        torch.testing.assert_close(results["slopes after LBFGS"], alone.slopes.detach())
        assert results["unused"] is None


def test_ddp_weights_uneven_shards_equally(results_by_rank):
    mean_of_shards = (gradient_of_rows(0, 3) + gradient_of_rows(3, 5)) / 2
    assert not torch.allclose(mean_of_shards, gradient_of_rows(0, 5), rtol=0.1)
    for results in results_by_rank:
        torch.testing.assert_close(results["DDP, even shards"], gradient_of_rows(0, 4))
        torch.testing.assert_close(results["DDP, uneven shards"], mean_of_shards)


def test_ddp_does_not_average_a_loss_that_bypasses_its_forward(results_by_rank):
    first, second = results_by_rank
    torch.testing.assert_close(first["DDP, objective"], gradient_of_rows(0, 2))
    torch.testing.assert_close(second["DDP, objective"], gradient_of_rows(2, 4))
