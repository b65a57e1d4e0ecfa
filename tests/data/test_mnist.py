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


IMAGES, LABELS = "train-images-idx3-ubyte", "train-labels-idx1-ubyte"


def labels_file(labels):
    return struct.pack(">2I", 2049, len(labels)) + bytes(labels)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        (LABELS, lambda _: labels_file([3, 6] * 99), "200 images, but .* 198 labels"),
        (IMAGES, lambda _: labels_file([3, 6] * 100), "not an IDX file of 28x28 images"),
        (IMAGES, lambda content: content + b"x", "does not hold its 200 rows"),
        (LABELS, lambda _: b"<!DOCTYPE html>", "not an IDX file of labels"),
        (LABELS, lambda _: b"", "truncated"),
        (LABELS, lambda _: labels_file([3, 26] * 100), "label 26"),
        (LABELS, lambda _: labels_file([3] * 200), r"no image of the classes \[6\]"),
        (LABELS, lambda _: labels_file([9, 0, 0, 3, 0, 2, 7, 2, 5, 5] * 20), "belongs to FashionMNIST"),
    ],
)
def test_files_that_do_not_belong_together(tmp_path, name, change, message):
    write_idx(tmp_path)
    (tmp_path / name).write_bytes(change((tmp_path / name).read_bytes()))
    with pytest.raises(ValueError, match=message):
        load_mnist(root=tmp_path)


def test_a_damaged_archive(tmp_path):
    write_idx(tmp_path, packed=True)
    file = tmp_path / f"{IMAGES}.gz"
    file.write_bytes(file.read_bytes()[:10] + b"\xff" * 30 + file.read_bytes()[40:])
    with pytest.raises(ValueError, match="damaged"):
        load_mnist(root=tmp_path)


def test_digits_are_not_taken_for_fashion(tmp_path):
    write_idx(tmp_path)
    digits = load_mnist(range(10), size=4).train.y[:200]
    (tmp_path / LABELS).write_bytes(labels_file(digits.tolist()))
    assert len(load_mnist(range(10), root=tmp_path).train.y) == 200
    with pytest.raises(ValueError, match="belongs to MNIST"):
        load_mnist(root=tmp_path, fashion=True)
