"""The optimiser: orthogonalised momentum for hidden weight matrices, and AdamW for everything else."""

import math
from collections import defaultdict
from collections.abc import Callable

import torch
from torch import Tensor, nn

MOMENTUM, WEIGHT_DECAY = 0.95, 0.02


class Muon:
    def __init__(self, model: nn.Module, is_hidden: Callable[[str], bool]) -> None:
        by_shape: dict[torch.Size, list[Tensor]] = defaultdict(list)
        rest: list[Tensor] = []
        for name, parameter in model.named_parameters():
            hidden = name.endswith("weight") and parameter.ndim > 1 and is_hidden(name)
            (by_shape[parameter.shape] if hidden else rest).append(parameter)
        self.groups = list(by_shape.values())  # matrices of one shape are updated as one batch
        self.momenta = [torch.zeros_like(torch.stack(group).flatten(2)) for group in self.groups]
        self.adam = torch.optim.AdamW(rest, betas=(0.9, 0.97), weight_decay=0, fused=True)

    @torch.no_grad()
    def step(self, rate: float) -> None:
        self.adam.param_groups[0]["lr"] = rate / 2
        self.adam.step()
        for group, momentum in zip(self.groups, self.momenta, strict=True):
            gradient = torch.stack([weight.grad for weight in group if weight.grad is not None]).flatten(2)
            update = orthogonalised(gradient.lerp(momentum.lerp_(gradient, 1 - MOMENTUM), MOMENTUM))
            size = 0.2 * math.sqrt(max(update.shape[1:]))  # gives the update the RMS of Adam's
            torch._foreach_mul_(group, 1 - rate * WEIGHT_DECAY)
            torch._foreach_add_(group, list(update.reshape(-1, *group[0].shape)), alpha=-rate * size)


def orthogonalised(matrices: Tensor) -> Tensor:
    """Matrices [N, A, B] with their singular values brought near 1, by five Newton-Schulz steps."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    x = (matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)).bfloat16()
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.float()
