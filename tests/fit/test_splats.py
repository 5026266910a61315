"""Fit Splats, on small ray-traced rooms."""

from dataclasses import replace

import pytest
import roma
import torch

from comfyui_steerx.benchmarks.held_out import psnr
from comfyui_steerx.demo.tracer import traced_clip
from comfyui_steerx.nodes import host
from comfyui_steerx.nodes.fit import FitSplats
from comfyui_steerx.nodes.host.standalone import Standalone
from comfyui_steerx.reconstruction.errors import SteerXError
from comfyui_steerx.reconstruction.fit import footage, splats
from comfyui_steerx.reconstruction.fit.cloud import Cloud
from comfyui_steerx.reconstruction.fit.loop import learning, optimise
from comfyui_steerx.reconstruction.fit.merging import merged
from comfyui_steerx.reconstruction.fit.splats import Effort, fit_splats
from comfyui_steerx.reconstruction.floaters import floating
from comfyui_steerx.reconstruction.learned.lifting import lift
from comfyui_steerx.reconstruction.progress import silent
from comfyui_steerx.reconstruction.render import draw, render
from comfyui_steerx.reconstruction.scene import Gaussians, Views
from comfyui_steerx.reconstruction.splatting import joined, splat_surface

CPU = torch.device("cpu")


def lifted(move, ball=False):
    """As under ComfyUI, every tensor is made in inference mode."""
    with torch.inference_mode():
        clip = traced_clip(move, 1, frames=5, width=72, height=48, ball=ball)
        views = Views(clip.cameras, clip.depth, torch.ones_like(clip.depth), clip.moving if ball else None)
        return lift(clip.frames, views, silent)


@pytest.fixture(scope="module")
def scene():
    return lifted("orbit")


def likeness(scene):
    return psnr(render(scene.gaussians, scene.cameras).colour, scene.images / 255)


def rows(gaussians, some):
    return Gaussians(*(part[some] for part in vars(gaussians).values()))


def test_the_node_fits_in_inference_mode_and_keeps_the_world(scene, monkeypatch):
    monkeypatch.setattr(host, "current", Standalone)
    with torch.inference_mode():
        (fitted,) = FitSplats().execute(scene=scene, steps=80)
    assert likeness(fitted) > likeness(scene) + 8
    assert len(fitted.gaussians) < len(scene.gaussians) / 2
    assert not any(part.requires_grad for part in (*vars(fitted.gaussians).values(), fitted.cameras.world_to_camera))
    assert (render(fitted.gaussians, fitted.cameras).depth / scene.depth - 1).abs().median() < 0.02
    assert (fitted.cameras.centres - scene.cameras.centres).norm(dim=1).max() < 0.03
    assert (fitted.cameras.world_to_camera - scene.cameras.world_to_camera)[:, :3, :3].abs().max() < 0.01


def test_a_fit_repeats_and_leaves_its_input_and_the_global_seed_alone(scene):
    state, before = torch.get_rng_state(), scene.gaussians.means.clone()
    first, second = (fit_splats(scene, CPU, 40).gaussians for _ in range(2))
    torch.testing.assert_close(vars(first), vars(second), atol=1e-5, rtol=0)
    assert torch.equal(torch.get_rng_state(), state) and torch.equal(scene.gaussians.means, before)


def test_a_view_is_prepared_when_first_wanted_and_only_so_many_are_kept(monkeypatch):
    monkeypatch.setattr(footage, "KEPT", 100)
    made = []
    get = footage.kept(lambda view: made.append(view) or torch.full((10,), float(view)))  # 40 bytes
    turns = [7, 3, 5, 9, 5, 3, 7]
    assert [int(get(view)[0]) for view in turns] == turns and made == [7, 3, 5, 9, 5]


def test_progress_rises_to_the_end_and_can_cancel(scene):
    shares = []
    fit_splats(scene, CPU, 3, shares.append)
    assert shares == sorted(shares) and shares[-1] == pytest.approx(1)

    def cancel(done):
        if done > 0.1:
            raise KeyboardInterrupt

    with torch.inference_mode():
        with pytest.raises(KeyboardInterrupt):
            fit_splats(scene, CPU, 30, cancel)
        assert torch.is_inference_mode_enabled()


def test_a_camera_that_is_a_pixel_off_comes_back(scene):
    poses = scene.cameras.world_to_camera.clone()
    poses[1, :3] = roma.rotvec_to_rotmat(torch.tensor([0.01, -0.012, 0])) @ poses[1, :3]
    shaken = replace(scene, cameras=replace(scene.cameras, world_to_camera=poses))
    points = scene.cameras[1].unproject(scene.depth[1:2]).flatten(0, 2)

    def miss(cameras):
        return (cameras[1].project(points)[0] - scene.cameras[1].project(points)[0]).norm(dim=2).mean()

    assert miss(shaken.cameras) > 0.95 and miss(fit_splats(shaken, CPU, 120).cameras) < 0.4


