"""From a published file to a network on the CPU, ready to run. Every tensor must be there, and no other."""

import json
import re
from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from torch import nn

from ..errors import SteerXError
from ..networks.dino import DinoConfig
from ..networks.featup import FeatUp
from ..networks.monst3r import Monst3r, Monst3rConfig
from ..networks.mvdust3r import MvDust3r, MvDust3rConfig
from ..progress import Progress, each, silent
from .checkpoints import Stored, checkpoint
from .references import refuse_references
from .table import DINO, DINOV2, FEATUP, MONST3R, RAFT, SAM2

PUBLISHED_MVDUST3R, PUBLISHED_MONST3R, PUBLISHED_DINO = MvDust3rConfig(), Monst3rConfig(), DinoConfig()
CROCO_UNUSED = re.compile(r"^mask_token$|\.refinenet4\.resConfUnit1\.")
DPT_ALIAS = re.compile(r"layer_rn\.(\d)")  # layer_rn.0 is layer1_rn
FEATUP_TRAINING = re.compile("downsampler|scale_net")
FEATUP_VIT = "model.0.model."
NAMED = 3  # tensors of each kind of fault, in a message


def load_mvdust3r(
    path: Path, dtype: torch.dtype, progress: Progress = silent, config: MvDust3rConfig = PUBLISHED_MVDUST3R
) -> MvDust3r:
    with checkpoint(path) as stored:
        return assemble(partial(MvDust3r, config), croco_names(stored), dtype, progress, path, "MV-DUSt3R+")


def load_monst3r(
    path: Path, dtype: torch.dtype, progress: Progress = silent, config: Monst3rConfig = PUBLISHED_MONST3R
) -> Monst3r:
    with checkpoint(path) as stored:
        return assemble(partial(Monst3r, config), croco_names(stored), dtype, progress, path, MONST3R.title)


def load_featup(path: Path, dino_path: Path | None, dtype: torch.dtype, config: DinoConfig = PUBLISHED_DINO) -> FeatUp:
    """DINO's own file is read only if FeatUp's lacks the ViT."""
    untrained_norm = {
        "model.1.norm.weight": Stored((config.width,), partial(torch.ones, config.width)),
        "model.1.norm.bias": Stored((config.width,), partial(torch.zeros, config.width)),
    }
    build = partial(FeatUp, config)
    with checkpoint(path) as stored:
        own = untrained_norm | {name: tensor for name, tensor in stored.items() if not FEATUP_TRAINING.search(name)}
        if not lacks_vit(own):
            return assemble(build, own, dtype, silent, path, FEATUP.title)
        if dino_path is None:
            raise SteerXError(f"{path.name} holds no ViT: save {DINO.url} as {path.with_name(DINO.name)}")
        with checkpoint(dino_path) as vit:
            both = own | {FEATUP_VIT + name: tensor for name, tensor in vit.items()}
            return assemble(build, both, dtype, silent, f"{path} with {dino_path}", FEATUP.title)


def needs_dino(path: Path) -> bool:
    """Whether a FeatUp file needs DINO's too, which is then worth a download."""
    with checkpoint(path) as stored:
        return lacks_vit(stored)


def load_raft(path: Path) -> nn.Module:
    """torchvision's RAFT-large, in float32."""
    from torchvision.models.optical_flow import raft_large

    with checkpoint(path) as stored:
        return assemble(raft_large, stored, torch.float32, silent, path, RAFT.title)


def load_dinov2(folder: Path, dtype: torch.dtype) -> nn.Module:
    from transformers import Dinov2Model

    return pretrained(Dinov2Model, folder, dtype, DINOV2.title)


def load_sam2(folder: Path, dtype: torch.dtype) -> nn.Module:
    """Half precision is bfloat16, as for its authors. In float16 transformers 4 cannot read the model's memory."""
    import transformers

    if not hasattr(transformers, "Sam2VideoModel"):
        raise SteerXError(f"SAM 2 needs a newer transformers than {transformers.__version__}: upgrade that package")
    return pretrained(transformers.Sam2VideoModel, folder, torch.bfloat16 if dtype.itemsize == 2 else dtype, SAM2.title)


def has(names: Collection[str], prefix: str) -> bool:
    return any(name.startswith(prefix) for name in names)


def lacks_vit(names: Collection[str]) -> bool:
    return has(names, "upsampler.") and not has(names, FEATUP_VIT)


def croco_names(stored: Mapping[str, Stored]) -> dict[str, Stored]:
    """One name for each tensor that is used. A file with a single decoder uses it for every view."""
    tensors = {
        DPT_ALIAS.sub(lambda alias: f"layer{int(alias[1]) + 1}_rn", name): tensor
        for name, tensor in stored.items()
        if not CROCO_UNUSED.search(name)
    }
    if has(tensors, "dec_blocks2."):
        return tensors
    return tensors | {name.replace("dec_blocks.", "dec_blocks2."): tensor for name, tensor in tensors.items()}


def assemble[Network: nn.Module](
    build: Callable[[], Network],
    stored: Mapping[str, Stored],
    dtype: torch.dtype,
    progress: Progress,
    origin: Path | str,
    title: str,
) -> Network:
    """Names and shapes are checked before any tensor is read, and only one is ever held twice."""
    with torch.device("meta"):
        network = build().to(dtype)
    slots = network.state_dict()
    misshapen = [
        f"{name} {list(stored[name].shape)} for {list(slot.shape)}"
        for name, slot in slots.items()
        if name in stored and stored[name].shape != slot.shape
    ]
    refuse_faults(origin, title, slots.keys() - stored.keys(), stored.keys() - slots.keys(), misshapen)
    # Copies, so that the network does not depend on the file once it is loaded.
    tensors = {name: stored[name].read().to(slots[name].dtype, copy=True) for name in each(slots, progress)}
    network.load_state_dict(tensors, assign=True)
    return network.eval().requires_grad_(False)


def pretrained(kind: Any, folder: Path, dtype: torch.dtype, title: str, **config: Any) -> nn.Module:
    """A transformers or diffusers model, from safetensors alone. The libraries would make up missing tensors."""
    try:
        refuse_references(folder)
        found = json.loads((folder / "config.json").read_bytes()).get("model_type")
        if hasattr(kind, "config_class") and found != kind.config_class.model_type:
            raise SteerXError(f"{folder} is not {title}: it holds a {found} model")
        network, report = kind.from_pretrained(
            str(folder),
            torch_dtype=dtype,
            use_safetensors=True,
            local_files_only=True,
            ignore_mismatched_sizes=True,  # so that they are in the report
            output_loading_info=True,
            **config,
        )
    except (OSError, ValueError, SafetensorError) as error:
        raise SteerXError(f"cannot load {title} from {folder}: {' '.join(str(error).split())}") from error
    misshapen = [str(fault) for fault in report["mismatched_keys"]]
    refuse_faults(folder, title, report["missing_keys"], report["unexpected_keys"], misshapen)
    return network.eval().requires_grad_(False)


def refuse_faults(
    origin: Path | str, title: str, missing: Collection[str], unexpected: Collection[str], misshapen: Collection[str]
) -> None:
    faults = [
        f"{kind} {', '.join(sorted(names)[:NAMED])}" + (f" and {len(names) - NAMED} more" if len(names) > NAMED else "")
        for kind, names in [("missing", missing), ("unexpected", unexpected), ("wrong shape", misshapen)]
        if names
    ]
    if faults:
        raise SteerXError(f"{origin} is not {title}: {'; '.join(faults)}")
