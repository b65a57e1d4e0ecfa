"""A Qiskit backend as a PennyLane device. All the tapes of one call go to it together, as parametrised circuits."""

import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pennylane as qp
import torch
from pennylane.devices import ExecutionConfig
from pennylane.exceptions import DeviceError
from pennylane.measurements import CountsMP, ExpectationMP, ProbabilityMP, SampleMP, VarianceMP
from pennylane.tape import QuantumScript, QuantumScriptBatch
from pennylane.typing import Result, ResultBatch, TensorLike
from torch import Tensor

from pl_negsym.circuit import Circuit, Parameters
from pl_negsym.circuit.quantities import Quantity
from pl_negsym.engines.choose import Options
from pl_negsym.engines.precision import has_float64
from pl_negsym.engines.program import Unsupported
from pl_negsym.hardware import shifts
from pl_negsym.hardware.compile import Setting
from pl_negsym.hardware.executable import DoesNotFit, executable_for
from pl_negsym.hardware.jobs import Service, Statistic
from pl_negsym.hardware.readouts import Readout, ReadoutMeasurer
from pl_negsym.hardware.shifts import Task
from pl_negsym.plugin.engine_runner import Runner, interface_of, with_basis_changes
from pl_negsym.plugin.measurements import plan_measurement
from pl_negsym.plugin.queries import Queries
from pl_negsym.plugin.queuing import unrecorded
from pl_negsym.plugin.run_on_engines import in_pennylane_layout, read_tape
from pl_negsym.plugin.shots import PlannedShots
from pl_negsym.plugin.transforms import with_measured_wires, without_dynamic_parts
from pl_negsym.tensors import accelerator_of, as_tensor

_MEANS = (ExpectationMP, VarianceMP, ProbabilityMP)
_OF_EACH_SHOT = (SampleMP, CountsMP)
_CPU = torch.device("cpu")

# Gives the value (rows, ...) of each of a tape's measurements, from the results of its tasks.
_Finisher = Callable[[Sequence[Tensor]], list[Result]]


def _check_measurements(tape: QuantumScript) -> None:
    if not tape.shots or tape.shots.has_partitioned_shots:
        raise DeviceError("A Qiskit backend needs one number of shots, such as shots=1024.")
    for mp in tape.measurements:
        if type(mp) not in (*_MEANS, *_OF_EACH_SHOT):
            raise DeviceError(f"A device cannot measure {mp}. It gives expval, var, probs, sample and counts.")


def _is_trained(value: TensorLike) -> bool:
    return torch.is_grad_enabled() and isinstance(value, Tensor) and value.requires_grad


def _bits_at(columns: list[int]) -> Statistic:
    """The statistic that keeps these bits of every shot."""
    return lambda bits: bits[..., columns]


