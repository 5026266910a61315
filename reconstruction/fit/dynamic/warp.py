"""Where the bones are in each frame: a network of time, on top of the motion that the start has tracked."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import normalize, silu

from ...cameras import Cameras
from ...skinning import Motions, product, quaternions
from ..loop import Adam, owned
from .bones import Bones, joints
from .parts import Part

WIDTH = 96
FREQUENCIES = 64
RATE = 0.2  # about the pixels that a bone may move in a step
ALONG = 2.0  # how much faster it may move along the view, where the image hardly changes
BONE_RATE = 0.01  # of an ellipsoid, in its own size


class TimeNetwork:
    """An MLP from Fourier features of time, which also skip to its last layer. Its output starts at zero."""

    def __init__(self, frames: int, outputs: int, device: torch.device) -> None:
        times, count = (torch.arange(frames) + 0.5) / frames, min(frames, FREQUENCIES)
        self.features = (torch.pi * times[:, None] * torch.arange(count)).cos().to(device)  # [N, F]
        generator = torch.Generator().manual_seed(0)
        hidden = [torch.randn(inputs, WIDTH, generator=generator) for inputs in (count, WIDTH)]
        self.layers = [layer.to(device).requires_grad_() for layer in (*hidden, torch.zeros(count + WIDTH, outputs))]

    def __call__(self) -> Tensor:
        """The outputs [N, outputs] at every frame, each of which changes by about 1 when every weight does."""
        code = self.features
        for layer in self.layers[:-1]:
            code = silu(code @ layer / len(layer) ** 0.5)
        return torch.cat([self.features / self.features.shape[1] ** 0.75, code / WIDTH], 1) @ self.layers[-1]


class Warp:
    """A `Learner` of the B bones of all parts: their ellipsoids and their motion."""

    def __init__(self, parts: Sequence[Part], cameras: Cameras, device: torch.device) -> None:
        def gathered(values: Sequence[Tensor], dim: int = 0) -> Tensor:
            return owned(torch.cat(list(values), dim), device)

        counts = torch.tensor([len(part.bones) for part in parts])
        self.firsts = (counts.cumsum(0) - counts).tolist()
        self.owners = torch.repeat_interleave(counts).to(device)  # [B], the part of each bone
        self.rest = Bones(*map(gathered, zip(*(vars(part.bones).values() for part in parts), strict=True)))
        self.joints = gathered([joints(part.bones) + first for part, first in zip(parts, self.firsts, strict=True)])
        self.wxyz = gathered([part.motions.wxyz for part in parts], 1)  # [N, B, 4]
        self.centres = gathered([part.motions(part.bones.centres) for part in parts], 1)  # [N, B, 3]
        self.middles = gathered([part.motions(part.bones.centres).mean(1, keepdim=True) for part in parts], 1)
        self.radii = gathered([part.surfels.means.std(0).norm()[None] for part in parts])[self.owners, None]

        # Corrections are in pixels, across and along the line of sight, so that each direction learns at its own pace.
        sight = self.middles[:, self.owners] - owned(cameras.centres, device)[:, None]
        ahead, down = normalize(sight, dim=2), owned(cameras.world_to_camera, device)[:, None, 1, :3]
        right = normalize(torch.linalg.cross(down, ahead), dim=2)
        self.axes = torch.stack([right, torch.linalg.cross(ahead, right), ahead], 2)  # [N, B, 3 axes, 3]
        self.pixel = sight.norm(dim=2).median(0).values[:, None] / float(cameras.intrinsics[:, 0, 0].mean())  # [B, 1]

        self.network = TimeNetwork(len(cameras), 6 * (len(self.rest) + len(parts)), device)
        self.reshaping = torch.zeros(len(self.rest), 9, device=device, requires_grad=True)
        self.adams = [Adam(self.network.layers, RATE), Adam([self.reshaping], BONE_RATE)]

    def bones(self) -> Bones:
        shift, turn, growth = self.reshaping.split(3, 1)
        rest = self.rest
        centres = rest.centres + shift * rest.scales.mean(1, keepdim=True)
        return Bones(centres, product(quaternions(turn), rest.wxyz), rest.scales * growth.exp())

    def motions(self) -> Motions:  # [N, B]
        """The network gives six numbers a bone, and six more a part, which move all its bones as one."""
        outputs = self.network().unflatten(1, (-1, 2, 3))
        own, shared = outputs[:, : len(self.rest)], outputs[:, len(self.rest) :][:, self.owners]
        units = self.pixel[:, None] * own.new_tensor([1, 1, ALONG])
        (turn, shift), (swing, carry) = (((part * units) @ self.axes).unbind(2) for part in (0.5 * own, shared))
        middles = self.middles[:, self.owners]
        whole = Motions.about(middles, quaternions(swing / self.radii), middles + carry)
        wxyz = product(whole.wxyz, product(quaternions(2 * turn / self.radii), self.wxyz))
        return Motions.about(self.rest.centres, wxyz, whole(self.centres + shift))

    def strain(self, pose: Motions) -> Tensor:
        """How far, in pixels, neighbouring bones disagree about where each other belongs."""
        own, other = self.joints.T
        centres = self.rest.centres[other]
        return _length((pose[own](centres) - pose[other](centres)) / self.pixel[own]).mean()

    def jerk(self, motions: Motions) -> Tensor:
        """The change of the bones' acceleration along the line of sight, in pixels, which no frame shows."""
        jerks = motions(self.rest.centres).diff(n=3, dim=0)
        along = (jerks * self.axes[1 : len(jerks) + 1, :, 2]).sum(2, keepdim=True)
        return _length(along / self.pixel).sum() / max(1, along.numel())

    def step(self, done: float) -> None:
        for adam in self.adams:
            adam.step(done)


def _length(vectors: Tensor) -> Tensor:
    """Like the norm, but smooth under a pixel."""
    return (1 + vectors.square().sum(-1)).sqrt() - 1
