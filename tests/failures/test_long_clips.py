"""A longer clip must not need more of the scarce memory: a reward's, or a network's."""

import tracemalloc

import pytest

from comfyui_steerx.reconstruction.builtin import BuiltinReconstructor
from comfyui_steerx.reconstruction.frames import as_bytes
from comfyui_steerx.steering.rewards.met3r import DynMet3r, GsMet3r
from comfyui_steerx.steering.rewards.rigidity import Rigidity
from comfyui_steerx.tests.learned.test_monst3r_reconstructor import Memory
from comfyui_steerx.tests.met3r.test_met3r import Truth, details, retimed

ONE_MAP = 96 * 64 * 4  # bytes


@pytest.fixture(scope="module")
def clips(shot):
    """One orbit in 41 frames, which is all that Rigidity looks at, and in 121."""
    long = shot("orbit", frames=121, width=96, height=64)
    return retimed(long, slice(None, None, 3)), long


def growth(clips, prepare):
    """Of the peak in tensors and in arrays, in maps for each added frame. `prepare` makes a clip's job."""
    peaks, few = [], retimed(clips[0], slice(None, None, 10))
    prepare(few)(few.frames)  # or the first peak would hold the imports
    for clip in clips:
        job, frames = prepare(clip), as_bytes(clip.frames)
        tracemalloc.start()
        with Memory() as tensors:
            job(frames)
        peaks.append(tensors.peak + tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert min(peaks) > 20 * ONE_MAP  # so the count sees the work
    return (peaks[1] - peaks[0]) / 80 / ONE_MAP


@pytest.mark.parametrize("kind", [Rigidity, GsMet3r, DynMet3r])
def test_a_rewards_memory_hardly_grows(clips, kind):
    assert growth(clips, lambda clip: Rigidity() if kind is Rigidity else kind(Truth(clip), details, size=96)) < 1


def test_the_built_in_reconstructor_keeps_only_a_few_maps_a_frame(clips):
    assert growth(clips, lambda clip: lambda frames: BuiltinReconstructor().measure(frames, [0, len(frames) - 1])) < 6


def test_mvdust3r_is_shown_as_many_views_of_any_clip(clips, reconstructor):
    shown = []
    for clip in clips:
        made = reconstructor("mv-dust3r", clip)
        made.network().register_forward_pre_hook(lambda _, inputs: shown.append(len(inputs[0])))
        assert len(made.measure(clip.frames, range(len(clip.frames))).cameras) == len(clip.frames)
    assert shown == [8, 8]
