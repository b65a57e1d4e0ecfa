"""The QNN's circuit, exactly, in time linear in its width.

    f(x) = Re sum over terms j of  c_j * product over qubits k of  alpha_jk(x_k)

`plan` gives the coefficients c and the factors alpha. This file picks the fastest way to combine them.

Throughout, `x` is (rows, qubits), `weights` is (outputs, layers, qubits) and `bias` is (outputs,). Each output has a
circuit of its own. `fixed_gates` lists what is assumed here of `StarTemplate`, and names the test that checks it.
"""

import math

import numpy as np
import torch
from torch import Tensor

from pl_negsym.engines.limits import by_rows
from pl_negsym.engines.shortcuts import has_tangent, is_constant
from pl_negsym.engines.star import series
from pl_negsym.engines.star.cosines import NEAR_ZERO, cosine_network, spins_of
from pl_negsym.engines.star.plan import Architecture, Plan, angles_by_layer, angles_of_one_layer, plan_for
from pl_negsym.engines.star.products import leave_one_out, product
from pl_negsym.engines.star.small_step import MOST_BITS, small_step

_NEAR_ZERO_DIVISOR = 3e-2  # above `NEAR_ZERO`, since the derivatives of a quotient lose twice the precision
_FEW_FACTORS = 2**18  # up to this many numbers, preparing the ratios of factors costs more than it saves
_CHECKED_AT_ONCE = 2**18  # inputs. It bounds the scratch of `are_bits`, and lets it stop early on grey values
# A matrix product is slow where its result is long and narrow. These are rough bounds for both.
_FEW_COLUMNS = 8
_MANY_INPUTS = 2**14
_RATIO_SCRATCH = 4  # a rough count of the copies that a row makes of its sums and its terms


