"""The full MNIST and Fashion-MNIST sets, read through torchvision."""

import gzip
import os
import tempfile
from pathlib import Path

from torch import Tensor

_FILES = [f"{split}-{part}-ubyte" for split in ("train", "t10k") for part in ("images-idx3", "labels-idx1")]


def _find(root: Path, name: str) -> list[Path] | None:
    """The four files, packed or not, in torchvision's layout or lying in `root` itself."""
    for folder in (root / name / "raw", root / "raw", root):
        spellings = [(file, f"{file}.gz", file.replace("-idx", ".idx")) for file in _FILES]
        found = [[folder / file for file in files if (folder / file).is_file()] for files in spellings]
        if all(found):
            return [paths[0] for paths in found]
    return None


def read_idx(root: str | os.PathLike[str] | None, fashion: bool, download: bool) -> list[tuple[Tensor, Tensor]]:
    """Images (rows, 28, 28) of 0 to 255 and labels, for the training and the test set."""
    from torchvision import datasets  # a second that the bundled extract does not need

    source = datasets.FashionMNIST if fashion else datasets.MNIST
    folder = Path("~/.cache/pl_negsym" if root is None else root).expanduser()
    files = _find(folder, source.__name__)
    if files is None and (download or root is None):
        try:
            source(folder, download=True)
        except RuntimeError as error:
            raise OSError(
                f"These images are not in the bundled extract, and {source.__name__} could not be downloaded. "
                "Name a folder that holds its four IDX files (root=, or --data)."
            ) from error
        files = _find(folder, source.__name__)
    if files is None:
        raise FileNotFoundError(
            f"{folder} does not hold {', '.join(_FILES)} (packed as .gz or not). "
            "Name the folder that does, or pass download=True."
        )
    tensors = []
    with tempfile.TemporaryDirectory() as scratch:
        for file in files:
            try:
                plain = file
                if file.suffix == ".gz":
                    plain = Path(scratch, file.stem)
                    plain.write_bytes(gzip.decompress(file.read_bytes()))
                tensors.append(datasets.mnist.read_sn3_pascalvincent_tensor(str(plain)))
            except (EOFError, gzip.BadGzipFile, AssertionError, RuntimeError, ValueError) as error:
                raise ValueError(f"{file} is truncated, or is not an IDX file. Download it again.") from error
    return [(tensors[0], tensors[1].long()), (tensors[2], tensors[3].long())]
