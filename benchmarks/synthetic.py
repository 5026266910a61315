"""Weights that anyone can rebuild from a tensor's name and shape, for parity tests and for timing without downloads."""

import math
import zlib
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

# Small residual streams make a wrong LayerNorm epsilon show.
QUIET = ("patch_embed.", "decoder_embed.", "attn.proj.", "mlp.fc2.", "cls_token", "pos_embed")
# This offsets the 0.0001 on MV-DUSt3R+'s refinement, which would otherwise hide it.
LOUD = "skip_proj.3.norm.weight"


def synthetic_tensor(name: str, shape: Sequence[int]) -> Tensor:
    if name.endswith("num_batches_tracked"):
        return torch.zeros(tuple(shape), dtype=torch.int64)
    words = np.random.PCG64(zlib.crc32(name.encode())).random_raw(math.prod(shape))
    values = (words >> np.uint64(40)) / 2**23 - 1
    if not shape or (len(shape) == 1 and name.endswith((".weight", ".running_var"))):
        values = 1 + values / 4
    elif len(shape) == 1:
        values *= 0.1
    elif len(shape) != 3:
        values *= math.sqrt(3 / math.prod(shape[1:]))
    if any(part in name for part in QUIET):
        values /= 32
    if name.endswith(LOUD):
        values *= 1024
    return torch.from_numpy(values.astype(np.float32)).reshape(tuple(shape))


def synthetic[Config, Network: nn.Module](
    build: Callable[[Config], Network], config: Config, dtype: torch.dtype = torch.float32
) -> Network:
    """A network on the CPU, ready to run: for example, `synthetic(Monst3r, Monst3rConfig())`."""
    with torch.device("meta"):
        network = build(config).to(dtype)
    tensors = {name: synthetic_tensor(name, slot.shape).to(slot.dtype) for name, slot in network.state_dict().items()}
    network.load_state_dict(tensors, assign=True)
    return network.eval().requires_grad_(False)
