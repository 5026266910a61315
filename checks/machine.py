"""Checks of what every job stands on: the device's arithmetic, the video codec and the renderer."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import Tensor
from torch.nn.functional import conv2d, layer_norm, scaled_dot_product_attention

from ..demo.tracer import TracedClip
from ..reconstruction.cameras import Cameras
from ..reconstruction.fit.loop import learning, owned
from ..reconstruction.frames import as_bytes
from ..reconstruction.progress import Progress, each
from ..reconstruction.render import accelerated, draw, render
from ..reconstruction.scene import Gaussians
from ..reconstruction.splatting import splat_surface
from .findings import Finding, Measured, Unmeasured
from .measures import psnr, relative_error

CPU = torch.device("cpu")
NEAR_VIEW = 2  # a frame that sees the first one's surfaces from a few degrees away
SHRUNK = 0.3  # splats this small hardly paint over their neighbours, so a picture that is a pixel off shows
SPARSE, SWOLLEN = 41, 5  # every so many splats, so many times as large: they overlap, and none lie at one depth


def arithmetic(device: torch.device, dtype: torch.dtype, progress: Progress) -> Iterator[Finding]:
    """A small transformer's operations, in the precision that the networks run in, against float64 on the CPU."""

    def tokens(images: Tensor, kernels: Tensor) -> Tensor:
        patches = layer_norm(conv2d(images, kernels, stride=8).flatten(2).mT, [64])[:, None]
        return scaled_dot_product_attention(patches, patches.roll(1, 3), patches @ kernels.flatten(1)[:, :64])

    dice = torch.Generator().manual_seed(0)
    given = torch.randn(2, 3, 96, 96, generator=dice), torch.randn(64, 3, 8, 8, generator=dice)
    error = relative_error(tokens(*(x.to(device, dtype) for x in given)), tokens(*(x.double() for x in given)))
    name = f"error of attention in {str(dtype).removeprefix('torch.')}"
    yield Measured(name, error, most=0.02, confirmed=device.type in ("cpu", "cuda"))


def video(clip: TracedClip, progress: Progress) -> Iterator[Finding]:
    from ..reconstruction.clips import read_clip
    from ..reconstruction.export.pictures import write_video

    with TemporaryDirectory() as folder:
        write_video(clip.frames, clip.cameras.width, clip.cameras.height, 16, Path(folder, "clip.mp4"))
        frames = read_clip(Path(folder, "clip.mp4")).frames
    yield Measured("PSNR of an MP4 that is written and read, dB", psnr(frames, clip.frames), least=33)


def renderer(clip: TracedClip, device: torch.device, progress: Progress) -> Iterator[Finding]:
    """The first frame's true surface, drawn from another camera, against what the ray tracer sees from there."""
    splats = true_splats(clip)
    drawn = render(replace(splats, scales=SHRUNK * splats.scales).to(device), clip.cameras[NEAR_VIEW], progress)
    shown = drawn.alpha[0] > 0.5
    colours = drawn.colour[0][shown] / drawn.alpha[0][shown][:, None]
    yield Measured("share of a new view that is drawn", float(shown.float().mean()), least=0.8)
    yield Measured("PSNR there, dB", psnr(colours, clip.frames[NEAR_VIEW][shown]), least=30)
    misses = (drawn.depth[0] / clip.depth[NEAR_VIEW] - 1).abs()
    yield Measured("median depth error", float(misses.median()), most=0.02)


def gpu_renderer(clip: TracedClip, device: torch.device, progress: Progress) -> Iterator[Finding]:
    """Whichever of gsplat and torch draws on the device, against torch on the CPU. Fits follow the gradients."""
    if device == CPU:
        yield Unmeasured("the device is the CPU, where gsplat is not used")
        return
    backend = "gsplat" if accelerated.available(device) else "torch"
    if backend == "torch":
        yield Unmeasured("gsplat has no working build for this device, so torch draws")
    splats = Gaussians(*(part[::SPARSE] for part in vars(true_splats(clip)).values()))
    splats = replace(splats, scales=SWOLLEN * splats.scales, opacities=splats.opacities / 2)
    for kind in each(("splats", "surfels"), progress):
        found, true = (_drawn(splats, clip.cameras[NEAR_VIEW], where, kind == "surfels") for where in (device, CPU))
        worst = torch.tensor(list(map(relative_error, found, true))).max()
        name = f"error of {backend}'s {kind} and their gradients"
        yield Measured(name, float(worst), most=0.01, confirmed=backend == "gsplat")


def true_splats(clip: TracedClip) -> Gaussians:
    everywhere = torch.ones_like(clip.depth[0], dtype=torch.bool)
    return splat_surface(as_bytes(clip.frames[0]), clip.cameras[0], clip.depth[0], everywhere)


def _drawn(splats: Gaussians, camera: Cameras, device: torch.device, surfels: bool) -> list[Tensor]:
    """A picture, and the gradient of its energy by each part of the splats."""
    with learning():
        parts = [owned(part, device).requires_grad_() for part in vars(splats).values()]
        view = Cameras(owned(camera.world_to_camera, CPU), owned(camera.intrinsics, CPU), camera.width, camera.height)
        picture = draw(Gaussians(*parts), view, surfels=surfels).channels
        picture.square().sum().backward()
    return [picture.detach(), *(part.grad for part in parts if part.grad is not None)]
