"""Gaussians while they are being fitted: their parameters, their optimisers, and how they multiply and go."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from gsplat import DefaultStrategy
from gsplat.strategy.ops import remove
from torch import Tensor, nn
from torch.nn.functional import normalize
from torch.overrides import TorchFunctionMode

from ..render import Picture
from ..scene import Gaussians
from .loop import Adam, owned

GROWING = 0.1, 0.6  # the stretch of the fit in which Gaussians are split and pruned
ROUNDS = 5
FAINT = 0.02  # the opacity under which a Gaussian is pruned


@dataclass(frozen=True)
class Rates:
    """Learning rates, under gsplat's names."""

    means: float = 0.15  # in each Gaussian's own size, so that far and near ones learn alike
    scales: float = 0.08  # of their logs
    quats: float = 0.02
    opacities: float = 0.3  # of their logits
    colours: float = 0.02


class Cloud:
    """A `Learner`. `params` has a row for each Gaussian in every tensor, and these are replaced as rows change."""

    def __init__(
        self,
        start: Gaussians,
        device: torch.device,
        steps: int,
        most: int,
        *,
        rates: Rates = Rates(),
        extras: Mapping[str, tuple[Tensor, float]] | None = None,
        thinnest: Tensor | None = None,
    ) -> None:
        """It grows towards `most` Gaussians, and keeps the scales of each over `thinnest` [G].

        `extras` are further rows [G, ...], each with a learning rate; 0 fixes it.
        """
        floors = torch.zeros_like(start.opacities) if thinnest is None else thinnest
        rows = {
            "means": (start.means, rates.means),
            "scales": (start.scales.clamp_min(1e-8).log(), rates.scales),
            "quats": (start.wxyz, rates.quats),
            "opacities": (start.opacities.logit(1e-3), rates.opacities),
            "colours": (start.colours, rates.colours),
            "floors": (floors.clamp_min(1e-8).log()[:, None], 0),
            **(extras or {}),
        }
        self.params = {name: nn.Parameter(owned(values, device), rate > 0) for name, (values, rate) in rows.items()}
        self.adams = {name: Adam([self.params[name]], rate) for name, (_, rate) in rows.items() if rate}
        self.optimisers = {name: adam.optimiser for name, adam in self.adams.items()}
        first, last = (round(share * steps) for share in GROWING)
        self.strategy = DefaultStrategy(
            prune_opa=FAINT,
            grow_scale3d=0,  # always split: a short fit cannot part two copies
            refine_start_iter=first - 1,
            refine_stop_iter=last + 1,
            refine_every=max(20, (last - first) // ROUNDS),
            reset_every=steps + 1,  # never, nor is anything pruned for its size
        )
        self.state, self.most, self.steps_taken = self.strategy.initialize_state(), most, 0
        self.watched: Picture | None = None
        self.dice = _Seeded(torch.Generator().manual_seed(0))

    def __len__(self) -> int:
        return len(self.params["means"])

    def gaussians(self) -> Gaussians:
        means, scales, quats, opacities, colours = (self.params[name] for name in vars(Rates()))
        return Gaussians(means, scales.exp(), normalize(quats), opacities.sigmoid(), colours)

    def result(self) -> Gaussians:
        """On the CPU, without gradients."""
        return Gaussians(*(owned(part, torch.device("cpu")) for part in vars(self.gaussians()).values()))

    def watch(self, picture: Picture) -> None:
        """Split where this step's loss pulls hardest at the picture, whose last Gaussians have to be the cloud's."""
        picture.splats.centre.retain_grad()
        self.watched = picture

    def remove(self, unwanted: Tensor) -> None:
        """Drop some rows [G]. Call it between steps."""
        remove(self.params, self.optimisers, self.state, unwanted)

    @torch.no_grad()
    def step(self, done: float) -> None:
        means, before = self.params["means"], self.params["means"].clone()
        for adam in self.adams.values():
            adam.step(done)
        means.copy_(before.lerp_(means, self.params["scales"].amax(1, keepdim=True).exp()))
        self.params["colours"].clamp_(0, 1)
        self.params["scales"].clamp_(min=self.params["floors"])
        self.steps_taken += 1
        picture, self.watched = self.watched, None
        if picture is not None and picture.splats.centre.grad is not None and len(self):
            self._refine(picture, picture.splats.centre.grad)

    def _refine(self, picture: Picture, pull: Tensor) -> None:
        strategy, step = self.strategy, self.steps_taken
        centres = pull.T[None, -len(self) :].clone()
        centres.grad = centres.clone()
        height, width = picture.alpha.shape
        radii = picture.splats.reach.T[None, -len(self) :]
        info = {"means2d": centres, "radii": radii, "width": width, "height": height, "n_cameras": 1}
        if step % strategy.refine_every == 0 and step < strategy.refine_stop_iter:
            rounds_left = 1 + (strategy.refine_stop_iter - 1 - step) // strategy.refine_every
            strategy.grow_grad2d = self._threshold((self.most - len(self)) // rounds_left)
        with self.dice:
            strategy.step_post_backward(self.params, self.optimisers, self.state, step, info | {"gaussian_ids": None})

    def _threshold(self, wanted: int) -> float:
        """The mean pull that about `wanted` Gaussians exceed, and at most a quarter of them."""
        wanted = min(wanted, len(self) // 4)
        if wanted < 1 or self.state["count"] is None:
            return torch.inf
        return float((self.state["grad2d"] / self.state["count"].clamp_min(1)).topk(wanted).values[-1])


class _Seeded(TorchFunctionMode):
    """gsplat splits with `torch.randn`. This gives it a generator, so that fits repeat and the global one is let be."""

    def __init__(self, generator: torch.Generator) -> None:
        super().__init__()
        self.generator = generator

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.randn:
            return torch.randn(*args, generator=self.generator).to(kwargs["device"])
        return function(*args, **(kwargs or {}))
