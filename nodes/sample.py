"""The sampler nodes, their settings and their report."""

import json
import re
from functools import partial
from typing import TYPE_CHECKING, Any

import torch

from ..reconstruction.errors import SteerXError
from ..steering.report import Report
from ..steering.rewards.score import Reward
from ..steering.search.potentials import POTENTIALS
from ..steering.search.resamplers import RESAMPLERS
from ..steering.search.schedules import SCHEDULES
from ..steering.search.strategies import STRATEGIES, Settings
from ..steering.steer import MOST_PARTICLES, Steering
from . import host
from .base import REPORT, REWARD, SETTINGS, STAGES, Inputs, Node, as_image, choice, integer, number, socket
from .guided import steer_job
from .job import Job
from .latents import Latent, joined
from .stages import Stage, stretches

if TYPE_CHECKING:
    from PIL import Image

LATENT_INPUT = socket("LATENT", "The video latent to denoise. A batch is searched item by item.")
STEERING_INPUTS = {
    "vae": socket("VAE", "The model's own VAE, to look at the candidates with."),
    "particles": integer(
        Steering.particles,
        1,
        MOST_PARTICLES,
        "The price: at most this many plain runs of model calls. 1 is the stock sampler.",
    ),
    "strategy": choice(
        STRATEGIES,
        "auto: try several scenes while the picture forms, then refine the best. "
        "steerx: the paper's resampling. best-of-n: finish every seed and keep the best.",
    ),
}
OPTIONAL_INPUTS = {
    "reward": socket(REWARD, "How candidates are judged. Rigidity with a moving camera, if nothing is connected."),
    "settings": socket(SETTINGS, "For the steerx strategy. The paper's settings for 4D, if nothing is connected."),
    "stages": socket(STAGES, "Further models that take over at later steps, such as Wan 2.2's low-noise one."),
    "preview_vae": socket(
        "VAE", "A tiny VAE, such as lighttaew2_1 or taehv, to look at the candidates with in place of vae."
    ),
}
REPORT_TOOLTIP = "Every candidate, its score and its ancestry. For Report and Pick Candidate."

Reports = Report | tuple[Report, ...]  # a batch has one for each item


def steered(
    job: Job,
    vae: Any,
    particles: int,
    strategy: str,
    reward: Reward | None = None,
    settings: Settings | None = None,
    preview_vae: Any = None,
) -> tuple[Latent, Latent, Reports]:
    output, denoised, reports = steer_job(job, vae, preview_vae, reward, Steering(strategy, particles, settings))
    return output, denoised, reports if len(reports) > 1 else reports[0]


def each_of(reports: Reports) -> tuple[Report, ...]:
    return reports if isinstance(reports, tuple) else (reports,)


def pictured(reports: Reports) -> "Image.Image":
    """The chart, or a batch's charts from top to bottom."""
    from PIL import Image

    from ..steering.chart import chart
    from ..steering.evidence import PAPER

    charts = [chart(report) for report in each_of(reports)]
    image = Image.new("RGB", (max(each.width for each in charts), sum(each.height for each in charts)), PAPER)
    for index, each in enumerate(charts):
        image.paste(each, (0, sum(above.height for above in charts[:index])))
    return image


class KSampler(Node):
    TITLE = "KSampler"
    DESCRIPTION = "KSampler that tries several candidates, judges their geometry early, and finishes the best."
    CATEGORY = "SteerX/Sample"
    RETURN_TYPES = ("LATENT", REPORT)
    RETURN_NAMES = ("latent", "report")
    OUTPUT_TOOLTIPS = ("The winner.", REPORT_TOOLTIP)

    @classmethod
    def INPUT_TYPES(cls) -> Inputs:
        app = host.current()
        stock = {
            "model": socket("MODEL", "A video model."),
            "seed": integer(0, 0, 2**64 - 1, "Decides the whole search.", control_after_generate=True),
            "steps": integer(20, 1, 10_000, "The steps of one plain run."),
            "cfg": number(8.0, 0, 100, 0.1, "The guidance scale. Rooms and distilled models want 1.", round=0.01),
            "sampler_name": choice(app.samplers(), "Any stock sampler."),
            "scheduler": choice(app.schedulers(), "Any stock schedule."),
            "positive": socket("CONDITIONING", "What the video should show."),
            "negative": socket("CONDITIONING", "What it should not."),
            "latent_image": LATENT_INPUT,
            "denoise": number(1.0, 0, 1, 0.01, "Lower values keep more of the input latent."),
        }
        return {"required": stock | STEERING_INPUTS, "optional": OPTIONAL_INPUTS}

    def run(
        self,
        model: Any,
        seed: int,
        steps: int,
        cfg: float,
        sampler_name: str,
        scheduler: str,
        positive: Any,
        negative: Any,
        latent_image: Latent,
        denoise: float,
        stages: tuple[Stage, ...] = (),
        **steering: Any,
    ) -> dict[str, Any]:
        from .host import ksampler

        schedule = partial(ksampler.sigmas, steps, sampler_name, scheduler, denoise)
        chain = stretches(ksampler.guider(model, positive, negative, cfg), schedule, stages)
        job = Job(ksampler.RandomNoise(seed), ksampler.sampler(sampler_name), chain, latent_image, ksampler.as_output)
        output, _, report = steered(job, **steering)
        output |= {"samples": ksampler.as_output(output["samples"])}
        return {"ui": host.current().show(pictured(report)), "result": (output, report)}


