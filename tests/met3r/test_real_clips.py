"""The MEt3R rewards with the built-in reconstructor and the real DINOv2. `-s` prints the values."""

import numpy as np
import pytest
import torch

from comfyui_steerx.benchmarks.shortcuts import Remembered
from comfyui_steerx.checks.warps import warped
from comfyui_steerx.reconstruction.builtin import BuiltinReconstructor
from comfyui_steerx.reconstruction.frames import evenly
from comfyui_steerx.reconstruction.tracking import small_frames
from comfyui_steerx.steering.rewards.met3r import DynMet3r, GsMet3r

# Part of these warps passes for parallax: the copies can be out of order, though the strongest loses to the clip.
LOOKS_LIKE_DEPTH = [("smooth_fox", "sway"), ("flythrough_city", "melt")]


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        *(("redkitchen", kind) for kind in ("ripple", "swell", "melt", "sway")),
        *(("smooth_fox", kind) for kind in ("ripple", "swell", "melt")),
        *LOOKS_LIKE_DEPTH,
    ],
)
def test_both_fall_as_a_real_clip_is_warped_more(clip, dinov2, name, kind):
    frames = clip(name)
    frames, values = torch.from_numpy(small_frames(frames[evenly(len(frames), 17)], 320)), []
    for percent in (0, 0.5, 1, 2):
        reconstructor, copy = Remembered(BuiltinReconstructor()), warped(frames, kind, percent)
        values.append([reward(reconstructor, dinov2, 8)(copy).value for reward in (GsMet3r, DynMet3r)])
    print(name, kind, "GS-MEt3R, then Dyn-MEt3R:", np.round(values, 2).T.tolist())
    assert (np.array(values[-1]) < values[0]).all(), values
    assert (np.diff(values, axis=0) < 0).all() or (name, kind) in LOOKS_LIKE_DEPTH, values
