import math

import pytest
import torch
import torch.nn.functional as F

from comfyui_steerx.demo.scenes import MOVE_ODDS, MOVES, random_scenes, random_shots
from comfyui_steerx.demo.tracer import trace, traced_clip


def seen_from_last(clip, values):
    """The last frame's `values` [H, W, C] where the first frame's pixels land, their depth there, and which land."""
    pixels, depth = clip.cameras[-1].project(clip.cameras[0].unproject(clip.depth[:1]).flatten(0, 2))
    grid = pixels / torch.tensor([clip.cameras.width, clip.cameras.height]) * 2 - 1
    found = F.grid_sample(values.permute(2, 0, 1)[None], grid[None], align_corners=False)[0, :, 0].T
    return found, depth[0], (grid[0].abs() < 0.98).all(1)


@pytest.mark.parametrize("move", MOVES)
@pytest.mark.parametrize("size", [(192, 128), (120, 200)])
def test_cameras_and_depth_reproject_exactly(move, size):
    clip = traced_clip(move, 3, frames=2, width=size[0], height=size[1], speed=0.5)
    found, depth, inside = seen_from_last(clip, 1 / clip.depth[-1, ..., None])  # linear across a plane
    error = (found[:, 0] * depth - 1).abs()
    exact = inside & (error < 1e-5)
    assert exact.sum() > 0.7 * inside.sum()  # the rest is curved, hidden or on an edge
    colours = seen_from_last(clip, clip.frames[-1])[0]
    assert (colours - clip.frames[0].flatten(0, 1))[exact].abs().mean() < 0.01


def test_the_world_is_upright_with_its_floor_at_zero():
    clip = traced_clip("orbit", 0, frames=2)
    height = clip.cameras.unproject(clip.depth)[..., 1]
    assert height.min() > -1e-4
    assert height[:, -1].median().abs() < 1e-4
    assert height[:, 0].min() > 1


@pytest.mark.parametrize("side", [-1, 1])
def test_an_orbit_has_the_angle_and_side_asked_for(side):
    cameras = traced_clip("orbit", 1, frames=2, side=side, travel=60 / 32, speed=0.5).cameras
    first, last = cameras.centres[:, ::2]
    assert math.degrees(F.cosine_similarity(first, last, dim=0).acos()) == pytest.approx(30, abs=1e-3)
    assert (cameras.world_to_camera[0, :3, :3] @ cameras.centres.diff(dim=0)[0])[0].sign() == side


def test_the_mask_covers_what_moves():
    clip = traced_clip("static", 2, ball=True, frames=3)
    changed, masked = (clip.depth[0] != clip.depth[1]), clip.moving[:2].any(0)
    assert (changed & masked).sum() > 0.97 * (changed | masked).sum() > 0
    assert not traced_clip("static", 2, frames=3).moving.any()


def test_the_seed_alone_picks_the_room():
    state = torch.get_rng_state()
    orbit, slide, other = (traced_clip(*key, frames=3).frames[1] for key in [("orbit", 5), ("slide", 5), ("orbit", 6)])
    assert torch.equal(orbit, slide)
    assert not torch.equal(orbit, other)
    assert torch.equal(state, torch.get_rng_state())


def test_a_batch_holds_different_rooms():
    generator = torch.Generator().manual_seed(0)
    video = trace(random_scenes(random_shots(3, generator), generator, frames=2), 48, 32).video
    assert torch.pdist(video.flatten(1), p=1).min() > 0.03 * video[0].numel()


def test_a_seed_gives_the_same_room_under_any_torch_and_moves_keep_their_odds():
    """The bounds of `steerx check` were set in that room."""
    assert float(traced_clip("orbit", 0, frames=2, width=48, height=32).depth.mean()) == pytest.approx(6.2384, abs=1e-3)
    moves = random_shots(20_000, torch.Generator().manual_seed(0)).move
    assert (moves.bincount() / 20_000).tolist() == pytest.approx(MOVE_ODDS, abs=0.01)
