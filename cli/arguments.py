"""The command's arguments."""

import argparse
import re
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from ..reconstruction.export.formats import FORMATS
from ..reconstruction.flight import PATHS, Flight
from ..reconstruction.shelf import FEATURES
from ..steering.models.video_model import LONGEST_SIDE, MOST_FRAMES
from ..steering.search.strategies import STRATEGIES
from ..steering.steer import MOST_PARTICLES, Steering

DEFAULT = "(default: %(default)s)"
REWARDS = ("rigidity", "gs-met3r", "dyn-met3r")


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see --help)\n")


def within(kind: type, least: float, most: float) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not least <= (value := kind(text)) <= most:
            raise argparse.ArgumentTypeError(f"must be from {least} to {most}, not {text}")
        return value

    return number


def frame_range(text: str) -> slice | str:
    if text == "best":
        return text
    ends = re.fullmatch(r"(\d{1,9})-(\d{0,9})", text)
    if not ends or (ends[2] and int(ends[2]) < int(ends[1])):
        raise argparse.ArgumentTypeError(f"must be best, or a first and a last frame such as 0-28, not {text}")
    return slice(int(ends[1]), int(ends[2]) + 1 if ends[2] else None)


def parser() -> Parser:
    root = Parser(prog="steerx", description="Steer a video model by geometry, and lift clips to Gaussian splats.")
    commands = root.add_subparsers(dest="command", required=True)
    generate, score, lift, render, export, check = (
        commands.add_parser(name, help=purpose, description=purpose)
        for name, purpose in [
            ("generate", "make a steered video, its report and its splat from a prompt"),
            ("score", "judge how rigid the scenes of clips are; higher is better"),
            ("lift", "turn a clip into cameras, depth and a splat"),
            ("render", "draw a saved scene along its camera path, on an orbit, or from one place"),
            ("export", "add files for other tools to a saved scene's folder"),
            ("check", "check this install, and any weights that you name, against a ray-traced room"),
        ]
    )
    own, clip = "(default: the model's own)", "a video file or a folder of images"

    generate.add_argument("prompt", metavar="PROMPT")
    generate.add_argument("--model", default="rooms", help="rooms (the default), a diffusers folder, or a hub id")
    generate.add_argument("--negative", default="", metavar="PROMPT", help="what to steer away from when cfg is not 1")
    generate.add_argument("--seed", type=within(int, 0, 2**64 - 1), default=0, metavar="N", help="(default: 0)")
    generate.add_argument("--steps", type=within(int, 1, 1000), metavar="N", help=own)
    generate.add_argument("--cfg", type=within(float, 0, 100), metavar="X", help=f"guidance scale {own}")
    generate.add_argument("--strategy", choices=STRATEGIES, default=Steering.strategy, help=DEFAULT)
    generate.add_argument(
        "--particles",
        type=within(int, 1, MOST_PARTICLES),
        default=Steering.particles,
        metavar="K",
        help="the search costs at most K plain runs of model calls; 1 is a plain run (default: %(default)s)",
    )
    for name, most in (("width", LONGEST_SIDE), ("height", LONGEST_SIDE), ("frames", MOST_FRAMES)):
        generate.add_argument(f"--{name}", type=within(int, 0, most), default=0, metavar="N", help=own)
    generate.add_argument("--image", type=Path, metavar="FILE", help="the first frame, for an image-to-video model")
    generate.add_argument("--lora", type=Path, metavar="FILE", help="a LoRA in a .safetensors file")
    generate.add_argument(
        "--lora-strength",
        type=within(float, -100, 100),
        default=1.0,
        metavar="X",
        help="DimensionX's LoRAs need 1/256, which is 0.00390625 (default: 1)",
    )
    generate.add_argument("--dynamic-cfg", action="store_true", help="CogVideoX's varying guidance, as in the paper")
    generate.add_argument("--dpm", action="store_true", help="CogVideoX's stochastic DPM solver, as in the paper")
    generate.add_argument(
        "--preview-vae", type=Path, metavar="FILE", help="a TAEHV file that decodes the candidates; never the result"
    )
    generate.add_argument("--no-lift", action="store_true", help="make only the video and the report")

    score.add_argument("clips", metavar="CLIP", nargs="+", help=f"{clip}; or a folder of such clips")
    score.add_argument("--json", action="store_true", help="print a list in the order given, in place of the ranking")
    ignored = "what to ignore, in white: an image, or a clip with a frame for each"
    score.add_argument("--mask", type=Path, metavar="FILE", help=ignored)
    score.add_argument("--out", type=Path, metavar="DIR", help="write the ranking, and each curve and error map, here")
    score.add_argument("--overwrite", action="store_true", help="replace earlier results")
    lift.add_argument("clip", metavar="CLIP", type=Path, help=clip)
    ends = "the frames to lift, counted from 0: such as 0-28, 29-, or best, as score finds it (default: all)"
    lift.add_argument("--range", type=frame_range, default="0-", metavar="FIRST-LAST", help=ends)
    moving = "white where something moves: one image for all frames, or a video or a folder with one for each"
    lift.add_argument("--mask", type=Path, metavar="MASK", help=moving)
    lift.add_argument("--dynamic", action="store_true", help="also fit what moves, for a scene with time")
    generate.set_defaults(dynamic=False)
    for command, steps, usual in ((generate, 0, "0"), (lift, None, "a number that suits the device and the clip")):
        purpose = f"steps that fit the splats to the frames; 0 skips the fit (default: {usual})"
        command.add_argument("--fit-steps", type=within(int, 0, 100_000), default=steps, metavar="N", help=purpose)

    for command in (render, export):
        command.add_argument("scene", metavar="DIR", type=Path, help="a folder that generate or lift wrote")
    render.add_argument("--out", required=True, type=Path, metavar="FOLDER_OR_MP4")
    render.add_argument(
        "--frames", type=within(int, 1, 10_000), default=0, metavar="N", help="(default: as many as were recorded)"
    )
    render.add_argument("--fps", type=within(float, 1, 240), default=16, metavar="X", help="of an MP4 (default: 16)")
    render.add_argument("--path", choices=PATHS, default=Flight.path, help=f"of the camera {DEFAULT}")
    sweep = f"an orbit's whole sweep; positive goes to the right {DEFAULT}"
    render.add_argument("--degrees", type=within(float, -360, 360), default=Flight.degrees, metavar="X", help=sweep)
    render.add_argument("--freeze", action="store_true", help="stop a 4D scene's time at the moment")
    moment = (
        f"the view of an orbit or a fixed camera, and frozen time, from the first frame (0) to the last (1) {DEFAULT}"
    )
    render.add_argument("--moment", type=within(float, 0, 1), default=Flight.moment, metavar="X", help=moment)
    render.add_argument("--layer", choices=["colour", "depth", "unseen"], default="colour", help=DEFAULT)

    formats = " ".join(f"{name} writes {kind.purpose}" for name, kind in FORMATS.items())
    export.add_argument("formats", metavar="FORMAT", nargs="+", choices=FORMATS, help=formats)
    export.add_argument("--overwrite", action="store_true", help="replace earlier files of these formats")
    for command in (generate, lift):
        command.add_argument("--export", metavar="FORMAT", nargs="+", choices=FORMATS, default=[], help=formats)

    for command in (generate, lift):
        command.add_argument("--out", required=True, type=Path, metavar="DIR")
    for command in (generate, lift, render):
        command.add_argument("--overwrite", action="store_true", help="replace earlier results")
    for command in (generate, score):
        add_reward_options(command)
    check.add_argument("--reward", choices=REWARDS, default=REWARDS[0], help="check it too, with its features")
    check.add_argument("--features", choices=FEATURES, help="check them too (default: those of a MEt3R reward)")
    for command in (lift, check):
        add_reconstructor_options(command)
    for command in (lift, render, check):
        add_device_option(command)
    return root


def add_reward_options(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--camera", choices=["moving", "still"], default="moving", help="the camera that you want (default: moving)"
    )
    command.add_argument("--reward", choices=REWARDS, default=REWARDS[0], help=DEFAULT)
    command.add_argument("--features", choices=FEATURES, default="dinov2-small", help=f"for a MEt3R reward {DEFAULT}")
    add_reconstructor_options(command)
    add_device_option(command)


def add_reconstructor_options(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--reconstructor",
        choices=["built-in", "mv-dust3r", "monst3r"],
        default="built-in",
        help=f"for lifting and for a MEt3R reward; the last two are for non-commercial use only {DEFAULT}",
    )
    command.add_argument(
        "--weights",
        type=Path,
        default=Path("~/.cache/steerx"),
        metavar="DIR",
        help=f"where weights lie or are downloaded to {DEFAULT}",
    )


def add_device_option(command: argparse.ArgumentParser) -> None:
    command.add_argument("--device", help="a torch device, such as cpu or cuda:1 (default: a GPU if there is one)")
