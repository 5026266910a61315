"""What each search and reward gains over a plain run of the same prompt and seed, by the separate judge.

Each run adds a line to a JSON Lines file, and runs that it already holds are not repeated.
"""

import argparse
import json
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, get_args

import torch
import torch.nn.functional as F
from diffusers import DPMSolverMultistepScheduler, FlowMatchEulerDiscreteScheduler, UniPCMultistepScheduler
from torch import Tensor

from ..cli import choices
from ..cli.arguments import add_reward_options
from ..steering.judge import Judge
from ..steering.models.request import Request, make_host
from ..steering.models.sampling import SchedulerHost
from ..steering.models.video_model import VideoModel
from ..steering.rewards.camera_motion import CameraMotion, Move
from ..steering.rewards.score import Reward
from ..steering.steer import Steering, steer
from .judge import rule
from .quick_rooms import quicken
from .steering_results import Result, Run, plot, recorded, table

FIRST_SEED = 2000  # the constants of the rewards and of `auto` were chosen on lower seeds, and on other prompts
PROMPTS = ("orbit right", "slide left", "orbit right ball")
ROWS = ("best-of-n:2", "best-of-n:4", "steerx:4", "steerx:8", "auto:2", "auto:4")


@dataclass(frozen=True)
class Setting:
    """None is the model's own."""

    steps: int | None = None
    scheduler: Any = None  # from the model's shift


def solver(kind: Any, **options: Any) -> Any:
    return lambda shift: kind(prediction_type="flow_prediction", use_flow_sigmas=True, flow_shift=shift, **options)


SETTINGS = {
    "own": Setting(),
    "4-steps": Setting(4),
    "8-steps-shift-8": Setting(8, lambda _: FlowMatchEulerDiscreteScheduler(shift=8)),
    "50-steps-unipc": Setting(50, solver(UniPCMultistepScheduler)),
    "20-steps-ancestral": Setting(
        20, solver(DPMSolverMultistepScheduler, algorithm_type="sde-dpmsolver++", solver_order=1)
    ),
}


def host_for(run: Run, request: Request, model: VideoModel, device: torch.device) -> SchedulerHost:
    setting = SETTINGS[run.setting]
    if setting.scheduler:
        model = replace(model, scheduler=setting.scheduler(model.shift))
    return make_host(replace(request, prompt=run.prompt, steps=setting.steps), device, model)


def measure(host: SchedulerHost, reward: Reward, run: Run) -> Result:
    winner, report = steer(host, Judge(host.preview, reward), Steering(run.strategy, run.particles), run.seed)
    frames = host.decode(host.prediction(winner))
    obeyed = obedience(frames, run.prompt) if run.setting == "own" else None
    return Result(rule(frames), sharpness(frames), obeyed, report.model_calls, report.reward_calls, report.seconds)


def sharpness(frames: Tensor) -> float:
    """The root mean square of the finest detail."""
    grey = frames.mean(-1)[:, None]
    return float((grey[..., 1:-1, 1:-1] - F.avg_pool2d(grey, 3, 1)).square().mean().sqrt())


def obedience(frames: Tensor, prompt: str) -> float | None:
    """The share that the camera makes of the move which the prompt names, if it names one."""
    asked: Any = re.search(rf"\b({'|'.join(get_args(Move))})\w*(?: (left|right))?", prompt.lower())
    return asked and 1 + CameraMotion(asked[1], asked[2] or "either")(frames).value


def wanted_runs(options: argparse.Namespace) -> Iterator[Run]:
    prompts = options.prompts.read_text("utf-8-sig").split("\n") if options.prompts else PROMPTS
    prompts = [prompt.strip() for prompt in prompts if prompt.strip()]
    for index in range(options.runs):
        for setting in options.setting:
            for strategy, particles in (row.split(":") for row in options.rows):
                prompt, seed = prompts[index % len(prompts)], options.first_seed + index
                run = Run(options.model, setting, prompt, seed, options.reward, strategy, int(particles))
                yield from (run.plain, run)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="rooms", help="rooms, a diffusers folder, or a hub id")
    parser.add_argument("--prompts", type=Path, help="a text file with one prompt a line, taken in turn")
    parser.add_argument("--rows", nargs="+", default=ROWS, metavar="STRATEGY:PARTICLES")
    parser.add_argument("--setting", nargs="+", choices=list(SETTINGS), default=["own"])
    parser.add_argument("--runs", type=int, default=48, help="for each row")
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    for name in ("width", "height", "frames"):
        parser.add_argument(f"--{name}", type=int, default=0)
    parser.add_argument("--quick", action="store_true", help="compile Rooms for a CPU; such runs are not timed")
    parser.add_argument("--out", type=Path, default=Path("steering.jsonl"))
    parser.add_argument("--plot", type=Path, help="a picture to draw, with matplotlib")
    add_reward_options(parser)
    options = parser.parse_args()

    device, reward = choices.choose_device(options.device), choices.reward(options)
    request = Request(options.model, "", width=options.width, height=options.height, frames=options.frames)

    @cache
    def model() -> VideoModel:
        loaded = make_host(request, device).model
        if options.quick:
            quicken(loaded)
        return loaded

    runs, results = list(dict.fromkeys(wanted_runs(options))), recorded(options.out)
    for run in (run for run in runs if run not in results):
        with torch.no_grad():
            result = measure(host_for(run, request, model(), device), reward, run)
        results[run] = replace(result, seconds=None) if options.quick else result
        with options.out.open("a", encoding="utf-8") as file:
            file.write(json.dumps({"run": asdict(run), "result": asdict(results[run])}) + "\n")

    results = {run: results[run] for run in runs}
    print(table(results))
    if options.plot:
        plot(results, options.plot)


if __name__ == "__main__":
    main()