class SamplerCustom(Node):
    TITLE = "Sampler Custom"
    DESCRIPTION = (
        "SamplerCustomAdvanced that tries several candidates, judges their geometry early, and finishes the best."
    )
    CATEGORY = "SteerX/Sample"
    RETURN_TYPES = ("LATENT", "LATENT", REPORT)
    RETURN_NAMES = ("output", "denoised_output", "report")
    OUTPUT_TOOLTIPS = ("The winner.", "The winner's last clean prediction.", REPORT_TOOLTIP)

    @classmethod
    def INPUT_TYPES(cls) -> Inputs:
        stock = {
            "noise": socket("NOISE", "Its seed decides the whole search."),
            "guider": socket("GUIDER", "Any guider of a video model."),
            "sampler": socket("SAMPLER", "Any sampler that works on the whole video at once."),
            "sigmas": socket("SIGMAS", "The schedule of one plain run."),
            "latent_image": LATENT_INPUT,
        }
        return {"required": stock | STEERING_INPUTS, "optional": OPTIONAL_INPUTS}

    def run(
        self,
        noise: Any,
        guider: Any,
        sampler: Any,
        sigmas: torch.Tensor,
        latent_image: Latent,
        stages: tuple[Stage, ...] = (),
        **steering: Any,
    ) -> dict[str, Any]:
        result = steered(Job(noise, sampler, stretches(guider, lambda model: sigmas, stages), latent_image), **steering)
        return {"ui": host.current().show(pictured(result[-1])), "result": result}


class PaperSettings(Node):
    TITLE = "Paper Settings"
    DESCRIPTION = (
        "The settings of the steerx strategy. The defaults are the paper's for 4D; for 3D it takes 4 checkpoints."
    )
    CATEGORY = "SteerX/Sample"
    RETURN_TYPES = (SETTINGS,)
    RETURN_NAMES = ("settings",)
    OUTPUT_TOOLTIPS = ("For a SteerX sampler whose strategy is steerx.",)

    @classmethod
    def INPUT_TYPES(cls) -> Inputs:
        return {
            "required": {
                "lambda": number(Settings.lambda_, 0, 1000, 0.01, "How strongly a higher reward is favoured."),
                "lambda_unit": choice(
                    ["spreads", "raw"],
                    "spreads: per standard deviation of the rewards, so it means the same for any reward; "
                    "0.27 is the paper's 10. raw: per unit of reward.",
                ),
                "potential": choice(
                    POTENTIALS, "max: the best reward along the ancestry. diff: its change. is: the reward."
                ),
                "schedule": choice(
                    [*SCHEDULES, "explicit"], "When to resample. early: 20 to 40% of the steps. later: 60 to 80%."
                ),
                "checkpoints": integer(Settings.checkpoints, 1, 100, "How often to resample: the paper's M."),
                "explicit_steps": socket(
                    "STRING", "For the explicit schedule: steps from 0, such as 3, 7.", default=""
                ),
                "resampler": choice(RESAMPLERS, "systematic discards fewer particles by chance."),
            }
        }

    def run(
        self,
        lambda_unit: str,
        potential: str,
        schedule: str,
        checkpoints: int,
        explicit_steps: str,
        resampler: str,
        **keyword: float,
    ) -> tuple[Settings]:
        steps = parse_steps(explicit_steps) if schedule == "explicit" else schedule
        return (Settings(keyword["lambda"], lambda_unit == "spreads", potential, steps, checkpoints, resampler),)


def parse_steps(text: str) -> tuple[int, ...]:
    words = re.findall(r"[^\s,;\[\]()]+", text)
    if not words or not all(word.isdecimal() for word in words):
        raise SteerXError(f"explicit_steps must be whole numbers such as 3, 7, not {text!r}")
    return tuple(map(int, words))


class ReadReport(Node):
    TITLE = "Report"
    DESCRIPTION = "The search's report as an image and as JSON, to preview or save."
    CATEGORY = "SteerX/Sample"
    RETURN_TYPES = ("IMAGE", "STRING")
    RETURN_NAMES = ("image", "json")
    OUTPUT_TOOLTIPS = (
        "Every candidate at every checkpoint.",
        "The scores, the ancestry and the cost. A list, for a batch.",
    )

    @classmethod
    def INPUT_TYPES(cls) -> Inputs:
        return {"required": {"report": socket(REPORT, "From a SteerX sampler.")}}

    def run(self, report: Reports) -> tuple[torch.Tensor, str]:
        facts = [each.as_json() for each in report] if isinstance(report, tuple) else report.as_json()
        return as_image(pictured(report)), json.dumps(facts, indent=1)


class PickCandidate(Node):
    TITLE = "Pick Candidate"
    DESCRIPTION = "Takes any finished candidate of a search in place of the winner. Nothing is sampled again."
    CATEGORY = "SteerX/Sample"
    RETURN_TYPES = ("LATENT",)
    RETURN_NAMES = ("latent",)
    OUTPUT_TOOLTIPS = ("In place of the sampler's own latent.",)

    @classmethod
    def INPUT_TYPES(cls) -> Inputs:
        tooltip = "Its number in the report's last row. 0 is the winner. best-of-n finishes every candidate."
        report = socket(REPORT, "From a SteerX sampler. Fix its seed, or it searches anew.")
        return {"required": {"report": report, "candidate": integer(0, 0, MOST_PARTICLES, tooltip)}}

    def run(self, report: Reports, candidate: int) -> tuple[Latent]:
        """Of a batch, each item's candidate of that number."""
        if candidate > (count := min(len(each.finalists) for each in each_of(report))):
            raise SteerXError(
                f"there is no candidate {candidate}: the search finished {count} of them, and best-of-n finishes one "
                "for each particle"
            )
        picked = [each.finalists[candidate - 1 if candidate else each.lineage[-1]] for each in each_of(report)]
        shared = picked[0] if len(picked) == 1 else {}  # an item's mask and place in its batch fit no other
        return (shared | {"samples": joined([latent["samples"] for latent in picked])},)
