"""Checkpoints of a few megabytes in the layouts that ComfyUI's own loaders recognise."""

import json
import re

import torch
from safetensors.torch import load_file, save_file

NATIVE_NAMES = {
    r"condition_embedder\.time_embedder\.linear_1": "time_embedding.0",
    r"condition_embedder\.time_embedder\.linear_2": "time_embedding.2",
    r"condition_embedder\.text_embedder\.linear_1": "text_embedding.0",
    r"condition_embedder\.text_embedder\.linear_2": "text_embedding.2",
    r"condition_embedder\.time_proj": "time_projection.1",
    r"^scale_shift_table": "head.modulation",
    r"scale_shift_table": "modulation",
    r"^proj_out": "head.head",
    r"attn1": "self_attn",
    r"attn2": "cross_attn",
    r"to_out\.0": "o",
    r"to_([qkv])": r"\1",
    r"ffn\.net\.0\.proj": "ffn.0",
    r"ffn\.net\.2": "ffn.2",
    r"norm2": "norm3",
}
WAN = {"image_model": "wan2.1", "model_type": "t2v", "dim": 128, "ffn_dim": 64, "num_heads": 1, "num_layers": 1}
LTXV = {
    "image_model": "ltxv", "num_layers": 1, "num_attention_heads": 2, "attention_head_dim": 16,
    "cross_attention_dim": 32, "caption_channels": 32,
}  # fmt: skip
DENOISERS = {
    "wan": WAN,
    "wan_i2v": WAN | {"in_dim": 36},
    "vace": WAN | {"model_type": "vace", "vace_layers": 1, "vace_in_dim": 96},
    "hunyuan": {
        "image_model": "hunyuan_video", "in_channels": 16, "out_channels": 16, "patch_size": [1, 2, 2],
        "vec_in_dim": 768, "context_in_dim": 32, "hidden_size": 128, "mlp_ratio": 4.0, "num_heads": 1, "depth": 1,
        "depth_single_blocks": 1, "axes_dim": [16, 56, 56], "theta": 256, "qkv_bias": True, "guidance_embed": True,
        "byt5": False, "meanflow": False, "use_cond_type_embedding": False, "vision_in_dim": None,
    },
    "ltxv": LTXV,
    "ltx2": LTXV | {
        "image_model": "ltxav", "audio_num_attention_heads": 2, "audio_attention_head_dim": 16,
        "audio_cross_attention_dim": 32, "connector_attention_head_dim": 16, "connector_num_attention_heads": 2,
        "connector_num_layers": 1,
    },
    "h3": {
        "image_model": "minimax_h3", "hidden_size": 64, "num_layers": 1, "token_refiner_num_layers": 1,
        "num_attention_heads": 1, "ffn_hidden_size": 64, "text_dim": 32, "time_embed_hidden_size": 64,
        "time_embed_dim": 32,
    },
}  # fmt: skip
LTX_VAE = {
    "dims": 3, "latent_channels": 128, "patch_size": 4, "norm_layer": "pixel_norm", "latent_log_var": "uniform",
    "blocks": [*[["compress_all", 1]] * 3, ["res_x", 1]], "encoder_base_channels": 8, "decoder_base_channels": 8,
}  # fmt: skip


def native_rooms(folder):
    """The state dict of the Rooms transformer under Wan's original names."""
    weights = {}
    for name, tensor in load_file(folder / "transformer/diffusion_pytorch_model.safetensors").items():
        for pattern, replacement in NATIVE_NAMES.items():
            name = re.sub(pattern, replacement, name)
        weights[name] = tensor
    return weights


def save(network, path, seed=0, dtype=torch.float32, config=None):
    """ComfyUI's layers do not initialise themselves."""
    generator = torch.Generator().manual_seed(seed)
    weights = {}
    for name, tensor in network.state_dict().items():
        noise = torch.randn(tensor.shape, generator=generator)
        gain = "gamma" in name or "std-of-means" in name or (tensor.ndim == 1 and not name.endswith("bias"))
        weights[name] = (1 + noise / 10 if gain else noise / (tensor[0].numel() if tensor.ndim > 1 else 100) ** 0.5).to(
            dtype
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    save_file(weights, path, config and {"config": json.dumps(config)})


def write_denoiser(kind, path, seed=0):
    from comfy.model_detection import model_config_from_unet_config

    config = dict(DENOISERS[kind])
    if kind == "hunyuan":
        from comfy.ldm.hunyuan_video.model import HunyuanVideoParams

        config |= {"meanflow_sum": False} if "meanflow_sum" in HunyuanVideoParams.__annotations__ else {}
    model_config = model_config_from_unet_config(config)
    model_config.set_inference_dtype(torch.float32, None)
    stated = {"transformer": DENOISERS[kind]} if kind.startswith("ltx") else None
    save(model_config.get_model({}).diffusion_model, path, seed, config=stated)


def write_vae(kind, path):
    from comfy.ldm.lightricks.vae.causal_video_autoencoder import VideoVAE
    from comfy.ldm.wan.vae import WanVAE
    from comfy.taesd.taehv import TAEHV

    if kind == "wan":
        save(WanVAE(dim=4, z_dim=16, temperal_downsample=[False, True, True]), path)
    elif kind == "ltx":
        save(VideoVAE(config=LTX_VAE), path, config={"vae": LTX_VAE})
    else:  # ComfyUI tells TAEHV's own weights from the lighttae ones by their precision
        save(TAEHV(16), path, dtype=torch.float32 if kind == "lighttaew2_1" else torch.float16)


def write_lora(path, width=128, seed=0):
    """For the first block of a Wan."""
    generator = torch.Generator().manual_seed(seed)
    shapes = {"down": (2, width), "up": (width, 2)}
    layer = "diffusion_model.blocks.0.self_attn.v"
    path.parent.mkdir(parents=True, exist_ok=True)
    save_file({f"{layer}.lora_{k}.weight": torch.randn(s, generator=generator) / 20 for k, s in shapes.items()}, path)
