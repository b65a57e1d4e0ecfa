"""Modules on Qiskit backends. All of them are simulators."""

import copy
import pickle

import pennylane as qp
import pytest
import torch
from pennylane.exceptions import DeviceError
from qiskit.primitives import BackendSamplerV2
from qiskit_aer import AerSimulator
from qiskit_ibm_runtime import SamplerV2
from torch import nn

from pl_negsym import QNN, BornMachine, MetaLearner, Noise, QuantumModule, fit, load, save
from pl_negsym.bayes import BinaryMLP
from pl_negsym.hardware import JobError, jobs
from pl_negsym.nn.quantum import count_circuits
from tests.hardware.devices import manila
from tests.oracles import assert_same


@pytest.fixture
def sent(monkeypatch):
    """For each job, the circuits in each of its PUBs."""
    log = []
    run = BackendSamplerV2.run

    def logged(sampler, pubs, **options):
        log.append([len(values) for _, values, _ in pubs])
        return run(sampler, pubs, **options)

    monkeypatch.setattr(BackendSamplerV2, "run", logged)
    return log


def test_a_batch_is_one_job_and_so_is_its_gradient(sent):
    qnn = QNN(3, 2, "XX-ZZ-XX", bias=False)
    x = torch.rand(4, 3)
    qnn.weights.data.uniform_(-1, 1)
    remote = qnn.with_backend(AerSimulator(method="density_matrix"), shots=10_000)
    usage = remote.cost(x, gradient=True)
    assert not sent
    assert_same(remote(x), qnn(x), [qnn.weights], order=1, atol=0.08)
    assert sent == [[8], [8 * 2 * 6]]  # the last layer does nothing, and so is not shifted
    assert (usage.jobs, usage.circuits, usage.shots) == (2, 104, 1_040_000)


def own_circuit(x, w):
    qp.AngleEmbedding(x, ["a", "b"])
    if x[0] > 0.5:
        qp.H("b")
    qp.CRY(w[0], ["a", "b"])
    qp.IsingXY(w[1] * w[0], ["b", 2])
    qp.cond(qp.measure(2), qp.RX)(w[1], "a")
    hermitian = qp.Hermitian([[1, 1j], [-1j, 0]], "a")
    return (
        qp.expval(qp.X("a") - 2 * qp.Z("a") @ qp.Y("b")),
        qp.probs(["b", "a"]),
        qp.var(qp.Z("b")),
        qp.expval(hermitian),
    )


def test_any_circuit_and_its_gradient(sent):
    module = QuantumModule(own_circuit, {"w": 2})
    x = torch.tensor([[0.2, 1.0], [0.9, 0.4], [0.3, 2.0]], requires_grad=True)
    remote = module.with_backend(AerSimulator(method="density_matrix"), shots=20_000)
    module.w.data[:] = torch.tensor([0.9, -0.7])
    assert_same(remote(x), module(x), [x, module.w], order=1, atol=0.12)
    assert len(sent) == 2


def test_samples_in_several_bases(sent):
    def circuit(x):
        qp.X(2)
        qp.H(0)
        qp.CNOT([0, 1])
        return qp.sample(qp.Z(0)), qp.sample(qp.Z(1)), qp.sample(qp.X(0) @ qp.X(1)), qp.sample(wires=[2])

    first, second, both, last = QuantumModule(circuit, {}, backend=AerSimulator(), shots=400)([0.0]).view(4, 400)
    assert torch.equal(first, second)
    assert first[:100].mean().abs() < 0.4
    assert both.min() == last.min() == 1
    assert len(sent) == 1


def test_the_qnode_and_features_run_there_too(sent):
    qnn = QNN(2)
    x = torch.rand(2)
    remote = qnn.with_backend(AerSimulator(method="density_matrix"), shots=20_000)
    assert_same(remote.qnode(x), qnn.qnode(x), [qnn.weights], order=1, atol=0.05)
    torch.testing.assert_close(remote.features(x, "X"), qnn.features(x, "X"), atol=0.05, rtol=0)
    assert len(sent) == 3
    assert "IsingZZ" in qp.draw(remote.qnode)(x)


