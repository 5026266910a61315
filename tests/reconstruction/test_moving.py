"""What the built-in reconstructor makes of things that move."""

from dataclasses import replace
from functools import cache

import pytest
import torch

from comfyui_steerx.benchmarks.cameras import bmx_overlap, overlap
from comfyui_steerx.checks.measures import path_error
from comfyui_steerx.demo.tracer import traced_clip
from comfyui_steerx.nodes.reconstruct import Reconstruct
from comfyui_steerx.reconstruction.builtin import BuiltinReconstructor
from comfyui_steerx.reconstruction.builtin.cutouts import cut_out
from comfyui_steerx.reconstruction.caveats import TINT, caveats, notice
from comfyui_steerx.reconstruction.clips import read_clip
from comfyui_steerx.reconstruction.errors import SteerXError
from comfyui_steerx.reconstruction.learned import MvDust3rReconstructor
from comfyui_steerx.reconstruction.render import render
from comfyui_steerx.reconstruction.skinning import at, posed


@cache
def flight(move):
    clip, reports = traced_clip(move, 1, ball=True), [0.0]
    with torch.inference_mode():
        scene = BuiltinReconstructor()(clip.frames, reports.append)
    assert torch.tensor(reports).diff().min() > -1e-6
    return clip, scene


@pytest.mark.parametrize("move", ["slide", "pan", "static"])
def test_the_ball_is_masked_and_left_out_of_the_still_splats(move):
    clip, scene = flight(move)
    assert overlap(scene, clip.moving) > 0.7
    assert scene.depth_measured == (move == "slide")
    ball = clip.moving[8]
    still, whole = (render(splats, scene.cameras[8]) for splats in (scene.gaussians, at(scene, 8)))
    assert still.alpha[0][ball].min() > 0.5
    assert (still.colour[0] - clip.frames[8])[ball].abs().mean() > 0.1
    assert (whole.colour[0] - clip.frames[8])[ball].abs().mean() < 0.03


@pytest.mark.parametrize("seed", [201, 209])
def test_a_push_past_the_ball_is_not_bent_by_a_poor_first_pair(seed):
    clip = traced_clip("forward", seed, ball=True)
    assert path_error(BuiltinReconstructor()(clip.frames).cameras.centres, clip.cameras.centres) < 0.005


def test_the_ball_gets_a_steady_depth_and_its_shadow_digs_no_hole():
    clip, scene = flight("slide")
    assert path_error(scene.cameras.centres, clip.cameras.centres) < 0.005
    ratios = scene.depth / clip.depth
    errors = ratios / ratios.median() - 1
    assert errors[~clip.moving].abs().mean() < 0.05
    ball = torch.stack([error[mask].median() for error, mask in zip(errors, clip.moving, strict=True)])
    assert ball.abs().median() < 0.1 and ball.diff().abs().median() < 0.03
    assert scene.confidence[scene.moving].max() < 0.1


def test_the_cut_out_follows_the_ball():
    clip, scene = flight("slide")
    for frame in (3, 12):
        drawn = render(at(scene, frame), scene.cameras[frame]).colour[0]
        assert (drawn - clip.frames[frame])[clip.moving[frame]].abs().amax(1).median() < 0.08


def test_repeated_frames_hide_no_motion():
    clip, order = flight("static")[0], [frame for frame in range(17) for _ in range(2)]
    assert overlap(BuiltinReconstructor(depth_size=96)(clip.frames[order]), clip.moving[order]) > 0.7


def test_a_users_mask_is_kept_and_the_search_can_be_turned_off():
    clip, mask = flight("static")[0], torch.zeros(1, 64, 96)
    mask[:, 40:, 70:] = 1
    (scene,) = Reconstruct().run(clip.frames, BuiltinReconstructor(96, find_motion=False), mask)["result"]
    assert torch.equal(scene.moving, mask.bool().expand(17, -1, -1))


@pytest.mark.parametrize(
    ("reconstructor", "mask", "cause"),
    [
        (None, torch.ones(1, 8, 8), "Every pixel"),
        (None, torch.zeros(5, 8, 8), "one for each of 17 frames"),
        (MvDust3rReconstructor(None), torch.zeros(1, 8, 8), "no mask"),
    ],
)
def test_a_mask_that_cannot_be_used_is_refused(reconstructor, mask, cause):
    with pytest.raises(SteerXError, match=cause):
        Reconstruct().run(torch.zeros(17, 64, 64, 3), reconstructor, mask)


def test_the_user_is_told_and_shown_what_is_guessed():
    (_, still), (_, travelling) = flight("static"), flight("slide")
    assert "no depth was measured" in caveats(still)[0] and caveats(still)[1].endswith(caveats(travelling)[0][-40:])
    picture = notice(still)
    frame = int(still.moving.sum((1, 2)).argmax())
    y, x = still.moving[frame].nonzero().median(0).values.tolist()
    shown, plain = torch.tensor(picture.getpixel((x * 8 // 3, y * 8 // 3))), still.images[frame, y, x].long()
    assert (shown - torch.tensor(TINT)).abs().sum() < 0.7 * (plain - torch.tensor(TINT)).abs().sum()


def test_a_rider_is_masked_under_a_hand_held_pan(reference):
    assert bmx_overlap(reference / "data/geometry") > 0.5


def test_a_fox_that_the_camera_follows_is_not_put_far_away(reference):
    scene = BuiltinReconstructor(depth_size=128)(read_clip(reference / "data/generated/tracking_fox.mp4").frames)
    shares = scene.moving.float().mean((1, 2))
    assert shares.min() > 0.04 and shares.max() < 0.15
    red, _, blue = scene.images[:, 2::5, 2::5][scene.moving].float().mean(0)
    assert red > 1.5 * blue
    assert 0.7 < scene.depth[scene.moving].median() / scene.depth.median() < 1


def test_a_cut_out_is_out_of_sight_before_its_subject_enters():
    _, scene = flight("static")
    subjects = torch.zeros_like(scene.moving)
    for frame in range(4, 17):
        subjects[frame, 50:70, max(0, 8 * frame - 44) : 8 * frame - 24] = True
    actors = cut_out(replace(scene, depth=torch.full_like(scene.depth, 3)), subjects.long().numpy())
    drawn = [float(render(posed(actors, frame), scene.cameras[frame]).alpha.sum()) for frame in (0, 3, 10)]
    assert drawn[:2] == [0, 0] and drawn[2] > 350


def test_a_cut_out_is_not_taken_from_a_frame_whose_mask_holds_a_scrap():
    scene = flight("orbit")[1]
    subjects = torch.zeros_like(scene.moving, dtype=torch.long)
    subjects[:, 40:60, 80:100] = 1
    clean = cut_out(scene, subjects.numpy())
    subjects[len(subjects) // 2, 20:40, 80:90] = 1
    assert len(cut_out(scene, subjects.numpy()).gaussians) == len(clean.gaussians)
