"""A small 4D scene with no symmetry, so that anything mirrored, upside down or off in colour shows.

A wall stands behind the origin, red at its top left, green at its top right and blue at its bottom left. Before it an
arm of two bones, yellow at the shoulder and violet at the hand, slides to the right and bends upwards at the elbow.
"""

import roma
import torch

from comfyui_steerx.reconstruction.cameras import Cameras
from comfyui_steerx.reconstruction.frames import as_bytes
from comfyui_steerx.reconstruction.render import render
from comfyui_steerx.reconstruction.scene import Actors, Gaussians, Scene
from comfyui_steerx.reconstruction.skinning import at

FRAMES, WIDTH, HEIGHT = 5, 96, 64
RED, GREEN, BLUE, GREY = (0.9, 0.1, 0.04), (0.1, 0.7, 0.2), (0.15, 0.3, 0.85), (0.5, 0.5, 0.5)


def quaternions(rotvecs):
    return roma.quat_xyzw_to_wxyz(roma.rotvec_to_unitquat(rotvecs))


def wall(generator):
    x, y = torch.cartesian_prod(torch.linspace(-2.4, 2.4, 24), torch.linspace(-1.5, 1.5, 16)).T
    count = len(x)
    means = torch.stack([x, y, 1 + 0.1 * x + 0.2 * torch.rand(count, generator=generator)], 1)
    scales = torch.tensor([0.17, 0.11, 0.02]).repeat(count, 1)
    wxyz = quaternions(torch.tensor([0.1, -0.2, 0.5]) + 0.1 * torch.randn(count, 3, generator=generator))
    colours = torch.tensor([RED, GREEN, BLUE, GREY])[(x > 0) + 2 * (y > 0)]
    return Gaussians(means, scales, wxyz, 0.75 + 0.2 * torch.rand(count, generator=generator), colours)


def arm():
    """It lies along x with its elbow at the origin. Bone 0 carries nothing, and the hand is bone 1."""
    x = torch.linspace(-0.7, 0.7, 15)
    hand, zero = (0.5 + 2.5 * x).clamp(0, 1), torch.zeros(15)
    colours = torch.tensor([1, 0.9, 0.1]).lerp(torch.tensor([0.8, 0.1, 1]), hand[:, None])
    scales, wxyz = torch.tensor([0.05, 0.16, 0.04]).repeat(15, 1), quaternions(torch.zeros(15, 3))
    rest = Gaussians(torch.stack([x, zero, 0.1 * x], 1), scales, wxyz, zero + 0.95, colours)
    weights, bones = torch.stack([zero, hand, 1 - hand, zero], 1).sort(descending=True, stable=True)

    time = torch.linspace(0, 1, FRAMES)[:, None, None]
    turns = (0.2 + time) * torch.tensor([[2, 0, 0], [0, 0.2, -1.2], [0, 0, 0.2]])
    slides = (torch.tensor([-0.5, 0.3, -0.3]) + time * torch.tensor([1.0, 0, -0.2])).repeat(1, 3, 1)
    return Actors(rest, bones % 3, weights, quaternions(turns), slides)


def cameras():
    """They travel to the right and turn to the left, a little tilted and rolled."""
    time = torch.linspace(-1, 1, FRAMES)[:, None]
    pose = torch.eye(4).repeat(FRAMES, 1, 1)
    pose[:, :3, :3] = roma.rotvec_to_rotmat(torch.tensor([-0.08, 0, 0.04]) + time * torch.tensor([0, -0.2, 0]))
    pose[:, :3, 3] = torch.tensor([0.1, -0.3, -3]) + time * torch.tensor([0.7, 0.1, 0])
    intrinsics = torch.tensor([[90.0, 0, WIDTH / 2], [0, 90, HEIGHT / 2], [0, 0, 1]]).repeat(FRAMES, 1, 1)
    return Cameras(torch.linalg.inv(pose), intrinsics, WIDTH, HEIGHT)


def puppet():
    views, background, actors, blank = cameras(), wall(torch.Generator().manual_seed(0)), arm(), torch.empty(0)
    unfilmed = Scene(blank, views, blank, blank, background, actors=actors)
    drawn = [render(at(unfilmed, frame), views[frame]) for frame in range(FRAMES)]
    depth = torch.cat([torch.where(view.alpha > 0.5, view.depth, 5) for view in drawn])
    images, confidence = as_bytes(torch.cat([view.colour for view in drawn])), torch.cat([view.alpha for view in drawn])
    return Scene(images, views, depth, confidence, background, moving=depth < 3.1, actors=actors)
