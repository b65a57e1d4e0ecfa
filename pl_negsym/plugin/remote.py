"""A Qiskit backend as a PennyLane device. All the tapes of one call go to it together, as parametrised circuits."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pennylane as qp
import torch
from pennylane import measurements as kinds
from pennylane.exceptions import DeviceError
from torch import Tensor

from pl_negsym.circuit import Circuit, Parameters
from pl_negsym.circuit.quantities import Quantity
from pl_negsym.engines.choose import Options
from pl_negsym.engines.precision import has_float64
from pl_negsym.engines.program import Measurer, Unsupported
from pl_negsym.hardware import shifts
from pl_negsym.hardware.compile import Setting
from pl_negsym.hardware.executable import DoesNotFit, executable_for
from pl_negsym.hardware.jobs import Service
from pl_negsym.hardware.readouts import Readout, Readouts
from pl_negsym.hardware.shifts import Task
from pl_negsym.plugin.measurements import Questions, plan_measurement
from pl_negsym.plugin.queuing import unrecorded
from pl_negsym.plugin.running import Runner, interface_of, turned
from pl_negsym.plugin.shots import PlannedShots
from pl_negsym.plugin.simulate import in_pennylane_layout, read_tape
from pl_negsym.plugin.transforms import with_measured_wires, without_dynamic_parts
from pl_negsym.tensors import accelerator_of, as_tensor

_MEANS = (kinds.ExpectationMP, kinds.VarianceMP, kinds.ProbabilityMP)
_OF_EACH_SHOT = (kinds.SampleMP, kinds.CountsMP)


def _check_measurements(tape: Any) -> None:
    if not tape.shots or tape.shots.has_partitioned_shots:
        raise DeviceError("A Qiskit backend needs one number of shots, such as shots=1024.")
    for mp in tape.measurements:
        if type(mp) not in (*_MEANS, *_OF_EACH_SHOT):
            raise DeviceError(f"A device cannot measure {mp}. It gives expval, var, probs, sample and counts.")


class _FromShots(Measurer):
    """Quantities from the estimates that a device gives for its `readouts`."""

    def __init__(self, circuit: Circuit, quantities: tuple[Quantity, ...], dtype: torch.dtype) -> None:
        super().__init__(circuit, quantities, dtype)
        try:
            self.readouts = Readouts([self.as_means(quantity) for quantity in quantities])
        except Unsupported:
            raise DeviceError(
                "A device cannot measure so large an observable. Write it as fewer Pauli words."
            ) from None

    def means(self, state: Sequence[Tensor], index: int) -> Tensor:
        return self.readouts.means(state, index)


class _TapeOnDevice:
    """What a tape asks of a device, and how its measurements follow from the results.

    Attributes:
        tasks: What to run.
    """

    def __init__(self, tape: Any, service: Service) -> None:
        _check_measurements(tape)
        self._service = service
        self._shots = tape.shots.total_shots
        self._reading = reading = read_tape(tape, for_device=True)
        tensors = [value for value in reading.values if isinstance(value, Tensor)]
        self._device = accelerator_of(tensors) or torch.device("cpu")
        self._dtype = torch.float64 if has_float64(self._device) else torch.float32
        self._runner = Runner(reading, Options(), "torch", self._dtype)
        # The same slots, which hold a 1 where the value needs a gradient.
        marks = [np.full(np.shape(value), float(self._is_trained(value))) for value in reading.values]
        self._marks = reading.layout.parameters(marks, self._runner.rows, torch.float64, torch.device("cpu"))
        self.tasks: list[Task] = []
        has_samples = any(isinstance(mp, _OF_EACH_SHOT) for mp in tape.measurements)
        self._finish = self._plan_samples(tape) if has_samples else self._plan_means(tape)

    @staticmethod
    def _is_trained(value: Any) -> bool:
        return torch.is_grad_enabled() and isinstance(value, Tensor) and value.requires_grad

    def _parameters(self, extra: Sequence[Any] = ()) -> Parameters:
        values = [*self._reading.values, *extra]
        return self._reading.layout.parameters(values, self._runner.rows, self._dtype, self._device)

    def _add_task(
        self, circuit: Circuit, setting: Setting, parameters: Parameters, statistic: Callable[..., Any]
    ) -> int:
        try:
            executable = executable_for(circuit, setting, self._service.device)
        except DoesNotFit as error:
            raise DeviceError(str(error)) from None
        trained = shifts.angles_of(executable, self._marks)[0].nonzero().flatten().numpy()
        self.tasks.append(Task(executable, self._shots, shifts.angles_of(executable, parameters), trained, statistic))
        return len(self.tasks) - 1

    def _plan_means(self, tape: Any) -> Callable[[Sequence[Tensor]], list[Any]]:
        questions = Questions(self._runner)
        values = [plan_measurement(questions, mp) for mp in tape.measurements]
        parameters = self._parameters(questions.extra)
        plans = []
        for turns, quantities in questions.asked():
            own = _FromShots(turned(self._reading.layout.circuit, turns), tuple(quantities), self._dtype)
            each = own.readouts.each
            plans.append((own, [self._add_task(own.circuit, one.setting, parameters, one.estimate) for one in each]))

        def finish(results: Sequence[Tensor]) -> list[Any]:
            questions.receive([own.answers([results[task] for task in tasks], parameters) for own, tasks in plans])
            return [value() for value in values]

        return finish

    def _plan_samples(self, tape: Any) -> Callable[[Sequence[Tensor]], list[Any]]:
        for mp in tape.measurements:
            if mp.obs is not None and (isinstance(mp, kinds.ProbabilityMP) or not qp.pauli.is_pauli_word(mp.obs)):
                raise DeviceError(f"Beside samples, a device measures only wires and Pauli words, and not {mp}.")
        if any(isinstance(mp, _MEANS) for mp in tape.measurements) and any(map(self._is_trained, self._reading.values)):
            raise DeviceError(
                "On a device, means that share their shots with samples have no gradient. Run them apart."
            )
        planned = PlannedShots(self._runner, tape.measurements, tape.shots, None)
        with torch.no_grad():
            for bases in planned.settings:
                readout = Readout(bases)
                columns = [readout.bit_of[wire] for wire in bases]
                circuit = self._reading.layout.circuit
                self._add_task(circuit, readout.setting, self._parameters(), lambda bits, own=columns: bits[..., own])
        return lambda results: planned.estimates([bits.numpy(force=True) for bits in results])[0]

    def finish(self, results: Sequence[Tensor]) -> Any:
        """The tape's results in PennyLane's layout, and in the library of its parameters."""
        values = self._finish(results)
        if interface_of(self._reading.values) != "torch":
            values = [value if isinstance(value, list) else as_tensor(value).numpy(force=True) for value in values]
        return in_pennylane_layout(values, self._reading.batch)


class QiskitDevice(qp.devices.Device):
    """The device that a module makes of a Qiskit backend. Its results carry their own gradient to torch tensors."""

    def __init__(self, service: Service) -> None:
        super().__init__()
        self.service = service

    @property
    def name(self) -> str:
        return getattr(self.service.backend, "name", "any device")

    def preprocess_transforms(self, execution_config: Any = None) -> Any:
        """Batches and templates stay whole."""
        return qp.CompilePipeline()

    def execute(self, circuits: Any, execution_config: Any = None) -> Any:
        with unrecorded():
            prepared = [without_dynamic_parts(with_measured_wires(tape, None)) for tape in circuits]
            tapes = [_TapeOnDevice(tape, self.service) for own, _ in prepared for tape in own]
        results = iter(shifts.estimate(self.service, [task for tape in tapes for task in tape.tasks]))
        with unrecorded():
            values = iter([tape.finish([next(results) for _ in tape.tasks]) for tape in tapes])
            return tuple(finish([next(values) for _ in own]) for own, finish in prepared)


def call_together(qnode: Any, calls: Sequence[Sequence[Tensor]]) -> list[tuple[Any, int | None]]:
    """`qnode(*args)` for each of `calls`, in one job, each with the size of its first tape's batch."""
    with unrecorded():
        batches = [qp.workflow.construct_batch(qnode, level="user")(*args) for args in calls]
    with torch.set_grad_enabled(torch.is_grad_enabled() and qnode.diff_method is not None):
        results = iter(qnode.device.execute([tape for tapes, _ in batches for tape in tapes]))
    return [(finish([next(results) for _ in tapes])[0], tapes[0].batch_size) for tapes, finish in batches]
