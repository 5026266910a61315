from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pytest
import torch

from comfyui_steerx.benchmarks.twins import (
    barred,
    room,
    same_clips,
    spliced,
    traced_twins,
    with_subject,
    zoomed,
)
from comfyui_steerx.checks.warps import frozen, warped
from comfyui_steerx.demo.tracer import traced_clip
from comfyui_steerx.reconstruction.builtin import BuiltinReconstructor
from comfyui_steerx.reconstruction.errors import SteerXError
from comfyui_steerx.reconstruction.masked import given_masks
from comfyui_steerx.reconstruction.progress import silent
from comfyui_steerx.steering.assessment import assess, best_range, camera_movement, pieces
from comfyui_steerx.steering.assessment.advice import advice
from comfyui_steerx.steering.assessment.pictures import curve_picture, overlay, ranking_picture
from comfyui_steerx.steering.assessment.pieces import pieces_of
from comfyui_steerx.steering.assessment.ranking import Entry
from comfyui_steerx.steering.rewards.combine import Combine
from comfyui_steerx.steering.rewards.rigidity import Rigidity
from comfyui_steerx.steering.rewards.score import Score

SEED = 200


def test_every_twin_gets_its_verdict_and_none_with_a_fault_outscores_a_sound_one():
    found = [(twin, assess(twin.frames)) for twin in traced_twins(SEED)]
    assert {twin.kind: got.verdict for twin, got in found} == {twin.kind: twin.verdict for twin, _ in found}
    sound, faulty = ([got.score for twin, got in found if (twin.verdict == "ok") == ok] for ok in (True, False))
    assert min(sound) > max(faulty)
    by_kind = {twin.kind: got for twin, got in found}
    for kind in same_clips(room("orbit", SEED)):
        assert by_kind[kind].score == pytest.approx(by_kind["clean"].score, abs=0.15), kind
        assert len(by_kind[kind].best) == len(by_kind[kind].curve), kind
    for twin, got in found:
        assert len(got.curve) == len(got.error_map) == len(twin.frames) and advice(got).endswith(".")
        assert not any(got.best.start < cut <= got.best[-1] for cut in twin.cuts), twin.kind
    assert by_kind["clean"].score == Rigidity()(room("orbit", SEED)).value


def test_the_samplers_reward_gives_the_verdicts_that_need_no_second_look():
    second_look = ("subject that a pan follows", "sliding picture with a logo")
    twins = [twin for twin in traced_twins(SEED) if twin.verdict != "ok" and twin.kind not in second_look]
    assert {twin.kind: Rigidity()(twin.frames).verdict for twin in twins} == {twin.kind: twin.verdict for twin in twins}


def test_a_candidate_with_a_cut_loses_to_a_poor_one_without():
    cut = spliced([room("orbit", SEED, speed=3), room("orbit", SEED + 1, speed=3)], (23,))
    poor = warped(room("orbit", SEED, speed=0.25), "ripple", 1)
    assert Rigidity()(cut).value < Rigidity()(poor).value


def test_the_best_range_is_the_shot_that_travels_and_ends_where_it_melts():
    orbit = room("orbit", SEED)
    assert best_range(torch.cat([frozen(room("orbit", SEED + 1)), orbit[:15]])) == range(25, 40)
    melting = torch.cat([orbit[:16], warped(orbit, "ripple", 3)[16:]])
    found = assess(melting.repeat_interleave(2, 0))
    assert found.best.start == 0 and 26 <= found.best[-1] <= 35 and f"0 to {found.best[-1]}" in advice(found)
    assert found.curve[:10].mean() > found.curve[-10:].mean() + 0.5


@pytest.mark.parametrize(("degrees", "side", "way"), [(15, -1, "left"), (60, 1, "right")])
def test_an_orbit_is_measured(degrees, side, way):
    movement = camera_movement(traced_clip("orbit", SEED, side=side, travel=degrees / 32).frames)
    assert movement.turn_degrees == pytest.approx(degrees, rel=0.15)
    assert str(movement) == f"orbits {movement.turn_degrees:.0f}° to the {way}"


@pytest.mark.parametrize(("move", "words"), [("slide", "moves to the left"), ("forward", "moves forward")])
def test_travel_is_a_share_of_the_distance_to_the_scene(move, words):
    clip = traced_clip(move, SEED)
    truth = float((clip.cameras.centres[-1] - clip.cameras.centres[0]).norm() / clip.depth.median())
    movement = camera_movement(clip.frames)
    assert str(movement).startswith(words) and movement.travel == pytest.approx(truth, rel=0.3)


def test_a_camera_on_one_spot_is_described():
    orbit = room("orbit", SEED)
    assert str(camera_movement(frozen(orbit))) == "stands still"
    assert str(camera_movement(zoomed(orbit, 1.5))) == "zooms in 1.5 times on the spot"


