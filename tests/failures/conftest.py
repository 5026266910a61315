"""Failures that users of other geometry tools have reported, tried on every part of the pack that could have them."""

from functools import cache

import pytest

from comfyui_steerx.benchmarks.traced import traced_monst3r, traced_mvdust3r
from comfyui_steerx.demo.tracer import traced_clip
from comfyui_steerx.reconstruction.builtin import BuiltinReconstructor
from comfyui_steerx.reconstruction.learned import DepthAnythingReconstructor
from comfyui_steerx.tests.learned.test_depth_anything import core


@pytest.fixture(scope="session")
def shot():
    """Traces a move, once, in 8 frames of one room unless told."""
    return cache(lambda move, seed=7, **options: traced_clip(move, seed, **{"frames": 8, **options}))


@pytest.fixture(scope="session")
def reconstructor():
    """Makes a reconstructor by name. A network's place is taken by the clip's truth, with a little noise."""

    def make(name, clip, **options):
        return {
            "built-in": lambda: BuiltinReconstructor(**options),
            "mv-dust3r": lambda: traced_mvdust3r(clip, 0.003, **options),
            "monst3r": lambda: traced_monst3r(clip, 0.003, **options),
            "depth-anything": lambda: DepthAnythingReconstructor(core(clip), size=max(clip.depth.shape[1:]), **options),
        }[name]()

    return make
