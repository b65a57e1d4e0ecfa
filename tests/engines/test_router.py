"""The choice of an engine, `explain`, and refusals whose advice works."""

import pennylane as qp
import pytest
import torch
from pennylane.exceptions import DeviceError

from pl_negsym import QNN, BornMachine, Noise, QuantumModule, explain
from pl_negsym.engines.limits import MEMORY_VARIABLE, TIME_VARIABLE, SizeError
from tests.oracles import assert_same


def layers(width, depth, **options):
    @qp.qnode(qp.device("negsym.qubit", **options))
    def circuit(x):
        qp.AngleEmbedding(x[..., None].expand(*x.shape, width), range(width))
        qp.StronglyEntanglingLayers(torch.linspace(0, 9, depth * width * 3).view(depth, width, 3), range(width))
        return qp.expval(qp.Z(0))

    return circuit


def ghz(width, star, measure, extra=lambda: None, **options):
    @qp.qnode(qp.device("negsym.qubit", **options))
    def circuit():
        qp.RY(1.0, 0)
        for wire in range(1, width):
            qp.CNOT([0 if star else wire - 1, wire])
        extra()
        return measure()

    return circuit


def parity():
    return qp.expval(qp.prod(*map(qp.X, range(60))))


def test_each_shape_gets_its_engine():
    assert explain(ghz(60, True, parity))().engine == "star"
    assert explain(ghz(60, False, parity))().engine in ("mps", "network")
    assert explain(layers(10, 6))(torch.rand(32)).engine == "vector"
    assert explain(layers(64, 2))(torch.rand(32)).engine == "network"
    assert explain(QNN(784))(torch.zeros(2, 784)).engine == "star"
    assert explain(QNN(8, layers=["XX", "ZZ"] * 8))(torch.zeros(2, 8)).engine == "vector"
    assert explain(BornMachine(500).sample)(3).engine == "mps"


def test_explain_gives_the_cost_and_the_others_reasons_without_running():
    explanation = explain(layers(26, 12))(torch.rand(()))
    assert explanation.bytes > 2**26 * 16
    assert explanation.seconds > 1
    assert "does not touch" in explanation.others["star"]
    assert str(explanation).startswith("Engine: vector, about ")
    assert explain(layers(64, 12))(torch.rand(())).engine is None


def test_explain_refuses_another_device():
    with pytest.raises(ValueError, match="another device"):
        explain(QNN(3, backend="default.qubit"))


@pytest.mark.parametrize("engine", ["star", "mps"])
def test_a_forced_engine_names_the_gate_that_it_cannot_take(engine):
    with pytest.raises(DeviceError, match=rf"{engine}: CNOT on wires \[\d, \d\].*\nLeave out engine="):
        layers(5, 3, engine=engine)(torch.rand(2))
    assert layers(5, 3)(torch.rand(2)).shape == (2,)


def test_an_unknown_engine_is_refused():
    with pytest.raises(ValueError, match="engine must be"):
        qp.device("negsym.qubit", engine="fast")


def test_max_state_wires_keeps_a_circuit_off_the_state_vector():
    x = torch.rand(2, dtype=torch.float64, requires_grad=True)
    assert explain(layers(5, 2, max_state_wires=4))(x).engine == "network"
    assert_same(layers(5, 2, max_state_wires=4)(x), layers(5, 2)(x), [x])


def test_a_circuit_past_the_limits_is_refused_on_every_engine():
    with pytest.raises(SizeError, match=r"(?s)star: .*mps: .*vector: .*network: .*fewer layers") as refusal:
        layers(36, 12)(torch.rand(2))
    assert isinstance(refusal.value, DeviceError)


def test_the_limit_on_time_advises_fewer_rows_and_they_run(monkeypatch):
    monkeypatch.setenv(TIME_VARIABLE, "0.01")
    with pytest.raises(SizeError, match="Send fewer rows"):
        layers(12, 8)(torch.rand(100_000))
    assert layers(12, 8)(torch.rand(2)).shape == (2,)


def test_the_limit_on_memory_can_be_raised(monkeypatch):
    monkeypatch.setenv(MEMORY_VARIABLE, "0.001")
    with pytest.raises(SizeError, match=MEMORY_VARIABLE):
        layers(16, 8)(torch.rand(()))
    monkeypatch.setenv(MEMORY_VARIABLE, "1")
    assert -1 <= layers(16, 8)(torch.rand(())) <= 1


@pytest.mark.parametrize("measure", [qp.probs, qp.state])
def test_a_result_that_is_too_large_is_refused(measure):
    with pytest.raises(DeviceError, match="fewer wires"):
        ghz(100, True, measure)()


@pytest.mark.parametrize(
    "extra",
    [
        lambda: (qp.CNOT([1, 2]), qp.CNOT([2, 3])),
        lambda: qp.Toffoli([1, 2, 3]),
        lambda: [qp.CZ([0, 1]) @ qp.H(3) for _ in range(13)],
        lambda: (qp.CZ([2, 3]), qp.BitFlip(0.1, 3)),
        lambda: qp.measure(1, postselect=1),
    ],
)
def test_a_wide_circuit_that_is_no_star_or_chain(extra):
    """Further copies of the hub's bit change nothing for the first wires, once there is one."""
    wide, narrow = (ghz(width, True, lambda: qp.probs([3, 0]), extra) for width in (80, 5))
    oracle = qp.QNode(narrow.func, qp.device("default.mixed" if "BitFlip" in qp.draw(narrow)() else "default.qubit"))
    torch.testing.assert_close(wide(), oracle())


def test_a_born_machine_takes_the_noise_that_its_template_takes():
    noise = Noise(depolarizing=0.05, amplitude_damping=0.1, readout=0.02)
    born = BornMachine(4, 2, noise=noise, dtype=torch.float64)
    twin = born.with_backend("default.mixed")
    assert_same(born.probs(), twin.probs(), [born.weights])


def test_rows_that_differ_in_their_gates_give_what_each_gives_alone():
    def circuit(x, weights):
        qp.RY(x[0] * weights[0], 0)
        qp.CRX(weights[1], [0, 1]) if x[1] > 0 else qp.CRY(weights[1], [0, 1])
        return qp.expval(qp.Y(1)), qp.probs([1, 0])

    module = QuantumModule(circuit, {"weights": 2}, wires=2, dtype=torch.float64)
    for x in (torch.rand(4, 2), torch.tensor([[0.3, 1], [0.4, -1], [0.3, 1]])):
        assert_same(module(x), module.with_backend("default.qubit")(x), [module.weights])
