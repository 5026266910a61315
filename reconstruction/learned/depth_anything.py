"""The Depth Anything 3 reconstructor, on a model that the host runs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from ..cameras import Cameras
from ..errors import SteerXError
from ..masked import given_masks
from ..placement import Placed
from ..progress import Progress, portion, silent
from ..scene import Scene, Views
from .between import through_keys
from .canvas import Canvas
from .flow import DisFlow, Flow
from .lifting import lift
from .motion import find_moving, measure_flows
from .pointmaps import FOCALS, sound_depth
from .selection import enough_frames, only

PATCH = 14

Infer = Callable[[Tensor], Mapping[str, Any]]
"""ComfyUI's multi-view DA3_GEOMETRY for float frames [S, H, W, 3], whose sides are multiples of 14.

Run it at a resolution of max(H, W), so that it resizes nothing, with `cam_dec` poses.
"""


@dataclass(frozen=True)
class DepthAnythingReconstructor:
    """Lifts two or more frames. The model takes the scene to be still; the flow finds what is not."""

    infer: Infer
    flow: Flow = field(default_factory=DisFlow)
    refiner: Placed[nn.Module] | None = None  # as for MonST3R
    mask: Tensor | None = None  # as for MonST3R
    size: int = 504  # the longer side that the model sees
    views: int = 32  # the most frames that it sees, all at once; the others are placed between those

    def __call__(self, frames: Tensor, progress: Progress = silent) -> Scene:
        views = self.measure(frames, range(len(frames)), portion(progress, 0, 0.6))
        return lift(frames, views, portion(progress, 0.6, 1))

    @torch.inference_mode()
    def measure(self, frames: Tensor, wanted: Sequence[int], progress: Progress = silent) -> Views:
        canvas = Canvas.of(frames, self.size, PATCH)
        used = enough_frames(frames, wanted, 2, "Depth Anything 3")
        given = given_masks(self.mask, frames, used, canvas.width, canvas.height)
        views, _ = through_keys(self._key_views, self.views, frames, used, canvas, portion(progress, 0, 0.6))
        flows = measure_flows(self.flow, frames, used, views.depth.device, portion(progress, 0.6, 0.8))
        shown = [frames[frame] for frame in used]
        moving = find_moving(views, flows, given, self.refiner, shown, portion(progress, 0.8, 1))
        return only(replace(views, moving=moving), used, wanted)

    def _key_views(self, frames: Tensor, keys: list[int], canvas: Canvas, progress: Progress) -> Views:
        images = canvas.padded(canvas.pictures(frames, keys, torch.device("cpu"))).permute(0, 2, 3, 1)
        progress(0.1)
        geometry = self.infer(images)
        progress(1)
        cameras = _cameras(geometry, canvas, images).resized(frames.shape[2], frames.shape[1])
        depth = canvas.cropped(geometry["depth"]).float()
        raw = canvas.cropped(geometry["confidence"]).float().nan_to_num(1)
        views = Views(cameras, *sound_depth(depth, raw.clamp_min(1).log()))
        if not views.confidence.any():
            raise SteerXError("Depth Anything 3 gave no usable depth: check its weights.")
        return views


def _cameras(geometry: Mapping[str, Any], canvas: Canvas, images: Tensor) -> Cameras:
    """The cameras of the pictures within the padded `images` [S, H, W, 3].

    The intrinsics come at the model's processing size, whatever the depth's. Their principal point is the middle of
    that size, and so tells it.
    """
    if not {"extrinsics", "intrinsics", "confidence"} <= geometry.keys():
        raise SteerXError("Depth Anything 3 gave no cameras: use its Small or Base model, which take several views.")
    poses, lenses = geometry["extrinsics"][0, :, :3].float(), geometry["intrinsics"][0].float()
    size = lenses.new_tensor(images.shape[2:0:-1])
    focals = lenses.diagonal(dim1=1, dim2=2)[:, :2] * size / (2 * lenses[:, :2, 2])  # [S, 2]
    believable = (focals > FOCALS[0] * size.max()) & (focals < FOCALS[1] * size.max())
    if not (believable.all() and poses.isfinite().all() and (poses[:, :, :3].det() > 0.5).all()):
        raise SteerXError("Depth Anything 3 gave no usable cameras: check its weights.")

    intrinsics = torch.diag_embed(pad(focals, (0, 1), value=1.0))
    intrinsics[:, :2, 2] = size / 2 - size.new_tensor(canvas.margins[::2])
    world_to_camera = pad(poses, (0, 0, 0, 1))
    world_to_camera[:, 3, 3] = 1
    return Cameras(world_to_camera, intrinsics, canvas.width, canvas.height)
