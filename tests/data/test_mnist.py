import gzip
import struct

import pytest
import torch

from pl_negsym.data import Split, grey_samples, load_mnist
from pl_negsym.data.mnist import pixels
from tests.oracles import write_idx


def test_the_papers_preprocessing_gives_its_counts():
    train, test = load_mnist((3, 6), 4, drop_contradictory=True)
    assert [(int((y == 1).sum()), int((y == -1).sum())) for _, y in (train, test)] == [(2074, 1575), (332, 558)]
    assert train.patterns() == (3649, 148, 0, 1.0)
    assert "1968 images" in str(load_mnist(size=4))
    assert round(load_mnist(size=4).test.patterns().ceiling, 4) == 0.9228


def test_the_extract_is_consistent():
    small, full, grey = load_mnist(size=4).test, load_mnist().test, grey_samples()
    assert torch.equal(full.x.reshape(-1, 28, 28)[:, 3::7, 3::7].flatten(1), small.x)
    assert torch.equal((grey.x >= 0.5).float(), full.x[:16])
    assert torch.equal(grey.y == 3, full.y[:16] == 1)
    assert [len(split.y) for split in load_mnist(range(10), 4)] == [60_000, 10_000]


def test_labels_follow_the_order_of_the_digits():
    assert torch.equal(load_mnist((6, 3), 4).test.y, -load_mnist((3, 6), 4).test.y)
    assert load_mnist((7, 0, 2), 4).test.y[:3].tolist() == [0, 2, 1]  # the test set opens 7, 2, 1, 0


def test_patterns_on_a_solved_case():
    split = Split(torch.tensor([[0.0], [0], [0], [1], [1]]), torch.tensor([1, 1, -1, 1, 1]))
    assert split.patterns() == (5, 2, 1, 0.8)
    assert split.without_contradictions().x.tolist() == [[1], [1]]
    assert sorted(len(part.y) for part in split.hold_out(0.4)) == [2, 3]


@pytest.mark.parametrize(
    ("folder", "packed"), [(".", True), (".", False), ("MNIST/raw", False), ("FashionMNIST/raw", True)]
)
def test_a_folder_in_any_usual_layout(tmp_path, folder, packed):
    images, labels = write_idx(tmp_path / folder, packed)
    found = load_mnist((1, 2), 14, root=tmp_path, grey=True, fashion="Fashion" in folder).test
    kept = images[(labels == 1) | (labels == 2)].float()
    torch.testing.assert_close(found.x, torch.nn.functional.avg_pool2d(kept, 2).flatten(1) / 255)
    assert pixels(torch.tensor([[[127, 128], [0, 255]]]), 2).tolist() == [[0, 1, 0, 1]]


def test_missing_and_broken_files(tmp_path):
    with pytest.raises(FileNotFoundError, match="download=True"):
        load_mnist(root=tmp_path)
    write_idx(tmp_path, packed=True)
    broken = tmp_path / "t10k-images-idx3-ubyte.gz"
    for content in (broken.read_bytes()[:100], gzip.compress(struct.pack(">4i", 2051, 40, 28, 28) + b"short")):
        broken.write_bytes(content)
        with pytest.raises(ValueError, match=r"t10k-images.*truncated"):
            load_mnist(root=tmp_path)


def test_a_failed_download_names_the_way_out(monkeypatch, tmp_path):
    def offline(_):
        raise RuntimeError("Error downloading")

    monkeypatch.setattr("torchvision.datasets.MNIST.download", offline)
    with pytest.raises(OSError, match="--data"):
        load_mnist((0, 1), root=tmp_path, download=True)


@pytest.mark.parametrize("arguments", [{"digits": (3, 3)}, {"digits": (3,)}, {"digits": (3, 10)}, {"size": 29}])
def test_bad_arguments(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        load_mnist(**arguments)
