"""What a step of the 4D fit lowers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import max_pool2d, normalize

from ...cameras import Cameras
from ...render import Picture, draw
from ...render.culling import culled
from ...scene import Gaussians, Scene
from ...splatting import joined
from ..cloud import Cloud
from ..footage import Footage, Frame, kept
from ..loop import owned
from ..losses import colour_loss, depth_loss
from .shells import MEASURED
from .surfels import Surfels

MASK_WEIGHT = 0.02
DEPTH_WEIGHT = 0.1  # for the background
MEASURED_WEIGHT = 1.0  # for an actor, whose depth the colours would otherwise spend on mending its size
ORDER_WEIGHT = 0.1
NORMAL_WEIGHT = 0.02
STRAIN_WEIGHT = 0.0015
JERK_WEIGHT = 0.0005
NORMALS_FROM = 0.2  # shares of the fit
REFINED_FROM = 0.4
SOFTNESS = 0.015  # the share of its depth over which an actor sinks into the background
MARGIN = 8  # pixels round the actors


@dataclass(frozen=True)
class Window:
    """The part of a frame that holds the actors."""

    camera: Cameras
    frame: Frame
    backdrop: Tensor  # [h, w, 3]
    backdrop_nearness: Tensor  # [h, w], 1 / depth, and 0 in a hole


class Objective:
    """Actors are drawn alone, in a window, over a background that was drawn once. Only `together` draws it all."""

    def __init__(self, surfels: Surfels, scene: Scene, footage: Footage, normals: bool) -> None:
        self.surfels, self.footage, self.normal_weight = surfels, footage, NORMAL_WEIGHT * normals
        device, cameras = footage.device, footage.cameras
        self.cameras = replace(
            cameras,
            world_to_camera=owned(cameras.world_to_camera, device),
            intrinsics=owned(cameras.intrinsics, device),
        )
        share = 0.0 if scene.moving is None else int(scene.moving.count_nonzero()) / scene.moving.numel()
        self.area = max(share, 0.002) * cameras.width * cameras.height  # of what moves
        self.backdrop = kept(partial(_backdrop, scene.gaussians.to(device), self.cameras))

    def alone(self, view: int, done: float) -> Tensor:
        surfels, refined, loss = self._posed(view)
        window = self._window(view, surfels)
        picture = draw(surfels, window.camera, surfels=True, normals=True)
        self.surfels.cloud.watch(picture)
        error = self._surface(picture, window, done >= NORMALS_FROM) + _colours(picture, window)
        if done >= REFINED_FROM:
            error = error + _colours(draw(refined, window.camera), window)
        return loss + error * picture.alpha.numel() / self.area

    def together(self, background: Cloud, shadows: Sequence[Surfels], view: int, done: float) -> Tensor:
        """The refined actors among the background's splats, which is how the scene will be seen."""
        surfels, refined, loss = self._posed(view)
        window, frame = self._window(view, surfels), self.footage[view]
        picture = draw(surfels, window.camera, surfels=True, normals=True)
        cast = (shadow.posed(shadow.warp.motions()[view])[1] for shadow in shadows)
        whole = draw(joined(background.gaussians(), refined, *cast), self.cameras[view])
        error = colour_loss(whole.channels, frame.colour, torch.ones_like(whole.alpha))
        error = error + DEPTH_WEIGHT * depth_loss(whole.depth, frame.depth, frame.anchor)
        surface = self._surface(picture, window, True) + _colours(picture, window)
        return loss + (error * whole.alpha.numel() + surface * picture.alpha.numel()) / self.area

    def _posed(self, view: int) -> tuple[Gaussians, Gaussians, Tensor]:
        """Both branches in one frame, and the cost of the motion."""
        warp = self.surfels.warp
        motions = warp.motions()
        cost = STRAIN_WEIGHT * warp.strain(motions[view]) + JERK_WEIGHT * warp.jerk(motions)
        return *self.surfels.posed(motions[view]), cost

    def _surface(self, picture: Picture, window: Window, normals: bool) -> Tensor:
        """The surfels fill the mask, lie at any measured depth and before what they hide, and face as they lie."""
        frame, cover = window.frame, picture.alpha.detach()
        loss = MASK_WEIGHT * (_shown(picture, window) - frame.moving).square().mean()
        measured = cover * frame.moving * frame.confidence * (frame.confidence >= MEASURED)
        loss = loss + MEASURED_WEIGHT * depth_loss(picture.depth, frame.depth, measured)
        sunk = (picture.depth * window.backdrop_nearness - 1 + 2 * SOFTNESS).clamp(0, 0.3)
        loss = loss + ORDER_WEIGHT * (cover * frame.moving * sunk).mean()
        return loss + self.normal_weight * normal_loss(picture, window.camera) if normals else loss

    @torch.no_grad()
    def _window(self, view: int, surfels: Gaussians) -> Window:
        camera, frame = self.cameras[view], self.footage[view]
        (pixels,), (depth,) = camera.project(surfels.means)
        size = pixels.new_tensor([camera.width, camera.height])
        inside = pixels[(depth > 0) & ((pixels > 0) & (pixels < size)).all(1)]
        low, high = inside.aminmax(dim=0) if len(inside) else (size / 2, size / 2)
        (left, top), (right, bottom) = (
            (low - MARGIN).clamp_min(0).int().tolist(),
            (high + MARGIN).minimum(size).int().tolist(),
        )
        intrinsics = camera.intrinsics - size.new_tensor([[0, 0, left], [0, 0, top], [0, 0, 0]])
        box = slice(top, bottom), slice(left, right)
        backdrop = self.backdrop(view)[box].float()
        return Window(
            Cameras(camera.world_to_camera, intrinsics, right - left, bottom - top),
            Frame(*(maps[box] for maps in vars(frame).values())),
            backdrop[..., :3],
            backdrop[..., 3],
        )


