"""Dynamic Gaussian surfels while they are being fitted, with the refined branch that becomes the result."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

import torch

from ...cameras import Cameras
from ...scene import Actors, Gaussians
from ...skinning import Motions, blend, carried, product, quaternions
from ...splatting import joined
from ..cloud import Cloud, Rates
from ..loop import owned
from .parts import Part
from .warp import Warp

THIN = 0.1  # a surfel's thickness as a Gaussian, in its narrower side
TURNING, SWELLING = 0.02, 0.12  # the refined branch's learning rates


class Surfels:
    """A `Learner`. Both branches share centres, colours, opacities and the warp."""

    def __init__(
        self,
        parts: Sequence[Part],
        cameras: Cameras,
        device: torch.device,
        steps: int,
        most: int,
        rates: Rates,
        refined: bool,
    ) -> None:
        self.warp = Warp(parts, cameras, device)
        start = joined(*(part.surfels for part in parts))
        bones = [
            part.bones.nearest(part.surfels.means) + first for part, first in zip(parts, self.warp.firsts, strict=True)
        ]
        nothing = torch.zeros(len(start), 3)
        extras = {
            "bones": (torch.cat(bones), 0.0),
            "turns": (nothing, TURNING * refined),
            "swellings": (nothing, SWELLING * refined),
        }
        self.cloud = Cloud(start, device, steps, most, rates=rates, extras=extras)

    def posed(self, pose: Motions) -> tuple[Gaussians, Gaussians]:
        """The surfels and the refined Gaussians, carried by the B bones' motions."""
        bones, surfels = self.cloud.params["bones"], self.cloud.gaussians()
        surfels = carried(surfels, blend(pose, bones, self.warp.bones().weights(surfels.means.detach(), bones)))
        return surfels, self._refined(surfels)

    @torch.no_grad()
    def result(self) -> Actors:
        rest, motions, bones = self._refined(self.cloud.gaussians()), self.warp.motions(), self.cloud.params["bones"]
        weights, order = self.warp.bones().weights(rest.means, bones).sort(descending=True)
        cpu = torch.device("cpu")
        tables = (owned(table, cpu) for table in (bones.gather(1, order), weights, motions.wxyz, motions.translations))
        return Actors(Gaussians(*(owned(part, cpu) for part in vars(rest).values())), *tables)

    def step(self, done: float) -> None:
        self.cloud.step(done)
        self.warp.step(done)

    def _refined(self, surfels: Gaussians) -> Gaussians:
        """Each surfel with a turn and a change of scale of its own, the same at all times, and so with a thickness."""
        sides = surfels.scales[:, :2]
        scales = torch.cat([sides, THIN * sides.amin(1, keepdim=True)], 1) * self.cloud.params["swellings"].exp()
        return replace(surfels, scales=scales, wxyz=product(surfels.wxyz, quaternions(self.cloud.params["turns"])))


def troupe(groups: Sequence[Actors]) -> Actors:
    """Several groups of actors as one."""
    firsts = accumulate((group.wxyz.shape[1] for group in groups), initial=0)
    return Actors(
        joined(*(group.gaussians for group in groups)),
        torch.cat([group.bones + first for group, first in zip(groups, firsts, strict=False)]),
        torch.cat([group.weights for group in groups]),
        torch.cat([group.wxyz for group in groups], 1),
        torch.cat([group.translations for group in groups], 1),
    )
