"""The built-in reconstructor against the ray tracer and against real clips with known cameras."""

from dataclasses import fields, replace
from functools import cache

import pytest
import roma
import torch
from torch.nn.functional import affine_grid, grid_sample

from comfyui_steerx.benchmarks.cameras import load_shot
from comfyui_steerx.checks.measures import path_error, psnr
from comfyui_steerx.demo.tracer import traced_clip
from comfyui_steerx.reconstruction.builtin import BuiltinReconstructor
from comfyui_steerx.reconstruction.builtin.survey import survey_clip
from comfyui_steerx.reconstruction.clips import read_clip
from comfyui_steerx.reconstruction.errors import NoParallaxError, SteerXError, TooDynamicError
from comfyui_steerx.reconstruction.frames import as_bytes
from comfyui_steerx.reconstruction.render import render

MOVES = ["orbit", "slide", "forward"]
traced = cache(traced_clip)


@cache
def lifted(move):
    with torch.inference_mode():
        return BuiltinReconstructor()(traced(move, 0).frames)


def depth_errors(depth, truth):
    ratio = depth / truth
    return (ratio / ratio.median() - 1).abs()


@pytest.mark.parametrize(("name", "count", "target"), [("redkitchen", 49, 0.013), ("fox", 23, 0.002)])
def test_real_camera_paths(reference, name, count, target):
    shot = load_shot(reference / "data/geometry" / name, count)
    assert path_error(survey_clip(shot.read()).cameras.centres, shot.centres) < target


@pytest.mark.parametrize("move", MOVES)
def test_traced_cameras(move):
    cameras, truth = lifted(move).cameras, traced(move, 0).cameras
    assert path_error(cameras.centres, truth.centres) < 0.005
    torch.testing.assert_close(cameras.intrinsics, truth.intrinsics, rtol=0.05, atol=0)


@pytest.mark.parametrize("move", MOVES)
def test_traced_depth_and_its_confidence(move):
    scene = lifted(move)
    errors, sure = depth_errors(scene.depth, traced(move, 0).depth), scene.confidence > 0.5
    assert errors.mean() < 0.05
    assert sure.float().mean() > 0.8
    assert errors[~sure].mean() > 1.5 * errors[sure].mean()
    assert scene.depth.min() > 0 and scene.confidence.min() >= 0 and scene.confidence.max() <= 1


@pytest.mark.parametrize("move", MOVES)
def test_splats_redraw_the_clip_without_holes(move):
    scene, frames = lifted(move), [0, 6, 16]
    drawn = render(scene.gaussians, scene.cameras[frames])
    assert psnr(drawn.colour, traced(move, 0).frames[frames]) > 25
    assert (drawn.alpha < 0.5).float().mean() < 0.001
    assert len(scene.gaussians) < 2 * 4 * 192 * 128  # two views' worth, at four to a pixel


def test_splats_hold_from_off_the_path():
    """A slide and an orbit through one room share only their middle view."""
    scene, slide, orbit = lifted("slide"), traced("slide", 0), traced("orbit", 0)
    to_truth = slide.cameras.camera_to_world[8]
    relative = orbit.cameras.world_to_camera[[0, 16]] @ to_truth
    relative[:, :3, 3] *= (scene.depth / slide.depth).median()
    cameras = replace(scene.cameras[[0, 16]], world_to_camera=relative @ scene.cameras.world_to_camera[8])
    drawn = render(scene.gaussians, cameras)
    covered = drawn.alpha > 0.5
    assert covered.float().mean() > 0.9
    assert psnr(drawn.colour[covered], orbit.frames[[0, 16]][covered]) > 22


@pytest.mark.parametrize("move", MOVES)
def test_the_scene_stands_upright_on_a_flat_floor(move):
    scene, clip = lifted(move), traced(move, 0)
    floor = clip.cameras.unproject(clip.depth)[..., 1].abs() < 1e-3
    points = scene.cameras.unproject(scene.depth)
    heights, eye = points[floor][:, 1], scene.cameras.centres[8]
    assert (heights - heights.median()).abs().quantile(0.8) < 0.05 * (heights.median() - eye[1])
    assert points.flatten(0, 2).median(0).values.norm() < 0.1
    assert scene.depth.median() == pytest.approx(3, rel=0.05)
    assert scene.cameras.camera_to_world[8, 2, 2] > 0.9


