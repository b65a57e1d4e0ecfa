"""One batch's gradient from `fit` and from torch's DistributedDataParallel, in each process under torchrun.

gradients_job.py OUT
"""

import os
import sys

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from pl_negsym import fit

X = torch.linspace(-1, 2, 10, dtype=torch.float64).view(5, 2)
Y = torch.tensor([1.0, -2, 0, 3, 5], dtype=torch.float64)


class Regression(nn.Module):
    def __init__(self):
        super().__init__()
        self.slopes = nn.Parameter(torch.tensor([0.5, -1.0], dtype=torch.float64))
        self.unused = nn.Parameter(torch.ones(1, dtype=torch.float64))

    def objective(self, x, y):
        return (x @ self.slopes - y).square().mean()

    def forward(self, x, y):
        return self.objective(x, y)


def fitted(rows, **options):
    """The model after one step on the first rows. It still holds that step's last gradient."""
    model = Regression()
    fit(model, (X[:rows], Y[:rows]), epochs=1, batch_size=None, progress=False, **options)
    return model


def gradient_from_ddp(rows, rank, *, through_forward):
    model = Regression()
    wrapped = DistributedDataParallel(model, find_unused_parameters=True)
    shard = [column[:rows].tensor_split(2)[rank] for column in (X, Y)]
    loss = wrapped(*shard) if through_forward else model.objective(*shard)
    loss.backward()
    return model.slopes.grad


def main(out):
    rank = int(os.environ["RANK"])
    results = {
        "uneven shards": fitted(5).slopes.grad,
        "empty shard": fitted(1).slopes.grad,
        "unused": fitted(1).unused.grad,
        "slopes after LBFGS": fitted(5, optimizer=torch.optim.LBFGS, lr=0.1).slopes.detach(),
        "DDP, even shards": gradient_from_ddp(4, rank, through_forward=True),
        "DDP, uneven shards": gradient_from_ddp(5, rank, through_forward=True),
        "DDP, objective": gradient_from_ddp(4, rank, through_forward=False),
    }
    torch.save(results, f"{out}-{rank}")


if __name__ == "__main__":
    main(sys.argv[1])
