"""A flat function of `foreign` as a JAX primitive, which works under `jit`, `vmap`, and both modes of differentiation.

Only a circuit that holds JAX's arrays imports this.
"""

import math
from collections.abc import Sequence
from typing import TypedDict, Unpack

import jax
import numpy as np
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from pl_negsym.plugin.foreign import FlatFunction, call_on_arrays, pullback, pushforward, split

_primitive = Primitive("negsym_qubit")


# What a pushforward is the pushforward of: a function, and the indices of its arguments that have tangents.
_TangentOf = tuple[FlatFunction, Sequence[int]]


class _Options(TypedDict):
    """The keywords of `through_jax`, which JAX hands to each of the rules below."""

    function: FlatFunction
    size: int
    tangent_of: _TangentOf | None


def real_dtype() -> np.dtype:
    """float32, unless the user has enabled JAX's float64."""
    return jax.dtypes.canonicalize_dtype(float)


def through_jax(*args: Array, function: FlatFunction, size: int, tangent_of: _TangentOf | None = None) -> Array:
    """`function(*args)`, a vector of `size` numbers. If it is a pushforward, `tangent_of` says of what."""
    return _primitive.bind(*args, function=function, size=size, tangent_of=tangent_of)


def _evaluate(*args: Array, function: FlatFunction, **_: object) -> Array:
    return jax.numpy.asarray(call_on_arrays(function, args, real_dtype()))


def _abstract_result(*_args: object, size: int, **_: object) -> "jax.core.ShapedArray":
    return jax.core.ShapedArray((size,), real_dtype())


def _evaluate_when_compiled(*args: Array, function: FlatFunction, size: int, **_: object) -> Array:
    """The rule for `jit`: the compiled program calls back into Python."""
    dtype = real_dtype()
    result = jax.ShapeDtypeStruct((size,), dtype)
    return jax.pure_callback(lambda *arrays: call_on_arrays(function, arrays, dtype), result, *args)


def _jvp(args: Sequence[Array], tangents: Sequence[Array], **options: Unpack[_Options]) -> tuple[Array, Array]:
    """The rule for forward mode: the result, and its tangent."""
    function = options["function"]
    chosen = tuple(index for index, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero))
    nonzero_tangents = [tangents[index] for index in chosen]
    result_tangent = through_jax(
        *args,
        *nonzero_tangents,
        function=pushforward(function, chosen),
        size=options["size"],
        tangent_of=(function, chosen),
    )
    return through_jax(*args, **options), result_tangent


def _transpose(cotangent: Array, *args: Array, tangent_of: _TangentOf, **_: object) -> list[Array | None]:
    """The rule for reverse mode: a pushforward is linear in its tangents, and its transpose is the pullback."""
    if isinstance(cotangent, ad.Zero):
        return [None] * len(args)
    function, chosen = tangent_of
    inputs = args[: -len(chosen)]
    tangents = args[-len(chosen) :]
    shapes = [jax.numpy.shape(inputs[index]) for index in chosen]
    joined = through_jax(*inputs, cotangent, function=pullback(function, chosen), size=sum(map(math.prod, shapes)))
    cotangents: list[Array | None] = [None] * len(inputs)
    for tangent, gradient in zip(tangents, split(joined, shapes), strict=True):
        if ad.is_undefined_primal(tangent):
            cotangents.append(gradient.astype(tangent.aval.dtype))
        else:
            cotangents.append(None)
    return cotangents


def _vmap(args: Sequence[Array], axes: Sequence[int | None], **options: Unpack[_Options]) -> tuple[Array, int]:
    """The rule for `vmap`: one call after another. It returns the results, and the axis of their batch."""
    mapped = {index: jax.numpy.moveaxis(args[index], axis, 0) for index, axis in enumerate(axes) if axis is not None}

    def call_once(row: dict[int, Array]) -> Array:
        row_args = [row.get(index, arg) for index, arg in enumerate(args)]
        return through_jax(*row_args, **options)

    return jax.lax.map(call_once, mapped), 0


_primitive.def_impl(_evaluate)
_primitive.def_abstract_eval(_abstract_result)
mlir.register_lowering(_primitive, mlir.lower_fun(_evaluate_when_compiled, multiple_results=False))
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
batching.primitive_batchers[_primitive] = _vmap
