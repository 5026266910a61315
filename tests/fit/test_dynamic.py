"""Fit 4D, on a jointed arm whose motion is known and on a ray-traced ball."""

import math
from dataclasses import replace

import pytest
import torch

from comfyui_steerx.benchmarks.held_out import psnr
from comfyui_steerx.benchmarks.traced import traced_monst3r
from comfyui_steerx.cli import main
from comfyui_steerx.demo.tracer import traced_clip
from comfyui_steerx.nodes import host
from comfyui_steerx.nodes.fit_4d import Fit4D
from comfyui_steerx.nodes.host.standalone import Standalone
from comfyui_steerx.reconstruction.builtin.cutouts import cut_out
from comfyui_steerx.reconstruction.cameras import Cameras
from comfyui_steerx.reconstruction.clips import read_clip
from comfyui_steerx.reconstruction.export.pictures import write_video
from comfyui_steerx.reconstruction.fit.dynamic import Recipe, fit_actors, fit_dynamic
from comfyui_steerx.reconstruction.fit.dynamic.bones import Bones
from comfyui_steerx.reconstruction.fit.dynamic.objective import normal_loss
from comfyui_steerx.reconstruction.fit.dynamic.shells import inflated
from comfyui_steerx.reconstruction.fit.splats import fit_splats
from comfyui_steerx.reconstruction.frames import as_bytes
from comfyui_steerx.reconstruction.learned.lifting import lift
from comfyui_steerx.reconstruction.progress import silent
from comfyui_steerx.reconstruction.render import draw, render
from comfyui_steerx.reconstruction.scene import Gaussians, Scene, Views
from comfyui_steerx.reconstruction.skinning import at, posed, quaternions
from comfyui_steerx.reconstruction.splatting import splat_surface

CPU = torch.device("cpu")
CAMERA = Cameras(torch.eye(4)[None], torch.tensor([[[80.0, 0, 40], [0, 80, 32], [0, 0, 1]]]), 80, 64)
FRAMES, LIMB, THICK = 7, 24.0, 7.0


def elbow(time):
    """The joint's pixel, and the forearm's direction. The arm drifts to the right as it bends by 72 degrees."""
    angle = math.radians(12 * (time - 3))
    return torch.tensor([36 + 1.5 * time, 32]), torch.tensor([math.cos(angle), math.sin(angle)])


def arm(time):
    """The colour, depth and mask of two patterned tubes, at a depth of 3 before a wall at 5."""
    pixels = torch.cartesian_prod(torch.arange(64.0), torch.arange(80.0)).flip(1).view(64, 80, 2) + 0.5
    colour = 0.3 + 0.15 * (pixels[..., [0, 1, 0]] / torch.tensor([7, 5, 11])).sin()
    depth, (joint, forearm) = torch.full((64, 80), 5.0), elbow(time)
    for x, y in (torch.tensor([-1.0, 0]), forearm):
        along, across = ((pixels - joint) @ torch.tensor([[x, -y], [y, x]])).unbind(2)
        height = (THICK**2 - across**2 - (along - along.clamp(0, LIMB)) ** 2).sqrt()
        paint = 0.7 + 0.3 * torch.stack([along / 2, across / 2 + x, (along + across) / 3], 2).sin()
        colour, depth = (
            torch.where(height[..., None] > 0, paint, colour),
            torch.where(height > 0, 3 - height / 27, depth),
        )
    return colour, depth, depth < 5


@pytest.fixture(scope="module")
def jointed():
    colour, depth, moving = map(torch.stack, zip(*map(arm, range(FRAMES)), strict=True))
    wall = splat_surface(as_bytes(arm(100)[0]), CAMERA, arm(100)[1], torch.ones(64, 80, dtype=torch.bool))
    return Scene(as_bytes(colour), CAMERA[[0] * FRAMES], depth, torch.ones_like(depth), wall, moving)


@pytest.fixture(scope="module")
def fitted(jointed):
    return fit_actors(jointed, CPU, 100)


def between(scene):
    """PSNR at moments that the fit never saw."""
    times = [0.5, 2.5, 5.5]
    drawn = torch.cat([render(at(scene, time), CAMERA).colour for time in times])
    return psnr(drawn, torch.stack([arm(time)[0] for time in times]))


def test_a_jointed_arm_is_drawn_well_between_its_frames(fitted, jointed):
    blend = psnr(
        jointed.images[[0, 2, 5]] / 510 + jointed.images[[1, 3, 6]] / 510,
        torch.stack([arm(t)[0] for t in (0.5, 2.5, 5.5)]),
    )
    assert between(fitted) > max(27.3, blend + 1)


