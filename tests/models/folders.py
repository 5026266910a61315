"""Tiny random diffusers folders in the layouts and with the options of the published ones, and their stock frames."""

import json
import shutil

import diffusers
import torch
import transformers
from safetensors.torch import save_file

from comfyui_steerx.steering.models.loading import ROOMS

PROMPT, NEGATIVE = " ".join(["orbit left"] * 60), "ball"  # long, so that a random model heeds it amid the padding
WIDTH, HEIGHT, STEPS, CFG, SEED = 48, 32, 5, 3.0, 4
KINDS = ("mochi", "hunyuan", "cogvideox-2b", "cogvideox-5b", "cogvideox-5b-i2v", "cogvideox-1.5", "cogvideox-1.5-i2v")
IMAGE = torch.randint(256, (HEIGHT, WIDTH, 3), generator=torch.Generator().manual_seed(0)) / 255
WORDS = {"vocab_size": 26}  # those of the tokenizer of Rooms


def frames_of(kind):
    return 13 if kind == "mochi" else 9


def t5():
    config = transformers.T5Config(d_model=16, d_kv=8, d_ff=16, num_layers=1, num_heads=2, **WORDS)
    return transformers.T5EncoderModel(config)


def mochi():
    return "MochiPipeline", {
        "text_encoder": t5(),
        "scheduler": diffusers.FlowMatchEulerDiscreteScheduler(invert_sigmas=True),
        "transformer": diffusers.MochiTransformer3DModel(
            num_attention_heads=2, attention_head_dim=8, num_layers=2, pooled_projection_dim=16, text_embed_dim=16,
            time_embed_dim=8,
        ),
        "vae": diffusers.AutoencoderKLMochi(
            encoder_block_out_channels=(32,) * 4, decoder_block_out_channels=(32,) * 4, layers_per_block=(1,) * 5
        ),
    }  # fmt: skip


def hunyuan():
    sizes = {"intermediate_size": 16, "num_attention_heads": 2, "bos_token_id": 0, "eos_token_id": 1, **WORDS}
    return "HunyuanVideoPipeline", {
        "text_encoder": transformers.LlamaModel(transformers.LlamaConfig(hidden_size=16, num_hidden_layers=3, **sizes)),
        "text_encoder_2": transformers.CLIPTextModel(
            transformers.CLIPTextConfig(hidden_size=8, num_hidden_layers=1, **sizes)
        ),
        "scheduler": diffusers.FlowMatchEulerDiscreteScheduler(shift=7.0),
        "transformer": diffusers.HunyuanVideoTransformer3DModel(
            num_attention_heads=2, attention_head_dim=12, num_layers=1, num_single_layers=1, num_refiner_layers=1,
            text_embed_dim=16, pooled_projection_dim=8, rope_axes_dim=(4, 4, 4),
        ),
        "vae": diffusers.AutoencoderKLHunyuanVideo(block_out_channels=(8,) * 4, layers_per_block=1, norm_num_groups=2),
    }  # fmt: skip


def cogvideox(kind):
    from_image, newer = kind.endswith("i2v"), "1.5" in kind
    learned = kind == "cogvideox-5b-i2v"  # positions, which fix its size
    return "CogVideoXImageToVideoPipeline" if from_image else "CogVideoXPipeline", {
        "text_encoder": t5(),
        "scheduler": diffusers.CogVideoXDDIMScheduler(
            prediction_type="v_prediction", rescale_betas_zero_snr=True, timestep_spacing="trailing",
            snr_shift_scale=3.0 if "2b" in kind else 1.0, clip_sample=False,
        ),
        "transformer": diffusers.CogVideoXTransformer3DModel(
            num_attention_heads=2, attention_head_dim=16, num_layers=2, time_embed_dim=8, text_embed_dim=16,
            in_channels=32 if from_image else 16, sample_frames=9,
            sample_width=WIDTH // 8 if learned else 12, sample_height=HEIGHT // 8 if learned else 10,
            use_rotary_positional_embeddings="2b" not in kind, use_learned_positional_embeddings=learned,
            patch_size_t=2 if newer else None, ofs_embed_dim=8 if newer and from_image else None,
        ),
        "vae": diffusers.AutoencoderKLCogVideoX(
            block_out_channels=(8,) * 4, layers_per_block=1, norm_num_groups=2, scaling_factor=0.7,
            invert_scale_latents=newer,
        ),
    }  # fmt: skip


