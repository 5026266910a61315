"""The robust fits behind Rigidity recover planted geometry."""

import numpy as np
import pytest
import torch

from comfyui_steerx.demo.tracer import traced_clip
from comfyui_steerx.reconstruction.projective import fit_fundamental, projection_errors, quantile, triangulate

COUNT, STRAY = 200, 20


def views(move):
    """Exact image points [3, P, 3] of one room."""
    clip = traced_clip(move, 0, frames=3, speed=0.3)
    points = clip.cameras[0].unproject(clip.depth[:1]).flatten(0, 2)
    points = points[torch.randperm(len(points), generator=torch.Generator().manual_seed(0))[:COUNT]]
    centred = (clip.cameras.project(points)[0].double().numpy() - (96, 64)) / 40
    return np.concatenate([centred, np.ones((3, COUNT, 1))], 2)


def with_strays(view):
    view = view.copy()
    view[:STRAY, :2] += np.random.default_rng(0).normal(0, 0.1, (STRAY, 2))
    return view


@pytest.mark.parametrize("move", ["orbit", "slide", "forward"])
def test_a_rigid_scene_is_recovered_past_stray_tracks(move):
    (first, middle, last), trust = views(move), np.ones(COUNT)
    last = with_strays(last)
    fundamental, off_line = fit_fundamental(first, last, trust, trust)
    slip = projection_errors(triangulate(fundamental, first, last, trust), middle, trust, trust)
    for errors in (off_line, slip):
        assert np.median(errors[STRAY:]) < 1e-4
        assert np.median(errors[:STRAY]) > 1e-2


def test_a_homography_explains_a_pan_and_not_a_slide():
    trust = np.ones(COUNT)
    pan, slide = (projection_errors(v[0], with_strays(v[2]), trust, trust) for v in (views("pan"), views("slide")))
    assert pan[STRAY:].max() < 1e-4
    assert np.median(slide) > 1e-2


def test_quantiles_follow_the_weights():
    values = np.array([3.0, 1, 2])
    assert quantile(values, np.ones(3)) == 2
    assert quantile(values, np.array([1e6, 1, 1])) == pytest.approx(3, abs=1e-4)
