"""What each subcommand does. Each imports its own libraries, so that a missing one stops no other."""

import json
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor

from ..reconstruction.clips import read_clip
from ..reconstruction.errors import SteerXError
from ..reconstruction.export.folder import IMAGES, is_scene_file, write_folder
from ..reconstruction.export.pictures import write_video
from ..reconstruction.export.staging import staged
from ..reconstruction.progress import portion
from ..reconstruction.scene import Reconstructor
from ..steering.rewards.score import Reward
from . import choices
from .console import bar, choose_device, quiet_libraries

VIDEO, REPORT, CHART = "video.mp4", "report.json", "report.png"


def is_result(path: Path) -> bool:
    return is_scene_file(path) or str(path) in (VIDEO, REPORT, CHART)


def generate(arguments: Namespace) -> None:
    with staged(arguments.out, is_result, arguments.overwrite) as stage:
        reconstructor = None if arguments.no_lift else choices.reconstructor(arguments)
        frames = write_steered(arguments, choices.reward(arguments, reconstructor), stage)
    if reconstructor:  # staged apart, so that nothing which befalls it can cost the finished video
        kept = f"the video and its report are in {arguments.out}, but there is no splat"
        with about(kept), staged(arguments.out, is_scene_file) as stage:
            write_lifted(reconstructor, frames, stage)
    print(f"Saved in {arguments.out}")


def write_steered(arguments: Namespace, reward: Reward, folder: Path) -> Tensor:
    from ..steering.chart import chart
    from ..steering.judge import Judge
    from ..steering.models.loading import load_model, locate
    from ..steering.models.sampling import SchedulerHost
    from ..steering.models.video_model import Dtypes
    from ..steering.steer import Steering, steer

    quiet_libraries()
    device = choose_device(arguments.device)
    half = torch.float32 if device.type == "cpu" else torch.bfloat16
    with bar("Loading"):
        model = load_model(locate(arguments.model, Path(arguments.model).expanduser()), Dtypes(half, half))
        shape = model.format.latent_shape(arguments.width, arguments.height, arguments.frames)
        cfg = model.format.defaults.cfg if arguments.cfg is None else arguments.cfg
        steps = arguments.steps or model.format.defaults.steps
        host = SchedulerHost(model, arguments.prompt, arguments.negative, shape, steps, cfg, device)
    with bar("Steering") as progress:
        judge, steering = (
            Judge(host.decode, reward),
            Steering(arguments.strategy, arguments.particles),
        )
        winner, report = steer(host, judge, steering, arguments.seed, progress)
        frames = host.decode(host.prediction(winner))
    if frames.amax().isnan():
        raise SteerXError("the model gave NaN instead of a video")
    write_video(frames, frames.shape[2], frames.shape[1], model.format.defaults.fps, folder / VIDEO)
    asked = {"prompt": arguments.prompt, "negative": arguments.negative, "model": arguments.model, "cfg": cfg}
    (folder / REPORT).write_text(json.dumps(asked | report.as_json(), indent=1))
    chart(report).save(folder / CHART)
    print(report.summary)
    return frames


def score(arguments: Namespace) -> None:
    if arguments.reward == "rigidity" and arguments.reconstructor != "built-in":
        raise SteerXError("rigidity uses no reconstructor: add --reward gs-met3r or --reward dyn-met3r")
    reward, results, count = choices.reward(arguments), [], len(arguments.clips)
    with bar("Scoring") as progress:
        for index, clip in enumerate(arguments.clips):
            frames = read_clip(Path(clip)).frames
            with about(clip):
                result = reward(frames, portion(progress, index / count, (index + 1) / count))
            curve = None if result.curve is None else [round(value, 4) for value in result.curve.tolist()]
            results.append({"clip": clip, "score": result.value, "verdict": result.verdict, "curve": curve})
    lines = ("{score:8.3f}  {verdict:<12} {clip}".format_map(result) for result in results)
    print(json.dumps(results, indent=1) if arguments.json else "\n".join(lines))


def lift(arguments: Namespace) -> None:
    if arguments.clip.resolve() == (arguments.out / IMAGES).resolve():
        raise SteerXError(f"the frames in {arguments.clip} would be written over; choose another --out")
    with staged(arguments.out, is_scene_file, arguments.overwrite) as stage:
        frames = read_clip(arguments.clip).frames
        reconstructor = choices.reconstructor(arguments)
        with about(arguments.clip):
            write_lifted(reconstructor, frames, stage)
    print(f"Saved in {arguments.out}")


def write_lifted(reconstructor: Reconstructor, frames: Tensor, folder: Path) -> None:
    with bar("Lifting") as progress:
        scene = reconstructor(frames, portion(progress, 0, 0.9))
        write_folder(scene, folder, portion(progress, 0.9, 1))
    print(f"{len(scene.gaussians):,} Gaussians from {len(scene.cameras)} views")


@contextmanager
def about(subject: str | Path) -> Iterator[None]:
    """Lead into a message from code that saw only the frames."""
    try:
        yield
    except SteerXError as error:
        raise SteerXError(f"{subject}: {error}") from error
