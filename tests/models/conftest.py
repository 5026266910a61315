import json
import shutil

import pytest
import torch
from diffusers import AutoencoderKLWan, WanTransformer3DModel

from comfyui_steerx.steering.models.loading import ROOMS


@pytest.fixture(autouse=True)
def without_gradients():
    with torch.no_grad():
        yield


@pytest.fixture
def tiny_wan(tmp_path):
    """Writes a random folder in the layout of a published Wan, around the text encoder of Rooms."""

    def write(scheduler, kind="2.1"):
        folder = tmp_path / "wan"
        shutil.copytree(ROOMS, folder, ignore=shutil.ignore_patterns("transformer", "scheduler"))
        index = json.loads((folder / "model_index.json").read_text())
        index["scheduler"][1] = type(scheduler).__name__
        scheduler.save_pretrained(folder / "scheduler")
        channels = 48 if kind == "2.2 5B" else 16
        with torch.random.fork_rng():
            torch.manual_seed(0)
            for name in ("transformer", "transformer_2")[: 1 + (kind == "2.2 14B")]:
                WanTransformer3DModel(
                    num_attention_heads=1, attention_head_dim=24, ffn_dim=16, num_layers=1,
                    in_channels=channels, out_channels=channels,
                ).save_pretrained(folder / name)  # fmt: skip
                index[name] = ["diffusers", "WanTransformer3DModel"]
            if kind == "2.2 5B":
                AutoencoderKLWan(
                    base_dim=4, z_dim=48, in_channels=12, out_channels=12, patch_size=2, is_residual=True,
                    scale_factor_spatial=16, latents_mean=[0.1] * 48, latents_std=[0.5] * 48,
                ).save_pretrained(folder / "vae")  # fmt: skip
        index |= {"boundary_ratio": 0.8 if kind == "2.2 14B" else None, "expand_timesteps": kind == "2.2 5B"}
        (folder / "model_index.json").write_text(json.dumps(index))
        return folder

    return write
