"""A flat function of `foreign` as a JAX primitive, which works under `jit`, `vmap`, and both modes of differentiation.

Only a circuit that holds JAX's arrays imports this.
"""

import math
from collections.abc import Sequence
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from pl_negsym.plugin.foreign import FlatFunction, call_on_arrays, pullback, pushforward, split

_primitive = Primitive("negsym_qubit")


def real_dtype() -> Any:
    """float32, unless the user has enabled JAX's float64."""
    return jax.dtypes.canonicalize_dtype(float)


def through_jax(
    *args: Any, function: FlatFunction, size: int, tangent_of: tuple[FlatFunction, Sequence[int]] | None = None
) -> Any:
    """`function(*args)`, a vector of `size` numbers. If it is a pushforward, `tangent_of` says of what."""
    return _primitive.bind(*args, function=function, size=size, tangent_of=tangent_of)


def _evaluate(*args: Any, function: FlatFunction, **_: Any) -> Any:
    return jax.numpy.asarray(call_on_arrays(function, args, real_dtype()))


def _evaluate_when_compiled(*args: Any, function: FlatFunction, size: int, **_: Any) -> Any:
    dtype = real_dtype()
    result = jax.ShapeDtypeStruct((size,), dtype)
    return jax.pure_callback(lambda *arrays: call_on_arrays(function, arrays, dtype), result, *args)


def _with_tangent(args: Sequence[Any], tangents: Sequence[Any], **options: Any) -> tuple[Any, Any]:
    function, size = options["function"], options["size"]
    chosen = tuple(place for place, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero))
    moving = [tangents[place] for place in chosen]
    tangent = through_jax(
        *args, *moving, function=pushforward(function, chosen), size=size, tangent_of=(function, chosen)
    )
    return through_jax(*args, **options), tangent


def _transposed(cotangent: Any, *args: Any, tangent_of: tuple[FlatFunction, Sequence[int]], **_: Any) -> list[Any]:
    """A pushforward is linear in its tangents, and its transpose is the pullback."""
    function, chosen = tangent_of
    inputs, tangents = args[: -len(chosen)], args[-len(chosen) :]
    if isinstance(cotangent, ad.Zero):
        return [None] * len(args)
    shapes = [jax.numpy.shape(inputs[place]) for place in chosen]
    joined = through_jax(*inputs, cotangent, function=pullback(function, chosen), size=sum(map(math.prod, shapes)))
    gradients = [
        gradient.astype(tangent.aval.dtype) if ad.is_undefined_primal(tangent) else None
        for tangent, gradient in zip(tangents, split(joined, shapes), strict=True)
    ]
    return [None] * len(inputs) + gradients


def _one_after_another(args: Sequence[Any], axes: Sequence[int | None], **options: Any) -> tuple[Any, int]:
    mapped = {place: jax.numpy.moveaxis(args[place], axis, 0) for place, axis in enumerate(axes) if axis is not None}

    def one(own: dict[int, Any]) -> Any:
        return through_jax(*(own.get(place, arg) for place, arg in enumerate(args)), **options)

    return jax.lax.map(one, mapped), 0


_primitive.def_impl(_evaluate)
_primitive.def_abstract_eval(lambda *_, size, **__: jax.core.ShapedArray((size,), real_dtype()))
mlir.register_lowering(_primitive, mlir.lower_fun(_evaluate_when_compiled, multiple_results=False))
ad.primitive_jvps[_primitive] = _with_tangent
ad.primitive_transposes[_primitive] = _transposed
batching.primitive_batchers[_primitive] = _one_after_another
