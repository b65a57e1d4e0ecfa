import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

from pl_negsym import QNN, Noise, audit, fit, load, save
from pl_negsym.training import Logistic, evaluate
from tests.oracles import reference

MATTER = [3, 11, 17]


@pytest.fixture(scope="module")
def trained():
    """The label is the majority of three columns among 40. Column 0 is constant."""
    torch.manual_seed(0)
    x = torch.rand(1200, 40).round()
    x[:, 0] = 0
    y = x[:, MATTER].sum(1) > 1
    qnn = QNN(40)
    qnn.weights.data *= 0.1
    qnn.weights.data[0, 1, 0] = torch.pi / 2
    fit(qnn, (x, y), Logistic(10), epochs=10, lr=0.005, progress=False)
    return qnn, x, y


@pytest.mark.parametrize("loss", [None, Logistic(10)])
def test_the_inputs_that_matter_are_kept(trained, loss):
    qnn, x, y = trained
    before = qnn.weights.detach().clone()
    small = qnn.pruned(4, (x[:1000], y[:1000]), loss, epochs=10, seed=0)
    assert small.inputs == (0, *MATTER)
    assert evaluate(small, (x[1000:], y[1000:]))["accuracy"] == 1
    torch.testing.assert_close(small(x), small(1 - x))
    assert "Negation is even" in str(audit(small))
    assert torch.equal(qnn.weights, before)


def test_it_keeps_its_settings_and_saves(trained, tmp_path):
    qnn, x, _ = trained
    noisy = qnn.with_backend(None, noise=Noise(dephasing=0.01))
    small = noisy.pruned(20, DataLoader(TensorDataset(x), 64), epochs=1).pruned(6, x, epochs=1)
    assert (small.noise, small.weights.shape) == (noisy.noise, (1, 2, 6))
    assert set(MATTER) < set(small.inputs)
    save(small, tmp_path / "model")
    assert torch.equal(load(tmp_path / "model")(x), small(x))
    with pytest.raises(ValueError, match="inputs="):
        load(tmp_path / "model", into=QNN(40, inputs=range(6)))


@pytest.mark.parametrize("backend", [None, "default.qubit"])
def test_inputs_are_the_columns_of_a_narrow_qnn(backend):
    qnn = QNN(9, 2, inputs=[7, 2, 4], backend=backend)
    narrow = QNN(3, 2)
    x = torch.rand(5, 9)
    narrow.load_state_dict(qnn.state_dict())
    torch.testing.assert_close(qnn(x), reference(narrow, x[:, [7, 2, 4]]).float())
    torch.testing.assert_close(qnn.features(x, "X"), narrow.features(x[:, [7, 2, 4]], "X"))
    assert qnn.to_qasm(x[0]) == narrow.to_qasm(x[0, [7, 2, 4]])


@pytest.mark.parametrize("inputs", [[], [1, 1], [0, 9], [-1], [0.5], [True, False]])
def test_bad_inputs(inputs):
    with pytest.raises(ValueError, match="distinct columns from 0 to 8"):
        QNN(9, inputs=inputs)


def test_more_inputs_than_there_are():
    with pytest.raises(ValueError, match="at most the 4 inputs"):
        QNN(4).pruned(5, torch.zeros(2, 4))