def test_what_moves_leaves_no_trace():
    scene = lifted("orbit", ball=True)
    assert scene.moving.float().mean() > 0.01
    repainted = replace(scene, images=torch.where(scene.moving[..., None], 255 - scene.images, scene.images))
    first, second = (fit_splats(one, CPU, 15).gaussians for one in (scene, repainted))
    torch.testing.assert_close(vars(first), vars(second), atol=1e-4, rtol=0)


def test_a_camera_that_only_turns_stays_put_and_its_guessed_depth_is_kept():
    scene = lifted("pan")
    scene = replace(scene, depth_measured=False, confidence=0 * scene.confidence)
    fitted = fit_splats(scene, CPU, 40)
    assert not fitted.depth_measured and likeness(fitted) > likeness(scene) + 5
    torch.testing.assert_close(fitted.cameras.centres, scene.cameras.centres, atol=1e-5, rtol=0)
    assert (render(fitted.gaussians, fitted.cameras).depth / scene.depth - 1).abs().median() < 0.02


def test_a_planted_floater_goes(scene):
    patch = torch.zeros_like(scene.depth[2], dtype=torch.bool)
    patch[6:14, 30:42] = True
    floater = splat_surface(scene.images[2], scene.cameras[2], torch.full(patch.shape, 1.6), patch)
    fitted = fit_splats(replace(scene, gaussians=joined(scene.gaussians, floater)), CPU, 10)
    assert torch.cdist(fitted.gaussians.means, floater.means).min() > 0.2
    assert floating(scene.gaussians, scene).float().mean() < 0.005


def test_frames_over_the_limit_are_fitted_smaller_and_the_cameras_keep_their_size(scene, monkeypatch):
    monkeypatch.setattr(splats, "default_effort", lambda *_: Effort(30, 48 * 32, 2000))
    fitted = fit_splats(scene, CPU)
    torch.testing.assert_close(fitted.cameras.intrinsics, scene.cameras.intrinsics)
    assert len(fitted.gaussians) <= 2100 and likeness(fitted) > 24


def test_no_steps_change_nothing_and_no_splats_are_refused(scene):
    assert fit_splats(scene, CPU, 0) is scene
    with pytest.raises(SteerXError, match="no still splats"):
        fit_splats(replace(scene, gaussians=rows(scene.gaussians, slice(0))), CPU)


def test_one_splat_out_of_sight_is_survived(scene):
    behind = replace(rows(scene.gaussians, [0]), means=torch.tensor([[0.0, 0, -30]]))
    fitted = fit_splats(replace(scene, gaussians=behind), CPU, 45).gaussians
    torch.testing.assert_close(fitted.means, behind.means)


def test_duplicates_merge_and_the_budget_goes_to_the_edges(scene):
    once, twice = (merged(many, scene.cameras, 10**6) for many in (scene.gaussians, joined(*[scene.gaussians] * 2)))
    assert len(once) == len(twice) < len(scene.gaussians)
    few = merged(scene.gaussians, scene.cameras, 1000)
    assert 900 < len(few) <= 1000 and few.scales[:, 0].quantile(0.9) > 2.5 * few.scales[:, 0].quantile(0.1)
    assert (render(few, scene.cameras).alpha > 0.5).float().mean() > 0.97
    assert likeness(replace(scene, gaussians=few)) > 19


def test_a_cloud_splits_within_its_budget_prunes_the_faint_and_carries_its_extras(scene):
    start = merged(scene.gaussians, scene.cameras, 400)
    faint = torch.arange(len(start)) < 20
    start = replace(start, opacities=torch.where(faint, 1e-3, start.opacities))
    with learning():
        cloud = Cloud(start, CPU, 70, 480, extras={"origin": (torch.arange(len(start)), 0)})
        camera = replace(scene.cameras[2], world_to_camera=scene.cameras.world_to_camera[2:3].clone())

        def loss(view, done):
            picture = draw(cloud.gaussians(), camera)
            cloud.watch(picture)
            return (picture.channels - scene.images[2] / 255).square().mean()

        optimise(loss, [cloud], 1, 70, silent)
    origin = cloud.params["origin"]
    assert 440 < len(cloud) <= 500 and not faint[origin].any()
    assert ((cloud.result().means - start.means[origin]).norm(dim=1) / start.scales[origin, 0]).median() < 2
