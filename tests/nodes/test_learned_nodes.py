"""The nodes of the paper's reconstructors and rewards, on ray-traced stand-ins and on tiny files."""

import argparse
from functools import partial
from pathlib import Path

import pytest
import torch

from comfyui_steerx import NODE_CLASS_MAPPINGS
from comfyui_steerx.benchmarks.synthetic import synthetic
from comfyui_steerx.benchmarks.traced import traced_monst3r, traced_mvdust3r
from comfyui_steerx.demo.tracer import traced_clip
from comfyui_steerx.reconstruction.errors import SteerXError
from comfyui_steerx.reconstruction.learned import DisFlow, Monst3rReconstructor, MvDust3rReconstructor
from comfyui_steerx.reconstruction.networks.monst3r import Monst3r, Monst3rConfig
from comfyui_steerx.reconstruction.networks.mvdust3r import MvDust3r, MvDust3rConfig
from comfyui_steerx.reconstruction.weights import loading, table


@pytest.fixture
def folder():
    path = Path("models/steerx")
    path.mkdir(parents=True)
    return path


@pytest.fixture
def features(node, folder, published):
    (folder / table.DINOV2.name).symlink_to(published(table.DINOV2))
    return node("SteerXLoadFeatures")[0]


def test_mvdust3r_takes_the_chosen_file_from_the_model_folder(node, folder, monkeypatch):
    config = MvDust3rConfig(64, 1, 64, 1, refinement_width=4)
    weights = synthetic(MvDust3r, config).state_dict()
    torch.save({"model": weights, "args": argparse.Namespace()}, folder / "MVDp_s2.pth")
    monkeypatch.setattr(loading, "load_mvdust3r", partial(loading.load_mvdust3r, config=config))
    (made,) = node("SteerXMVDUSt3RReconstructor", checkpoint="s2")
    assert made == MvDust3rReconstructor(made.network)
    torch.testing.assert_close(dict(made.network().state_dict()), dict(weights))
    assert node("SteerXMVDUSt3RReconstructor", checkpoint="s2", views=5)[0].views == 5


def test_monst3r_takes_its_file_and_the_users_mask(node, folder, monkeypatch):
    config = Monst3rConfig(64, 1, 64, 2, level_widths=(4, 4, 8, 8), fusion_width=8)
    torch.save({"model": synthetic(Monst3r, config).state_dict()}, folder / f"{table.MONST3R_NAME}.pth")
    monkeypatch.setattr(loading, "load_monst3r", partial(loading.load_monst3r, config=config))
    (made,) = node("SteerXMonST3RReconstructor")
    assert made == Monst3rReconstructor(made.network, DisFlow(), None)
    mask = torch.ones(1, 4, 4)
    assert node("SteerXMonST3RReconstructor", mask=mask)[0].mask is mask


def test_what_cannot_be_had_is_named(node):
    with pytest.raises(SteerXError, match=r"FeatUp is missing: download https://.* into models/steerx"):
        node("SteerXLoadFeatures", model="dino-featup")


@pytest.mark.parametrize(
    ("name", "entries"),
    [
        ("SteerXMVDUSt3RReconstructor", [table.MVDUST3R_S1, table.MVDUST3R_S2]),
        ("SteerXMonST3RReconstructor", [table.MONST3R, table.RAFT, table.SAM2]),
        ("SteerXDepthAnything3Reconstructor", [table.DEPTH_ANYTHING_BASE, table.DEPTH_ANYTHING_SMALL]),
        ("SteerXLoadFeatures", [table.DINOV2, table.FEATUP, table.DINO]),
    ],
)
def test_each_loaders_tooltips_state_its_licences(name, entries):
    tooltips = " ".join(spec["tooltip"] for _, spec in NODE_CLASS_MAPPINGS[name].INPUT_TYPES()["required"].values())
    assert all(entry.licence in tooltips for entry in entries)
    assert ("non-commercial" in tooltips) == (not entries[0].commercial)


@pytest.mark.parametrize("stand_in", [None, traced_mvdust3r, traced_monst3r])
@pytest.mark.parametrize("name", ["SteerXGSMEt3RReward", "SteerXDynMEt3RReward"])
def test_either_reward_takes_any_reconstructor_and_shows_a_spoilt_frame(node, features, name, stand_in):
    clip = traced_clip("orbit", 4, frames=8)
    (reward,) = node(name, features=features, reconstructor=stand_in and stand_in(clip))
    spoilt = clip.frames.clone()
    spoilt[3, 40:90, 20:70] = spoilt[3, 40:90, 20:70].flip(0, 1, 2)
    scores, verdicts, (_, overlay), curves, *_ = node("SteerXScoreClips", images=[clip.frames, spoilt], reward=[reward])
    assert scores[0] > scores[1] and verdicts == ["ok", "ok"]
    redness = overlay[3, ..., 0] - overlay[3, ..., 1]
    assert redness[40:90, 20:70].mean() > 1.5 * redness[:, 100:].mean()
    assert not torch.equal(*curves)


def test_camera_motion_and_combine(node):
    left, right = (traced_clip("orbit", 4, side=side, travel=1).frames for side in (-1, 1))
    (motion,), (rigidity,) = node("SteerXCameraMotionReward", side="left"), node("SteerXRigidityReward")
    assert motion(left).value > motion(right).value + 1
    assert node("SteerXCameraMotionReward", side="left", least_degrees=90)[0](left).value < motion(left).value
    (both,) = node("SteerXCombineRewards", reward_a=rigidity, reward_b=motion, weight_a=0.5, weight_b=2)
    assert both(right).value == pytest.approx(0.5 * rigidity(right).value + 2 * motion(right).value)
