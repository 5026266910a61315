"""Splats and floaters, from the ray tracer's exact depth."""

import pytest
import torch

from comfyui_steerx.demo.tracer import traced_clip
from comfyui_steerx.reconstruction.floaters import settle_floaters
from comfyui_steerx.reconstruction.frames import as_bytes
from comfyui_steerx.reconstruction.progress import silent
from comfyui_steerx.reconstruction.render import render
from comfyui_steerx.reconstruction.splatting import splat_surface, splat_views


@pytest.fixture(scope="module")
def clip():
    return traced_clip("orbit", 0, frames=9)


def splat(clip, keyframes, **options):
    images, confidence = as_bytes(clip.frames), torch.ones_like(clip.depth)
    return splat_views(images, clip.cameras, clip.depth, confidence, keyframes, **options)


def test_views_between_the_keyframes_are_drawn_at_their_true_depth(clip):
    drawn = render(splat(clip, [0, 4, 8]), clip.cameras[[2, 6]])
    assert (drawn.colour - clip.frames[[2, 6]]).abs().mean() < 0.02
    assert (drawn.depth / clip.depth[[2, 6]] - 1).abs().median() < 0.02
    assert (drawn.alpha > 0.5).float().mean() > 0.998


def test_more_keyframes_add_only_what_is_new(clip):
    one, three, nine = (len(splat(clip, keys, longest=192)) for keys in ([4], [0, 4, 8], range(9)))
    assert one < three < 1.6 * one
    assert nine < 1.1 * three


def test_a_budget_coarsens_the_splats_and_leaves_no_holes(clip):
    gaussians = splat(clip, [0, 4, 8], most=10_000)
    assert 7_000 < len(gaussians) <= 10_000
    assert (render(gaussians, clip.cameras[0]).alpha > 0.5).float().mean() > 0.998


def test_discs_lie_flat_on_the_floor(clip):
    gaussians = splat(clip, [4], longest=192)
    w, x, y, z = gaussians.wxyz[gaussians.means[:, 1].abs() < 1e-3].T
    assert (2 * (y * z - w * x)).abs().median() > 0.99  # the y of each disc's thinnest axis


def test_a_planted_floater_is_moved_back_and_sound_depth_stays(clip):
    depth = clip.depth.clone()
    depth[4, 10:30, 80:110] *= 0.4
    settled, doubtful = settle_floaters(clip.frames, clip.cameras, depth, torch.ones_like(depth), silent)
    assert doubtful[4, 10:30, 80:110].all()
    assert (settled[4, 10:30, 80:110] / clip.depth[4, 10:30, 80:110]).median() > 0.95
    assert (settled[:4] == clip.depth[:4]).float().mean() > 0.98


@pytest.mark.parametrize("shape", [(20, 31), (21, 31), (22, 31)])
def test_a_surface_has_a_splat_on_each_pixel_of_a_map_whose_shape_was_rounded(clip, shape):
    camera = clip.cameras[0]
    splats = splat_surface(as_bytes(clip.frames[0]), camera, torch.full(shape, 2.0), torch.ones(shape, dtype=bool))
    centres = torch.cartesian_prod(*map(torch.arange, shape)).flip(1) + 0.5
    assert torch.allclose(camera.resized(*shape[::-1]).project(splats.means)[0][0], centres, atol=1e-3)
