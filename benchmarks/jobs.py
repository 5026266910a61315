"""The wall time and the peak memory of every node and command, on clips of three sizes: the table of docs/speed.md.

Each job has a process of its own. The samplers run if COMFYUI_PATH is set.
"""

import importlib
import multiprocessing
import os
import resource
import shutil
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

import torch

from ..nodes import NODE_CLASS_MAPPINGS
from ..reconstruction.export.formats import FORMATS
from .job_inputs import PROMPT, SEED, SIZES, Inputs, enter, load_comfyui, parser, steerx

Work = Callable[[], Any]

FIT_STEPS = 30
SCRAP = Path("output/scrap")  # what a job writes, which goes when it ends
SETTINGS = "PaperSettings", "RigidityReward", "CameraMotionReward", "BuiltinReconstructor"
EXPORTS = [name for name in FORMATS if not name.endswith("sequence")]
# What the nodes import when they first run, which ComfyUI pays once, and a command every time.
LIBRARIES = [
    "..reconstruction.builtin",
    "..reconstruction.fit.dynamic",
    "..reconstruction.export.folder",
    "torch._dynamo",
]


def node(name: str, **inputs: Any) -> Work:
    """A call of the node, with the defaults of the widgets that are not given. It returns the outputs."""
    kind = NODE_CLASS_MAPPINGS[f"SteerX{name}"]
    declared = kind.INPUT_TYPES()["required"]
    inputs = {key: options["default"] for key, (_, options) in declared.items() if "default" in options} | inputs
    inputs = {key: [value] for key, value in inputs.items()} if kind.INPUT_IS_LIST else inputs

    def call() -> Any:
        result = kind().execute(**inputs)
        return result["result"] if isinstance(result, dict) else result

    return call


def command(*words: object) -> Work:
    return partial(steerx, *words)


def on_scene(name: str, **widgets: Any) -> Callable[[Inputs], Work]:
    return lambda inputs: node(name, scene=inputs.scene(), **widgets)


def scoring(reward: str | None, inputs: Inputs) -> Work:
    """From the file, which is read within the time."""
    judge = {"reward": node(reward, features=node("LoadFeatures")()[0])()[0]} if reward else {}
    load = node("LoadClips", path=inputs.clip().relative_to("input").as_posix())
    return lambda: node("ScoreClips", video=load()[0][0], **judge)()


def loading_features(inputs: Inputs) -> Work:
    node("LoadFeatures")()  # downloads them, and imports transformers
    return node("LoadFeatures")


def loading_rooms(inputs: Inputs) -> Work:
    load_comfyui()
    return node("LoadVideoModel")


def sampling(custom: bool, inputs: Inputs) -> Work:
    """The 4D demo's search, and the report that it leaves."""
    core = load_comfyui()
    model, clip, vae = node("LoadVideoModel")()
    positive, negative = (core.CLIPTextEncode().encode(clip, text)[0] for text in (PROMPT, ""))
    shared = {"vae": vae, "latent_image": node("EmptyLatent", model=model)()[0]}
    if custom:
        parts = importlib.import_module("..nodes.host.ksampler", __package__)
        guider, sigmas = parts.guider(model, positive, negative, 1), parts.sigmas(20, "euler", "simple", 1, model)
        shared |= {"noise": parts.RandomNoise(SEED), "sampler": parts.sampler("euler")}
        search = node("SamplerCustom", guider=guider, sigmas=sigmas, **shared)
    else:
        search = node("KSampler", model=model, positive=positive, negative=negative, seed=SEED, cfg=1, **shared)

    def work() -> None:
        report = search()[-1]
        for name in ("Report", "PickCandidate"):
            node(name, report=report)()

    return work


def exporting(inputs: Inputs) -> Work:
    return command("export", inputs.folder(), *EXPORTS, "--overwrite")


def lifting(inputs: Inputs) -> Work:
    inputs.clip()
    return inputs.lift


@dataclass(frozen=True)
class Job:
    title: str
    prepare: Callable[[Inputs], Work]  # which is not timed
    sizes: tuple[str, ...] = tuple(SIZES)
    needs_comfyui: bool = False


