"""The fits, by Vidu4D's protocol: PSNR on frames that were held out, with seconds and peak GPU memory.

A CLIP is orbit:SEED, a ray-traced room with its true depth and a view from off the path; 480p, the same at 49 frames of
832 x 480; or a video or a folder of images, with :N for its first N frames.
"""

import argparse
import json
import re
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import mean
from typing import Any

import torch
from torch import Tensor

from ..cli.console import choose_device
from ..demo.tracer import TracedClip, traced_clip
from ..reconstruction.builtin import BuiltinReconstructor
from ..reconstruction.clips import read_clip
from ..reconstruction.errors import SteerXError
from ..reconstruction.fit.dynamic import fit_dynamic
from ..reconstruction.fit.splats import fit_splats
from ..reconstruction.frames import as_bytes
from ..reconstruction.render import render
from ..reconstruction.scene import Scene
from ..reconstruction.skinning import at
from ..reconstruction.splatting import splat_surface
from ..reconstruction.tracking import small_frames
from .held_out import STRIDE, aligned, blended, held_out_views, psnr, split

Fit = Callable[[Scene, torch.device, int | None], Scene]
Room = Callable[..., TracedClip]
Row = dict[str, Any]

FITS: dict[str, Fit] = {"3d": fit_splats, "4d": fit_dynamic}
ORBITS = [f"orbit:{seed}" for seed in range(101, 106)]  # nothing was tuned on these


def load(clip: str, ball: bool, longest: int) -> tuple[Tensor, Room | None]:
    """The frames, and if they are ray traced, a way to trace other moves through the same room."""
    name, number = match.groups() if (match := re.fullmatch(r"(.+):(\d+)", clip)) else (clip, None)
    if name not in ("orbit", "480p"):
        return torch.from_numpy(small_frames(read_clip(Path(name)).frames[: number and int(number)], longest)), None
    room: Room = partial(traced_clip, seed=int(number or 101), ball=ball)
    room = partial(room, frames=49, width=832, height=480) if name == "480p" else room
    return as_bytes(room("orbit").frames), room


def timed(fit: Fit, scene: Scene, device: torch.device, steps: int | None) -> tuple[Scene, Row]:
    """A fit ends by copying its result to the CPU, so the clock needs no synchronising."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    wall, cpu = time.perf_counter(), time.process_time()
    scene = fit(scene, device, steps)
    row = {"splats": len(at(scene, 0)), "seconds": time.perf_counter() - wall, "CPU seconds": time.process_time() - cpu}
    return scene, row | ({"GPU GiB": torch.cuda.max_memory_reserved(device) / 2**30} if device.type == "cuda" else {})


def depth_error(depth: Tensor, truth: Tensor) -> float:
    """The mean error in percent over all pixels, once the one unknown scale is taken out."""
    ratio = depth / truth
    return float(100 * (ratio / ratio.median() - 1).abs().mean())


def billboard(scene: Scene) -> Scene:
    """The control that has no shape: the middle frame on a plane."""
    view = len(scene.images) // 2
    flat = scene.depth[view].median().expand(scene.images.shape[1:3])
    gaussians = splat_surface(scene.images[view], scene.cameras[view], flat, torch.ones_like(flat, dtype=torch.bool))
    return replace(scene, gaussians=gaussians, actors=None)


def off_path(scene: Scene, truth: TracedClip, device: torch.device) -> float:
    """PSNR of the last test moment from the camera of `truth`, a move that passes through the scene's middle view."""
    middle, frame = len(scene.images) // 2, len(truth.frames) - 1 - STRIDE // 2
    distance = scene.depth[middle].median()
    offset = truth.cameras[frame].world_to_camera @ truth.cameras[STRIDE * middle].camera_to_world
    offset[:, :3, 3] *= distance / truth.depth[STRIDE * middle].median()
    camera = replace(scene.cameras[middle], world_to_camera=offset @ scene.cameras[middle].world_to_camera)
    gaussians = at(scene, frame / STRIDE).to(device)
    camera = aligned(gaussians, camera, truth.frames[frame], float(distance))
    return psnr(render(gaussians, camera).colour, truth.frames[frame, None])


def measure(clip: str, options: argparse.Namespace, device: torch.device) -> Row:
    frames, room = load(clip, options.fit != "3d", options.longest)
    row = {"size": f"{len(frames)} x {frames.shape[2]} x {frames.shape[1]}"}
    if options.whole:
        return row | timed(FITS[options.fit], BuiltinReconstructor()(frames), device, options.steps)[1]
    parts = split(frames, BuiltinReconstructor(), options.blind)
    scene, costs = timed(FITS[options.fit], parts.training, device, options.steps)
    colour, depth = held_out_views(scene, parts, device)
    scores = {"blend": psnr(blended(parts), parts.tests / 255), "fitted": psnr(colour, parts.tests / 255)}
    if not options.blind:
        scores["unfitted"] = psnr(held_out_views(parts.training, parts, device)[0], parts.tests / 255)
    if room and not options.blind:
        truth, forward = room("orbit").depth[STRIDE // 2 :: STRIDE], room("forward", travel=1.5)
        scores["depth %"], scores["flat depth %"] = depth_error(depth, truth), depth_error(depth**0, truth)
        scores["off path"], scores["flat off path"] = (off_path(s, forward, device) for s in (scene, billboard(scene)))
    return row | scores | costs


def table(rows: dict[str, Row]) -> str:
    orbits = [row for clip, row in rows.items() if clip.startswith("orbit:") and "refused" not in row]
    if len(orbits) > 1:
        means = {key: mean(row[key] for row in orbits) for key in orbits[0] if key != "size"}
        rows = rows | {f"mean of {len(orbits)} orbits": means}
    columns = list(dict.fromkeys(key for row in rows.values() for key in row))
    lines = [["clip", *columns], ["---"] * (1 + len(columns))]
    for clip, row in rows.items():
        cells = (row.get(key, "") for key in columns)
        lines.append([clip, *(f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in cells)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", metavar="CLIP", nargs="*", default=ORBITS, help="(default: five orbits)")
    parser.add_argument("--fit", choices=FITS, default="3d", help="for 4d, a ball flies through the traced rooms")
    parser.add_argument("--steps", type=int, help="(default: the fit's own)")
    parser.add_argument("--longest", type=int, default=4096, help="shrink a file's frames to this side")
    parser.add_argument("--blind", action="store_true", help="reconstruct from the training frames alone")
    parser.add_argument("--whole", action="store_true", help="fit all the frames, for the time and the memory only")
    parser.add_argument("--device")
    parser.add_argument("--out", type=Path, help="a file of JSON lines; what it already holds is not run again")
    options = parser.parse_args(argv)
    device = choose_device(options.device)
    settings = {key: value for key, value in vars(options).items() if key not in ("clips", "out")}
    settings["device"] = str(device)
    lines = options.out.read_text().splitlines() if options.out and options.out.exists() else []
    rows = {entry["clip"]: entry["row"] for entry in map(json.loads, lines) if entry["settings"] == settings}
    for clip in options.clips:
        if clip in rows:
            continue
        try:
            rows[clip] = measure(clip, options, device)
        except SteerXError as error:
            rows[clip] = {"refused": str(error)}
        if options.out:
            with options.out.open("a") as file:
                print(json.dumps({"clip": clip, "settings": settings, "row": rows[clip]}), file=file)
    print(table({clip: rows[clip] for clip in options.clips}))


if __name__ == "__main__":
    main()
