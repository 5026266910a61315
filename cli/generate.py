"""`steerx generate`: a prompt to a steered video, its report and its scene."""

import json
from argparse import Namespace
from dataclasses import asdict, fields, replace
from functools import partial
from pathlib import Path

from torch import Tensor

from ..reconstruction.errors import SteerXError
from ..reconstruction.export.folder import is_scene_file
from ..reconstruction.export.pictures import write_video
from ..reconstruction.export.staging import staged
from ..steering.judge import Judge
from ..steering.models.request import Request, make_host
from ..steering.rewards.score import Reward
from ..steering.steer import Steering, steer
from . import choices, lift
from .console import about, bar, choose_device, quiet_libraries

VIDEO, REPORT, CHART = "video.mp4", "report.json", "report.png"


def generate(arguments: Namespace) -> None:
    is_lifted = partial(is_scene_file, formats=arguments.export)

    def is_result(path: Path) -> bool:
        return is_lifted(path) or str(path) in (VIDEO, REPORT, CHART)

    with staged(arguments.out, is_result, arguments.overwrite) as stage:
        reconstructor = None if arguments.no_lift else choices.reconstructor(arguments)
        frames = write_steered(arguments, choices.reward(arguments, reconstructor), stage)
    if reconstructor:  # staged apart, so that nothing which befalls it can cost the finished video
        kept = f"the video and its report are in {arguments.out}, but there is no splat"
        with about(kept), staged(arguments.out, is_lifted) as stage:
            lift.write_lifted(reconstructor, frames, stage, arguments)
    print(f"Saved in {arguments.out}")


def write_steered(arguments: Namespace, reward: Reward, folder: Path) -> Tensor:
    from ..steering.chart import chart

    quiet_libraries()
    request = Request(**{field.name: getattr(arguments, field.name) for field in fields(Request)})
    with bar("Loading"):
        host = make_host(request, choose_device(arguments.device))
    with bar("Steering") as progress:
        steering = Steering(arguments.strategy, arguments.particles)
        winner, report = steer(host, Judge(host.preview, reward), steering, arguments.seed, progress)
        frames = host.decode(host.prediction(winner))
    if frames.amax().isnan():
        raise SteerXError("the model gave NaN instead of a video")
    write_video(frames, frames.shape[2], frames.shape[1], host.model.format.defaults.fps, folder / VIDEO)
    asked = asdict(replace(request, steps=len(host.noise_levels), cfg=host.cfg))
    asked |= dict(zip(("frames", "height", "width"), frames.shape, strict=False))
    (folder / REPORT).write_text(json.dumps(asked | report.as_json(), indent=1, default=str))
    chart(report).save(folder / CHART)
    print(report.summary)
    return frames