def test_a_mask_hides_a_subject_from_any_reward_and_fits_frames_with_bars():
    orbit = room("orbit", SEED)
    frames, masks = with_subject(orbit, room("orbit", SEED + 1)[0], 0.15)
    frames, masks = barred(frames, 40, 0), barred(masks[..., None], 40, 0)[..., 0]
    for reward in (Rigidity(), Combine(((Rigidity(), 1.0),))):
        plain, masked = assess(frames, reward), assess(frames, reward, masks)
        assert masked.verdict == "ok" and masked.value > plain.value
        red, ignored = (overlay(frames[12], found, 12).diff(dim=2)[..., 0].neg() for found in (plain, masked))
        assert red[90:118, 80:112].mean() > 0.15 > 10 * ignored[90:118, 80:112].mean()
        assert not red[:40].any()
    with pytest.raises(SteerXError, match="one for each of 25 frames"):
        assess(frames, mask=masks[:3])
    with pytest.raises(SteerXError, match="hides the whole picture"):
        assess(frames, mask=torch.ones(1, 64, 64))


def test_no_parallax_is_no_fault_where_a_still_camera_is_wanted():
    frames, still = room("static", SEED, ball=True), Rigidity("still")
    for reward in (still, Combine(((still, 1.0),))):
        found = assess(frames, reward)
        assert (found.verdict, found.faults) == ("no_parallax", 0)
        assert found.score > assess(room("orbit", SEED), reward).score


def test_a_reward_may_refuse_only_what_the_verdict_explains_and_needs_no_evidence():
    def refuse(frames, progress):
        raise SteerXError("no")

    orbit = room("orbit", SEED)
    assert assess(torch.zeros_like(orbit), refuse).verdict == "low_texture"
    with pytest.raises(SteerXError, match="no"):
        assess(orbit, refuse)
    found = assess(orbit, lambda frames, progress: Score(0.5, "too_dynamic"))
    assert (found.verdict, found.value, found.curve) == ("too_dynamic", 0.5, None)


def test_a_long_clip_is_followed_in_pieces_and_progress_only_rises():
    fast, seen = room("orbit", SEED, speed=3), []
    found = assess(torch.cat([fast, fast.flip(0)[1:-1]] * 8), progress=seen.append)
    assert found.verdict == "ok" and len(found.best) == 384
    assert all(later >= earlier - 1e-9 for earlier, later in pairwise(seen)) and seen[-1] == 1


def test_a_name_that_the_font_cannot_spell_still_tells_the_clip():
    found, still = assess(room("orbit", SEED)[:4]), np.zeros((8, 8, 3), np.uint8)

    def drawn(name, number=1):
        entry = Entry(name, number, found, still=still)
        return curve_picture(entry), ranking_picture([entry])

    assert drawn("café ñ") == drawn("cafe n", 2) != drawn("cafe m")
    assert drawn("日本", 2) == drawn("?? (clip 2)")


@pytest.mark.parametrize(
    ("bad", "spoilt"), [({5: 1.1, 6: 0.9}, []), ({5: 2.0}, [10, 11]), ({4: 0.9, 5: 0.9, 6: 0.9}, list(range(8, 14)))]
)
def test_only_a_lasting_or_a_severe_misfit_ends_the_best_range(monkeypatch, bad, spoilt):
    (piece,) = pieces_of(room("orbit", SEED), None, [range(25)], silent)
    spans = [replace(span, start=2 * at, end=2 * at + 2) for at, span in enumerate(piece.findings.spans[:12])]
    piece = replace(piece, findings=replace(piece.findings, spans=spans, fits=piece.findings.fits[:12]))
    monkeypatch.setattr(pieces, "misfit", lambda span, fit: bad.get(span.start // 2, 0.3))
    assert np.flatnonzero(~piece.sound_steps()).tolist() == spoilt


def test_a_reconstructors_own_mask_follows_the_frames_that_its_reward_is_shown():
    @dataclass(frozen=True)
    class Masked:
        reconstructor: BuiltinReconstructor

        def __call__(self, frames, progress):
            masks = given_masks(self.reconstructor.mask, frames, range(len(frames)), 192, 128)
            return Score(float((masks == (frames[..., 0] > frames[..., 2])).float().mean()))

    clean = room("orbit", SEED)
    for frames in (barred(clean.repeat_interleave(2, 0), 32, 0), spliced([clean, room("orbit", SEED + 1)], (18,))):
        reward = Masked(BuiltinReconstructor(mask=(frames[..., 0] > frames[..., 2]).float()))
        assert assess(frames, reward).value > 0.99
        assert assess(frames, Combine(((reward, 2.0),))).value > 1.98


def test_the_generated_clips_are_judged_and_ranked(clip):
    verdicts = {
        "flythrough_city": "ok", "pushin_diorama": "ok", "orbit360_capybara": "ok",
        "cut_product_mouse": "cut", "letterbox_shoe": "cut", "deform_squish_puppy": "too_dynamic",
        "anime_static_camera": "no_parallax", "rotation_only_room": "no_parallax", "flat_sunset": "no_parallax",
        "tracking_fox": "no_parallax",
    }  # fmt: skip
    found = {name: assess(clip(name)) for name in verdicts}
    assert {name: got.verdict for name, got in found.items()} == verdicts
    assert found["cut_product_mouse"].shots == [range(29), range(29, 45)]
    assert found["tracking_fox"].follows_subject and found["orbit360_capybara"].movement.turn_degrees > 300
    assert assess(frozen(clip("pushin_diorama"))[:33]).score < found["pushin_diorama"].score
