"""Each setting of a QNode, a device or a `TorchLayer` is honoured or refused."""

import copy
import functools
import inspect
import pickle
from dataclasses import fields

import numpy as np
import pennylane as qp
import pytest
import torch
from pennylane.devices import ExecutionConfig
from pennylane.exceptions import DeviceError

from pl_negsym import QNN, BornMachine, Noise, QuantumModule
from pl_negsym.plugin.options import OPTIONS
from pl_negsym.plugin.star_circuit import StarCircuit
from tests.oracles import paper_gates

X = torch.tensor([0.3])
W = torch.tensor([0.5])
SLOPE = -np.sin(0.8)


def one_rotation(inputs, w):
    qp.RX(inputs[0] + w[0], 0)
    return qp.expval(qp.Z(0))


def slope(model):
    """The derivative by the one weight, of a module or of a QNode."""
    if isinstance(model, QuantumModule):
        return torch.autograd.grad(model(X).sum(), model.w)[0].item()
    w = W.clone().requires_grad_()
    return torch.autograd.grad(model(X, w), w)[0].item()


def ours(**options):
    return qp.device("negsym.qubit", **options)


def test_every_argument_is_accounted_for():
    """A new one in PennyLane must be looked at."""
    read_by_module = {"func", "device", "interface", "diff_method", "shots", "cache", *OPTIONS}
    without_effect = {"cachesize", "max_diff", "static_argnums"}  # no cache; every order is right; only for capture
    assert set(inspect.signature(qp.QNode).parameters) == read_by_module | without_effect
    assert list(inspect.signature(qp.qnn.TorchLayer).parameters) == ["qnode", "weight_shapes", "init_method"]
    assert {field.name for field in fields(ExecutionConfig)} == {
        *("grad_on_execution", "use_device_gradient", "use_device_jacobian_product", "gradient_method", "interface"),
        *("gradient_keyword_arguments", "device_options", "derivative_order", "mcm_config", "convert_to_numpy"),
        "executor_backend",
    }


@pytest.mark.parametrize(
    "options",
    [
        {"mcm_method": "tree-traversal"},
        {"grad_on_execution": True, "diff_method": "adjoint"},
        {"gradient_kwargs": {"h": 0.1}},
        {"executor_backend": qp.concurrency.executors.ExecBackends.CF_ThreadPool},
    ],
)
def test_what_our_device_cannot_honour_is_refused(options):
    qnode = qp.QNode(one_rotation, ours(), **options)
    for model in (qnode, QuantumModule(qnode, {"w": W})):
        with pytest.raises((DeviceError, ValueError), match=next(iter(options))):
            slope(model)


def test_device_options():
    tape = qp.tape.QuantumScript([qp.Toffoli([0, 1, 2])], [qp.state()])
    with pytest.raises(DeviceError, match="max_workers"):
        ours().execute(tape, ExecutionConfig(device_options={"max_workers": 2}))
    with pytest.raises(DeviceError, match="not supported"):
        ours().execute(tape, ExecutionConfig(device_options={"max_state_wires": 2}))


@pytest.mark.parametrize(
    ("options", "message"),
    [({"interface": "autograd"}, "interface"), ({"cache": True}, "cache"), ({"shots": [5, 5]}, "shot vector")],
)
def test_what_a_module_cannot_honour_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        QuantumModule(qp.QNode(one_rotation, ours(), **options), {"w": W})


@pytest.mark.parametrize("backend", [None, "default.qubit", "lightning.qubit"])
def test_gradient_kwargs_reach_the_method(backend):
    qnode = qp.QNode(one_rotation, ours(), diff_method="finite-diff", gradient_kwargs={"h": 0.5})
    module = QuantumModule(qnode, {"w": W}, backend=backend)
    coarse = (np.cos(1.3) - np.cos(0.8)) / 0.5
    for model in (module, copy.deepcopy(module), pickle.loads(pickle.dumps(module)), module.with_backend(backend)):
        assert slope(model) == pytest.approx(coarse, abs=1e-5)
    assert slope(module.with_backend(backend, diff_method="best")) == pytest.approx(SLOPE, abs=1e-5)


