"""The QNN's circuit, exactly, in time linear in its width.

    f(x) = Re sum over terms j of  c_j * product over qubits k of  alpha_jk(x_k)

On bits, with z = 1 - 2x, the product is a cosine network: f(x) = sum_j A_j cos(w_j . z + phase_j).

Throughout, `x` is (rows, qubits), `weights` is (outputs, layers, qubits) and `bias` is (outputs,).
"""

import math

import numpy as np
import torch
from torch import Tensor

from pl_negsym.engines.limits import by_rows, has_tangent, is_constant
from pl_negsym.engines.star import series
from pl_negsym.engines.star.plan import Architecture, Plan, plan_for
from pl_negsym.engines.star.products import leave_one_out, product
from pl_negsym.engines.star.small_step import MOST_BITS, small_step

# Below this |alpha|, the derivatives of its logarithm and its phase lose too many digits.
_NEAR_ZERO = {torch.float32: 1e-2, torch.float64: 1e-4}
_NEAR_ZERO_DIVISOR = 3e-2  # those of a quotient lose twice as many
_FEW_FACTORS = 2**18  # up to this many numbers, preparing the ratios costs more than it saves
_CHECKED_AT_ONCE = 2**18
_FEW_COLUMNS = 8


def are_bits(x: Tensor) -> bool:
    """Whether `x` holds only 0 and 1, and no derivative with respect to it is wanted."""
    if not is_constant(x):
        return False
    if x.dtype == torch.bool:
        return True
    if x.is_cpu and x.numel() <= MOST_BITS and x.dtype in _NEAR_ZERO and not torch.jit.is_tracing():
        values = x.detach().numpy()  # on so few, NumPy takes half of torch's time
        return np.count_nonzero(values == 1) + np.count_nonzero(values == 0) == values.size
    pieces = [x] if x.numel() <= _CHECKED_AT_ONCE else x.split(_CHECKED_AT_ONCE // x.shape[1] + 1)
    for piece in pieces:
        piece = piece if piece.is_floating_point() else piece.float()
        if piece.addcmul(piece, piece, value=-1).count_nonzero():
            return False
    return True


def _by_layer(weights: Tensor) -> Tensor:
    """(layers, outputs * qubits): to a plan's tables, every circuit's qubits are just more qubits."""
    return weights.squeeze(0) if weights.shape[0] == 1 else weights.transpose(0, 1).flatten(1)


def _factor_table(plan: Plan, weights: Tensor) -> Tensor:
    """Real (qubits, 3, outputs, observables, terms, 2): coefficients of 1, sin(pi x) and cos(pi x)."""
    n_outputs, _, n_features = weights.shape
    rows = plan.full_table(_by_layer(weights)).reshape(2, -1, plan.terms, 3, n_outputs, n_features)
    return rows.permute(5, 3, 4, 1, 2, 0).contiguous()


def _factors(table: Tensor, x: Tensor) -> Tensor:
    """Complex (qubits, rows, outputs, observables, terms)."""
    angles = x.T.to(table.dtype, memory_format=torch.contiguous_format) * math.pi
    inputs, columns = torch.stack([torch.ones_like(angles), angles.sin(), angles.cos()], 1), table.flatten(2)
    if columns.shape[2] > _FEW_COLUMNS or inputs.numel() < _FEW_FACTORS // 16:
        return torch.view_as_complex(inputs.mT.bmm(columns).unflatten(2, table.shape[2:]))
    # A matrix product is slow where its result is narrow, so lay the rows last.
    return torch.complex(*columns.mT.bmm(inputs).unflatten(1, table.shape[2:]).unbind(4)).movedim(4, 1)


def _coefficients(plan: Plan, bias: Tensor | None) -> Tensor:
    """Complex (terms,) or (outputs, terms)."""
    return plan.coefficients if bias is None else plan.coefficients * torch.exp(1j * bias[:, None])


def _spins(plan: Plan, x: Tensor) -> Tensor:
    return plan.one.sub(x.to(plan.dtype), alpha=2)


def _single_angles(plan: Plan, weights: Tensor) -> Tensor:
    """For a lone ZZ layer, the angles w (outputs, qubits) of its factors cos w + i cos(pi x) sin w."""
    return (weights if weights.shape[1] == 1 else plan.merge @ weights).squeeze(1)


def _cosine_network(plan: Plan, x: Tensor, weights: Tensor, bias: Tensor | None) -> Tensor:
    n_outputs, _, n_features = weights.shape
    amplitudes, phases = plan.polar
    if n_outputs > 1 and plan.terms > 1:
        amplitudes, phases = amplitudes.repeat_interleave(n_outputs), phases.repeat_interleave(n_outputs)
    if bias is not None:
        phases = phases + (bias.repeat(plan.terms) if plan.terms > 1 else bias)
    small = None
    if plan.one_layer:
        angles = _single_angles(plan, weights)
    else:
        real, imaginary = plan.bit_table(_by_layer(weights)).reshape(2, -1, n_features).unbind()
        moduli = real.hypot(imaginary)
        if moduli.detach().min().item() < _NEAR_ZERO[plan.dtype]:
            # Take each term's smallest factors out of the polar form, and multiply them in plainly.
            count = int((moduli < _NEAR_ZERO[plan.dtype]).sum(1).max())
            qubits = moduli.detach().topk(count, largest=False).indices
            small = qubits, real.gather(1, qubits), imaginary.gather(1, qubits)
            real, imaginary = real.scatter(1, qubits, 1.0), imaginary.scatter(1, qubits, 0.0)
            moduli = real.hypot(imaginary)
        amplitudes, angles = amplitudes * moduli.log().sum(1).exp(), imaginary.atan2(real)

    def piece(x: Tensor) -> Tensor:
        spins = _spins(plan, x)
        total = torch.nn.functional.linear(spins, angles, phases)
        terms = total.cos()
        if small is not None:
            qubits, real, imaginary = small
            rest = product(torch.complex(real, imaginary * spins[:, qubits]).permute(2, 0, 1))
            terms = terms * rest.real - total.sin() * rest.imag
        terms = terms * amplitudes
        return terms if plan.terms == 1 else terms.view(-1, plan.terms, n_outputs).sum(1)

    width = angles.shape[0] * (3 if small is None else 6 + 8 * small[0].shape[1])
    return by_rows(piece, x, (n_features + width) * plan.dtype.itemsize)


def _is_small_step(plan: Plan, x: Tensor, weights: Tensor) -> bool:
    """Whether `small_step` serves: a few rows through one circuit, on ordinary tensors in main memory."""
    is_small = weights.shape[0] == 1 and x.numel() * plan.terms <= MOST_BITS and x.dtype != torch.bfloat16
    is_plain = weights.is_cpu and not has_tangent(weights) and not torch.jit.is_tracing()
    return is_small and is_plain and plan.is_polynomial and not plan.one_layer


def _replace_plainly(table: Tensor, x: Tensor, scales: Tensor) -> tuple[Tensor, Tensor]:
    """What `_replace_one` gives for terms weighted by `scales`, and the qubits' own factors."""
    own, others = _factors(table, x).split_with_sizes([1, table.shape[3] - 1], 3)
    return (leave_one_out(own) * scales.unsqueeze(-2) * others).sum(-1).real.permute(1, 2, 3, 0), own.squeeze(3)


def _replace_one(plan: Plan, x: Tensor, table: Tensor, coefficients: Tensor, bits: bool) -> Tensor:
    """(rows, outputs, others, qubits): the sum with one qubit's factor taken from another observable.

    On bits, the ratio of the new factor to the old one is affine in z, so the sum is a matrix product. Only
    qubits with a small factor, which cannot be divided by, need leave-one-out products.
    """
    n_features, _, n_outputs, n_observables, terms, _ = table.shape
    divisible = None
    if bits and plan.conjugate and x.shape[0] * table.numel() > _FEW_FACTORS:
        moduli = table.detach()[:, 0, :, 0, :, 0].hypot(table.detach()[:, 2, :, 0, :, 1])
        divisible = moduli.amin((1, 2)) >= _NEAR_ZERO_DIVISOR
    if divisible is None or not divisible.any():
        return by_rows(lambda x: _replace_plainly(table, x, coefficients)[0], x, 2 * table.nbytes)
    large, small = divisible.nonzero().flatten(), (~divisible).nonzero().flatten()
    rest, order = table[small], torch.cat([large, small]).argsort()
    # Each is (outputs, terms, observables, qubits).
    constant, _, slope = torch.view_as_complex(table[large] if len(small) else table).permute(1, 2, 4, 3, 0)
    (alpha, of_zero), of_one = (constant + slope).tensor_split([1], 2), (constant - slope)[:, :, 1:]
    of_zero, of_one = of_zero / alpha, of_one / alpha.conj()
    ratios = torch.stack([of_zero + of_one, of_zero - of_one], 2).flatten(2) / 2
    ratios, angles = torch.cat([ratios.real, -ratios.imag], 1), alpha.squeeze(2).angle().mT
    scales = (coefficients * alpha.abs().log().sum((2, 3)).exp())[:, None]

    def piece(x: Tensor) -> Tensor:
        spins = _spins(plan, x[:, large] if len(small) else x)
        total = spins @ angles
        products = torch.complex(total.cos(), total.sin()) * scales  # (outputs, rows, terms)
        if len(small):
            of_small, own = _replace_plainly(rest, x[:, small], products.transpose(0, 1))
            products = products * product(own).transpose(0, 1)
        sums = torch.cat([products.real, products.imag], -1) @ ratios
        even, odd = sums.unflatten(-1, (2, -1, len(large))).transpose(0, 1).unbind(2)
        of_large = even.addcmul(odd, spins[:, None, None])
        return torch.cat([of_large, of_small], -1)[..., order] if len(small) else of_large

    scratch = 4 * n_outputs * (n_observables * n_features + 2 * terms) * table.itemsize
    return by_rows(piece, x, scratch + 2 * rest.nbytes)


def expectation(circuit: Architecture, x: Tensor, weights: Tensor, bias: Tensor | None, bits: bool) -> Tensor:
    """The readout's expectation (rows, outputs). `bits` is `are_bits(x)`."""
    plan = plan_for(circuit, weights.dtype, weights.device)
    bias = bias if plan.biased else None
    if bits and plan.conjugate:
        result = None
        if bias is None and _is_small_step(plan, x, weights):
            result = small_step(plan, x, weights, _NEAR_ZERO[plan.dtype], lambda w: _cosine_network(plan, x, w, None))
        return _cosine_network(plan, x, weights, bias) if result is None else result
    if plan.one_layer and (order := series.order(angles := _single_angles(plan, weights), x.shape[0])):
        amplitude, phase = plan.polar
        return amplitude * series.real_product(x, angles, phase if bias is None else phase + bias, order)
    table, coefficients = _factor_table(plan, weights), _coefficients(plan, bias)
    return by_rows(lambda x: (product(_factors(table, x)).squeeze(2) * coefficients).sum(-1).real, x, table.nbytes)


def features(circuit: Architecture, x: Tensor, weights: Tensor, bits: bool) -> Tensor:
    """Every data qubit's expectation (rows, outputs, qubits) of the Pauli `circuit.feature`."""
    plan = plan_for(circuit, weights.dtype, weights.device)
    return _replace_one(plan, x, _factor_table(plan, weights), plan.coefficients, bits).squeeze(2)


def shifted(circuit: Architecture, x: Tensor, weights: Tensor, bias: Tensor | None, *, inputs: bool) -> Tensor:
    """The readout with one gate's angle moved by pi/2 and by -pi/2: (2, rows, outputs, gates, qubits).

    The gates are a qubit's layers or, with `inputs`, its one RY. A layer's gates together cost one pass.
    """
    plan = plan_for(circuit, weights.dtype, weights.device)
    bits = are_bits(x)
    table = _factor_table(plan, weights)
    coefficients = _coefficients(plan, bias if plan.biased else None)

    def with_each_qubit_from(up: Tensor, down: Tensor) -> Tensor:
        return _replace_one(plan, x.to(weights.dtype), torch.cat([table, up, down], 3), coefficients, bits)

    if inputs:
        one, sin, cos = table.unbind(1)
        values = [with_each_qubit_from(torch.stack([one, -cos, sin], 1), torch.stack([one, cos, -sin], 1))]
    else:
        shifts = torch.eye(weights.shape[1]).to(weights)[:, :, None] * (math.pi / 2)
        values = [
            with_each_qubit_from(_factor_table(plan, weights + shift), _factor_table(plan, weights - shift))
            for shift in shifts
        ]
    return torch.stack(values, 3).movedim(2, 0)
