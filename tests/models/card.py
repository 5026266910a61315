"""A stand-in for a graphics card. Its tensors hold real numbers, and refuse to meet tensors that are on the CPU."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

CARD = torch.device("lazy")  # a device that every torch knows by name, and for which it starts nothing
MAY_MIX = ("aten.copy_", "aten.index.")


class OnCard(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, numbers):
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, numbers.shape, numbers.stride(), numbers.storage_offset(), dtype=numbers.dtype, device=CARD
        )
        tensor.numbers = numbers
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        raise RuntimeError(f"{operation} ran on the card after the test")


class Card(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        there = any(isinstance(tensor, OnCard) for tensor in tensors)
        here = any(tensor.ndim and not isinstance(tensor, OnCard) for tensor in tensors)
        assert not (there and here) or str(operation).startswith(MAY_MIX), f"{operation} got tensors on two devices"
        if kwargs.get("device") is not None:
            there = kwargs["device"].type == CARD.type
            kwargs["device"] = torch.device("cpu") if there else kwargs["device"]
        args, kwargs = tree_map_only(OnCard, lambda tensor: tensor.numbers, (args, kwargs))
        result = operation(*args, **kwargs)
        return tree_map_only(torch.Tensor, OnCard, result) if there else result


def on_card(part):
    """The bytes of its weights that are there."""
    return sum(tensor.nbytes for tensor in (*part.parameters(), *part.buffers()) if isinstance(tensor, OnCard))
