"""A torch device, "card", whose numbers are the CPU's but whose rules are an accelerator's.

As with CUDA, its tensors mix only with each other and with the CPU's scalars, and NumPy cannot read them. It can also
lack float64, as Apple's MPS does, and round the factors of matrix products, as TF32 does. torch has room for one such
device and cannot forget it, so only a process of its own may import this.
"""

from contextlib import contextmanager

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("card")
CARD = torch.device("card", 0)

aten = torch.ops.aten
COPIES = {aten.copy_, aten._to_copy}
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
EAGER = {aten._conj: torch.conj_physical, aten._neg_view: torch.neg}  # a wrapper has no flags for the lazy ones
PRODUCTS = {aten.mm, aten.bmm, aten.addmm, aten.baddbmm, aten.addmm_}


class Rules:
    has_float64 = True


def is_card(device):
    return device is not None and torch.device(device).type == CARD.type


class CardTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, numbers):
        if not Rules.has_float64 and numbers.dtype in (torch.float64, torch.complex128):
            raise TypeError("This device has no float64.")
        layout = {"strides": numbers.stride(), "storage_offset": numbers.storage_offset()}
        tensor = cls._make_wrapper_subclass(cls, numbers.shape, dtype=numbers.dtype, device=CARD, **layout)
        tensor.numbers = numbers
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return _compute(operator, args, kwargs or {})

    def __repr__(self):
        return f"card({self.numbers})"

    def __deepcopy__(self, memo):
        twin = memo[id(self)] = self.detach().clone().requires_grad_(self.requires_grad)
        vars(twin).update({name: value for name, value in vars(self).items() if name != "numbers"})
        return twin

    def numpy(self, *, force=False):
        if not force:
            raise TypeError("NumPy cannot read a tensor on the card.")
        return self.detach().cpu().numpy(force=True)

    def tolist(self):
        return self.detach().cpu().tolist()


CardTensor.__module__ = "torch"  # PennyLane tells an array's library by this


def _check_devices(operator, args, tensors):
    if operator.overloadpacket in COPIES:
        return
    if operator.overloadpacket in INDEXING or operator._schema.is_mutable:
        target = tree_leaves(args[0])[0]
        if isinstance(target, torch.Tensor) and not isinstance(target, CardTensor):
            raise RuntimeError(f"{operator} acts on a CPU tensor with one from the card.")
    if operator.overloadpacket in INDEXING:  # the indices alone may be the CPU's
        tensors = args[2:3]
    if any(tensor.ndim and not isinstance(tensor, CardTensor) for tensor in tensors):
        raise RuntimeError(f"{operator} has tensors on two devices.")


def _as_tf32(numbers):
    """Of the 23 bits after the point, it keeps 10."""
    if numbers.dtype == torch.complex64:
        return torch.view_as_complex(_as_tf32(torch.view_as_real(numbers.resolve_conj())))
    if numbers.dtype != torch.float32:
        return numbers
    return (numbers.resolve_neg().contiguous().view(torch.int32) + 2**12 & -(2**13)).view(torch.float32)


def _compute(operator, args, kwargs):
    """Below a mode, torch would overlook a tensor's lazy conjugation and negation."""
    keys, keep = torch._C.DispatchKey, torch._C._SetExcludeDispatchKeyGuard
    with keep(keys.Conjugate, False), keep(keys.Negative, False):
        return _compute_on_cpu(operator, args, kwargs)


def _compute_on_cpu(operator, args, kwargs):
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    on_card = {id(tensor.numbers): tensor for tensor in tensors if isinstance(tensor, CardTensor)}
    ends_on_card = is_card(kwargs["device"]) if kwargs.get("device") is not None else bool(on_card)
    if not (on_card or ends_on_card):
        return operator(*args, **kwargs)
    if on_card:
        _check_devices(operator, args, tensors)
    plain_args, plain_kwargs = tree_map_only(CardTensor, lambda tensor: tensor.numbers, (args, kwargs))
    if is_card(kwargs.get("device")):
        plain_kwargs["device"] = torch.device("cpu")
    if operator.overloadpacket in PRODUCTS and torch.backends.cuda.matmul.fp32_precision == "tf32":
        plain_args = (*plain_args[:-2], *map(_as_tf32, plain_args[-2:]))
    result = EAGER.get(operator.overloadpacket, operator)(*plain_args, **plain_kwargs)
    if operator.overloadpacket is aten.copy_:
        return args[0]
    if not ends_on_card:
        return result
    known = on_card if operator._schema.is_mutable else {}
    result = tree_map_only(torch.Tensor, lambda own: known[id(own)] if id(own) in known else CardTensor(own), result)
    if torch.Tag.inplace_view in operator.tags:
        return return_and_correct_aliasing(operator, args, kwargs, result)
    return result


@torch.library.impl("aten::empty_strided", "privateuseone")
def _empty_strided(size, stride, **options):
    """For copies to the card that are made where no mode is active."""
    return CardTensor(torch.empty_strided(size, stride, dtype=options.get("dtype")))


@torch.library.impl("aten::_copy_from", "privateuseone")
def _copy_from(source, target, non_blocking=False):
    getattr(target, "numbers", target).copy_(getattr(source, "numbers", source))
    return target


class _Factories(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        return _compute(operator, args, kwargs or {})


class _FromLists(TorchFunctionMode):
    """torch builds tensors from Python's numbers out of the dispatcher's sight, so those go by way of the CPU."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if function is torch.Tensor.new_tensor and isinstance(args[0], CardTensor):
            return torch.tensor(args[1], dtype=kwargs.get("dtype", args[0].dtype)).to(CARD)
        is_from_list = function in (torch.tensor, torch.as_tensor) and not isinstance(args[0], torch.Tensor)
        if is_from_list and is_card(kwargs.get("device")):
            return function(*args, **kwargs | {"device": "cpu"}).to(CARD)
        if function in (torch.Tensor.__getitem__, torch.Tensor.__setitem__) and isinstance(args[0], CardTensor):
            index = args[1] if isinstance(args[1], tuple) else (args[1],)
            index = tuple(
                torch.tensor(own, dtype=torch.long) if isinstance(own, list | tuple) else own for own in index
            )
            if function is torch.Tensor.__setitem__ and not isinstance(args[2], torch.Tensor):
                return function(args[0], index, torch.tensor(args[2], dtype=args[0].dtype).to(CARD))
            return function(args[0], index, *args[2:])
        return function(*args, **kwargs)


class _Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls, "cpu" if is_card(device) else device)


@contextmanager
def card(*, has_float64=True):
    Rules.has_float64, generator = has_float64, torch.Generator
    torch.Generator = _Generator
    torch.__future__.set_overwrite_module_params_on_conversion(True)  # `.data =` would not reach a wrapper's numbers
    try:
        with _FromLists(), _Factories():
            yield CARD
    finally:
        torch.Generator = generator