def write_folder(folder, kind):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        pipeline, parts = mochi() if kind == "mochi" else hunyuan() if kind == "hunyuan" else cogvideox(kind)
    index = {"_class_name": pipeline}
    for name, part in parts.items():
        part.save_pretrained(folder / name)
        index[name] = [type(part).__module__.partition(".")[0], type(part).__name__]
        if name.startswith("text_encoder"):
            tokenizer = name.replace("text_encoder", "tokenizer")
            shutil.copytree(ROOMS / "tokenizer", folder / tokenizer)
            index[tokenizer] = ["transformers", "PreTrainedTokenizerFast"]
    (folder / "model_index.json").write_text(json.dumps(index))
    return folder


def write_wan(folder, scheduler, kind="2.1"):
    """Around the text encoder of Rooms."""
    shutil.copytree(ROOMS, folder, ignore=shutil.ignore_patterns("transformer", "scheduler"))
    index = json.loads((folder / "model_index.json").read_text())
    index["scheduler"][1] = type(scheduler).__name__
    scheduler.save_pretrained(folder / "scheduler")
    channels = 48 if kind == "2.2 5B" else 16
    with torch.random.fork_rng():
        torch.manual_seed(0)
        for name in ("transformer", "transformer_2")[: 1 + (kind == "2.2 14B")]:
            diffusers.WanTransformer3DModel(
                num_attention_heads=1, attention_head_dim=24, ffn_dim=16, num_layers=1,
                in_channels=channels, out_channels=channels,
            ).save_pretrained(folder / name)  # fmt: skip
            index[name] = ["diffusers", "WanTransformer3DModel"]
        if kind == "2.2 5B":
            diffusers.AutoencoderKLWan(
                base_dim=4, z_dim=48, in_channels=12, out_channels=12, patch_size=2, is_residual=True,
                scale_factor_spatial=16, latents_mean=[0.1] * 48, latents_std=[0.5] * 48,
            ).save_pretrained(folder / "vae")  # fmt: skip
    index |= {"boundary_ratio": 0.8 if kind == "2.2 14B" else None, "expand_timesteps": kind == "2.2 5B"}
    (folder / "model_index.json").write_text(json.dumps(index))
    return folder


def stock_pipeline(folder):
    pipeline = diffusers.DiffusionPipeline.from_pretrained(folder, torch_dtype=torch.float32)
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


def stock_frames(pipeline, kind, **options):
    """[T, H, W, 3]"""
    asked = {
        "prompt": PROMPT, "width": WIDTH, "height": HEIGHT, "num_frames": frames_of(kind), "guidance_scale": CFG,
        "num_inference_steps": STEPS, "generator": torch.Generator().manual_seed(SEED), "output_type": "pt",
    }  # fmt: skip
    asked |= {} if kind == "hunyuan" else {"negative_prompt": NEGATIVE}
    asked |= {"image": IMAGE.movedim(-1, 0)[None]} if kind.endswith("i2v") else {}
    frames = pipeline(**asked | options).frames[0].movedim(1, -1)
    assert frames.std() > 0.02
    return frames


def write_lora(path, transformer, scale, metadata=None, rank=4):
    """A LoRA on the attention layers, in diffusers' layout. `scale` times it is also added to their weights."""
    generator, tensors = torch.Generator().manual_seed(1), {}
    for name, layer in transformer.named_modules():
        if name.endswith(("to_q", "to_k", "to_v", "to_out.0")):
            down = torch.randn(rank, layer.in_features, generator=generator) / 8
            up = torch.randn(layer.out_features, rank, generator=generator) / scale
            tensors |= {f"transformer.{name}.lora_A.weight": down, f"transformer.{name}.lora_B.weight": up}
            layer.weight.data = layer.weight.data + scale * up @ down
    save_file(tensors, path, metadata and {"lora_adapter_metadata": json.dumps(metadata)})
    return path
