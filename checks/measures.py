"""How far a result lies from the truth, for the checks, the benchmarks and the tests alike."""

from dataclasses import dataclass

import roma
import torch
from torch import Tensor

from ..demo.tracer import TracedClip
from ..reconstruction.cameras import Cameras
from ..reconstruction.maps import resized


@dataclass(frozen=True)
class Errors:
    """Of views against a clip's truth, from its first camera and after the one best scale."""

    turn: float  # the worst camera's, in degrees
    shift: float  # the worst camera's, as a share of the median depth
    focal: float  # as a share
    depth: float  # the median share


def errors(cameras: Cameras, depth: Tensor, clip: TracedClip, wanted: slice | list[int] = slice(None)) -> Errors:
    """The views may be on any device."""
    truth, true = clip.cameras[wanted], resized(clip.depth[wanted], depth.shape[1:], "nearest-exact")
    ratios, cameras = true / depth.cpu(), cameras.to(true.device)
    found, real = (views.world_to_camera[0] @ views.camera_to_world for views in (cameras, truth))
    return Errors(
        turn=float(roma.rotmat_geodesic_distance(found[:, :3, :3], real[:, :3, :3]).max().rad2deg()),
        shift=float((ratios.median() * found[:, :3, 3] - real[:, :3, 3]).norm(dim=1).max() / true.median()),
        focal=float((cameras.intrinsics / truth.intrinsics).diagonal(dim1=1, dim2=2).sub(1).abs().max()),
        depth=float((ratios / ratios.median() - 1).abs().median()),
    )


def path_error(centres: Tensor, truth: Tensor) -> float:
    """The RMS distance between camera centres [N, 3] after a similarity fit, as a share of the true path's length."""
    centres, truth = (path.double() - path.double().mean(0) for path in (centres, truth))
    rotation, _, scale = roma.rigid_points_registration(centres, truth, compute_scaling=True)
    misses = scale.nan_to_num() * centres @ rotation.T - truth  # a camera that stands has no scale
    return float(misses.square().sum(1).mean().sqrt() / truth.diff(dim=0).norm(dim=1).sum())


def psnr(colour: Tensor, truth: Tensor) -> float:
    """In dB, up to 100, of colours of any shape, in bytes or from 0 to 1."""
    colour, truth = (values / 255 if values.dtype == torch.uint8 else values for values in (colour, truth))
    return float(-10 * (colour - truth).square().mean().clamp_min(1e-10).log10())


def relative_error(found: Tensor, truth: Tensor) -> float:
    """The length of the difference over that of the truth, on any devices."""
    found, truth = found.cpu().double(), truth.cpu().double()
    return float((found - truth).norm() / truth.norm())
