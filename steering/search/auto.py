"""The default strategy. One particle scouts until its picture has formed; the rounds are laid out about that moment."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from torch import Tensor

from .host import Host
from .plan import Plan
from .schedules import FORMED
from .selection import Checkpoint, beam
from .settling import clarity, has_formed

LOOKS = 6  # at most, for each particle paid for


@dataclass(frozen=True)
class Heat:
    """A round of forks. They run until the next heat's begin, and are then judged beside their parent."""

    clarity: float  # where they begin, counted from where the picture formed
    weight: float  # its claim on the budget


HEATS = (Heat(-0.8, 3.2), Heat(0.2, 0.7), Heat(1.0, 1), Heat(1.45, 1), Heat(1.95, 1))
# While the picture forms, a gentle fork already rearranges the scene, and a full one would blur it. Once the parent's
# prediction has settled, a full fork keeps the scene, and sheds the wobble that the old noise left in it.
GENTLE, SETTLED = 0.6, 0.5  # a share of fresh noise, and a clarity
END = 2.5  # from here on a fork changes too little to matter


def auto(host: Host, particles: int) -> Plan:
    return Plan(particles, decide=partial(decide, host, particles))


def decide(host: Host, particles: int, movements: list[Tensor]) -> Plan | None:
    step, levels = len(movements) - 1, host.noise_levels
    if not movements[-1].isfinite().all():  # its forks would all be as broken, but other seeds may not be
        return Plan(particles)
    # Forks stay in the stage that the scout has reached, so that no model loads twice for them.
    handing_over = step + 1 in host.stages and step > 0 and levels[step] <= FORMED
    if handing_over or has_formed(movements, levels):
        return plan_about(step, levels, particles, max(first for first in (1, *host.stages) if first <= step))
    return Plan(particles) if step == len(levels) - 1 else None


def plan_about(formed: int, noise_levels: Sequence[float], particles: int, earliest: int = 1) -> Plan:
    """The plan for a picture that forms at step `formed`. No fork begins before the step `earliest`."""
    total = len(noise_levels)
    offsets = [clarity(level) - clarity(noise_levels[formed]) for level in noise_levels]

    def nearest(offset: float, steps: range) -> int:
        return min(steps, key=lambda step: abs(offsets[step] - offset))

    end = next((step for step in range(formed + 1, total) if offsets[step] > END), total)
    heats = {nearest(HEATS[0].clarity, range(earliest, formed + 1)): HEATS[0]}
    if later := range(formed + 1, end):
        heats |= {nearest(heat.clarity, later): heat for heat in HEATS[1:]}
    firsts = list(heats)
    lengths = [stop - first for first, stop in zip(firsts, [*firsts[1:], end], strict=True)]
    widths = share_out([heat.weight for heat in heats.values()], lengths, (particles - 1) * total, LOOKS * particles)

    checkpoints, before = [], 1
    for first, width in zip([*firsts, end], [*widths, 1], strict=True):
        if first < total and max(before, width) > 1:
            renoise = GENTLE if first > 1 and offsets[first - 1] < SETTLED else 1.0  # step 0 leaves nothing to blur
            checkpoints.append(Checkpoint(first - 1, width, partial(beam, max(1, width // 4), renoise)))
        before = width
    return Plan(1, tuple(checkpoints))


def share_out(weights: list[float], lengths: list[int], calls: int, looks: int) -> list[int]:
    """How many particles run in each heat. Each further one goes where weight over width is highest."""
    widths = [1] * len(weights)
    while True:
        price = [1 + (width == 1) for width in widths]  # in looks: a first fork has its parent judged too
        within = [i for i, length in enumerate(lengths) if length <= calls and price[i] <= looks]
        if not within:
            return widths
        best = max(within, key=lambda i: weights[i] / widths[i])
        widths[best], calls, looks = widths[best] + 1, calls - lengths[best], looks - price[best]