def test_a_born_machines_gradient_is_sent_only_when_it_is_wanted(sent):
    born = BornMachine(4)
    born.weights.data.uniform_(-2, 2)
    remote = born.with_backend(AerSimulator(), shots=4000)
    mean = remote.expectation(lambda bits: bits[..., 0] * bits[..., 3])
    assert sent == [[1]]
    assert_same(mean, born.expectation(lambda bits: bits[..., 0] * bits[..., 3]), [born.weights], order=1, atol=0.06)
    assert sent == [[1], [16]]


def test_nothing_is_sent_for_no_rows_for_nan_or_without_a_gradient_method(sent):
    remote = QNN(2, backend=manila(), shots=10)
    assert remote(torch.zeros(0, 2)).shape == (0, 1)
    remote.weights.data[0, 1, 0] = torch.nan
    with pytest.raises(ValueError, match="nothing was sent"):
        remote(torch.zeros(2))
    assert not sent
    assert not QNN(2, backend=manila(), shots=10, diff_method=None)(torch.zeros(2)).requires_grad


def test_the_cost_of_a_training_step_is_what_is_then_sent(sent):
    model = nn.Sequential(nn.Linear(2, 2), nn.Sigmoid(), QNN(2, backend=manila(), shots=10))
    x = torch.rand(3, 2)

    def step(model):
        fit(model, (x, torch.ones(3)), epochs=1, progress=False)

    planned = count_circuits(model, step)
    assert not sent
    step(model)
    assert (planned.jobs, planned.circuits) == (len(sent), sum(map(sum, sent))) == (2, 3 + 3 * 2 * 6)
    assert planned == (39, 390)
    assert 1e-5 < planned.duration < 3e-5
    assert planned.device_seconds == pytest.approx(390 * (planned.duration + 250e-6))
    assert "jobs=2, qubits=2, two_qubit_gates=4" in repr(pickle.loads(pickle.dumps(planned)))


def test_jobs_are_cut_only_at_the_services_limits():
    remote = QNN(4, backend=manila(), shots=1000)
    assert [remote.cost(torch.zeros(rows, 4)).jobs for rows in (10_000, 10_001)] == [1, 2]
    wide = QNN(784, backend=manila(), shots=10).cost(torch.zeros(32, 784), gradient=True)
    assert wide.circuits == 32 * (1 + 2 * 1568)
    assert wide.jobs > 100  # for its instructions, since it has only a million shots
    with pytest.raises(ValueError, match="Take fewer shots"):
        remote.with_backend(manila(), shots=10**7 + 1)(torch.zeros(4))


@pytest.mark.parametrize("is_lost", [False, True])
def test_a_failed_job_loses_nothing(monkeypatch, sent, is_lost):
    """The second of three jobs fails at the service, or else only the connection to it is lost."""
    monkeypatch.setattr(jobs, "MOST_SHOTS", 2000)
    qnn = QNN(2)
    x = torch.rand(6, 2)
    remote = qnn.with_backend(AerSimulator(), shots=1000)
    run = BackendSamplerV2.run

    def failing(sampler, pubs):
        job = run(sampler, pubs)
        if len(sent) == 2:
            answers = iter([ConnectionError("out of order"), job.result()])

            def result():
                if isinstance(answer := next(answers), Exception):
                    raise answer
                return answer

            job.result = result
            job.done = lambda: is_lost
        return job

    monkeypatch.setattr(BackendSamplerV2, "run", failing)
    with pytest.raises(JobError, match=r"(?s)Job 2 of 3 .*out of order.*only the rest is sent") as failure:
        remote(x)
    assert len(sent) == 2
    assert failure.value.finished[0][0].data.c.num_shots == 1000
    torch.testing.assert_close(remote(x), qnn(x), atol=0.1, rtol=0)
    assert len(sent) == (3 if is_lost else 4)
    remote(x)
    assert len(sent) == (6 if is_lost else 7)  # results that were claimed are not given again