def test_splats_stay_on_their_own_spot_of_the_forearm_in_3d(fitted):
    """No stiff body could: the hand swings by 24 pixels, and the upper arm not at all."""
    first, last = (posed(fitted.actors, time).means for time in (0, FRAMES - 1))
    (start, end), (before, after) = CAMERA[[0, 0]].project(torch.stack([first, last]))
    (joint, (x, y)), (later, (u, v)) = elbow(0), elbow(FRAMES - 1)
    local = (start - joint) @ torch.tensor([[x, -y], [y, x]])
    hand, upper = (local[:, 0] > 12) & (before < 2.95), (start[:, 0] < joint[0] - 12) & (before < 2.95)
    assert hand.sum() > 50 and upper.sum() > 50
    assert (later + local @ torch.tensor([[u, v], [-v, u]]) - end)[hand].norm(dim=1).median() < 1.5
    assert (start + later - joint - end)[upper].norm(dim=1).median() < 1.5
    assert (after / before - 1)[hand | upper].abs().median() < 0.03


def test_the_start_from_tracks_helps(fitted, jointed):
    assert between(fit_actors(jointed, CPU, 100, recipe=Recipe(tracks=False))) < between(fitted) - 1


def test_the_result_is_what_the_viewer_plays(fitted):
    actors = fitted.actors
    assert actors.bones.dtype == torch.long and actors.bones.max() < actors.wxyz.shape[1] <= 256
    assert (actors.weights.diff(dim=1) <= 0).all() and len(actors.wxyz) == FRAMES
    for units in (actors.weights.sum(1), actors.wxyz.norm(dim=2), actors.gaussians.wxyz.norm(dim=1)):
        assert torch.allclose(units, torch.ones(()), atol=1e-4)
    thickness = actors.gaussians.scales[:, 2] / actors.gaussians.scales[:, :2].amin(1)
    assert thickness.std() > 0.005  # the refined branch has learnt, and is what is kept


def test_a_fit_repeats_and_leaves_the_global_seed_alone(jointed):
    state = torch.get_rng_state()
    first, second = (fit_actors(jointed, CPU, 6).actors for _ in range(2))
    torch.testing.assert_close(first.translations, second.translations, atol=1e-4, rtol=0)
    assert torch.equal(torch.get_rng_state(), state)


def test_progress_rises_to_the_end_and_can_cancel_at_any_stage(jointed):
    shares = []
    fit_dynamic(jointed, CPU, 4, shares.append)
    assert shares == sorted(shares) and shares[-1] == 1
    for stop in (0.4, 0.9):

        def cancel(done, stop=stop):
            if done > stop:
                raise KeyboardInterrupt

        with torch.inference_mode(), pytest.raises(KeyboardInterrupt):
            fit_dynamic(jointed, CPU, 4, cancel)


@pytest.mark.parametrize("specks", [None, 0, 3])
def test_where_nothing_moves_the_fit_is_the_still_one(jointed, specks):
    moving = None if specks is None else torch.arange(jointed.moving.numel()).view_as(jointed.moving) < specks
    scene = replace(jointed, moving=moving)
    found = fit_dynamic(scene, CPU, 2)
    assert found.actors is None and torch.allclose(found.gaussians.means, fit_splats(scene, CPU, 2).gaussians.means)


@pytest.mark.parametrize("fit", [fit_splats, fit_dynamic])
def test_a_cut_out_neither_holds_the_cameras_nor_is_lost_for_being_small(jointed, fit):
    moving = torch.zeros_like(jointed.moving)
    moving[:, 30:32, 40:42] = True
    scene = replace(jointed, moving=moving, actors=cut_out(jointed, moving.long().numpy()))
    found = fit(scene, CPU, 12)
    assert found.actors is scene.actors
    assert not torch.allclose(found.cameras.world_to_camera, scene.cameras.world_to_camera, atol=1e-5)


@pytest.mark.parametrize("case", ["two frames", "all moves", "one frame's mask", "one step"])
def test_odd_scenes_still_give_actors(jointed, case):
    maps = {name: getattr(jointed, name)[:2] for name in ("images", "cameras", "depth", "confidence", "moving")}
    scene = {
        "two frames": replace(jointed, **maps),
        "all moves": replace(jointed, **maps | {"moving": torch.ones_like(maps["moving"])}),
        "one frame's mask": replace(jointed, moving=jointed.moving & (torch.arange(FRAMES) == 0)[:, None, None]),
    }.get(case, jointed)
    found = fit_actors(scene, CPU, 1 if case == "one step" else 4)
    assert render(posed(found.actors, 0), CAMERA).alpha[0][jointed.moving[0]].mean() > 0.7
    assert found.actors.translations.isfinite().all()


