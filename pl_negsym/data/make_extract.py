"""Rebuild the bundled extract: `python -m pl_negsym.data.make_extract [FOLDER]`.

The extract is derived from MNIST, by Yann LeCun, Corinna Cortes and Christopher Burges; see MNIST_CREDIT.md.
"""

import sys
from typing import Any

import numpy as np
import torch

from pl_negsym.data.idx import read_idx
from pl_negsym.data.mnist import BUNDLED, EXTRACT, SPLITS, pixels


def extract_arrays(root: str | None) -> dict[str, Any]:
    arrays = {}
    for split, (images, labels) in zip(SPLITS, read_idx(root, fashion=False, download=False), strict=True):
        arrays[f"{split}_labels"] = labels.byte().numpy()
        for size, digits in BUNDLED.items():
            kept = torch.isin(labels, torch.tensor(digits))
            arrays[f"{split}_{size}"] = np.packbits(pixels(images[kept], size).bool().numpy(), axis=1)
            if (split, size) == ("test", 28):
                arrays |= {"grey": images[kept][:16].numpy(), "grey_labels": labels[kept][:16].byte().numpy()}
    return arrays


if __name__ == "__main__":
    np.savez_compressed(EXTRACT, **extract_arrays(sys.argv[1] if sys.argv[1:] else None))