@pytest.mark.parametrize("method", ["finite-diff", "spsa"])
def test_finite_differences_are_right_in_float32_and_refused_under_shot_noise(method):
    assert slope(qp.QNode(one_rotation, ours(), diff_method=method)) == pytest.approx(SLOPE, abs=1e-4)
    module = QuantumModule(one_rotation, {"w": W}, diff_method=method)
    assert slope(module) == pytest.approx(SLOPE, abs=1e-4)
    with pytest.raises(ValueError, match="large step"):
        slope(module.with_backend(None, shots=100))
    assert slope(module.with_backend(None, shots=10**5, gradient_kwargs={"h": 0.1})) == pytest.approx(SLOPE, abs=0.15)


def test_spsa_follows_torchs_seed():
    def gradient():
        torch.manual_seed(3)
        qnn = QNN(3, diff_method="spsa")
        return torch.autograd.grad(qnn(torch.ones(3)), qnn.weights)[0]

    assert torch.equal(gradient(), gradient())


def test_a_born_machine_with_shots_uses_its_diff_method():
    born = BornMachine(2, shots=10, diff_method="finite-diff")
    with pytest.raises(ValueError, match="large step"):
        born.expectation(lambda bits: bits.sum(-1))


@pytest.mark.parametrize(("mode", "kept"), [("fill-shots", 1000), ("hw-like", 500), (None, 500)])
def test_postselect_mode(mode, kept):
    @qp.qnode(ours(), shots=1000, postselect_mode=mode)
    def circuit(x):
        qp.H(0)
        qp.CNOT([0, 1])
        qp.measure(0, postselect=1)
        return qp.sample(wires=[1])

    for samples in (circuit(X), QuantumModule(circuit, {})(X)):
        assert samples.sum() == len(samples) == pytest.approx(kept, abs=70)


def test_the_cache_does_not_confuse_angles_that_print_alike():
    angles = torch.tensor([1.12341, 1.12344], dtype=torch.float64)
    tapes = [qp.tape.QuantumScript([qp.RX(angle, 0)], [qp.expval(qp.Z(0))]) for angle in angles]
    torch.testing.assert_close(torch.stack(qp.execute(tapes, ours(), "best", max_diff=2)), angles.cos())
    with qp.Tracker(device := ours()) as tracker:
        qp.execute([qp.tape.QuantumScript([qp.RX(0.1, 0)], [qp.expval(qp.Z(0))])] * 2, device, cache=True)
    assert tracker.totals["executions"] == 1


@pytest.mark.parametrize("dtype", ["int8", "bool", "float32"])
def test_the_dtype_of_samples(dtype):
    def circuit():
        qp.X(0)
        return qp.sample(wires=[0, 1], dtype=dtype), qp.sample(qp.Z(0), dtype=dtype)

    found, expected = (qp.QNode(circuit, qp.device(name), shots=3)() for name in ("negsym.qubit", "default.qubit"))
    for mine, theirs in zip(found, expected, strict=True):
        np.testing.assert_array_equal(mine, theirs, strict=True)


SEEDS = [lambda: 7, lambda: np.int64(7), lambda: np.random.default_rng(7), lambda: torch.Generator().manual_seed(7)]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_devices_own_seed_serves_every_entry_point(seed):
    qnn = QNN(3, shots=50)
    born = BornMachine(5)

    def draws():
        device = ours(seed=seed())
        value = qnn.with_backend(device)(torch.ones(4, 3))
        coin = qp.QNode(lambda: (qp.H(0), qp.sample(wires=[0]))[1], device, shots=20)
        samples = [born.with_backend(device, shots=shots).sample(9) for shots in (None, 9)]
        return [value, *torch.autograd.grad(value.sum(), qnn.weights), *samples, torch.tensor(coin())]

    state = torch.get_rng_state()
    first = draws()
    assert torch.equal(torch.get_rng_state(), state)
    torch.manual_seed(99)
    torch.testing.assert_close(draws(), first, rtol=0, atol=0)