@torch.no_grad()
def _backdrop(background: Gaussians, cameras: Cameras, view: int) -> Tensor:
    """The background's colour and nearness [H, W, 4]."""
    picture = draw(culled(background, cameras[view]), cameras[view])
    return torch.dstack([picture.channels, torch.where(picture.alpha > 0.5, 1 / picture.depth, 0)]).half()


def normal_loss(picture: Picture, camera: Cameras) -> Tensor:
    """The warped-state normal loss: the sum of w (1 - n . N) along each ray, where N is the normal of the depth."""
    assert picture.normals is not None
    alpha = picture.alpha.detach()
    surface, solid = depth_normals(picture.depth, alpha, camera)
    return (solid * (alpha[1:-1, 1:-1] - (picture.normals[1:-1, 1:-1] * surface).sum(2))).mean()


def depth_normals(depth: Tensor, alpha: Tensor, camera: Cameras) -> tuple[Tensor, Tensor]:
    """World normals [h - 2, w - 2, 3] of a depth map [h, w], and where they hold: not across an outline of `alpha`."""
    points = camera.unproject(depth[None])[0]
    across, down = points[1:-1, 2:] - points[1:-1, :-2], points[2:, 1:-1] - points[:-2, 1:-1]
    return normalize(torch.linalg.cross(down, across), dim=2, eps=1e-10), max_pool2d(-alpha[None], 3, 1)[0] < -0.5


def _shown(picture: Picture, window: Window) -> Tensor:
    """The actors' alpha [h, w], less what the background hides. It is soft, so that the order can be learnt."""
    return picture.alpha * ((1 - picture.depth * window.backdrop_nearness) / SOFTNESS).sigmoid()


def _colours(picture: Picture, window: Window) -> Tensor:
    colours = picture.channels / picture.alpha.clamp_min(1e-4)[..., None]
    drawn = window.backdrop.lerp(colours, _shown(picture, window)[..., None])
    return colour_loss(drawn, window.frame.colour, torch.ones_like(picture.alpha))
