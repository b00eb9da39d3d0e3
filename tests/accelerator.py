"""A pretended accelerator, so that a tensor on the wrong device fails on a computer that has none.

It answers to the name `mps`, which keeps torch away from the CUDA driver. The CPU does its arithmetic, and a tag on a
tensor's storage says that it lies on the accelerator. As a real one does, it refuses an operation on tensors of two
devices, and to hand a tensor to NumPy. As Apple's does, it refuses float64.
"""

from contextlib import contextmanager
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode

DEVICE = torch.device("mps:0")
CPU = torch.device("cpu")
# These leave each tensor where it is, and may take tensors of both devices.
UNCHECKED = {"__set__", "_has_compatible_shallow_copy_type", "_parse_to", "backward", "copy_", "expand_as", "view_as"}


def tensors_in(*values):
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from tensors_in(*value)


def is_on_device(tensor):
    return not tensor.is_mkldnn and hasattr(tensor.untyped_storage(), "is_on_device")


def tagged(result):
    for tensor in tensors_in(result):
        if tensor.dtype == torch.float64:
            raise TypeError("The accelerator has no float64")
        tensor.untyped_storage().is_on_device = True
    return result


def moved(result, to_device):
    """A tensor that changes its device shares no memory with the one that it came from."""
    if is_on_device(result) != to_device:
        result = result.clone()
    return tagged(result) if to_device else result


def to(tensor, *args, **kwargs):
    if args and isinstance(args[0], torch.Tensor):
        return moved(tensor.to(*args, **kwargs), is_on_device(args[0]))
    copy = kwargs.pop("copy", False)
    device, dtype, _, memory_format = torch._C._nn._parse_to(*args, **kwargs)
    result = tensor.to(CPU, dtype, copy=copy, memory_format=memory_format or torch.preserve_format)
    return moved(result, device != CPU if device else is_on_device(tensor))


def attribute(name, tensor):
    value = getattr(tensor, name)
    if not is_on_device(tensor):
        return value
    if name == "grad":  # autograd made it out of this mode's sight
        return tagged(value)
    return {"device": DEVICE, "is_cpu": False, "is_mps": True}.get(name, value)


def must_be_on_device(name, args, tensors):
    """A scalar may come from the CPU, unless it is written to. So may an index, and a value for a plain slice."""
    if name == "__getitem__":
        return [args[0]]
    if name == "__setitem__":
        is_slice = not list(tensors_in(args[1]))
        return [args[0]] if is_slice else [args[0], *(value for value in tensors_in(args[2]) if value.ndim)]
    is_in_place = name.endswith("_") and not name.endswith("__")
    return [tensor for tensor in tensors if tensor.ndim or (is_in_place and tensor is args[0])]


class Accelerator(TorchFunctionMode):
    operations = 0  # that have run on it

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name = func.__name__
        kwargs = kwargs or {}
        if name == "__get__":
            return attribute(func.__self__.__name__, args[0])
        if name in UNCHECKED:
            return func(*args, **kwargs)
        if name == "to":
            return to(*args, **kwargs)
        if name == "cpu":
            return to(args[0], CPU)
        if kwargs.get("device") is not None:
            return moved(func(*args, **kwargs | {"device": CPU}), torch.device(kwargs["device"]) != CPU)
        tensors = list(tensors_in(*args, *kwargs.values()))
        if not any(map(is_on_device, tensors)):
            return func(*args, **kwargs)
        if name in ("numpy", "__array__"):
            raise TypeError("NumPy cannot read a tensor on the accelerator")
        if not all(map(is_on_device, must_be_on_device(name, args, tensors))):
            raise RuntimeError(f"{name} got tensors on two devices")
        self.operations += 1
        return tagged(func(*args, **kwargs))


@contextmanager
def accelerator():
    """Within it, `--device mps` is the pretended one."""
    with mock.patch.object(torch.backends.mps, "is_available", lambda: True), Accelerator() as mode:
        yield mode
