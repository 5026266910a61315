import cv2
import numpy as np
import pytest
import torch
import torch.nn.functional as F

from comfyui_steerx.benchmarks.rigidity import FIRST_SEED, Rooms, auc
from comfyui_steerx.checks.warps import frozen, warped
from comfyui_steerx.demo.tracer import traced_clip
from comfyui_steerx.reconstruction.errors import SteerXError
from comfyui_steerx.reconstruction.parallax import camera_travels
from comfyui_steerx.steering.rewards.rigidity import Rigidity
from comfyui_steerx.tests.clips import each_frame, noise, traced


def moving(frames):
    return Rigidity()(frames).value


def still(frames):
    return Rigidity(camera="still")(frames).value


@pytest.fixture(scope="session")
def rooms():
    return Rooms()


@pytest.fixture(scope="session")
def generated(rooms):
    """The scores of generated orbits."""
    batches = (range(first, first + 4) for first in range(FIRST_SEED, FIRST_SEED + 12, 4))
    return [Rigidity()(frames) for seeds in batches for frames in rooms.orbits(seeds)]


def test_traced_orbits_outrank_generated_ones(generated):
    exact = [moving(traced("orbit", FIRST_SEED + index)) for index in range(24)]
    assert auc(exact, [score.value for score in generated]) >= 0.95


def test_it_is_not_the_blur_of_the_vae_that_gives_generated_orbits_away(rooms, generated):
    clips = [traced("orbit", FIRST_SEED + index) / 255 for index in range(8)]
    blurred = rooms.through_vae(clips[:4]) + rooms.through_vae(clips[4:])
    assert auc(map(moving, blurred), [score.value for score in generated]) >= 0.95


def test_generated_orbits_travel_and_outrank_a_frozen_clip(generated):
    assert {score.verdict for score in generated} == {"ok"}
    assert min(score.value for score in generated) > moving(frozen(traced("orbit"))) + 1


@pytest.mark.parametrize("kind", ["ripple", "sway", "melt", "swell"])
@pytest.mark.parametrize("name", ["orbit", "slide", "redkitchen", "smooth_fox"])
def test_it_falls_as_a_clip_is_warped_more(clip, name, kind):
    frames = clip(name)
    values = [moving(frames), *(moving(warped(frames, kind, percent)) for percent in (0.5, 1, 2))]
    assert (np.diff(values) < 0).all(), values


@pytest.mark.parametrize(
    "name", ["orbit", "slide", "forward", "redkitchen", "smooth_fox", "pushin_diorama", "orbit360_capybara"]
)
def test_a_rigid_clip_outranks_its_slowed_and_frozen_copies(clip, name):
    frames = clip(name)
    time = torch.arange(len(frames)) / 4
    before = time.long()
    copies = {
        "frozen": frozen(frames),
        "repeated": frames[before],
        "blended": (frames[before] / 255).lerp(frames[before + 1] / 255, time.frac()[:, None, None, None]),
        "first quarter": frames[: before[-1] + 1],
    }
    value = moving(frames)
    assert [how for how, copy in copies.items() if moving(copy) >= value] == []


@pytest.mark.parametrize("move", ["orbit", "slide", "forward"])
@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + 3))
def test_a_slower_camera_scores_lower(move, seed):
    assert moving(traced(move, seed)) > moving(traced(move, seed, speed=0.25)) > moving(traced(move, seed, speed=0))


def test_a_frozen_clip_ranks_below_a_slow_push_in(clip):
    frames = clip("pushin_diorama")
    assert moving(frozen(frames)[:33]) < moving(frames) - 1


def test_a_wide_orbit_is_not_taken_for_a_warped_one():
    narrow, wide = (traced("orbit", travel=degrees / 32) for degrees in (10, 60))
    assert min(moving(narrow), moving(wide)) > moving(warped(narrow, "ripple", 0.25))


@pytest.mark.parametrize("name", ["orbit", "redkitchen"])
def test_lost_tracks_count_against_a_clip(clip, name):
    frames = clip(name)
    count, height, width, _ = frames.shape
    blotches = each_frame(noise(count, 32, 48, 3), lambda frame: cv2.resize(frame, (width, height)))
    values = [
        moving(torch.where(torch.arange(width)[:, None] < share * width, blotches, frames)) for share in (0, 0.3, 0.6)
    ]
    assert values[0] > values[1] > values[2]


@pytest.mark.parametrize("kind", ["black", "white", "noise", "flicker", "cut", "speck", "line", "nan"])
def test_a_useless_clip_loses_without_a_crash(kind):
    orbit = traced("orbit")
    frames = {
        "black": torch.zeros_like(orbit),
        "white": torch.ones(orbit.shape),
        "noise": noise(*orbit.shape),
        "flicker": orbit / 255 * (1 - 0.4 * (torch.arange(17) % 2))[:, None, None, None],
        "cut": torch.cat([orbit[:8], traced("orbit", FIRST_SEED + 1)[8:]]),
        "speck": noise(5, 1, 1, 3),
        "line": noise(5, 1, 900, 3),
        "nan": torch.full(orbit.shape, torch.nan),
    }[kind]
    for camera, sound in (("moving", orbit), ("still", traced("static"))):
        score = Rigidity(camera)(frames)
        assert -10 < score.value < Rigidity(camera)(sound).value - 0.5
        assert ((score.error_map >= 0) & (score.error_map <= 1)).all()