def test_the_node_follows_a_ball_and_its_shadow_in_inference_mode(monkeypatch):
    """The ball's depth is given as one flat guess, a fifth too near."""
    monkeypatch.setattr(host, "current", Standalone)
    with torch.inference_mode():
        clip = traced_clip("orbit", 1, ball=True, frames=9, width=96, height=64)
        moving, depth = clip.moving[::2], clip.depth[::2].clone()
        for each, mask in zip(depth, moving, strict=True):
            each[mask] = 0.8 * each[mask].median()
        scene = lift(clip.frames[::2], Views(clip.cameras[::2], depth, 1 - moving.float(), moving), silent)
        (found,) = Fit4D().execute(scene=scene, steps=100)
    drawn = torch.cat([render(at(found, view), found.cameras[view]).colour for view in range(5)])
    assert psnr(drawn[moving][None, None], clip.frames[::2][moving][None, None]) > 25
    shadow = found.actors.gaussians.colours.amax(1) == 0
    (first, last), _ = found.cameras[[0, 4]].project(
        torch.stack([posed(found.actors, t).means[shadow] for t in (0, 4)])
    )
    ball = [mask.nonzero()[:, 1].float().mean() for mask in moving[[0, 4]]]
    assert abs((last - first)[:, 0].mean() / (ball[1] - ball[0]) - 1) < 0.25


def test_a_noisy_measured_depth_puts_the_ball_where_it_is():
    clip = traced_clip("orbit", 1, ball=True, frames=7, width=96, height=64, speed=0.5)
    found = fit_dynamic(traced_monst3r(clip, noise=0.01)(clip.frames), CPU, 60)
    drawn = [render(at(found, view), found.cameras[view]) for view in range(7)]
    colour, ratio = torch.cat([view.colour for view in drawn]), torch.cat([view.depth for view in drawn]) / clip.depth
    assert psnr(colour[clip.moving][None, None], clip.frames[clip.moving][None, None]) > 22
    assert (ratio / ratio.median() - 1)[clip.moving].abs().median() < 0.05


def test_lift_dynamic_saves_a_scene_that_renders_with_its_motion(tmp_path):
    clip = traced_clip("static", 1, ball=True, frames=9)
    write_video(clip.frames, 192, 128, 8, tmp_path / "clip.mp4")
    main(["lift", str(tmp_path / "clip.mp4"), "--out", str(tmp_path / "scene"), "--dynamic", "--fit-steps", "60"])
    main(["render", str(tmp_path / "scene"), "--out", str(tmp_path / "views")])
    drawn = read_clip(tmp_path / "views").frames / 255
    assert psnr(drawn[clip.moving][None, None], clip.frames[clip.moving][None, None]) > 22


def test_the_nearest_bone_by_its_own_shape_weighs_most():
    """The point is nearer to the round bone's centre, but lies along the long bone, which is turned to point at it."""
    turns = quaternions(torch.tensor([[0, 0, math.pi / 2], [0, 0, 0]]))
    bones = Bones(torch.tensor([[0.0, 0, 0], [0, 3, 0]]), turns, torch.tensor([[4, 0.5, 0.5], [0.5, 0.5, 0.5]]))
    weights = bones.weights(torch.tensor([[0.0, 2, 0]]), torch.tensor([[0, 1]]))
    assert torch.allclose(weights[0], torch.tensor([-0.25, -4]).softmax(0))


def test_a_disc_inflates_to_a_sphere():
    squares = (torch.arange(61.0) - 30).square()
    radii = squares[:, None] + squares
    assert (inflated(radii < 400) - (400 - radii).sqrt())[radii < 300].abs().max() < 1


@pytest.mark.parametrize("tilt", [0.0, 0.5])
def test_the_normal_loss_is_one_less_the_cosine_of_the_surfels_tilt(tilt):
    means = CAMERA.unproject(torch.full((1, 64, 80), 2.0)).view(-1, 3)
    wxyz = quaternions(torch.tensor([tilt, 0, 0])).expand(len(means), 4)
    wall = Gaussians(means, torch.full_like(means, 0.02), wxyz, torch.ones(len(means)), means)
    loss = normal_loss(draw(wall, CAMERA, surfels=True, normals=True), CAMERA)
    assert float(loss) == pytest.approx(1 - math.cos(tilt), abs=0.005)
