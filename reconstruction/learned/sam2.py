"""Whole objects from ragged motion masks, by transformers' SAM2 video model."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..maps import resized
from ..networks.inputs import standardised
from ..placement import Placed, beside
from ..progress import Progress
from .canvas import Canvas

WINDOW = 16  # the most frames whose features are held at once
SUBJECT = 1  # all that moves is one object


@torch.inference_mode()
def refine_masks(refiner: Placed[nn.Module], frames: Sequence[Tensor], masks: Tensor, progress: Progress) -> Tensor:
    """What SAM2 tracks [N, h, w] into the odd frames from the even frames' masks, and the other way round.

    Each frame [H, W, 3] is encoded at most once, and none is where nothing moves.
    """
    from transformers import Sam2VideoInferenceSession

    tracked, marked = torch.zeros_like(masks), masks.flatten(1).any(1).tolist()
    for part in torch.arange(len(masks)).tensor_split(-(-len(masks) // WINDOW)):
        window = part.tolist()
        if not any(marked[frame] for frame in window):
            continue
        network: Any = refiner(3 * 2**30)
        device = network.device
        session = Sam2VideoInferenceSession(
            video=_video([frames[frame] for frame in window], network.config.image_size, beside(network)),
            inference_device=device,
            inference_state_device=device,
            video_storage_device=device,
            dtype=network.dtype,
            max_vision_features_cache_size=len(window),
        )
        for parity in (0, 1):
            prompts = {at: masks[window[at]] for at in range(parity, len(window), 2) if marked[window[at]]}
            for step, (at, mask) in enumerate(_sweep(network, session, prompts), 1):
                tracked[window[at]] |= mask
                progress((window[0] + (parity * len(window) + step) / 2) / len(masks))
    progress(1)
    return tracked


def _video(frames: Sequence[Tensor], side: int, device: torch.device) -> Tensor:
    """The model's input [N, 3, side, side]. It was trained on bicubic squares; its processor's are bilinear."""
    pictures = torch.cat([Canvas(side, side, 1).pictures(frame[None], [0], device) for frame in frames])
    return standardised(pictures)


def _sweep(network: Any, session: Any, prompts: dict[int, Tensor]) -> Iterator[tuple[int, Tensor]]:
    """Each frame's number and mask: first the prompts, and then what is tracked from them."""
    if not prompts:
        return
    session.reset_tracking_data()  # the frames' features stay
    subject, side = session.obj_id_to_idx(SUBJECT), network.config.image_size
    for at, mask in prompts.items():
        session.add_mask_inputs(subject, at, resized(mask[None, None], (side, side)))
        session.obj_with_new_inputs = [SUBJECT]
        network(session, frame_idx=at)  # now: the first frame that it runs on uses up the flag above
        yield at, mask
    start = min(prompts)
    like = prompts[start]
    for at in (*range(start, session.num_frames), *reversed(range(start))):
        if at not in prompts:
            logits = network(session, frame_idx=at, reverse=at < start).pred_masks.float()
            yield at, resized(logits[0, 0], like.shape).to(like.device) > 0
