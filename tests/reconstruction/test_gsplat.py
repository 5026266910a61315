"""The renderer beside gsplat: its torch references and its Python wrappers anywhere, and its kernels on a GPU."""

import sys
from dataclasses import replace

import pytest
import torch
from gsplat.cuda import _torch_impl, _torch_impl_2dgs, _wrapper
from torch.utils import cpp_extension

from comfyui_steerx.reconstruction.render import accelerated, compositing
from comfyui_steerx.reconstruction.render.projection import project, rotations_of
from comfyui_steerx.tests.card import CUDA, needs_gpu
from comfyui_steerx.tests.reconstruction.test_render import TILTED, cloud, dense_twin, drawn, with_gradients

VIEW = TILTED.world_to_camera.float(), TILTED.intrinsics.float(), TILTED.width, TILTED.height


def projected(surfels):
    gaussians = cloud(200, 3, torch.float32)
    splats = project(gaussians, rotations_of(gaussians.wxyz), TILTED, surfels)
    seen = splats.reach[0] > 0
    assert seen.sum() > 50
    return gaussians, splats, seen


def test_ellipses_are_gsplats():
    gaussians, splats, seen = projected(False)
    covariances, _ = _torch_impl._quat_scale_to_covar_preci(gaussians.wxyz, gaussians.scales, compute_preci=False)
    _, centres, depths, conics, _ = _torch_impl._fully_fused_projection(gaussians.means, covariances, *VIEW)
    for ours, theirs in ((splats.centre.T, centres), (splats.depth, depths), (splats.form.T, conics)):
        torch.testing.assert_close(ours[seen], theirs[0, seen], rtol=1e-3, atol=1e-4)


def test_surfels_have_gsplats_ray_transforms():
    gaussians, splats, seen = projected(True)
    theirs = _torch_impl_2dgs._fully_fused_projection_2dgs(gaussians.means, gaussians.wxyz, gaussians.scales, *VIEW)[3]
    ours = accelerated._homographies(splats) * splats.depth[:, None, None]
    torch.testing.assert_close(ours[0, seen], theirs[0, seen], rtol=1e-3, atol=1e-3)


def kernel(name):
    """A dense stand-in for a CUDA kernel, with its arguments, under gsplat's own checks and padding."""

    def intersect_tile(centres, radii, depths, *_):
        assert radii.dtype == torch.int32
        order = depths[0].argsort()
        return None, order, order[(radii[0, order] > 0).all(1)]

    def intersect_offset(keys, images, columns, rows):
        return torch.zeros(images, rows, columns)

    def rasterize(centres, form, channels, opacities, *rest):
        width, height, _, _, queue = rest[-5:]
        pixels = torch.cartesian_prod(torch.arange(height), torch.arange(width)).flip(1) + 0.5
        x, y = (pixels - centres[0, queue, None]).unbind(2)
        if "2dgs" in name:
            met = torch.linalg.solve(
                form[0, queue].double(), torch.nn.functional.pad(pixels, (0, 1), value=1).T.double()
            )
            distance = (met[:, :2] / met[:, 2:]).square().sum(1).float().minimum(2 * (x * x + y * y))
        else:
            xx, xy, yy = form[0, queue].T[..., None]
            distance = xx * x * x + 2 * xy * x * y + yy * y * y
        alpha = (opacities[0, queue, None] * (-distance / 2).exp()).clamp_max(0.999)
        alpha = alpha * (alpha >= 1 / 255)
        left = (1 - alpha).cumprod(0)
        image = ((left > 1e-4) * left * alpha / (1 - alpha)).T @ channels[0, queue]
        return image.view(1, height, width, -1), *torch.zeros(6 if "2dgs" in name else 2, 1)

    return {"intersect_tile": intersect_tile, "intersect_offset": intersect_offset}.get(name, rasterize)


@pytest.mark.parametrize("surfels", [False, True])
def test_gsplats_wrappers_take_our_calls(surfels, monkeypatch):
    monkeypatch.setattr(_wrapper, "_make_lazy_cuda_func", kernel)
    _, splats, _ = projected(surfels)
    channels = torch.rand(200, 37, generator=torch.Generator().manual_seed(0))
    theirs, ours = (backend.composite(splats, channels, 37, 26) for backend in (accelerated, compositing))
    torch.testing.assert_close(theirs, ours, atol=2e-4, rtol=0)
    assert not accelerated.composite(replace(splats, reach=0 * splats.reach), channels, 37, 26).any()
    assert accelerated._agrees(accelerated.PROBES[surfels], torch.device("cpu"))


@pytest.mark.parametrize("broken_build", [False, True])
def test_without_a_working_build_torch_draws_and_nothing_is_compiled(broken_build, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path))
    monkeypatch.setitem(sys.modules, "gsplat.csrc", None)
    monkeypatch.delitem(sys.modules, "gsplat.cuda._backend", raising=False)  # importing this is what compiles
    if broken_build:
        (tmp_path / "gsplat_cuda").mkdir()
        (tmp_path / "gsplat_cuda" / f"gsplat_cuda{cpp_extension.LIB_EXT}").write_text("for another torch")
    assert not accelerated.available.__wrapped__(CUDA)
    assert "gsplat.cuda._backend" not in sys.modules
    assert ("does not work here" in caplog.text) == broken_build


@needs_gpu
@pytest.mark.parametrize("surfels", [False, True])
@pytest.mark.parametrize("backend", ["torch", "gsplat"])
def test_both_backends_equal_the_dense_twin_on_a_gpu(backend, surfels, monkeypatch):
    if backend == "gsplat" and not accelerated._load_extension():
        pytest.skip("gsplat is not built")
    assert backend == "torch" or accelerated.available(CUDA)
    monkeypatch.setattr(accelerated, "available", lambda device: backend == "gsplat")
    expected = with_gradients(dense_twin, cloud(900, 900, torch.float64), TILTED, surfels)
    found = with_gradients(drawn, cloud(900, 900, torch.float32).to(CUDA), TILTED, surfels)
    for ours, truth in zip(found, expected, strict=True):
        assert (ours - truth).norm() < 5e-3 * truth.norm()
