"""A splat's log alpha over the pixels of a tile, and its gradient.

A shape [K, P] describes P splats, each in one tile: its centre from the tile's middle, its log opacity, and its form.
"""

import torch
from torch import Tensor

from .projection import SURFEL_BLUR

TILE = 4


class Ellipses:
    """Log alpha is a quadratic in the pixel's position, so many tiles and splats take one matrix product."""

    def __init__(self, like: Tensor) -> None:
        steps = torch.arange(TILE).to(like) - (TILE - 1) / 2
        y, x = torch.cartesian_prod(steps, steps).T
        self.monomials = torch.stack([-0.5 * x * x, -x * y, -0.5 * y * y, x, y, torch.ones_like(x)])  # [6, pixels]

    def log_alpha(self, shape: Tensor) -> Tensor:  # [P, pixels]
        u, v, log_opacity, xx, xy, yy = shape
        along_x, along_y = torch.addcmul(xx * u, xy, v), torch.addcmul(xy * u, yy, v)
        constant = torch.add(log_opacity, torch.addcmul(u * along_x, v, along_y), alpha=-0.5)
        return torch.stack([xx, xy, yy, along_x, along_y, constant]).T @ self.monomials

    def gradient(self, shape: Tensor, pull: Tensor) -> Tensor:
        """The shape's gradient [K, P], given log alpha's [P, pixels]."""
        u, v, _, xx, xy, yy = shape
        of_xx, of_xy, of_yy, of_x, of_y, total = self.monomials @ pull.T
        x, y = torch.addcmul(of_x, u, total, value=-1), torch.addcmul(of_y, v, total, value=-1)  # about the centre
        return torch.stack(
            [
                torch.addcmul(xx * x, xy, y),
                torch.addcmul(xy * x, yy, y),
                total,
                torch.addcmul(of_xx, u, of_x + x, value=0.5),
                of_xy.addcmul(u, of_y).addcmul(v, x),
                torch.addcmul(of_yy, v, of_y + y, value=0.5),
            ]
        )


class Discs(Ellipses):
    """Each pixel's ray meets the surfel's plane at a point whose homogeneous coordinates are linear in the pixel."""

    def log_alpha(self, shape: Tensor) -> Tensor:
        cx, cy, log_opacity, xu, xv, yu, yv, zu, zv = shape
        along_u, along_v = torch.stack([yv, -xv, xv * cy - yv * cx]), torch.stack([-yu, xu, yu * cx - xu * cy])
        divisor = -zu * along_u - zv * along_v
        divisor[2] += xu * yv - xv * yu
        u, v, w = (line.T @ self.monomials[3:] for line in (along_u, along_v, divisor))
        rounded = shape.new_tensor([[1], [0], [1]]).expand(-1, len(cx)) / SURFEL_BLUR
        spot = super().log_alpha(torch.cat([shape[:3], rounded]))
        disc = torch.addcdiv(log_opacity[:, None], u * u + v * v + 1e-12, w * w + 1e-16, value=-0.5)
        return torch.maximum(disc, spot)

    def gradient(self, shape: Tensor, pull: Tensor) -> Tensor:
        with torch.enable_grad():
            shape = shape.detach().requires_grad_()
            return torch.autograd.grad(self.log_alpha(shape), shape, pull)[0]
