"""A stand-in for a GPU. It computes on the CPU, and refuses what CUDA or Apple's MPS would refuse.

Inside `with Card(device):` a tensor is on the card if its storage is marked. Views and gradients follow from that.
It goes by the name that it is given, so that the pack and the libraries take their paths for that device.
"""

from contextlib import nullcontext

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

CPU, CUDA, MPS = torch.device("cpu"), torch.device("cuda", 0), torch.device("mps", 0)
UNCHECKED = {"__get__", "__set__", "_parse_to", "_has_compatible_shallow_copy_type", "copy_", "view_as", "expand_as"}

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def using(device):
    """The real card where there is one, and else the stand-in."""
    return nullcontext() if device == CUDA and torch.cuda.is_available() else Card(device)


def is_there(tensor):
    with torch._C.DisableTorchFunction():
        return tensor.is_cuda or getattr(tensor.untyped_storage(), "on_card", False)


def on_card(part):
    """The bytes of its weights that are there."""
    return sum(tensor.nbytes for tensor in (*part.parameters(), *part.buffers()) if is_there(tensor))


def tensors_in(value):
    if isinstance(value, dict | list | tuple):
        return [leaf for item in (value.values() if isinstance(value, dict) else value) for leaf in tensors_in(item)]
    return [value] if isinstance(value, Tensor) else []


def mark(result, there, sources):
    """Those of the result's tensors that are no views of the sources."""
    with torch._C.DisableTorchFunction():
        old = [tensor.untyped_storage() for tensor in sources]
        for tensor in tensors_in(result):
            if not any(tensor.untyped_storage() is storage for storage in old):
                tensor.untyped_storage().on_card = there
    return result


class Kernels(TorchDispatchMode):
    """Passes the mark on to gradients, which are made below the level of torch's functions."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunction():
            result, sources = operator(*args, **(kwargs or {})), tensors_in((args, kwargs))
        return mark(result, True, sources) if any(map(is_there, sources)) else result


class Card(TorchFunctionMode):
    def __init__(self, device):
        super().__init__()
        self.device, self.disguise = device, {"device": device, "is_cpu": False, f"is_{device.type}": True}

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "")
        if name == "__get__" and function.__self__.__name__ in self.disguise and is_there(args[0]):
            return self.disguise[function.__self__.__name__]
        if name in UNCHECKED or str(kwargs.get("device")) == "meta":
            return function(*args, **kwargs)
        if function is Tensor.backward:  # called like this, a hand-written backward pass is checked too
            seed = mark(torch.ones_like(args[0]), is_there(args[0]), [])
            with self, Kernels():
                return torch.autograd.graph._engine_run_backward(args[:1], (seed,), False, False, (), True, True)

        if name in ("__getitem__", "__setitem__") and isinstance(args[1], tuple):
            masks = [part for part in tensors_in(args[1][:-1]) if part.dtype == torch.bool and part.ndim > 1]
            assert not masks, "torch 2.4 misplaces an index that follows a mask of several dimensions, on any device"
        sources = tensors_in((args, kwargs))
        if name in ("to", "cpu", "type_as"):
            result = moved(args[0], *(args[1:] if name != "cpu" else [CPU]), **kwargs)
        else:
            there = runs_there(name, args, sources)
            if kwargs.get("device") is not None:
                there, kwargs["device"] = torch.device(kwargs["device"]) != CPU, CPU
            assert not (there and kwargs.get("generator")), f"{name} got the CPU's generator"
            result = function(*args, **kwargs)
            if there or "device" in kwargs:
                mark(result, there, sources)
        if self.device == MPS and (outputs := list(filter(is_there, tensors_in(result)))):
            assert mps_can(name, args, kwargs, outputs), f"MPS cannot run this {name}"
        return result


def mps_can(name, args, kwargs, outputs):
    """Float64 and uneven pooling are missing from every torch, and the others from some that the pack allows."""
    if name == "adaptive_avg_pool2d" or kwargs.get("mode") == "area":
        return not any(side % cells for side, cells in zip(args[0].shape[-2:], outputs[0].shape[-2:], strict=True))
    if name == "grid_sample":
        return kwargs["padding_mode"] != "border" and kwargs["mode"] != "bicubic"
    missing = name.removeprefix("linalg_").removesuffix("_ex") in ("svd", "det", "solve", "eigh")
    return not missing and all(output.dtype != torch.float64 for output in outputs)


def moved(tensor, *target, copy=False, **options):
    device, dtype, _, layout = torch._C._nn._parse_to(*target, **options)
    there = is_there(tensor) if device is None else device != CPU
    if tensors_in(target):
        there = is_there(target[0])
    copy = copy or there != is_there(tensor)
    return mark(tensor.to(dtype or tensor.dtype, copy=copy, memory_format=layout), there, [tensor])


def runs_there(name, args, sources):
    """Only scalars and indices may come from the CPU, and only whole slices may cross in an assignment."""
    if not any(map(is_there, sources)):
        return False
    assert name not in ("numpy", "__array__"), "NumPy cannot read the card"
    if name in ("__getitem__", "__setitem__"):
        there, index = is_there(args[0]), args[1] if isinstance(args[1], tuple) else args[1:2]
        assert there or not any(part.ndim and is_there(part) for part in tensors_in(index)), "an index on the card"
        if any(isinstance(part, list | range) or getattr(part, "ndim", 0) for part in index):
            assert all(is_there(value) == there or not value.ndim for value in tensors_in(args[2:])), "two devices"
        return there
    strays = [tensor for tensor in sources if not is_there(tensor) and (tensor.ndim or name in ("stack", "cat"))]
    assert not strays, f"{name} got tensors on two devices"
    return True
