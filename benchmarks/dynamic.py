"""Fit 4D by Vidu4D's protocol, whole and with each part of the method left out, all from one fitted background.

A CLIP is as in `benchmarks.fits`, whose `--fit 4d` gives the time and the memory.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from statistics import mean

import torch
from torch import Tensor

from ..cli.console import choose_device
from ..demo.tracer import TracedClip
from ..reconstruction.builtin import BuiltinReconstructor
from ..reconstruction.clips import read_clip
from ..reconstruction.errors import SteerXError
from ..reconstruction.fit.dynamic import Recipe, fit_actors
from ..reconstruction.fit.dynamic.objective import depth_normals
from ..reconstruction.fit.splats import fit_splats
from ..reconstruction.maps import resized
from ..reconstruction.render import draw, render
from ..reconstruction.scene import Scene
from ..reconstruction.skinning import at
from .fits import ORBITS, Row, billboard, depth_error, load, off_path
from .held_out import STRIDE, Split, blended, held_out_views, psnr, split

VARIANTS = {
    "whole": Recipe(),
    "no-start": Recipe(tracks=False),
    "no-normals": Recipe(normals=False),
    "no-refinement": Recipe(refinement=False),
    "no-shadow": Recipe(shadows=False),
}
TESTS = slice(STRIDE // 2, None, STRIDE)


def colour_scores(colour: Tensor, parts: Split, moving: Tensor | None) -> Row:
    """PSNR of the test frames, and of all their pixels that truly move."""
    truth = parts.tests / 255
    row = {"PSNR": psnr(colour, truth)}
    return row if moving is None else row | {"moving": psnr(colour[moving][None, None], truth[moving][None, None])}


def likeness(scene: Scene, device: torch.device) -> float:
    """PSNR of the frames that were fitted."""
    views = [render(at(scene, view).to(device), scene.cameras[view]).colour for view in range(len(scene.cameras))]
    return psnr(torch.cat(views), scene.images / 255)


def true_masks(clip: str, parts: Split) -> Tensor | None:
    """Those of the test frames, where a folder of images has one called masks beside it."""
    folder = Path(clip).with_name("masks")
    if not folder.is_dir():
        return None
    masks = read_clip(folder).frames[TESTS][: len(parts.tests), ..., 0] / 255
    return resized(masks, parts.tests.shape[1:3]) > 0.5


def normal_error(scene: Scene, clip: TracedClip) -> float:
    """The mean angle in degrees between the drawn and the true normals of the ball, in the training frames."""
    angles = []
    for view in range(len(scene.cameras)):
        camera, truth, frame = scene.cameras[view], clip.cameras[STRIDE * view], STRIDE * view
        drawn = draw(at(scene, view), camera, normals=True).normals
        assert drawn is not None
        true, inside = depth_normals(clip.depth[frame], clip.moving[frame].float(), truth)
        drawn, true = drawn[1:-1, 1:-1] @ camera.camera_to_world[0, :3, :3], true @ truth.camera_to_world[0, :3, :3]
        angles.append(torch.cosine_similarity(drawn, true, dim=2)[inside].clamp(-1, 1).acos())
    return float(torch.cat(angles).mean().rad2deg())


def shape_scores(scene: Scene, depth: Tensor, clip: TracedClip) -> Row:
    ratio = depth / clip.depth[TESTS]
    return {
        "ball normals": normal_error(scene, clip),
        "depth %": depth_error(depth, clip.depth[TESTS]),
        "ball depth %": float(100 * (ratio / ratio.median() - 1)[clip.moving[TESTS]].abs().mean()),
    }


def measure(clip: str, options: argparse.Namespace, device: torch.device) -> Iterator[tuple[str, Row]]:
    frames, room = load(clip, True, options.longest)
    parts = split(frames, BuiltinReconstructor())
    background = fit_splats(parts.training, device, options.steps)
    truth, forward = (room("orbit"), room("forward", travel=1.5)) if room else (None, None)
    moving = truth.moving[TESTS] if truth else true_masks(clip, parts)
    yield "blend", colour_scores(blended(parts), parts, moving)
    yield "background", colour_scores(held_out_views(background, parts, device)[0], parts, moving)
    if truth and forward:
        flat = {"depth %": depth_error(truth.depth[TESTS] ** 0, truth.depth[TESTS])}
        yield "billboard", flat | {"off path": off_path(billboard(background), forward, device)}
    for variant in options.variants:
        scene = fit_actors(background, device, options.steps, recipe=VARIANTS[variant])
        colour, depth = held_out_views(scene, parts, device)
        row = colour_scores(colour, parts, moving) | {"fitted frames": likeness(scene, device)}
        row |= shape_scores(scene, depth, truth) if truth else {}
        yield variant, row | ({"off path": off_path(scene, forward, device)} if forward and variant == "whole" else {})


def line(label: str, row: Row) -> str:
    return f"{label:<28}" + "".join(f"  {name} {value:.2f}" for name, value in row.items())


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", metavar="CLIP", nargs="*", default=ORBITS, help="(default: five orbits)")
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS), help="(default: all)")
    parser.add_argument("--steps", type=int, help="(default: the fit's own)")
    parser.add_argument("--longest", type=int, default=4096, help="shrink a file's frames to this side")
    parser.add_argument("--device")
    options = parser.parse_args(argv)
    rows: dict[str, list[Row]] = {}
    for clip in options.clips:
        try:
            for variant, row in measure(clip, options, choose_device(options.device)):
                rows.setdefault(variant, []).append(row)
                print(line(f"{Path(clip).name} {variant}", row), flush=True)
        except SteerXError as error:
            print(f"{clip} is refused: {error}")
    for variant, found in rows.items():
        names = [name for name in found[0] if all(name in row for row in found)]
        print(line(f"mean {variant}", {name: mean(row[name] for row in found) for name in names}))


if __name__ == "__main__":
    main()
