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
        data, validation = ([part.double() for part in sinusoids(count, seed=count)] for count in (11, 3))
    else:
        model = QNN(6, dtype=torch.float64, shots=20 if kind == "shots" else None)
        x = torch.rand(14, 6, generator=torch.Generator().manual_seed(1))
        data, validation = ((rows, rows[:, 0] > 0.5) for rows in x.split(11))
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


if __name__ == "__main__":
    kinds, out, *rest = sys.argv[1:]
    if rest[1:]:
        die_during_write(int(rest[1]))
    for kind in kinds.split(","):
        model, _ = train(kind, f"{rest[0]}-{kind}" if rest else None)
        save(model, f"{out}-{kind}-{os.environ.get('RANK', 0)}")