def test_an_interrupted_call_picks_its_job_up_again(monkeypatch, sent):
    remote = QNN(2, backend=AerSimulator(), shots=10)
    x = torch.rand(2)
    result = jobs._Sent.result

    def interrupted(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(jobs._Sent, "result", interrupted)
    with pytest.raises(KeyboardInterrupt):
        remote(x)
    monkeypatch.setattr(jobs._Sent, "result", result)
    assert remote(x).abs() <= 1
    assert len(sent) == 1


@pytest.mark.filterwarnings("ignore:Options .* have no effect in local testing mode")
def test_ibms_own_sampler_takes_our_jobs_and_mitigates_nothing(monkeypatch):
    monkeypatch.setattr(jobs, "is_ibm_service", lambda backend: True)
    options = []
    run = SamplerV2.run

    def logged(sampler, pubs):
        options.append(sampler.options)
        return run(sampler, pubs)

    monkeypatch.setattr(SamplerV2, "run", logged)
    qnn = QNN(3)
    x = torch.rand(2, 3)
    torch.testing.assert_close(qnn.with_backend(manila(), shots=2000)(x), qnn(x), atol=0.4, rtol=0)
    (used,) = options
    assert used.dynamical_decoupling.enable is False
    assert used.twirling.enable_gates is False
    assert used.twirling.enable_measure is False


def test_seeds_copies_and_files(tmp_path):
    remote = QNN(2, backend=manila(), shots=100)
    x = torch.rand(8, 2)
    outputs = []
    for seed, model in ((1, remote), (1, copy.deepcopy(remote)), (2, remote)):
        torch.manual_seed(seed)
        outputs.append(model(x))
    assert torch.equal(outputs[0], outputs[1])
    assert not torch.equal(outputs[0], outputs[2])
    assert pickle.loads(pickle.dumps(remote)).cost(x) == remote.cost(x)
    save(remote, tmp_path / "model")
    assert b"manila" not in (tmp_path / "model").read_bytes()
    assert load(tmp_path / "model", backend=manila()).cost(x) == (8, 800)


def test_a_meta_learner_adapts_from_shots():
    """Six weights in two blocks. The device has five qubits."""
    teacher = torch.tensor([1.0, -1, -1, 1, 1, -1])
    x = torch.randn(30, 6)
    born = BornMachine(6, block=3, backend=manila(), shots=64)
    learner = MetaLearner(BinaryMLP([6, 1], scale=1.0), born, order=1, steps=4, step_size=0.8)
    adapted = learner.adapt(x, (x @ teacher)[:, None])
    assert adapted.born.backend.is_remote
    signs = adapted.network.to_module(adapted.born.sample(200).float().mean(0).round().long())(torch.eye(6))
    assert torch.equal(signs.flatten(), teacher)


def test_settings_that_a_device_cannot_honour():
    with pytest.raises(ValueError, match="shots=1024"):
        QNN(2, backend=manila())
    with pytest.raises(DeviceError, match="cannot apply noise"):
        QNN(2, backend=manila(), shots=10, noise=Noise(bit_flip=0.1))
    with pytest.raises(ValueError, match="plain parameter shift"):
        QNN(2, backend=manila(), shots=10, diff_method="spsa")
    for circuit, message in [
        (lambda x: qp.purity(0), "cannot measure"),
        (lambda x: (qp.BitFlip(0.1, 0), qp.probs(0))[1], "has BitFlip"),
        (lambda x: (qp.measure(0, postselect=1), qp.probs(1))[1], "postselection"),
    ]:
        with pytest.raises(DeviceError, match=message):
            QuantumModule(circuit, {}, backend=manila(), shots=10)([0.0])
