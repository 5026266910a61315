"""Wall time of each job through the command and the nodes, and of the decoder and the renderer beside their peers.

With COMFYUI_PATH set to a ComfyUI that has splat nodes, the renderer's peer is its Render Splat.
"""

import argparse
import importlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F

from ..nodes.reconstruct import Reconstruct
from ..nodes.scene import Render, SceneToSplat
from ..nodes.score import ScoreClips
from ..reconstruction.clips import read_clip
from ..reconstruction.export.pictures import write_video
from ..reconstruction.render import render
from ..reconstruction.scene import Scene
from ..steering.models.loading import ROOMS, load_model
from ..steering.models.video_model import Dtypes


def timed(title: str, job: Callable[[], Any], repeats: int = 1) -> Any:
    """Print the job's least time, and return its result."""
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        result = job()
        times.append(time.perf_counter() - began)
    print(f"| {title} | {min(times):.2f} |", flush=True)
    return result


def steerx(*words: object) -> None:
    command = [sys.executable, "-m", f"{__package__.rpartition('.')[0]}.cli", *map(str, words)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def time_clip(name: str, path: Path, folder: Path) -> Scene:
    timed(f"{name}: steerx score", partial(steerx, "score", path))
    timed(f"{name}: steerx lift, unfitted", partial(steerx, "lift", path, "--out", folder, "--fit-steps", 0))
    timed(f"{name}: steerx render", partial(steerx, "render", folder, "--out", folder / "flight.mp4"))
    frames = read_clip(path).frames / 255
    timed(f"{name}: Score Clips", partial(ScoreClips().run, frames))
    (scene,) = timed(f"{name}: Reconstruct", partial(Reconstruct().run, frames))["result"]
    timed(f"{name}: Render, {len(scene.gaussians):,} splats", partial(Render().run, scene, 0))
    return scene


def time_decoders() -> None:
    from diffusers import AutoencoderKLWan

    model, stock = (
        load_model(ROOMS, Dtypes()),
        AutoencoderKLWan.from_pretrained(ROOMS / "vae", torch_dtype=torch.float32),
    )
    latent = torch.randn(model.format.latent_shape(), generator=torch.Generator().manual_seed(0))
    timed("Decode a Rooms clip", partial(model.vae.decode, latent), 3)
    timed("Decode a Rooms clip, diffusers", partial(stock.decode, latent), 3)


def time_renderers(name: str, scene: Scene, comfyui: Path) -> None:
    """One square view, which is what core's camera describes."""
    sys.path.insert(0, str(comfyui))
    importlib.import_module("comfy.cli_args").args.cpu = True
    core = importlib.import_module("comfy_extras.nodes_gaussian_splat").RenderSplat
    splat, info = SceneToSplat().run(scene)
    camera, side = scene.cameras[len(scene.cameras) // 2], max(scene.cameras.width, scene.cameras.height)
    intrinsics = camera.intrinsics.clone()
    intrinsics[:, :2, 2] = side / 2
    square = type(camera)(camera.world_to_camera, intrinsics, side, side)
    ours = timed(f"{name}: one view", partial(render, scene.gaussians, square), 3).colour
    options = 1, 1.0, 1.0, 0.0, 0.0, "#000000", "color", info
    theirs = timed(f"{name}: one view, Render Splat", partial(core.execute, splat, side, side, *options), 3)[0]
    print(f"| {name}: the two agree to, dB | {-10 * F.mse_loss(ours, theirs[..., :3]).log10():.1f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "clip", type=Path, help="a real clip that can be lifted; it is enlarged and cropped to 81 frames of 832 x 480"
    )
    source = read_clip(parser.parse_args().clip).frames
    with tempfile.TemporaryDirectory() as name, torch.inference_mode():
        folder = Path(name)
        chosen = source[torch.linspace(0, len(source) - 1, 81).round().long()].permute(0, 3, 1, 2)
        large = F.interpolate(chosen, (round(832 * source.shape[1] / source.shape[2]), 832), mode="bicubic")
        write_video(large[:, :, :480].permute(0, 2, 3, 1), 832, min(480, large.shape[2]), 16, folder / "large.mp4")

        print("| Job | Seconds |\n|---|---|")
        timed("steerx generate", partial(steerx, "generate", "orbit left", "--out", folder / "demo"))
        clips = {"Rooms": folder / "demo/video.mp4", "Large": folder / "large.mp4"}
        scenes = {title: time_clip(title, path, folder / title) for title, path in clips.items()}
        time_decoders()
        if comfyui := os.environ.get("COMFYUI_PATH"):
            for title, scene in scenes.items():
                time_renderers(title, scene, Path(comfyui))


if __name__ == "__main__":
    main()
