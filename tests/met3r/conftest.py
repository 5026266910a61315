from functools import cache

import pytest

from comfyui_steerx.demo.tracer import traced_clip


@pytest.fixture(scope="session")
def shot():
    """Traces a move, once, in 9 frames of one room unless told."""
    return cache(lambda move="orbit", seed=7, **options: traced_clip(move, seed, **{"frames": 9, **options}))