@pytest.mark.parametrize("position", ["all", "end", qp.IsingZZ])
def test_a_transform_on_our_device_sees_every_gate(position):
    qnn = QNN(2)
    x = torch.ones(2)
    noisy = functools.partial(qp.noise.insert, op=qp.BitFlip, op_args=0.1, position=position)

    def gates():
        paper_gates(x, qnn.weights[0], "XX-ZZ")
        return qp.expval(qp.Z(0))

    def template():
        StarCircuit(x, qnn.weights[0], wires=range(3))
        return qp.expval(qp.Z(0))

    expected = noisy(qp.QNode(gates, qp.device("default.mixed")))().item()
    device = noisy(ours(wires=3))
    assert abs(expected - qnn(x)) > 0.01
    assert qp.QNode(template, device)().item() == pytest.approx(expected, abs=1e-6)
    assert pickle.loads(pickle.dumps(qnn.with_backend(device)))(x).item() == pytest.approx(expected, abs=1e-6)


def test_a_transform_on_our_device_reaches_a_born_machine():
    born = BornMachine(3)
    flipped = born.with_backend(qp.noise.insert(ours(wires=3), qp.BitFlip, 0.1, position="end"))
    torch.testing.assert_close(flipped.probs(), born.with_backend(None, noise=Noise(readout=0.1)).probs())


def test_a_lightning_device_keeps_its_transform_through_a_pickle():
    device = qp.noise.insert(qp.device("lightning.qubit", wires=3), qp.RX, 0.4, position="end")
    qnn = QNN(2, backend=device)
    x = torch.ones(2)
    before = qnn(x)
    torch.testing.assert_close(pickle.loads(pickle.dumps(qnn))(x), before)


def test_a_qnodes_transform_survives_a_pickle():
    noisy = qp.noise.insert(qp.QNode(one_rotation, ours()), qp.BitFlip, 0.25, position="end")
    assert slope(pickle.loads(pickle.dumps(QuantumModule(noisy, {"w": W})))) == pytest.approx(SLOPE / 2, abs=1e-6)


def test_with_backend_keeps_what_it_is_not_given():
    noise = Noise(depolarizing=0.3)
    qnn = QNN(3, shots=10, noise=noise, diff_method="parameter-shift")
    moved = qnn.with_backend("default.mixed")
    assert (moved.shots, moved.noise, moved.backend.diff_method) == (10, noise, "parameter-shift")
    assert (qnn.with_backend(None, shots=None).shots, qnn.with_backend(None, shots=None).noise) == (None, noise)
    assert (qnn.with_backend(None, noise=None).shots, qnn.with_backend(None, noise=None).noise) == (10, None)
    with pytest.raises(DeviceError, match="noise=None"):
        qnn.with_backend("lightning.qubit")
    with pytest.raises(TypeError, match="shot"):
        qnn.with_backend(None, shot=5)


def test_a_qnodes_settings_stay_when_only_the_backend_is_named():
    qnode = qp.QNode(one_rotation, ours(), shots=9, diff_method="parameter-shift")
    module = QuantumModule(qnode, {"w": W}, backend="default.qubit")
    assert (module.shots, module.backend.diff_method) == (9, "parameter-shift")


def inputs_last(w, v, inputs):
    qp.RX(inputs[0] * v[1], 0)
    qp.RY(w, 0)
    return qp.expval(qp.Z(0))


@pytest.mark.parametrize(
    "init_method", [None, torch.nn.init.normal_, {"w": torch.tensor(0.2), "v": lambda v: torch.nn.init.constant_(v, 2)}]
)
def test_torch_layers_arguments(init_method):
    arguments = qp.QNode(inputs_last, qp.device("default.qubit")), {"w": 1, "v": 2}, init_method
    layers = []
    for kind in (qp.qnn.TorchLayer, QuantumModule):
        torch.manual_seed(0)
        layers.append(kind(*arguments))
    torch.testing.assert_close(layers[1].state_dict(), layers[0].state_dict())
    torch.testing.assert_close(layers[1](X)[0], layers[0](X))


def test_settings_of_a_born_machine_that_an_ansatz_would_drop():
    with pytest.raises(ValueError, match="entangler"):
        BornMachine(2, ansatz=qp.BasicEntanglerLayers, entangler="CZ")
    with pytest.raises(TypeError, match="QNode"):
        BornMachine(2, ansatz=qp.QNode(one_rotation, ours()))