class _TapeOnDevice:
    """What a tape asks of a device, and how its measurements follow from the results.

    Attributes:
        tasks: What to run.
    """

    def __init__(self, tape: QuantumScript, service: Service) -> None:
        _check_measurements(tape)
        self._service = service
        self._shots = tape.shots.total_shots
        self._reading = read_tape(tape, for_device=True)
        tensors = [value for value in self._reading.values if isinstance(value, Tensor)]
        self._torch_device = accelerator_of(tensors) or _CPU
        self._dtype = torch.float64 if has_float64(self._torch_device) else torch.float32
        self._runner = Runner(self._reading, Options(), "torch", self._dtype)
        self._trained_mask = self._make_trained_mask()
        self.tasks: list[Task] = []
        has_samples = any(isinstance(mp, _OF_EACH_SHOT) for mp in tape.measurements)
        self._finish = self._plan_samples(tape) if has_samples else self._plan_means(tape)

    def _make_trained_mask(self) -> Parameters:
        """Parameters that hold a 1 in each slot whose value needs a gradient, and a 0 in the others."""
        masks = [np.full(np.shape(value), float(_is_trained(value))) for value in self._reading.values]
        return self._reading.layout.parameters(masks, self._runner.rows, torch.float64, _CPU)

    def _parameters(self, extra_values: Sequence[TensorLike] = ()) -> Parameters:
        values = [*self._reading.values, *extra_values]
        return self._reading.layout.parameters(values, self._runner.rows, self._dtype, self._torch_device)

    def _add_task(self, circuit: Circuit, setting: Setting, parameters: Parameters, statistic: Statistic) -> int:
        """Compile a circuit in one setting, append it to the tasks, and return its index among them."""
        try:
            executable = executable_for(circuit, setting, self._service.device)
        except DoesNotFit as error:
            raise DeviceError(str(error)) from None
        mask = shifts.angles_of(executable, self._trained_mask)[0]
        trained = mask.nonzero().flatten().numpy()
        angles = shifts.angles_of(executable, parameters)
        self.tasks.append(Task(executable, self._shots, angles, trained, statistic))
        return len(self.tasks) - 1

    def _measurer(self, circuit: Circuit, quantities: Sequence[Quantity]) -> ReadoutMeasurer:
        try:
            return ReadoutMeasurer(circuit, tuple(quantities), self._dtype)
        except Unsupported:
            raise DeviceError(
                "A device cannot measure so large an observable. Write it as fewer Pauli words."
            ) from None

    def _plan_means(self, tape: QuantumScript) -> _Finisher:
        """Add the tasks of a tape whose measurements all follow from means over the shots, and so have a gradient."""
        queries = Queries(self._runner)
        values = [plan_measurement(queries, mp) for mp in tape.measurements]
        parameters = self._parameters(queries.extra_values)
        plans = []
        for changes, quantities in queries.asked():
            circuit = with_basis_changes(self._reading.layout.circuit, changes)
            measurer = self._measurer(circuit, quantities)
            task_indices = [
                self._add_task(circuit, readout.setting, parameters, readout.estimate) for readout in measurer.readouts
            ]
            plans.append((measurer, task_indices))

        def finish(results: Sequence[Tensor]) -> list[Result]:
            answers = []
            for measurer, task_indices in plans:
                estimates = [results[index] for index in task_indices]
                answers.append(measurer.answers(estimates, parameters))
            queries.receive(answers)
            return [value() for value in values]

        return finish

    def _plan_samples(self, tape: QuantumScript) -> _Finisher:
        """Add the tasks of a tape that needs the bits of each shot."""
        for mp in tape.measurements:
            if mp.obs is not None and (isinstance(mp, ProbabilityMP) or not qp.pauli.is_pauli_word(mp.obs)):
                raise DeviceError(f"Beside samples, a device measures only wires and Pauli words, and not {mp}.")
        has_means = any(isinstance(mp, _MEANS) for mp in tape.measurements)
        if has_means and any(map(_is_trained, self._reading.values)):
            raise DeviceError(
                "On a device, means that share their shots with samples have no gradient. Run them apart."
            )
        planned = PlannedShots(self._runner, tape.measurements, tape.shots, postselect_mode=None)
        circuit = self._reading.layout.circuit
        with torch.no_grad():
            for bases in planned.settings:
                readout = Readout(bases)
                columns = [readout.bit_of[wire] for wire in bases]
                self._add_task(circuit, readout.setting, self._parameters(), _bits_at(columns))
        return lambda results: planned.estimates([bits.numpy(force=True) for bits in results])[0]

    def finish(self, results: Sequence[Tensor]) -> Result:
        """The tape's results in PennyLane's layout, and in the library of its parameters."""
        values = self._finish(results)
        if interface_of(self._reading.values) != "torch":
            # Counts are a list of dicts, and stay so.
            values = [value if isinstance(value, list) else as_tensor(value).numpy(force=True) for value in values]
        return in_pennylane_layout(values, self._reading.batch)


class QiskitDevice(qp.devices.Device):
    """The device that a module makes of a Qiskit backend. Its results carry their own gradient to torch tensors."""

    def __init__(self, service: Service) -> None:
        super().__init__()
        self.service = service

    @property
    def name(self) -> str:
        """The name of the Qiskit backend."""
        return getattr(self.service.backend, "name", "any device")

    def preprocess_transforms(self, execution_config: ExecutionConfig | None = None) -> qp.CompilePipeline:
        """No transforms. PennyLane's default ones would split each batch and decompose each template."""
        return qp.CompilePipeline()

    def execute(self, circuits: QuantumScriptBatch, execution_config: ExecutionConfig | None = None) -> ResultBatch:
        """Run all the tapes in one call of the service, and return a result for each."""
        with unrecorded():
            transformed = [without_dynamic_parts(with_measured_wires(tape, None)) for tape in circuits]
            planned = [_TapeOnDevice(tape, self.service) for tapes, _ in transformed for tape in tapes]
        tasks = [task for plan in planned for task in plan.tasks]
        task_results = iter(shifts.estimate(self.service, tasks))
        with unrecorded():
            tape_results = iter([plan.finish(_take(task_results, len(plan.tasks))) for plan in planned])
            return tuple(finish(_take(tape_results, len(tapes))) for tapes, finish in transformed)


def _take(results: Iterator[Result], count: int) -> list[Result]:
    return list(itertools.islice(results, count))


def call_together(qnode: qp.QNode, calls: Sequence[Sequence[Tensor]]) -> list[tuple[Result, int | None]]:
    """`qnode(*args)` for each of `calls`, in one job. Each result comes with the size of its first tape's batch."""
    with unrecorded():
        batches = [qp.workflow.construct_batch(qnode, level="user")(*args) for args in calls]
    all_tapes = [tape for tapes, _ in batches for tape in tapes]
    with torch.set_grad_enabled(torch.is_grad_enabled() and qnode.diff_method is not None):
        tape_results = iter(qnode.device.execute(all_tapes))
    outputs = []
    for tapes, finish in batches:
        result = finish(_take(tape_results, len(tapes)))[0]
        outputs.append((result, tapes[0].batch_size))
    return outputs
