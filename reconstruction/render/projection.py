"""Gaussians as ellipses in one image (EWA splatting, with gsplat's constants)."""

from dataclasses import dataclass

import roma
import torch
from torch import Tensor

from ..cameras import Cameras
from ..scene import Gaussians

NEAR = 0.01
BLUR = 0.3  # square pixels added to each variance, so that no splat falls between pixel centres
GUARD_BAND = 0.15  # the share of the image beyond its edges past which the perspective stretch stops growing
FAINTEST = 1 / 255  # a lower alpha is not drawn


@dataclass(frozen=True)
class Splats:
    """The S Gaussians that one camera sees, nearest first. Coordinates come first, which keeps the arithmetic fast."""

    ids: Tensor  # [S], which Gaussian each is
    depth: Tensor  # [S]
    centre: Tensor  # [2, S], in pixels
    conic: Tensor  # [3, S], the xx, xy and yy of the inverse covariance
    opacity: Tensor  # [S]
    reach: Tensor  # [2, S], half the size of the box outside which alpha is below FAINTEST


def axes_of(gaussians: Gaussians) -> Tensor:
    """Each Gaussian's scaled axes in world space [3 coordinates, 3 axes, G]."""
    rotations = roma.unitquat_to_rotmat(roma.quat_wxyz_to_xyzw(gaussians.wxyz))
    return (rotations * gaussians.scales[:, None]).permute(1, 2, 0).contiguous()


def project(gaussians: Gaussians, axes: Tensor, camera: Cameras) -> Splats:
    pose, intrinsics = camera.world_to_camera[0].to(axes), camera.intrinsics[0].to(axes)
    focal, principal = intrinsics.diagonal()[:2, None], intrinsics[:2, 2:]  # [2, 1]
    size = axes.new_tensor([[camera.width], [camera.height]])

    local = pose[:3, :3] @ gaussians.means.T + pose[:3, 3:]  # [3, G]
    depth = local[2]
    zoom = focal / depth.clamp_min(NEAR)
    centre = local[:2] * zoom + principal
    slope = (centre.clamp(-GUARD_BAND * size, (1 + GUARD_BAND) * size) - principal) / focal
    turned = (pose[:3, :3] @ axes.flatten(1)).view_as(axes)
    u, v = zoom[:, None] * (turned[:2] - slope[:, None] * turned[2])  # each [3 axes, G], in pixels
    xx, xy, yy = (u * u).sum(0) + BLUR, (u * v).sum(0), (v * v).sum(0) + BLUR

    reach = (2 * (gaussians.opacities / FAINTEST).log().clamp_min(0) * torch.stack([xx, yy])).sqrt()
    seen = (depth > NEAR) & ((reach > 0) & (centre + reach > 0) & (centre - reach < size)).all(0)
    ids = seen.nonzero()[:, 0]
    ids = ids[depth[ids].argsort(stable=True)]
    conic = torch.stack([yy, -xy, xx]) / (xx * yy - xy * xy)
    return Splats(ids, depth[ids], centre[:, ids], conic[:, ids], gaussians.opacities[ids], reach[:, ids])
