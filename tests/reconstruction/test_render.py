from dataclasses import replace

import pytest
import roma
import torch
import torch.nn.functional as F

from comfyui_steerx.reconstruction.cameras import Cameras
from comfyui_steerx.reconstruction.render import draw, render, tiles
from comfyui_steerx.reconstruction.render.culling import culled
from comfyui_steerx.reconstruction.render.path import along
from comfyui_steerx.reconstruction.scene import Gaussians


def cameras_at(rotvecs, shifts, width=37, height=26):
    pose = torch.eye(4, dtype=torch.float64).repeat(len(rotvecs), 1, 1)
    pose[:, :3, :3] = roma.rotvec_to_rotmat(torch.tensor(rotvecs, dtype=torch.float64))
    pose[:, :3, 3] = torch.tensor(shifts)
    intrinsics = torch.tensor([[40, 0, width / 2], [0, 44, height / 2], [0, 0, 1]], dtype=torch.float64)
    return Cameras(torch.linalg.inv(pose), intrinsics.expand(len(pose), 3, 3), width, height)


def cloud(count, seed, dtype):
    """Splats of every size and shape, some behind the camera and some beside the image."""
    generator = torch.Generator().manual_seed(seed)

    def rand(*shape):
        return torch.rand(count, *shape, generator=generator, dtype=torch.float64).to(dtype)

    means = (rand(3) - torch.tensor([0.5, 0.5, 0.1])) * torch.tensor([4, 4, 6])
    return Gaussians(
        means, 0.005 * 60 ** rand(3), F.normalize(rand(4) - 0.5, dim=-1), (rand() * 1.2).clamp(0, 1), rand(3)
    )


def dense_twin(gaussians, camera, surfels=False):
    """Colour, summed depth, alpha and normals [H, W, 8] from every splat against every pixel.

    A Gaussian's Jacobian comes from autograd, and each ray is solved against each surfel's plane.
    """
    pose, intrinsics = camera.world_to_camera[0], camera.intrinsics[0]
    size = torch.tensor([camera.width, camera.height], dtype=torch.float64)
    pixels = torch.cartesian_prod(torch.arange(camera.height), torch.arange(camera.width)).flip(1).double() + 0.5
    rays = F.pad(pixels, (0, 1), value=1) @ torch.linalg.inv(intrinsics).T
    local = gaussians.means @ pose[:3, :3].T + pose[:3, 3]
    rotations = roma.unitquat_to_rotmat(gaussians.wxyz.roll(-1, 1))
    image, left = torch.zeros(len(pixels), 8, dtype=torch.float64), torch.ones(len(pixels), dtype=torch.float64)

    def pixel_of(point):
        return intrinsics[:2] @ point / point[2]

    for i in local[:, 2].argsort():
        depth, offset = local[i, 2:], pixels - pixel_of(local[i])
        axes = pose[:3, :3] @ rotations[i] * gaussians.scales[i]
        crosses_the_camera = axes[2, :2].square().sum() * 2 * (255 * gaussians.opacities[i]).log() >= depth**2
        if depth <= 0.01 or (surfels and crosses_the_camera):
            continue
        if surfels:
            system = torch.cat([axes[:, :2].expand(len(rays), 3, 2), -rays[..., None]], 2)
            met = torch.linalg.solve(system, -local[i].expand_as(rays))
            distance = torch.minimum(met[:, :2].square().sum(1), 2 * offset.square().sum(1))
        else:
            guarded = F.pad(pixel_of(local[i]).clamp(-0.15 * size, 1.15 * size), (0, 1), value=1)
            flat = torch.func.jacrev(pixel_of)(depth * torch.linalg.solve(intrinsics, guarded)) @ axes
            distance = (offset @ torch.linalg.inv(flat @ flat.T + 0.3 * torch.eye(2).double()) * offset).sum(1)
        alpha = (gaussians.opacities[i] * (-distance / 2).exp()).clamp_max(0.999)
        alpha = alpha * (alpha >= 1 / 255)
        weight, left = alpha * left, left * (1 - alpha)
        normal = rotations[i, :, 2] * -(axes[:, 2] @ local[i]).sign()
        image = image + (weight * (left > 1e-4))[:, None] * torch.cat([gaussians.colours[i], depth, depth**0, normal])
    return image.view(camera.height, camera.width, 8)


def drawn(gaussians, camera, surfels=False):
    picture = draw(gaussians, camera, surfels=surfels, normals=True)
    return torch.dstack([picture.channels, picture.depth * picture.alpha, picture.alpha, picture.normals])


def with_gradients(renderer, gaussians, camera, surfels):
    """The image, and the gradients of a random sum of it with respect to the Gaussians and the camera."""
    parts = (*vars(gaussians).values(), camera.world_to_camera[:, :3], camera.intrinsics[0].diagonal()[:2])
    leaves = [part.to(gaussians.means).clone().requires_grad_() for part in parts]
    means, scales, wxyz, opacities, colours, pose, focal = leaves
    camera = replace(
        camera,
        world_to_camera=torch.cat([pose, camera.world_to_camera[:, 3:].to(pose)], 1),
        intrinsics=camera.intrinsics.to(focal) * F.pad(focal / focal.detach(), (0, 1), value=1)[:, None],
    )
    image = renderer(Gaussians(means, scales, F.normalize(wxyz), opacities, colours), camera, surfels)
    pull = torch.randn(image.shape, generator=torch.Generator().manual_seed(0)).to(image)
    return [part.cpu().double() for part in (image.detach(), *torch.autograd.grad(image, leaves, pull))]


