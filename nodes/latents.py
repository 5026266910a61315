"""ComfyUI's latents: their streams, and the items of a batch with their conditioning."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from .caches import copied

Latent = dict[str, Any]  # ComfyUI's LATENT


def streams(samples: Any) -> list[Tensor]:
    """Models with sound hold the video first in a nested latent."""
    return list(samples.unbind()) if samples.is_nested else [samples]


def video_of(samples: Any) -> Tensor:
    return streams(samples)[0]


def like(samples: Any, tensors: Iterable[Tensor]) -> Any:
    """Other streams, nested if `samples` is."""
    return type(samples)(tensors) if samples.is_nested else next(iter(tensors))


def joined(items: Sequence[Any]) -> Any:
    """The samples of several items as one batch."""
    return like(items[0], map(torch.cat, zip(*map(streams, items), strict=True)))


def item_of(latent: Latent, index: int) -> Latent:
    """One item, as LatentFromBatch gives it."""
    samples = latent["samples"]
    item = latent | {"samples": like(samples, (stream[[index]] for stream in streams(samples)))}
    item["batch_index"] = [latent["batch_index"][index] if "batch_index" in latent else index]
    if (masks := latent.get("noise_mask")) is not None:
        # A mask with fewer axes than its stream is a stack of frames, which serves every item.
        pairs = zip(streams(masks), streams(samples), strict=False)
        item["noise_mask"] = like(masks, (m[[index % len(m)]] if m.ndim == s.ndim else m for m, s in pairs))
    return item


def conditioning(guider: Any) -> dict[str, list[dict[str, Any]]]:
    """By role, such as positive. A guider that is not built on ComfyUI's own shows none."""
    return getattr(guider, "original_conds", {})


def guider_for(guider: Any, index: int, count: int) -> Any:
    """The guider with one item's share of any conditioning that has a row for each of the `count` items."""

    def row(tensor: Tensor) -> Tensor:
        return tensor[[index]] if tensor.ndim > 1 and len(tensor) == count else tensor

    def share(name: str, value: Any) -> Any:
        if name == "clip_vision_output" and value is not None:
            value = copy.copy(value)
            vars(value).update(copied(vars(value), Tensor, row))
        return value if name == "mask" else copied(value, Tensor, row)

    guider = copy.copy(guider)
    guider.original_conds = {
        role: [{name: share(name, value) for name, value in cond.items()} for cond in conds]
        for role, conds in conditioning(guider).items()
    }
    return guider
