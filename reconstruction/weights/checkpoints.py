"""Reading tensors from safetensors and `torch.save` files, without running their code or touching the rest of them.

`torch.load(weights_only=True)` refuses the published files for the classes in their training state. Here the pickle
is read as an index: tensors become notes of where their bytes lie, and every other class or function becomes `Inert`.
"""

import io
import pickle
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor

from ..errors import SteerXError

WRAPPERS = ("model", "state_dict")  # under which training scripts and Lightning keep the weights
STORAGES = {
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
}


@dataclass(frozen=True)
class Stored:
    """A tensor that is still in its file."""

    shape: tuple[int, ...]
    read: Callable[[], Tensor]


class Inert:
    """Stands in for whatever a pickle names. It can be called, built and filled, and does nothing."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """Takes anything."""

    def __call__(self, *args: Any, **kwargs: Any) -> "Inert":
        return self

    __setstate__ = __setitem__ = append = extend = add = __call__


class IndexUnpickler(pickle.Unpickler):
    def __init__(self, record: Callable[[str], bytes]) -> None:
        super().__init__(io.BytesIO(record("data.pkl")))
        self.record = record

    def find_class(self, module: str, name: str) -> Any:
        if module == "torch":
            return STORAGES.get(name, Inert)
        known = {
            ("collections", "OrderedDict"): OrderedDict,
            ("torch._utils", "_rebuild_tensor_v2"): self.stored,
            ("torch._utils", "_rebuild_parameter"): lambda tensor, *_: tensor,
        }
        return known.get((module, name), Inert)

    def persistent_load(self, pid: Any) -> tuple[Any, str]:
        _, dtype, key, *_ = pid
        return dtype, key

    def stored(self, storage: tuple[Any, str], offset: int, shape: Any, stride: Any, *_: Any) -> Stored:
        dtype, key = storage

        def read() -> Tensor:
            values = torch.frombuffer(bytearray(self.record(f"data/{key}")), dtype=dtype)
            return values.as_strided(shape, stride, offset)

        return Stored(tuple(shape), read)


@contextmanager
def checkpoint(path: Path) -> Iterator[dict[str, Stored]]:
    """The weights in a file by name, which can be read while it is open."""
    with ExitStack() as stack:
        with blamed_on(path):
            if path.suffix == ".safetensors":
                index = safetensors_index(stack.enter_context(safe_open(path, "pt")))
            else:
                index = pickle_index(torch._C.PyTorchFileReader(stack.enter_context(path.open("rb"))).get_record)
        yield {name: Stored(stored.shape, blamed_on(path)(stored.read)) for name, stored in index.items()}


def safetensors_index(file: Any) -> dict[str, Stored]:
    names = file.keys()
    return {name: Stored(tuple(file.get_slice(name).get_shape()), partial(file.get_tensor, name)) for name in names}


def pickle_index(record: Callable[[str], bytes]) -> dict[str, Stored]:
    top = IndexUnpickler(record).load()
    weights = next((top[key] for key in WRAPPERS if key in top), top)
    return {str(name): value for name, value in weights.items() if isinstance(value, Stored)}


@contextmanager
def blamed_on(path: Path) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise SteerXError(f"cannot open {path}: {error.strerror or 'no such file'}") from error
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise SteerXError(f"{path} is cut short, damaged or not a checkpoint: download it again") from error