@pytest.mark.parametrize("kind", ["drift", "wobble", "jitter", "ripple", "melt"])
@pytest.mark.parametrize("name", ["static", "anime_static_camera"])
def test_still_prefers_a_steady_clip(clip, name, kind):
    frames = clip(name)[:17]
    assert still(frames) > still(warped(frames, kind, 0.3)) > still(warped(frames, kind, 1))


def test_still_prefers_a_moving_subject_to_a_frozen_clip_and_both_to_a_moving_camera():
    subject = traced("static", ball=True)
    assert still(subject) > still(frozen(subject)) > max(still(traced(move)) for move in ("orbit", "pan", "forward"))


def test_still_lets_a_large_subject_move(clip):
    frames = clip("anime_static_camera")
    assert still(frames) > still(frozen(frames)) > still(clip("pushin_diorama"))


@pytest.mark.parametrize(
    ("name", "verdict"),
    [
        *(
            (name, "no_parallax")
            for name in ["static", "pan", "anime_static_camera", "rotation_only_room", "flat_sunset"]
        ),
        *((name, "ok") for name in ["orbit", "slide", "forward", "backward", "redkitchen", "smooth_fox", "livingroom"]),
        *((name, "ok") for name in ["orbit360_capybara", "portrait_orbit_whale", "pushin_diorama", "flythrough_city"]),
    ],
)
def test_the_verdict_says_whether_the_camera_travels(clip, name, verdict):
    frames = clip(name)
    assert Rigidity()(frames).verdict == verdict
    assert camera_travels(frames) == (verdict == "ok")
    assert not camera_travels(frozen(frames[:5]))


@pytest.mark.parametrize("move", ["static", "pan"])
def test_a_flying_ball_is_not_parallax(move):
    assert not camera_travels(traced(move, ball=True))


def test_two_frames_are_enough():
    assert camera_travels(traced("slide")[:3:2])
    assert moving(traced("slide")[:3:2]) > moving(frozen(traced("slide")[:2]))


@pytest.mark.parametrize(
    ("shape", "words"), [((1, 8, 8, 3), "2 frames"), ((0, 8, 8, 3), "2 frames"), ((8, 8, 3), "RGB")]
)
def test_what_is_not_a_clip_is_refused(shape, words):
    with pytest.raises(SteerXError, match=words):
        Rigidity()(torch.zeros(shape))


def test_an_unknown_camera_is_refused():
    with pytest.raises(SteerXError, match="'panning'"):
        Rigidity("panning")


@pytest.mark.parametrize(
    "name", ["bmx-trees", "tracking_fox", "deform_squish_puppy", "cut_product_mouse", "letterbox_shoe"]
)
def test_hard_real_clips_stay_on_the_scale(clip, name):
    frames = clip(name)
    assert moving(torch.zeros_like(frames[:2])) < moving(frames) < 3


@pytest.mark.parametrize("name", ["orbit", "redkitchen", "pushin_diorama"])
def test_size_and_encoding_matter_little(clip, name):
    frames = clip(name)
    value = moving(frames)
    assert moving(frames) == moving(frames / 255) == value
    for change in (
        lambda frame: cv2.resize(frame, None, fx=0.75, fy=0.75, interpolation=cv2.INTER_AREA),
        lambda frame: cv2.resize(frame, None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC),
        lambda frame: cv2.imdecode(cv2.imencode(".jpg", frame)[1], cv2.IMREAD_COLOR),
    ):
        assert moving(each_frame(frames, change)) == pytest.approx(value, abs=0.15)


def test_the_error_map_shows_where_and_when_the_geometry_broke():
    def thirds(seed):
        frames = traced("slide", seed).clone()
        frames[8:, :, 128:] = warped(frames, "ripple", 2)[8:, :, 128:]
        errors = Rigidity()(frames).error_map
        assert len(errors) == len(frames)
        return F.adaptive_avg_pool2d(errors[[2, 12]], (1, 3))[:, 0]

    rooms = torch.stack([thirds(FIRST_SEED + index) for index in range(3)])
    assert (rooms.flatten(1).argmax(1) == 5).all()  # late, and on the right
    early, late = rooms.mean(0)
    assert late[2] > 2 * max(early.max(), late[0])


def test_a_huge_clip_takes_no_more_steps_than_a_usual_one_and_progress_rises_to_one():
    frame = F.interpolate(traced("orbit")[:1].permute(0, 3, 1, 2), (2160, 3840)).permute(0, 2, 3, 1)
    usual, huge = [], []
    Rigidity()(traced("orbit")[:1].expand(81, -1, -1, -1), usual.append)
    Rigidity()(frame.expand(800, -1, -1, -1), huge.append)
    assert huge == usual == sorted(usual)
    assert usual[0] < 0.1
    assert usual[-1] == pytest.approx(1)


def test_progress_cancels():
    def cancel(done):
        if done > 0.5:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        Rigidity()(traced("orbit"), cancel)


def test_the_curve_dips_where_the_clip_breaks():
    frames = traced_clip("orbit", 5, frames=33).frames
    broken = frames.clone()
    broken[24::2, :64] = broken[24::2, :64].roll(3, 1)
    change = Rigidity()(broken).curve - Rigidity()(frames).curve
    assert change[:12].abs().max() < 0.1 and change[26:].max() < -0.5
