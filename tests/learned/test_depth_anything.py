import pytest
import torch
from torch.nn.functional import interpolate, pad

from comfyui_steerx.checks.measures import errors
from comfyui_steerx.reconstruction.errors import SteerXError
from comfyui_steerx.reconstruction.frames import evenly
from comfyui_steerx.reconstruction.learned import DepthAnythingReconstructor
from comfyui_steerx.reconstruction.render import render
from comfyui_steerx.reconstruction.splatting import splat_views


def core(clip, resolution=None, **changes):
    """Answers as ComfyUI's node does: depth at the size of its input, but intrinsics at the size it works at."""

    def infer(images):
        count, height, width, _ = images.shape
        assert height % 14 == width % 14 == 0 and images.min() >= 0 and images.max() <= 1
        across, down = width - clip.cameras.width, height - clip.cameras.height
        margins = (across // 2, across - across // 2, down // 2, down - down // 2)
        size = torch.tensor([width, height])
        working = (size * (resolution or size.max()) / size.max() / 14).round() * 14
        intrinsics = clip.cameras.intrinsics.clone()
        intrinsics[:, :2] *= (working / size)[:, None]
        intrinsics[:, :2, 2] = working / 2
        geometry = {
            "depth": pad(clip.depth[None], margins, mode="replicate")[0],
            "confidence": torch.full((count, height, width), 5.0),
            "extrinsics": clip.cameras.world_to_camera[None, :, :3],
            "intrinsics": intrinsics[None],
        }
        return {name: changes.get(name, lambda same: same)(values) for name, values in geometry.items()}

    return infer


@pytest.mark.parametrize("resolution", [None, 140, 504])
@pytest.mark.parametrize(("move", "seed", "width", "height"), [("slide", 1, 192, 128), ("orbit", 5, 104, 168)])
def test_intrinsics_fit_the_frames_whatever_size_the_model_works_at(traced, resolution, move, seed, width, height):
    clip = traced(move, seed, width=width, height=height, ball=True)
    large = interpolate(clip.frames.permute(0, 3, 1, 2), scale_factor=2).permute(0, 2, 3, 1)
    views = DepthAnythingReconstructor(core(clip, resolution), size=max(width, height)).measure(large, range(13))
    assert torch.allclose(views.cameras.intrinsics, clip.cameras.resized(2 * width, 2 * height).intrinsics, atol=0.01)
    assert torch.equal(views.depth, clip.depth) and torch.allclose(views.confidence, torch.tensor(0.8))
    assert (views.moving & clip.moving).sum() / (views.moving | clip.moving).sum() > 0.5


def test_of_a_long_clip_it_sees_only_key_frames(traced):
    clip, keys = traced("slide", 1, width=192, height=128, ball=True), evenly(13, 5)
    infer = core(type(clip)(*(part[keys] for part in vars(clip).values())))
    shown = []
    reconstructor = DepthAnythingReconstructor(
        lambda images: shown.append(len(images)) or infer(images), size=192, views=5
    )
    views = reconstructor.measure(clip.frames, range(13))
    found = errors(views.cameras, views.depth, clip)
    assert shown == [5] and found.turn < 0.8 and found.shift < 0.015 and found.depth < 0.015
    assert (views.moving & clip.moving).sum() / (views.moving | clip.moving).sum() > 0.5


def test_the_scene_is_as_good_as_splats_of_the_truth(traced, psnr):
    clip = traced("orbit", 0, width=192, height=128)
    scene = DepthAnythingReconstructor(core(clip), size=192)(clip.frames)
    assert not scene.moving.any() and errors(scene.cameras, scene.depth, clip).shift < 1e-4
    ideal = splat_views(scene.images, clip.cameras, clip.depth, scene.confidence, evenly(13, 12))
    found, best = render(scene.gaussians, scene.cameras[[1, 6]]), render(ideal, clip.cameras[[1, 6]])
    assert psnr(found.colour, clip.frames[[1, 6]]) > psnr(best.colour, clip.frames[[1, 6]]) - 0.5 > 20


@pytest.mark.parametrize(
    "changes",
    [
        {"intrinsics": lambda given: torch.eye(3).expand_as(given)},  # core's answer when the model has no cameras
        {"intrinsics": lambda given: given * torch.tensor([1e6, 1e6, 1])},
        {"extrinsics": lambda given: given * torch.nan},
        {"extrinsics": torch.zeros_like},
        {"depth": lambda given: given * torch.nan},
    ],
)
def test_useless_answers_are_refused(traced, changes):
    clip = traced("orbit", 0, width=192, height=128)
    with pytest.raises(SteerXError, match="no usable"):
        DepthAnythingReconstructor(core(clip, **changes), size=192)(clip.frames)


def test_a_single_view_model_is_refused():
    with pytest.raises(SteerXError, match="Small or Base"):
        DepthAnythingReconstructor(lambda images: {"depth": images[..., 0]}, size=56)(torch.ones(2, 56, 56, 3))


def test_wild_depth_ends_well(traced, sound_or_refused):
    clip, dice = traced("orbit", 1, frames=3, width=96, height=64, speed=0.3), torch.Generator().manual_seed(0)
    infer = core(clip, depth=lambda given: (40 * torch.randn(given.shape, generator=dice)).exp() - 1)
    sound_or_refused(DepthAnythingReconstructor(infer, size=96), clip.frames)
