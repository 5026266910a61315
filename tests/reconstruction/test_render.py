import pytest
import roma
import torch
import torch.nn.functional as F

from comfyui_steerx.reconstruction.cameras import Cameras
from comfyui_steerx.reconstruction.render import compositing, render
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


def dense_twin(gaussians, camera):
    """Every splat against every pixel, one at a time, with the Jacobian from autograd."""
    pose, intrinsics = camera.world_to_camera[0], camera.intrinsics[0]
    size = torch.tensor([camera.width, camera.height], dtype=torch.float64)
    pixels = torch.cartesian_prod(torch.arange(camera.height), torch.arange(camera.width)).flip(1) + 0.5
    local = gaussians.means @ pose[:3, :3].T + pose[:3, 3]
    image, left = torch.zeros(len(pixels), 5, dtype=torch.float64), torch.ones(len(pixels), dtype=torch.float64)

    def pixel_of(point):
        return intrinsics[:2] @ point / point[2]

    for i in local[:, 2].argsort():
        depth = local[i, 2:]
        if depth <= 0.01:
            continue
        guarded = torch.cat([pixel_of(local[i]).clamp(-0.15 * size, 1.15 * size), torch.ones(1)])
        jacobian = torch.autograd.functional.jacobian(pixel_of, depth * torch.linalg.solve(intrinsics, guarded))
        axes = jacobian @ pose[:3, :3] @ roma.unitquat_to_rotmat(gaussians.wxyz[i].roll(-1)) * gaussians.scales[i]
        offset = pixels - pixel_of(local[i])
        distance = (offset @ torch.linalg.inv(axes @ axes.T + 0.3 * torch.eye(2).double()) * offset).sum(1)
        alpha = (gaussians.opacities[i] * (-distance / 2).exp()).clamp_max(0.999)
        alpha = alpha * (alpha >= 1 / 255)
        weight, left = alpha * left, left * (1 - alpha)
        image += (weight * (left > 1e-4))[:, None] * torch.cat([gaussians.colours[i], depth, torch.ones(1)])
    return image.view(camera.height, camera.width, 5)


@pytest.mark.parametrize(("count", "slab"), [(30, compositing.SLAB), (1500, compositing.SLAB), (1500, 900)])
def test_render_equals_a_dense_twin(count, slab, monkeypatch):
    monkeypatch.setattr(compositing, "SLAB", slab)
    cameras = cameras_at([[0.1, -0.2, 0.3]], [[0.2, 0.1, -0.3]])
    expected = dense_twin(cloud(count, count, torch.float64), cameras)
    exact = render(cloud(count, count, torch.float64), cameras)
    torch.testing.assert_close(exact.colour[0], expected[..., :3], atol=1e-9, rtol=0)
    torch.testing.assert_close(exact.alpha[0], expected[..., 4], atol=1e-9, rtol=0)
    torch.testing.assert_close((exact.depth * exact.alpha)[0], expected[..., 3], atol=1e-8, rtol=0)
    assert (render(cloud(count, count, torch.float32), cameras).colour[0] - expected[..., :3]).abs().mean() < 1e-5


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
