"""A user's training script, for tests that kill it or run it under torchrun.

job.py KIND OUT [CHECKPOINT [DIE_AT_WRITE]]
"""

import os
import signal
import sys

import torch

from pl_negsym import QNN, MetaLearner, fit, save
from pl_negsym.bayes import BinaryMLP
from pl_negsym.data.sinusoids import sinusoids


def train(kind, checkpoint=None, **options):
    """Batches of 5, 5 and 1: two processes get shards of 3 and 2 rows, and then of 1 and none."""
    torch.manual_seed(int(os.environ.get("RANK", 0)))  # the processes need not start alike
    if kind == "meta":
        model = MetaLearner(BinaryMLP([1, 4, 3, 1], binary=[-1]), steps=2).double()
        data = [column.double() for column in sinusoids(11, seed=11)]
        validation = [column.double() for column in sinusoids(3, seed=3)]
    else:
        model = QNN(6, dtype=torch.float64, shots=20 if kind == "shots" else None)
        x = torch.rand(14, 6, generator=torch.Generator().manual_seed(1))
        y = x[:, 0] > 0.5
        data = (x[:11], y[:11])
        validation = (x[11:], y[11:])
    options = {"epochs": 5, "batch_size": 5, "schedule": "cosine", "seed": 0, "progress": False, **options}
    return model, fit(model, data, validation=validation, checkpoint=checkpoint, **options)


def die_during_write(count):
    """Be killed with half of that checkpoint on the disk."""
    writes = iter(range(1, 100))

    def fsync(descriptor):
        if next(writes) == count:
            os.ftruncate(descriptor, os.fstat(descriptor).st_size // 2)
            os.kill(os.getpid(), signal.SIGKILL)

    os.fsync = fsync


def main(kinds, out, checkpoint_stem=None, die_at_write=None):
    if die_at_write is not None:
        die_during_write(int(die_at_write))
    rank = os.environ.get("RANK", 0)
    for kind in kinds.split(","):
        checkpoint = f"{checkpoint_stem}-{kind}" if checkpoint_stem else None
        model, _ = train(kind, checkpoint)
        save(model, f"{out}-{kind}-{rank}")


if __name__ == "__main__":
    main(*sys.argv[1:])
