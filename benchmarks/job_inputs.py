"""The clips and scenes that `jobs` times its work on. Each is made once, and kept in the working folder."""

import importlib
import os
import subprocess
import sys
from argparse import ArgumentParser
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..demo.scenes import MOVES, Shots, moment, random_scenes
from ..demo.tracer import trace
from ..reconstruction.clips import read_clip
from ..reconstruction.export.formats import SCENE_FILE
from ..reconstruction.export.pictures import write_video
from ..reconstruction.export.scene_file import read_scene
from ..reconstruction.scene import Scene

SIZES = {"rooms": 17, "large": 81, "long": 810}  # frames
WIDTH, HEIGHT, FPS = 832, 480, 16
HOP = SIZES["large"]  # the frames in which the camera orbits 32 degrees, and the ball flies across once
PROMPT, SEED = "orbit left ball", 2  # those of the 4D demo


def parser(purpose: str) -> ArgumentParser:
    made = ArgumentParser(description=purpose)
    made.add_argument("--cache", type=Path, default=Path("~/.cache/steerx/jobs"), help="(default: %(default)s)")
    return made


def enter(cache: Path) -> None:
    """Work in the cache, which then holds the nodes' input, output and models folders."""
    cache.expanduser().mkdir(parents=True, exist_ok=True)
    os.chdir(cache.expanduser())


def load_comfyui() -> Any:
    """The core nodes of the ComfyUI at COMFYUI_PATH, on the CPU. The pack's nodes then run on it too."""
    sys.path.insert(0, os.environ["COMFYUI_PATH"])
    arguments = importlib.import_module("comfy.cli_args").args
    arguments.cpu, arguments.base_directory = True, str(Path.cwd())
    return importlib.import_module("nodes")


def steerx(*words: object) -> None:
    command = [sys.executable, "-m", f"{__package__.rpartition('.')[0]}.cli", *map(str, words)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def traced_frames(count: int) -> Iterator[Tensor]:
    """An orbit that goes on at one speed for as long as the clip lasts, while a ball flies to and fro."""
    shots = Shots(torch.tensor([MOVES.index("orbit")]), -torch.ones(1), torch.tensor([True]), torch.ones(1))
    orbit, hop = (random_scenes(shots, torch.Generator().manual_seed(0), n, (n - 1) / (HOP - 1)) for n in (count, HOP))
    phase = (torch.arange(count) % (2 * HOP - 2) - (HOP - 1)).abs()
    scenes = replace(orbit, centre=hop.centre[:, phase])
    for index in range(count):
        yield trace(moment(scenes, index), WIDTH, HEIGHT, samples=1).video[0, :, 0].permute(1, 2, 0)


@dataclass(frozen=True)
class Inputs:
    size: str

    @property
    def saved(self) -> Path:
        """Where `steerx lift` saves the clip's scene."""
        return Path("output", self.size)

    def clip(self) -> Path:
        path = Path("input", self.size, "video.mp4")
        if not path.exists() and self.size == "rooms":
            steerx("generate", PROMPT, "--seed", SEED, "--particles", 1, "--no-lift", "--out", path.parent)
        elif not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            write_video(traced_frames(SIZES[self.size]), WIDTH, HEIGHT, FPS, path.with_suffix(".part"))
            path.with_suffix(".part").rename(path)
        return path

    def lift(self) -> None:
        """Timing this makes the scene of the later jobs too."""
        steerx("lift", self.clip(), "--out", self.saved, "--fit-steps", 0, "--overwrite")

    def folder(self) -> Path:
        if not (self.saved / SCENE_FILE).exists():
            self.lift()
        return self.saved

    def images(self) -> Tensor:
        """As ComfyUI's loaders give them."""
        return read_clip(self.clip()).frames.float().div_(255)

    def scene(self) -> Scene:
        return read_scene(self.folder() / SCENE_FILE)
