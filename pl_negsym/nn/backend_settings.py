"""The arguments with which every quantum module says where and how it runs, and the `Backend` that they ask for."""

from collections.abc import Hashable, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, TypeAlias

import pennylane as qp

from pl_negsym.engines.noise import Noise
from pl_negsym.plugin.backend import Backend
from pl_negsym.plugin.options import KEEP, DiffMethod, Keep, qnode_options, total_shots, without_gradient_options

if TYPE_CHECKING:
    from qiskit.providers import BackendV2

BackendLike: TypeAlias = "str | qp.devices.Device | BackendV2 | None"  # in quotes, since Qiskit is optional
NoiseLike: TypeAlias = Noise | qp.NoiseModel | None
WiresLike: TypeAlias = int | Sequence[Hashable] | None  # the number of wires, or their labels


def _wire_labels(wires: WiresLike) -> Sequence[Hashable] | None:
    if isinstance(wires, int | Integral):
        return range(int(wires))
    return wires


def backend_for_function(
    device: BackendLike, wires: WiresLike, shots: int | None, diff_method: DiffMethod | Keep, noise: NoiseLike
) -> Backend:
    """The backend of a module whose circuit is a plain function. Without `shots`, it takes those of the device."""
    if diff_method is KEEP:
        diff_method = "best"
    return Backend(device, _wire_labels(wires), KEEP if shots is None else shots, diff_method, noise)


def backend_for_qnode(
    qnode: qp.QNode,
    device: BackendLike,
    wires: WiresLike,
    shots: int | None,
    diff_method: DiffMethod | Keep,
    noise: NoiseLike,
) -> Backend:
    """The backend of a module whose circuit is a QNode, whose settings stand in for those that were not given."""
    options = qnode_options(qnode)
    if diff_method is KEEP:
        diff_method = qnode.diff_method
    elif diff_method != qnode.diff_method:
        options = without_gradient_options(options)

    if shots is None:
        shots = total_shots(qnode.shots)
    takes_shots_of_device = shots is None and device is not None
    if device is None:
        device = qnode.device
    if wires is None:
        wires = qnode.device.wires
    return Backend(device, _wire_labels(wires), KEEP if takes_shots_of_device else shots, diff_method, noise, options)
