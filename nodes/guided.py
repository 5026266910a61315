"""A steered run on ComfyUI's noise, guiders, sampler and VAE."""

from dataclasses import replace
from functools import partial
from typing import Any

from ..reconstruction.progress import Progress, portion
from ..steering.judge import Judge
from ..steering.report import Report
from ..steering.rewards.score import Reward
from ..steering.steer import Steering, steer
from . import host
from .checks import check_job
from .job import Job
from .latents import Latent, joined, video_of
from .looks import decoder
from .replay import GuiderHost
from .reward import or_rigidity


def steer_job(
    job: Job, vae: Any, preview_vae: Any, reward: Reward | None, steering: Steering
) -> tuple[Latent, Latent, tuple[Report, ...]]:
    """The winners, their last clean predictions, and the report of each search."""
    app, guider = host.current(), job.stretches[0].guider
    check_job(job)
    job = replace(job, latent=app.fitted(guider.model_patcher, job.latent))
    if job.stretches[0].last < 0:  # no step is taken, so there is nothing to choose
        steering = Steering(steering.strategy, 1)
    searching = steering.particles > 1
    decode = decoder(guider, job.latent["samples"], vae, preview_vae) if searching else vae.decode
    judge = Judge(decode, or_rigidity(reward), app.cancels())
    monitor = app.monitor(guider.model_patcher)
    items = job.items() if searching else [job]
    mends_mask = searching and len(job.stretches) > 1 and job.latent.get("noise_mask") is not None

    def search(item: Job, progress: Progress) -> tuple[Any, Report]:
        replay = GuiderHost(item, monitor.preview, mends_mask)
        shared_seed = len({item.noise.seed, *(each.seed for each in item.stretches[1:])}) < len(item.stretches)
        replay.mends_seeds = searching and shared_seed and replay.stochastic
        winner, report = steer(replay, judge, steering, item.noise.seed, progress)
        if item.stretches[-1].sigmas[-1:].any():  # another sampler goes on from here, with the same patches
            replay.closures.load(winner.memories)
        seeds = report.seeds
        if mends_mask or replay.mends_seeds:
            seeds = [None] * len(seeds)
        elif len(seeds) > 1 and not video_of(item.noise_of(0)).any():  # DisableNoise
            seeds = [seeds[0], *[None] * (len(seeds) - 1)]
        finalists = [item.latent | {"samples": each.output.to(app.output_device())} for each in report.finalists]
        return replay.denoised(winner), replace(report, seeds=seeds, finalists=finalists)

    share = partial(portion, monitor.progress)
    results = [search(item, share(i / len(items), (i + 1) / len(items))) for i, item in enumerate(items)]
    predictions, reports = zip(*results, strict=True)
    outputs = [report.finalists[report.lineage[-1]]["samples"] for report in reports]
    return job.latent | {"samples": joined(outputs)}, job.latent | {"samples": joined(predictions)}, reports