TILTED = cameras_at([[0.1, -0.2, 0.3]], [[0.2, 0.1, -0.3]])


@pytest.mark.parametrize("surfels", [False, True])
@pytest.mark.parametrize("count", [30, 900])
def test_pictures_and_gradients_equal_a_dense_twin(count, surfels, monkeypatch):
    expected = with_gradients(dense_twin, cloud(count, count, torch.float64), TILTED, surfels)
    for slab in (tiles.SLAB, 900):
        monkeypatch.setattr(tiles, "SLAB", slab)
        found = with_gradients(drawn, cloud(count, count, torch.float64), TILTED, surfels)
        torch.testing.assert_close(found[0], expected[0], atol=1e-8, rtol=0)
        torch.testing.assert_close(found[1:], expected[1:], atol=1e-6, rtol=1e-6)
    rounded = with_gradients(drawn, cloud(count, count, torch.float32), TILTED, surfels)
    for found, truth in zip(rounded, expected, strict=True):
        assert (found - truth).norm() < 1e-3 * truth.norm()


def test_the_cpu_and_a_gpu_queue_splats_alike():
    generator = torch.Generator().manual_seed(0)
    queue, tile = (torch.randint(most, (500,), generator=generator, dtype=torch.int32) for most in (40, 90))
    torch.testing.assert_close(tiles._counted(queue, tile, 100), tiles._sorted(queue, tile, 100), atol=0, rtol=0)


def test_a_slanting_needle_is_queued_only_in_the_tiles_that_it_crosses():
    camera, one = cameras_at([[0, 0, 0]], [[0, 0, 0]], 64, 64), torch.ones(1, 3, dtype=torch.float64)
    wxyz = roma.rotvec_to_unitquat(one * torch.tensor([0, 0, 0.7])).roll(1, 1)
    needle = Gaussians(one * torch.tensor([0, 0, 2]), one * torch.tensor([0.5, 0.01, 0.01]), wxyz, one[:, 0], one)
    ((_, lengths),) = tiles.queues(draw(needle, camera).splats, 16, 16)
    touched = F.max_pool2d(dense_twin(needle, camera)[None, ..., 4], 4).flatten() > 0
    assert lengths[touched].all() and lengths.sum() < 1.2 * touched.sum() < 16 * 16 / 4


def test_render_gives_the_twins_colour_depth_and_alpha():
    expected, found = (way(cloud(30, 1, torch.float64), TILTED) for way in (dense_twin, render))
    found = torch.dstack([found.colour[0], (found.depth * found.alpha)[0], found.alpha[0]])
    torch.testing.assert_close(found, expected[..., :5], atol=1e-9, rtol=0)


@pytest.mark.parametrize("turn", [0.0, 0.9, -1.4, 3.0])
def test_culling_drops_much_and_nothing_that_is_seen(turn):
    gaussians, camera = cloud(3000, 3, torch.float64), cameras_at([[0.2, turn, 0.1]], [[0.3, 0.2, 2.5]])
    gaussians = replace(gaussians, colours=torch.arange(3000.0).double()[:, None].expand(-1, 3))
    seen, left = draw(gaussians, camera).splats.reach[0].nonzero()[:, 0], culled(gaussians, camera).colours[:, 0]
    assert len(seen) > 50 and torch.isin(seen, left).all() and len(left) < 0.6 * len(gaussians)


def test_any_channels_are_blended_like_colours():
    gaussians, mixing = cloud(100, 2, torch.float64), torch.linspace(-2, 3, 33).double().view(3, 11)
    wide = draw(gaussians, TILTED, gaussians.colours @ mixing)
    torch.testing.assert_close(wide.channels, draw(gaussians, TILTED).channels @ mixing)


def test_a_splat_lands_on_the_pixel_whose_centre_it_projects_to():
    cameras = cameras_at([[0, 0, 0]], [[0, 0, 0]])
    point = cameras.unproject(torch.full((1, 26, 37), 2.0, dtype=torch.float64))[:, 5, 30]
    one = torch.ones(1, 3, dtype=torch.float64)
    view = render(Gaussians(point, one * 1e-4, torch.eye(4).double()[:1], one[:, 0] * 0.8, one), cameras)
    assert view.alpha[0, 5, 30] == pytest.approx(0.8)
    assert view.depth[0, 5, 30] == pytest.approx(2)
    assert view.alpha[0, 5, 29] == pytest.approx(view.alpha[0, 5, 31])


def test_a_camera_that_looks_away_sees_black():
    view = render(cloud(50, 0, torch.float32), cameras_at([[0, 0, 0]], [[0, 0, 50]]))
    assert not view.colour.any() and not view.alpha.any() and not view.depth.any()


def test_a_path_keeps_its_ends_and_moves_evenly_between_them():
    recorded = cameras_at([[0, 0, 0], [0, 0.4, 0], [0, 1.2, 0]], [[0, 0, 0], [2, 0, 0], [2, 4, 0]])
    halves = cameras_at([[0, 0.2, 0], [0, 0.8, 0]], [[1, 0, 0], [2, 2, 0]])
    path = along(recorded, 5)
    torch.testing.assert_close(path.world_to_camera[::2], recorded.world_to_camera)
    torch.testing.assert_close(path.world_to_camera[1::2], halves.world_to_camera)
    torch.testing.assert_close(along(recorded, 1).world_to_camera, recorded.world_to_camera[:1])
