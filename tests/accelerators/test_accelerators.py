import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from pl_negsym.training import processes


@pytest.mark.parametrize("lacks_float64", ["0", "1"], ids=["like CUDA", "like MPS"])
def test_every_feature_on_a_pretend_accelerator(lacks_float64):
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", str(Path(__file__).with_name("on_the_card.py"))]
    run = subprocess.run(
        command, env=os.environ | {"CARD_LACKS_FLOAT64": lacks_float64}, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stdout[-5000:]


def test_torchrun_sets_the_gpu_before_it_joins(monkeypatch):
    calls = []
    monkeypatch.setattr(processes.dist, "is_torchelastic_launched", lambda: True)
    monkeypatch.setattr(processes.dist, "init_process_group", lambda backend: calls.append("join"))
    monkeypatch.setattr(torch.cuda, "set_device", calls.append)
    processes.Processes(True, torch.device("cuda", 3))
    assert calls == [torch.device("cuda", 3), "join"]
