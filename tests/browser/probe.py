"""A custom node pack for the test server alone. It validates a prompt without running it, and has a tiny LTX-2."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import execution
import torch
from aiohttp import web
from server import PromptServer


class TinyLtx2:
    """ComfyUI's own denoiser, video VAE and upscaler with random weights, and stand-ins for text and sound."""

    RETURN_TYPES = ("MODEL", "CLIP", "VAE", "VAE", "LATENT_UPSCALE_MODEL")
    FUNCTION = "make"

    @classmethod
    def INPUT_TYPES(cls):
        return {"required": {}}

    def make(self):
        import comfy.ops
        import comfy.sd
        import folder_paths
        from comfy.ldm.lightricks.latent_upsampler import LatentUpsampler
        from comfy_extras.nodes_hunyuan import LatentUpscaleModelLoader

        tiny = SimpleNamespace(**runpy.run_path(str(Path(__file__).parent / "ComfyUI-SteerX/tests/comfyui/tiny.py")))
        models = Path(folder_paths.models_dir)
        tiny.write_denoiser("ltx2", models / "ltx2.safetensors")
        tiny.write_vae("ltx", models / "vae.safetensors")
        weights, metadata = comfy.utils.load_torch_file(str(models / "vae.safetensors"), return_metadata=True)
        config = {"in_channels": 128, "mid_channels": 32, "num_blocks_per_stage": 1, "dims": 3}
        upscaler = LatentUpsampler.from_config(config, comfy.ops.disable_weight_init)
        tiny.save(upscaler, models / "latent_upscale_models/tiny.safetensors", config=config)
        clip = SimpleNamespace(tokenize=len, encode_from_tokens_scheduled=lambda _: [[torch.ones(1, 4, 64), {}]])
        sound = SimpleNamespace(latent_frequency_bins=16, num_of_latents_from_frames=min, output_sample_rate=16_000)
        audio_vae = SimpleNamespace(
            latent_channels=8, first_stage_model=sound, decode=lambda latent: latent.reshape(1, -1, 2).tanh()
        )
        return (
            comfy.sd.load_diffusion_model(str(models / "ltx2.safetensors")),
            clip,
            comfy.sd.VAE(weights, metadata=metadata),
            audio_vae,
            LatentUpscaleModelLoader.execute("tiny.safetensors")[0],
        )


NODE_CLASS_MAPPINGS = {"TinyLtx2": TinyLtx2}


@PromptServer.instance.routes.post("/validate")
async def validate(request):
    _, error, _, node_errors = await execution.validate_prompt("probe", await request.json(), None)
    return web.json_response({"error": error, "node_errors": node_errors})
