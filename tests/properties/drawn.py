"""Random geometry for the property tests. Hypothesis draws sizes and a seed, and the seed draws the numbers."""

import torch
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from torch.nn.functional import normalize

from comfyui_steerx.reconstruction.cameras import Cameras
from comfyui_steerx.reconstruction.scene import Actors, Gaussians, Scene


class Dice:
    def __init__(self, seed, dtype=torch.float64):
        self.seed, self.dtype, self.generator = seed, dtype, torch.Generator().manual_seed(seed)

    def __repr__(self):
        return f"Dice({self.seed})"

    def uniform(self, low, high, *shape):
        return low + (high - low) * torch.rand(shape, generator=self.generator, dtype=self.dtype)

    def normal(self, *shape):
        return torch.randn(shape, generator=self.generator, dtype=self.dtype)

    def wxyz(self, *shape):
        return normalize(self.normal(*shape, 4), dim=-1)

    def poses(self, count):
        """Rigid motions [count, 4, 4], turned any way."""
        return rigid(matrices(self.wxyz(count)), self.normal(count, 3))

    def cameras(self, count, width, height):
        """Each with its own lens, whose pixels are not square and whose axis is off the middle."""
        intrinsics = torch.diag_embed(self.uniform(0.5, 2, count, 3) * max(width, height))
        intrinsics[:, :, 2] = self.uniform(0.3, 0.7, count, 3) * torch.tensor([width, height, 0])
        intrinsics[:, 2, 2] = 1
        return Cameras(self.poses(count), intrinsics, width, height)

    def gaussians(self, count):
        means, scales = 2 * self.normal(count, 3), self.uniform(-6, 0, count, 3).exp()
        opacities = self.uniform(-0.2, 1.2, count).clamp(0, 1)
        return Gaussians(means, scales, self.wxyz(count), opacities, self.uniform(0, 1, count, 3))

    def actors(self, count, bones, frames):
        weights = (3 * self.normal(count, 4)).softmax(1).sort(descending=True).values
        indices = torch.randint(bones, (count, 4), generator=self.generator)
        return Actors(self.gaussians(count), indices, weights, self.wxyz(frames, bones), self.normal(frames, bones, 3))


def matrices(wxyz):
    """By SciPy, so that no test trusts the pack's own quaternions."""
    return torch.from_numpy(Rotation.from_quat(wxyz[:, [1, 2, 3, 0]].numpy()).as_matrix()).to(wxyz)


def rigid(rotations, shifts):
    poses = torch.eye(4, dtype=shifts.dtype).repeat(len(shifts), 1, 1)
    poses[:, :3, :3], poses[:, :3, 3] = rotations, shifts
    return poses


seeds = st.integers(0, 2**32)
dice = seeds.map(Dice)
sides = st.integers(1, 12)


@st.composite
def scenes(draw, moves=None, fewest=0):
    """Scenes as reconstructors and fits promise them, down to one frame, one pixel and `fewest` splats."""
    dice, counts = Dice(draw(seeds), torch.float32), st.integers(fewest, 6)
    frames, width, height = draw(st.integers(1, 5)), draw(sides), draw(sides)
    maps = frames, draw(sides), draw(sides)
    moves = draw(st.booleans()) if moves is None else moves
    return Scene(
        images=dice.uniform(0, 256, frames, height, width, 3).byte(),
        cameras=dice.cameras(frames, width, height),
        depth=dice.uniform(-2, 4, *maps).exp(),
        confidence=dice.uniform(0, 1, *maps),
        gaussians=dice.gaussians(draw(counts)),
        moving=dice.normal(*maps) > 0 if moves or draw(st.booleans()) else None,
        actors=dice.actors(draw(counts), draw(st.integers(1, 3)), frames) if moves else None,
        depth_measured=draw(st.booleans()),
    )
