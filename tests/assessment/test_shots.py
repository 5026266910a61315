import pytest
import torch

from comfyui_steerx.benchmarks.twins import barred, flashed, room, spliced, stuttering, with_logo
from comfyui_steerx.reconstruction.shots import shots


def cuts(frames):
    found = shots(frames)
    assert [index for shot in found for index in shot] == list(range(len(frames)))
    return tuple(shot.start for shot in found[1:])


@pytest.mark.parametrize("places", [(12,), (1,), (24,), (3, 22), (5, 9, 13, 17, 21)])
def test_cuts_between_similar_rooms_are_found_at_their_frames(places):
    frames = spliced([room("orbit", 200), room("orbit", 201)], places)
    assert cuts(frames) == cuts(frames / 255) == places
    assert cuts(barred(with_logo(frames), 30, 0).repeat_interleave(3, 0)) == tuple(3 * place for place in places)


@pytest.mark.parametrize("gains", [(100,), (0,), (2.5, 1.6), (100, 100, 2)])
@pytest.mark.parametrize("at", [0, 10, 22])
def test_a_flash_is_no_cut(at, gains):
    assert cuts(flashed(room("orbit", 200), at, gains)) == ()


def test_a_flash_does_not_hide_a_cut():
    found = shots(flashed(spliced([room("orbit", 200), room("orbit", 201)], (12,)), 12, (100,)))
    assert (found[0], found[-1]) == (range(12), range(13, 25))


def test_fast_motion_is_no_cut_even_if_it_stutters_or_starts_suddenly():
    fast = room("orbit", 200, speed=8)
    assert cuts(fast) == cuts(stuttering(fast)) == cuts(fast[[0] * 8 + list(range(25))]) == ()


def test_held_pictures_are_shots_of_their_own():
    stills = torch.cat([room("orbit", 200)[:1], room("orbit", 201)[:1]] * 3)
    assert cuts(stills.repeat_interleave(8, 0)) == (8, 16, 24, 32, 40)
    assert cuts(stills[:1]) == ()
