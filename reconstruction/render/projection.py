"""Gaussians as ellipses in one image (EWA splatting), and surfels as discs in perspective, with gsplat's constants."""

from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from ..cameras import Cameras
from ..scene import Gaussians

NEAR = 0.01
BLUR = 0.3  # square pixels added to each variance, so that no Gaussian falls between pixel centres
SURFEL_BLUR = 0.5  # the variance of the round spot that stands in for a surfel wherever it is the stronger
GUARD_BAND = 0.15  # the share of the image beyond its edges past which the perspective stretch stops growing
FAINTEST = 1 / 255  # a lower alpha is not drawn


@dataclass(frozen=True)
class Splats:
    """All G Gaussians in one image. Coordinates come first, which keeps the arithmetic fast.

    A Gaussian's `form` is the xx, xy and yy of its inverse covariance. A surfel's is the xu, xv, yu, yv, zu and zv that
    put its point (u, v) at (xu u + xv v, yu u + yv v) / (1 + zu u + zv v) pixels from its centre.
    """

    depth: Tensor  # [G]
    centre: Tensor  # [2, G], in pixels
    form: Tensor  # [3, G], or [6, G] for surfels
    opacity: Tensor  # [G]
    reach: Tensor  # [2, G], half the size of the box outside which alpha is below FAINTEST; 0 if it is out of sight

    @property
    def surfels(self) -> bool:
        return len(self.form) == 6


@cache
def _rotation_table() -> list[list[float]]:
    """A rotation matrix is linear [9, 16] in the products of its quaternion's parts."""
    import roma  # it loads torch's compiler, which scoring a clip should not wait for

    units = torch.eye(4).roll(-1, 1)  # w, x, y and z, in roma's order
    left, axis, right = (part.reshape(-1, 4) for part in torch.broadcast_tensors(
        units[:, None], units[1:, None, None], roma.quat_conjugation(units)
    ))  # fmt: skip
    turned = roma.quat_product(roma.quat_product(left, axis), right)[:, :3]
    return turned.T.reshape(9, 16).tolist()


def rotations_of(wxyz: Tensor) -> Tensor:
    """The matrices [3 coordinates, 3 axes, G] of unit quaternions [G, 4]."""
    parts = wxyz.T.contiguous()
    return (wxyz.new_tensor(_rotation_table()) @ (parts[:, None] * parts).flatten(0, 1)).view(3, 3, -1)


def project(gaussians: Gaussians, rotations: Tensor, camera: Cameras, surfels: bool = False) -> Splats:
    """A surfel is a Gaussian without its third axis."""
    pose, intrinsics = camera.world_to_camera[0].to(rotations), camera.intrinsics[0].to(rotations)
    focal, principal = intrinsics.diagonal()[:2, None], intrinsics[:2, 2:]  # [2, 1]
    size = rotations.new_tensor([[camera.width], [camera.height]])

    across, (depth,) = torch.addmm(pose[:3, 3:], pose[:3, :3], gaussians.means.T).split([2, 1])
    nearness = depth.clamp_min(NEAR).reciprocal()
    slope = across * nearness  # [2, G]
    centre = torch.addcmul(principal, slope, focal)
    if not surfels:
        slope = slope.clamp((-GUARD_BAND * size - principal) / focal, ((1 + GUARD_BAND) * size - principal) / focal)
    axes = rotations * (gaussians.scales.T.contiguous() * nearness)
    sideways, ahead = (pose[:3, :3] @ axes.flatten(1)).view_as(axes)[:, : 2 if surfels else 3].split([2, 1])
    steps = focal[:, None] * (sideways - slope[:, None] * ahead)  # [2, axes, G], in pixels
    squared_radius = 2 * (gaussians.opacities.detach() / FAINTEST).log().clamp_min(0)  # in standard deviations
    form, reach = _discs(steps, ahead, squared_radius) if surfels else _ellipses(steps, squared_radius)

    seen = (depth > NEAR) & (torch.minimum(centre + reach, size - centre + reach).amin(0) > 0)
    seen &= (form.sum(0) + reach.sum(0) + centre.sum(0)).isfinite()  # a huge splat overflows
    return Splats(depth, centre, form, gaussians.opacities, torch.where(seen, reach, 0))


def _ellipses(steps: Tensor, squared_radius: Tensor) -> tuple[Tensor, Tensor]:
    x, y = steps
    xx, xy, yy = (x * x).sum(0) + BLUR, (x * y).sum(0), (y * y).sum(0) + BLUR
    conic = torch.stack([yy, -xy, xx]) / (xx * yy - xy * xy).clamp_min(BLUR**2 / 2)  # rounding can leave less
    return conic, (squared_radius * torch.stack([xx, yy]).detach()).sqrt()


def _discs(steps: Tensor, ahead: Tensor, squared_radius: Tensor) -> tuple[Tensor, Tensor]:
    form = torch.cat([steps, ahead]).flatten(0, 1)
    steps, ahead = steps.detach(), ahead.detach()
    clearance = 1 - squared_radius * ahead.square().sum(1)  # a disc that crosses the camera's plane has none
    stretch = squared_radius / clearance
    shift = stretch * (steps * ahead).sum(1)
    reach = shift.abs() + (shift.square() + stretch * steps.square().sum(1)).sqrt()
    return form, torch.where(clearance > 0, reach.maximum((SURFEL_BLUR * squared_radius).sqrt()), 0)
