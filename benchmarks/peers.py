"""Wall time of the decoder and the renderer beside their peers: diffusers' VAE, and ComfyUI's Render Splat."""

import importlib
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

from ..nodes.scene import SceneToSplat
from ..reconstruction.render import render
from ..reconstruction.scene import Scene
from ..reconstruction.skinning import at
from ..steering.models.loading import ROOMS, load_model
from ..steering.models.video_model import Dtypes
from .job_inputs import Inputs, enter, load_comfyui, parser


def compare(title: str, ours: Callable[[], Any], theirs: Callable[[], Any]) -> None:
    seconds = (min(timeit.repeat(job, number=1, repeat=3)) for job in (ours, theirs))
    print("| {} | {:.2f} | {:.2f} |".format(title, *seconds), flush=True)


def compare_decoders() -> None:
    from diffusers import AutoencoderKLWan

    model = load_model(ROOMS, Dtypes())
    stock = AutoencoderKLWan.from_pretrained(ROOMS / "vae", torch_dtype=torch.float32)
    latent = torch.randn(model.format.latent_shape(), generator=torch.Generator().manual_seed(0))
    compare("Decoding a Rooms clip", partial(model.vae.decode, latent), partial(stock.decode, latent))


def compare_renderers(scene: Scene) -> None:
    """One square view, which is what core's camera describes."""
    core = importlib.import_module("comfy_extras.nodes_gaussian_splat").RenderSplat
    splat, info = SceneToSplat().run(scene)
    camera, side = scene.cameras[len(scene.cameras) // 2], max(scene.cameras.width, scene.cameras.height)
    intrinsics = camera.intrinsics.clone()
    intrinsics[:, :2, 2] = side / 2
    ours = partial(
        render, at(scene, len(scene.cameras) // 2), type(camera)(camera.world_to_camera, intrinsics, side, side)
    )
    theirs = partial(core.execute, splat, side, side, 1, 1.0, 1.0, 0.0, 0.0, "#000000", "color", info)
    likeness = -10 * F.mse_loss(ours().colour, theirs()[0][..., :3]).log10()
    compare(f"One view of {side} x {side}, alike to {likeness:.0f} dB", ours, theirs)


def main() -> None:
    enter(parser(__doc__).parse_args().cache)
    print("| Work | Here | Peer |\n|---|---|---|")
    with torch.inference_mode():
        compare_decoders()
        load_comfyui()
        for size in ("rooms", "large"):
            compare_renderers(Inputs(size).scene())


if __name__ == "__main__":
    main()
