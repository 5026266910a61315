from functools import cache

import pytest
import torch

from comfyui_steerx.demo.tracer import traced_clip
from comfyui_steerx.reconstruction.errors import SteerXError

SHOTS = [
    ("orbit", 0, 192, 128),
    ("slide", 1, 192, 128),
    ("forward", 2, 180, 104),
    ("pan", 3, 192, 128),
    ("static", 4, 192, 128),
    ("orbit", 5, 104, 168),
]


@pytest.fixture(scope="session")
def traced():
    """traced_clip, with 13 frames unless told, and each clip traced only once."""
    return cache(lambda move, seed, **options: traced_clip(move, seed, **{"frames": 13, **options}))


@pytest.fixture(params=SHOTS, ids=lambda shot: f"{shot[0]}-{shot[2]}x{shot[3]}")
def shot(request, traced):
    """Makes a clip of each camera move, landscape and portrait, with sides that are and are not whole patches."""
    move, seed, width, height = request.param
    return lambda **options: traced(move, seed, width=width, height=height, **options)


@pytest.fixture(scope="session")
def sound_or_refused():
    """Lifts frames, and checks that the end is a scene that keeps its type's promises, or one line of error."""

    def check(reconstructor, frames):
        try:
            scene = reconstructor(frames)
        except SteerXError as error:
            assert len(str(error).splitlines()) == 1
            return None
        cameras = scene.cameras
        assert len(cameras) == len(scene.depth) == len(frames)
        for values in (cameras.world_to_camera, cameras.intrinsics, scene.depth.log(), *vars(scene.gaussians).values()):
            assert values.isfinite().all() and not values.is_inference()
        assert scene.confidence.min() >= 0 and scene.confidence.max() <= 1
        rotations = cameras.world_to_camera[:, :3, :3]
        assert torch.allclose(rotations @ rotations.mT, torch.eye(3), atol=1e-3)
        return scene

    return check


@pytest.fixture(scope="session")
def psnr():
    return lambda first, second: float(-10 * (first - second).square().mean().log10())
