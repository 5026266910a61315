"""What any reconstructor owes its user: the whole picture, one world, and a background free of the subject."""

from dataclasses import replace

import numpy as np
import pycolmap
import pytest
import torch

from comfyui_steerx.reconstruction.export.folder import write_formats
from comfyui_steerx.reconstruction.frames import as_bytes
from comfyui_steerx.reconstruction.maps import resized
from comfyui_steerx.reconstruction.render import render

SIDE = 640


@pytest.fixture(scope="module", params=["built-in", "mv-dust3r", "monst3r", "depth-anything"])
def square(request, shot, reconstructor):
    """A clip's truth, its frames at 640 x 640, and their scene."""
    clip = shot("orbit", width=128, height=128, speed=0.6)
    frames = as_bytes(resized(clip.frames.permute(0, 3, 1, 2), (SIDE, SIDE)).permute(0, 2, 3, 1))
    options = {"depth_size": 128} if request.param == "built-in" else {}
    return clip, frames, reconstructor(request.param, clip, **options)(frames)


def test_a_square_clip_keeps_its_corners_and_its_lens(square):
    clip, frames, scene = square
    assert torch.equal(scene.images, frames) and (scene.cameras.width, scene.cameras.height) == (SIDE, SIDE)
    assert scene.depth.shape[1] == scene.depth.shape[2]
    lens, true = scene.cameras.intrinsics[0].numpy(), clip.cameras.resized(SIDE, SIDE).intrinsics[0].numpy()
    assert lens[:2, 2].tolist() == pytest.approx([SIDE / 2] * 2) and lens[0, 0] == pytest.approx(lens[1, 1])
    assert lens[0, 0] == pytest.approx(true[0, 0], rel=0.1)
    for view in (0, 7):
        drawn = render(scene.gaussians, scene.cameras[view].resized(128, 128))
        for rows, columns in torch.cartesian_prod(*[torch.tensor([0, 120])] * 2).tolist():
            corner = np.s_[rows : rows + 8, columns : columns + 8]
            assert drawn.alpha[0][corner].mean() > 0.9
            assert (drawn.colour[0] - clip.frames[view])[corner].abs().median() < 0.05


def test_a_colmap_models_points_land_on_their_own_colours_in_every_frame(square, tmp_path):
    """So its points and its poses are in one world, and sharp enough to train on."""
    _, frames, scene = square
    write_formats(scene, tmp_path, ["colmap"])
    model = pycolmap.Reconstruction(tmp_path / "sparse/0")
    points = [model.points3D[index] for index in sorted(model.points3D)[::20]]
    places, colours = (np.array([getattr(point, part) for point in points], float) for part in ("xyz", "color"))
    for index, frame in enumerate(frames.numpy()):
        image = model.images[index + 1]
        pixels = image.camera.img_from_cam(image.cam_from_world() * places)
        inside = ((pixels > 10) & (pixels < SIDE - 10)).all(1)
        before = scene.cameras[index].project(torch.from_numpy(places[inside]).float())[0][0]
        assert inside.mean() > 0.4 and np.abs(pixels[inside] - before.numpy()).max() < 0.01

        misses = []
        for shift in ((0, 0), (8, 0), (-8, 0), (0, 8), (0, -8)):
            x, y = (pixels[inside] + shift).astype(int).T
            misses.append(np.abs(frame[y, x] - colours[inside]).mean())
        assert misses[0] < min(*misses[1:], 12)


def trail(scene, clip):
    """The share of the subject's pixels, in all frames, at which the still splats show its colour."""
    drawn = render(scene.gaussians, scene.cameras)
    assert drawn.alpha[clip.moving].mean() > 0.9
    return float(((drawn.colour - clip.frames).abs().amax(3) < 0.08)[clip.moving].float().mean())


@pytest.mark.parametrize("name", ["built-in", "monst3r", "depth-anything"])
def test_a_flying_ball_leaves_no_trail_along_its_whole_path(shot, reconstructor, name):
    clip = shot("slide", 1, frames=13, ball=True)
    assert trail(reconstructor(name, clip)(clip.frames), clip) < 0.01


@pytest.mark.parametrize("name", ["built-in", "monst3r", "depth-anything"])
def test_a_users_mask_takes_out_a_subject_that_no_motion_gives_away(shot, reconstructor, name):
    clip = shot("slide", 1, width=144, height=96)
    points = clip.cameras.unproject(clip.depth)
    standing = (points[..., 1] > 0.02) & (points[..., [0, 2]].abs().amax(3) < 3)  # every box and ball
    scene = reconstructor(name, clip, mask=standing.float())(clip.frames)
    assert scene.moving[standing].all()
    assert trail(scene, replace(clip, moving=standing)) < 0.1
