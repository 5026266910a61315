"""The MV-DUSt3R+ reconstructor: one pass over a few key views gives every pixel a Gaussian."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..errors import SteerXError
from ..networks.croco import PATCH
from ..networks.mvdust3r import PATHS, MvDust3r, PixelGaussians
from ..placement import Placed, beside
from ..progress import Progress, portion, silent
from ..scene import DOUBTFUL, Gaussians, Scene, Views
from .between import through_keys
from .canvas import Canvas
from .lifting import lift
from .pnp import locate
from .pointmaps import Grid, Points, centred_cameras, fit_focal, sound_depth
from .selection import enough_frames, only

SCALES = (1e-4, 0.004)  # the range to which the authors clamp in training
SAMPLES = 512  # points of each view that place its camera
WORKING_MEMORY = 2 * 2**30


@dataclass(frozen=True)
class MvDust3rReconstructor:
    """Lifts four or more frames of a still scene."""

    network: Placed[MvDust3r]
    views: int = 8  # the most frames that the network sees; the others are placed between those
    size: int = 224  # the longer side that the network sees

    def __post_init__(self) -> None:
        if self.views < PATHS:
            raise SteerXError(f"MV-DUSt3R+ needs at least {PATHS} views, not {self.views}.")

    def __call__(self, frames: Tensor, progress: Progress = silent) -> Scene:
        every = enough_frames(frames, range(len(frames)), PATHS, "MV-DUSt3R+")
        views, keyed = self._views(frames, every, portion(progress, 0, 0.95))
        assert keyed.splats is not None
        confidence = keyed.confidence.flatten()
        kept = (confidence >= confidence.kthvalue(1 + int(DOUBTFUL * len(confidence))).values) & (confidence > 0)
        splats = Gaussians(*(getattr(keyed.splats, part.name)[kept] for part in fields(Gaussians)))
        return lift(frames, views, portion(progress, 0.95, 1), splats)

    def measure(self, frames: Tensor, wanted: Sequence[int], progress: Progress = silent) -> Views:
        """With splats, unless more frames are wanted than the network sees."""
        used = enough_frames(frames, wanted, PATHS, "MV-DUSt3R+")
        return only(self._views(frames, used, progress)[0], used, wanted)

    @torch.inference_mode()
    def _views(self, frames: Tensor, used: list[int], progress: Progress) -> tuple[Views, Views]:
        """The views of all the frames used, and those of the key frames among them."""
        return through_keys(self._key_views, self.views, frames, used, Canvas.of(frames, self.size, PATCH), progress)

    def _key_views(self, frames: Tensor, keys: list[int], canvas: Canvas, progress: Progress) -> Views:
        network = self.network(WORKING_MEMORY)
        pictures = canvas.pictures(frames, keys, beside(network))
        order = view_order(len(keys))
        said = network(canvas.padded(2 * pictures[order] - 1), progress)
        in_time = [order.index(view) for view in range(len(keys))]
        maps = (said.points, said.confidence, said.opacity, said.scale, said.wxyz)
        said = PixelGaussians(*(canvas.cropped(values).to(pictures.device)[in_time] for values in maps))

        points = Points.of(said.points, said.confidence)
        poses, focal = _cameras(points, keys, canvas)
        poses = poses.to(pictures.device)
        depth = (points.xyz * poses[:, None, None, 2, :3]).sum(3) + poses[:, None, None, 2, 3]
        depth, confidence = sound_depth(depth, points.weights)
        splats = Gaussians(
            means=points.xyz.flatten(0, 2),
            scales=said.scale.nan_to_num().clamp(*SCALES).flatten(0, 2),
            wxyz=_unit(said.wxyz.flatten(0, 2)),
            opacities=(said.opacity.nan_to_num() * (confidence > 0)).flatten(),
            colours=pictures.permute(0, 2, 3, 1).flatten(0, 2),
        )
        cameras = centred_cameras(poses, focal, canvas.width, canvas.height).resized(frames.shape[2], frames.shape[1])
        return Views(cameras, depth, confidence, splats=splats)


def view_order(count: int) -> list[int]:
    """The order of the authors' demo, which spreads the first four views, the references, over the clip."""
    if count >= 12:
        swaps = [(k, k * count // 4 + 1) for k in (1, 2, 3)]
    else:
        swaps = [(1, 3), (2, 6)] if count >= 7 else [(1, 3)]
    order = list(range(count))
    for a, b in swaps:
        order[a], order[b] = order[b], order[a]
    return order


def _cameras(points: Points, keys: list[int], canvas: Canvas) -> tuple[Tensor, float]:
    """World to camera [V, 4, 4] on the CPU, and the focal length, of point maps in the first view's frame."""
    sampled = points.sampled(Grid.of(canvas.width, canvas.height, SAMPLES, points.xyz.device))
    sampled = Points(sampled.xyz.cpu(), sampled.weights.cpu())
    grid = Grid.of(canvas.width, canvas.height, SAMPLES, torch.device("cpu"))
    dense = Grid.of(canvas.width, canvas.height, 16 * SAMPLES, points.xyz.device)
    focal = fit_focal(points[:1].sampled(dense), dense)
    poses = []
    for key, xyz, weights in zip(keys, sampled.xyz, sampled.weights, strict=True):
        sure = (weights >= weights.quantile(DOUBTFUL)) & (weights > 0)
        pose = locate(xyz[sure], grid.offsets[sure] / focal)
        if pose is None:
            raise SteerXError(f"MV-DUSt3R+'s points for frame {key} fit no camera: the clip may hold a cut, or warp.")
        poses.append(pose)
    return torch.stack(poses), focal


def _unit(wxyz: Tensor) -> Tensor:
    """Unit quaternions [G, 4], with no turn in place of any that has no direction."""
    sound = wxyz.norm(dim=1, keepdim=True) > 1e-6
    return normalize(torch.where(sound, wxyz, wxyz.new_tensor([1, 0, 0, 0])), dim=1)