def test_bytes_give_the_same_scene_quietly_and_leave_no_trace(capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frames, reports, state = as_bytes(traced("orbit", 0).frames), [], torch.get_rng_state()
    again, first = BuiltinReconstructor()(frames, reports.append), lifted("orbit")
    for field in fields(again.gaussians):
        assert torch.equal(getattr(again.gaussians, field.name), getattr(first.gaussians, field.name))
    assert torch.equal(again.depth, first.depth)
    assert torch.equal(state, torch.get_rng_state())
    assert capfd.readouterr() == ("", "") and not list(tmp_path.iterdir())
    steps = torch.tensor([0, *reports]).diff()
    assert steps.min() > -1e-6 and steps.max() < 0.12 and reports[-1] == 1


@pytest.mark.parametrize("moment", [0.1, 0.25, 0.5, 0.9])
def test_cancel_stops_every_stage(moment):
    def progress(done):
        if done > moment:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        BuiltinReconstructor(depth_size=64)(traced("orbit", 0).frames, progress)


def test_measure_gives_the_wanted_views_at_the_depth_size():
    clip, wanted = traced("orbit", 0), [0, 3, 10, 16]
    views = BuiltinReconstructor(depth_size=96).measure(clip.frames, wanted)
    assert path_error(views.cameras.centres, clip.cameras.centres[wanted]) < 0.005
    assert depth_errors(views.depth, torch.nn.functional.avg_pool2d(clip.depth[wanted], 2)).median() < 0.04


def test_repeated_frames_share_a_camera():
    clip = traced("orbit", 0)
    order = [0] * 10 + [frame for frame in range(17) for _ in range(3)] + [16] * 10
    views = BuiltinReconstructor(depth_size=96).measure(clip.frames[order], range(len(order)))
    assert path_error(views.cameras.centres, clip.cameras.centres[order]) < 0.005
    assert depth_errors(views.depth, torch.nn.functional.avg_pool2d(clip.depth[order], 2)).median() < 0.04


def test_a_portrait_clip_of_odd_size():
    clip = traced("orbit", 1, width=135, height=203)
    scene = BuiltinReconstructor()(clip.frames)
    assert path_error(scene.cameras.centres, clip.cameras.centres) < 0.01
    assert psnr(render(scene.gaussians, scene.cameras[4]).colour[0], clip.frames[4]) > 25


def test_a_flying_ball_does_not_move_the_cameras():
    clip = traced("orbit", 0, ball=True)
    cameras = survey_clip(clip.frames).cameras
    assert path_error(cameras.centres, clip.cameras.centres) < 0.005
    turns = [views.world_to_camera[[0, -1], :3, :3] for views in (cameras, clip.cameras)]
    assert roma.rotmat_geodesic_distance(*(last @ first.T for first, last in turns)) < 0.03


@pytest.mark.parametrize("move", ["static", "pan"])
def test_a_camera_that_does_not_travel_gives_a_picture_but_no_measurement(move):
    clip, scene, frames = traced(move, 0), lifted(move), [0, 6, 16]
    assert not scene.depth_measured and not scene.confidence.any() and not scene.moving.any()
    assert scene.cameras.centres.std(0).max() < 1e-4
    turns = [views.world_to_camera[[0, -1], :3, :3] for views in (scene.cameras, clip.cameras)]
    assert roma.rotmat_geodesic_distance(*(last @ first.T for first, last in turns)) < 0.015
    assert psnr(render(scene.gaussians, scene.cameras[frames]).colour, clip.frames[frames]) > 27
    with pytest.raises(NoParallaxError):
        BuiltinReconstructor().measure(clip.frames, frames)


def test_a_zoom_changes_the_focal_length():
    picture, zooms = traced("orbit", 0).frames[8].permute(2, 0, 1).expand(9, -1, -1, -1), torch.linspace(1, 1.4, 9)
    grid = affine_grid(torch.eye(2, 3) / zooms[:, None, None], list(picture.shape), align_corners=False)
    frames = grid_sample(picture, grid, align_corners=False).permute(0, 2, 3, 1)
    scene = BuiltinReconstructor()(frames)
    focals = scene.cameras.intrinsics[:, 0, 0]
    assert not scene.depth_measured and not scene.moving.any()
    torch.testing.assert_close(focals / focals[0], zooms, rtol=0.01, atol=0)
    assert psnr(render(scene.gaussians, scene.cameras[[0, 8]]).colour, frames[[0, 8]]) > 27


@pytest.mark.parametrize("move", MOVES)
def test_nothing_moves_in_a_still_room(move):
    scene = lifted(move)
    assert scene.depth_measured and not scene.moving.any() and scene.actors is None


def test_a_cut_is_named():
    frames = torch.cat([traced("orbit", 0).frames, traced("orbit", 1).frames])
    with pytest.raises(SteerXError, match="between frames 16 and 17"):
        BuiltinReconstructor()(frames)


@pytest.mark.parametrize(
    ("frames", "cause"),
    [
        (torch.zeros(2, 64, 64, 3), "at least 3 frames"),
        (torch.zeros(9, 8, 64, 3), "too small"),
        (torch.zeros(9, 64, 64, 3), "too little texture"),
        (torch.rand(9, 64, 64, 3, generator=torch.Generator().manual_seed(0)), "cuts or jumps"),
    ],
)
def test_hopeless_clips_name_their_cause(frames, cause):
    with pytest.raises(SteerXError, match=cause):
        BuiltinReconstructor()(frames)


def test_a_jump_past_repeating_wallpaper_is_refused_but_smaller_ones_are_bridged(reference):
    shot = load_shot(reference / "data/geometry/fox", 34)
    frames = shot.read()
    assert path_error(survey_clip(frames[18:31]).cameras.centres, shot.centres[18:31]) < 0.002
    with pytest.raises(SteerXError, match="between frames 5 and 6"):
        survey_clip(frames[25:])


def test_a_generated_clip_in_which_nothing_stands_still_is_refused(reference):
    with pytest.raises(TooDynamicError):
        BuiltinReconstructor(depth_size=128)(read_clip(reference / "data/generated/deform_squish_puppy.mp4").frames)


@pytest.mark.parametrize("name", ["anime_static_camera", "flat_sunset", "rotation_only_room"])
def test_generated_clips_from_one_spot_have_no_depth_to_measure(reference, name):
    with pytest.raises(NoParallaxError):
        survey_clip(read_clip(reference / f"data/generated/{name}.mp4").frames)
