"""`steerx generate`: a prompt to a steered video, its report and its scene."""

import json
from argparse import Namespace
from contextlib import suppress
from dataclasses import asdict, fields, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch import Tensor

from ..reconstruction.errors import SteerXError, explained
from ..reconstruction.export.folder import is_scene_file
from ..reconstruction.export.pictures import write_video
from ..reconstruction.export.staging import staged
from ..reconstruction.limits import check_made_size
from ..steering.chart import chart
from ..steering.judge import Judge
from ..steering.models.request import Request, make_host
from ..steering.report import Report
from ..steering.rewards.score import Reward
from ..steering.steer import Steering, steer
from . import choices, lift
from .console import bar, choose_device, quiet_libraries

if TYPE_CHECKING:
    from ..steering.assessment.movement import Movement

VIDEO, REPORT, CHART = "video.mp4", "report.json", "report.png"


def generate(arguments: Namespace) -> None:
    is_lifted = partial(is_scene_file, formats=arguments.export)

    def is_result(path: Path) -> bool:
        return is_lifted(path) or is_report(path) or str(path) == VIDEO

    if arguments.width and arguments.height:  # before a model is loaded, which then checks its own sizes
        check_made_size(arguments.width, arguments.height, arguments.frames)
    # Each result is staged apart, so that nothing which befalls a later one can cost the finished video.
    with staged(arguments.out, is_result, arguments.overwrite) as stage:
        reconstructor = None if arguments.no_lift else choices.reconstructor(arguments)
        frames, report, asked = write_steered(arguments, choices.reward(arguments, reconstructor), stage)
    with (
        explained(f"the video is in {arguments.out}, but there is no report"),
        staged(arguments.out, is_report) as stage,
    ):
        movement = movement_in(frames)
        facts = asked | report.as_json() | {"movement": movement and movement.as_json()}
        (stage / REPORT).write_text(json.dumps(facts, indent=1, default=str))
        chart(report).save(stage / CHART)
    print(report.summary)
    if movement:
        print(f"The camera {movement}.")
    if reconstructor:
        kept = f"the video and its report are in {arguments.out}, but there is no splat"
        with explained(kept), staged(arguments.out, is_lifted) as stage:
            lift.write_lifted(reconstructor, frames, stage, arguments)
    print(f"Saved in {arguments.out}")


def movement_in(frames: Tensor) -> "Movement | None":
    """None where the camera cannot be followed, which is no reason to go without the report."""
    with suppress(SteerXError), explained():
        from ..steering.assessment import camera_movement  # with pycolmap, which --no-lift can do without

        return camera_movement(frames)
    return None


def is_report(path: Path) -> bool:
    return str(path) in (REPORT, CHART)


def write_steered(arguments: Namespace, reward: Reward, folder: Path) -> tuple[Tensor, Report, dict[str, Any]]:
    """The video's frames, its report, and the request with the model's own settings filled in."""
    quiet_libraries()
    request = Request(**{field.name: getattr(arguments, field.name) for field in fields(Request)})
    with bar("Loading"):
        host = make_host(request, choose_device(arguments.device))
    with bar("Steering") as progress:
        steering = Steering(arguments.strategy, arguments.particles)
        winner, report = steer(host, Judge(host.preview, reward), steering, arguments.seed, progress)
        frames = host.decode(host.prediction(winner))
    if frames.amax().isnan():
        raise SteerXError("the VAE gave NaN instead of a video")
    write_video(frames, frames.shape[2], frames.shape[1], host.model.format.defaults.fps, folder / VIDEO)
    asked = asdict(replace(request, steps=len(host.noise_levels), cfg=host.cfg))
    return frames, report, asked | dict(zip(("frames", "height", "width"), frames.shape, strict=False))