ROOMS = ("rooms",)
JOBS = {
    "generate": Job(
        '`steerx generate "orbit left"`', lambda _: command("generate", "orbit left", "--out", SCRAP), ROOMS
    ),
    "check": Job("`steerx check`", lambda _: command("check"), ROOMS),
    "score": Job("`steerx score`", lambda inputs: command("score", inputs.clip())),
    "lift": Job("`steerx lift --fit-steps 0`", lifting),
    "render": Job("`steerx render`", lambda inputs: command("render", inputs.folder(), "--out", SCRAP / "flight.mp4")),
    "export": Job(f"`steerx export` of {', '.join(EXPORTS)}", exporting),
    "LoadVideoModel": Job("Load Video Model, with its imports", loading_rooms, ROOMS, True),
    "KSampler": Job("KSampler, Report and Pick Candidate", partial(sampling, False), ROOMS, True),
    "SamplerCustom": Job("The same with Sampler Custom", partial(sampling, True), ROOMS, True),
    "LoadFeatures": Job("Load Features", loading_features, ROOMS),
    "settings": Job("Nodes that hold settings", lambda _: lambda: [node(name)() for name in SETTINGS], ROOMS),
    "CheckInstall": Job("Check Install", lambda _: node("CheckInstall"), ROOMS),
    "ScoreImages": Job("Score Clips of an IMAGE", lambda inputs: node("ScoreClips", images=inputs.images())),
    "ScoreClips": Job("Load Clips and Score Clips", partial(scoring, None)),
    "GSMEt3R": Job("The same with GS-MEt3R", partial(scoring, "GSMEt3RReward")),
    "DynMEt3R": Job("The same with Dyn-MEt3R", partial(scoring, "DynMEt3RReward")),
    "Reconstruct": Job("Reconstruct", lambda inputs: node("Reconstruct", images=inputs.images())),
    "FitSplats": Job(f"Fit Splats, {FIT_STEPS} steps", on_scene("FitSplats", steps=FIT_STEPS)),
    "Fit4D": Job(f"Fit 4D, {FIT_STEPS} steps", on_scene("Fit4D", steps=FIT_STEPS)),
    "Render": Job("Render", on_scene("Render")),
    "Preview": Job("Preview", on_scene("Preview")),
    "SaveScene": Job("Save Scene", on_scene("SaveScene", filename_prefix=f"{SCRAP.name}/scene")),
    "LoadScene": Job("Load Scene", lambda inputs: node("LoadScene", path=inputs.folder().name)),
    "SceneToSplat": Job("Scene to Splat", on_scene("SceneToSplat")),
}


def usage() -> tuple[float, float]:
    """The CPU seconds so far, and the peak of memory in GB, of this process and the commands that it ran."""
    both = [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
    unit = 1 if sys.platform == "darwin" else 1024
    return sum(one.ru_utime + one.ru_stime for one in both), max(one.ru_maxrss for one in both) * unit / 1e9


@torch.inference_mode()
def measure(name: str, size: str) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds and GB."""
    work = JOBS[name].prepare(Inputs(size))
    began, spent = time.perf_counter(), usage()[0]
    work()
    return time.perf_counter() - began, usage()[0] - spent, usage()[1]


def make(size: str, scene: bool) -> None:
    Inputs(size).folder() if scene else Inputs(size).clip()


def alone(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call it in a new process, which has the libraries already."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([resolve_name(name, __package__) for name in LIBRARIES])
    try:
        with ProcessPoolExecutor(1, context) as pool:
            return pool.submit(function, *arguments).result()
    finally:
        for folder in (SCRAP, "temp"):
            shutil.rmtree(folder, ignore_errors=True)


def cell(name: str, size: str) -> str:
    try:
        wall, cpu, memory = alone(measure, name, size)
    except Exception as error:  # the other jobs are still worth having
        print(f"{name}, {size}: {error!r}", flush=True)
        return "fails"
    print(f"{name}, {size}: {wall:.2f} s, {cpu:.2f} s of CPU, {memory:.2f} GB", flush=True)
    return f"{wall:.{0 if wall >= 10 else 1}f} s, {memory:.1f} GB"


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    options.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS), metavar="JOB", help=", ".join(JOBS))
    arguments = options.parse_args()
    enter(arguments.cache)
    names = [name for name in arguments.jobs if "COMFYUI_PATH" in os.environ or not JOBS[name].needs_comfyui]
    cells: dict[tuple[str, str], str] = {}
    for size in arguments.sizes:
        alone(make, size, "lift" not in names)
        cells |= {(name, size): cell(name, size) for name in names if size in JOBS[name].sizes}

    print("", "| Job | " + " | ".join(arguments.sizes) + " |", "|---" * (1 + len(arguments.sizes)) + "|", sep="\n")
    for name in names:
        print("|", " | ".join([JOBS[name].title, *(cells.get((name, size), "") for size in arguments.sizes)]), "|")


if __name__ == "__main__":
    main()