def are_bits(x: Tensor) -> bool:
    """Whether `x` holds only 0 and 1, and no derivative with respect to it is wanted."""
    if not is_constant(x):
        return False
    if x.dtype == torch.bool:
        return True
    if x.is_cpu and x.numel() <= MOST_BITS and x.dtype in NEAR_ZERO and not torch.jit.is_tracing():
        values = x.detach().numpy()  # on so few, NumPy takes half of torch's time
        return np.count_nonzero(values == 1) + np.count_nonzero(values == 0) == values.size
    pieces = [x] if x.numel() <= _CHECKED_AT_ONCE else x.split(_CHECKED_AT_ONCE // x.shape[1] + 1)
    for piece in pieces:
        if not piece.is_floating_point():
            piece = piece.float()
        x_minus_square = piece.addcmul(piece, piece, value=-1)  # zero only at 0 and 1
        if x_minus_square.count_nonzero():
            return False
    return True


def _factor_table(plan: Plan, weights: Tensor) -> Tensor:
    """Every factor, as its coefficients of 1, sin(pi x) and cos(pi x).

    It is real, (qubits, 3, outputs, observables, terms, 2), where the last axis holds the real and the imaginary part.
    """
    n_outputs, _, n_features = weights.shape
    table = plan.full_table(angles_by_layer(weights))
    table = table.reshape(2, -1, plan.terms, 3, n_outputs, n_features)
    return table.permute(5, 3, 4, 1, 2, 0).contiguous()


def _factors(table: Tensor, x: Tensor) -> Tensor:
    """The factors of a `_factor_table` at these inputs: complex (qubits, rows, outputs, observables, terms)."""
    angles = x.T.to(table.dtype, memory_format=torch.contiguous_format) * math.pi  # of the template's RY(pi x)
    inputs = torch.stack([torch.ones_like(angles), angles.sin(), angles.cos()], 1)
    columns = table.flatten(2)
    if columns.shape[2] > _FEW_COLUMNS or inputs.numel() < _MANY_INPUTS:
        parts = inputs.mT.bmm(columns).unflatten(2, table.shape[2:])
        return torch.view_as_complex(parts)
    # The result would be long and narrow, so compute its transpose.
    real, imaginary = columns.mT.bmm(inputs).unflatten(1, table.shape[2:]).unbind(4)
    return torch.complex(real, imaginary).movedim(4, 1)


def _coefficients(plan: Plan, bias: Tensor | None) -> Tensor:
    """The terms' complex coefficients (terms,), or (outputs, terms) after the template's RZ(bias) on the hub."""
    if bias is None:
        return plan.coefficients
    return plan.coefficients * torch.exp(1j * bias[:, None])


def _is_small_step(plan: Plan, x: Tensor, weights: Tensor) -> bool:
    """Whether `small_step` serves: a few rows through one circuit, on ordinary tensors in main memory."""
    is_small = weights.shape[0] == 1 and x.numel() * plan.terms <= MOST_BITS and x.dtype != torch.bfloat16
    is_plain = weights.is_cpu and not has_tangent(weights) and not torch.jit.is_tracing()
    return is_small and is_plain and plan.is_polynomial and not plan.is_one_zz_layer


def _replace_by_products(table: Tensor, x: Tensor, coefficients: Tensor) -> tuple[Tensor, Tensor]:
    """What `_replace_each_factor` gives, from the product of all factors but one. Also the original factors."""
    n_replacements = table.shape[3] - 1
    originals, replacements = _factors(table, x).split_with_sizes([1, n_replacements], 3)
    terms = leave_one_out(originals) * coefficients.unsqueeze(-2) * replacements
    sums = terms.sum(-1).real.permute(1, 2, 3, 0)
    return sums, originals.squeeze(3)


def _ratios_on_bits(table: Tensor) -> tuple[Tensor, Tensor]:
    """Each replacement divided by its original factor, written as even + odd * z in the qubit's spin z.

    Returns:
        The ratios (outputs, 2 * terms, 2 * replacements * qubits). Down the rows are their real parts and then their
        negated imaginary parts, and along the columns the even parts and then the odd ones. Also the original factors
        alpha (outputs, terms, 1, qubits) of an input 0.
    """
    # Each is (outputs, terms, observables, qubits). On bits, sin(pi x) is 0 and cos(pi x) is the spin.
    constant, _, slope = torch.view_as_complex(table).permute(1, 2, 4, 3, 0)
    alpha, replacements_at_zero = (constant + slope).tensor_split([1], 2)
    replacements_at_one = (constant - slope)[:, :, 1:]
    at_zero = replacements_at_zero / alpha
    at_one = replacements_at_one / alpha.conj()
    ratios = torch.stack([at_zero + at_one, at_zero - at_one], 2).flatten(2) / 2
    return torch.cat([ratios.real, -ratios.imag], 1), alpha


def _replace_by_ratios(plan: Plan, x: Tensor, table: Tensor, coefficients: Tensor, divisible: Tensor) -> Tensor:
    """What `_replace_each_factor` gives on bits, by multiplying each whole term by a ratio of factors.

    That ratio is affine in the qubit's spin, so the sum over the terms is a matrix product. Only the qubits that are
    not `divisible`, since one of their factors is near zero, go to `_replace_by_products`.
    """
    n_features, _, n_outputs, n_observables, n_terms, _ = table.shape
    large = divisible.nonzero().flatten()
    small = (~divisible).nonzero().flatten()
    has_small = len(small) > 0
    small_table = table[small]
    in_order = torch.cat([large, small]).argsort()

    ratios, alpha = _ratios_on_bits(table[large] if has_small else table)
    angles = alpha.squeeze(2).angle().mT
    moduli = alpha.abs().log().sum((2, 3)).exp()
    amplitudes = (coefficients * moduli)[:, None]

    def on_rows(x: Tensor) -> Tensor:
        spins = spins_of(plan, x[:, large] if has_small else x)
        phases = spins @ angles
        terms = torch.complex(phases.cos(), phases.sin()) * amplitudes  # (outputs, rows, terms)
        if has_small:
            small_sums, small_factors = _replace_by_products(small_table, x[:, small], terms.transpose(0, 1))
            terms = terms * product(small_factors).transpose(0, 1)
        sums = torch.cat([terms.real, terms.imag], -1) @ ratios
        even, odd = sums.unflatten(-1, (2, -1, len(large))).transpose(0, 1).unbind(2)
        large_sums = even.addcmul(odd, spins[:, None, None])
        if not has_small:
            return large_sums
        return torch.cat([large_sums, small_sums], -1)[..., in_order]

    numbers = n_outputs * (n_observables * n_features + 2 * n_terms)
    return by_rows(on_rows, x, _RATIO_SCRATCH * numbers * table.itemsize + 2 * small_table.nbytes)


def _replace_each_factor(plan: Plan, x: Tensor, table: Tensor, coefficients: Tensor, bits: bool) -> Tensor:
    """The sum over the terms with one qubit's factor replaced, for each qubit in turn.

    Measuring a data qubit changes only its own factor, and so does shifting one of its gates. Along the table's axis of
    observables come first the original factors, and then any number of replacements.

    Returns:
        (rows, outputs, replacements, qubits).
    """
    if bits and plan.bits_are_conjugate and x.shape[0] * table.numel() > _FEW_FACTORS:
        # Then the real part of an original factor is constant, and the imaginary part a multiple of cos(pi x).
        real = table.detach()[:, 0, :, 0, :, 0]
        imaginary = table.detach()[:, 2, :, 0, :, 1]
        divisible = real.hypot(imaginary).amin((1, 2)) >= _NEAR_ZERO_DIVISOR
        if divisible.any():
            return _replace_by_ratios(plan, x, table, coefficients, divisible)
    return by_rows(lambda x: _replace_by_products(table, x, coefficients)[0], x, 2 * table.nbytes)


def expectation(circuit: Architecture, x: Tensor, weights: Tensor, bias: Tensor | None, bits: bool) -> Tensor:
    """The readout's expectation (rows, outputs). `bits` is `are_bits(x)`."""
    plan = plan_for(circuit, weights.dtype, weights.device)
    if not plan.feels_bias:
        bias = None

    if bits and plan.bits_are_conjugate:
        if bias is None and _is_small_step(plan, x, weights):
            result = small_step(plan, x, weights)
            if result is not None:
                return result
        return cosine_network(plan, x, weights, bias)

    if plan.is_one_zz_layer:
        angles = angles_of_one_layer(plan, weights)
        order = series.order(angles, x.shape[0])
        if order:
            amplitude, phase = plan.polar
            if bias is not None:
                phase = phase + bias
            return amplitude * series.real_product(x, angles, phase, order)

    table = _factor_table(plan, weights)
    coefficients = _coefficients(plan, bias)

    def on_rows(x: Tensor) -> Tensor:
        terms = product(_factors(table, x)).squeeze(2) * coefficients
        return terms.sum(-1).real

    return by_rows(on_rows, x, table.nbytes)


def features(circuit: Architecture, x: Tensor, weights: Tensor, bits: bool) -> Tensor:
    """Every data qubit's expectation (rows, outputs, qubits) of the Pauli `circuit.feature`."""
    plan = plan_for(circuit, weights.dtype, weights.device)
    table = _factor_table(plan, weights)
    return _replace_each_factor(plan, x, table, plan.coefficients, bits).squeeze(2)


def shifted(circuit: Architecture, x: Tensor, weights: Tensor, bias: Tensor | None, *, inputs: bool) -> Tensor:
    """The readout with each gate's angle in turn moved by pi/2 and by -pi/2, for the parameter-shift rule.

    The result is (2, rows, outputs, gates, qubits). The gates are a qubit's layers or, with `inputs`, its one RY. A
    layer's gates together cost one pass.
    """
    plan = plan_for(circuit, weights.dtype, weights.device)
    bits = are_bits(x)
    table = _factor_table(plan, weights)
    coefficients = _coefficients(plan, bias if plan.feels_bias else None)

    def with_each_qubit_from(up: Tensor, down: Tensor) -> Tensor:
        with_replacements = torch.cat([table, up, down], 3)
        return _replace_each_factor(plan, x.to(weights.dtype), with_replacements, coefficients, bits)

    values = []
    if inputs:
        # Moving the angle of RY(pi x) by pi/2 turns its sine into its cosine, and its cosine into minus its sine.
        constant, times_sin, times_cos = table.unbind(1)
        up = torch.stack([constant, -times_cos, times_sin], 1)
        down = torch.stack([constant, times_cos, -times_sin], 1)
        values.append(with_each_qubit_from(up, down))
    else:
        shifts_of_layers = torch.eye(weights.shape[1]).to(weights)[:, :, None] * (math.pi / 2)
        for shift in shifts_of_layers:
            up = _factor_table(plan, weights + shift)
            down = _factor_table(plan, weights - shift)
            values.append(with_each_qubit_from(up, down))
    return torch.stack(values, 3).movedim(2, 0)
