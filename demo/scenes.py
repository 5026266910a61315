"""Random tiled rooms with a camera path through each: what Rooms was trained on. The world is y-up."""

import math
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

FRAMES = 17
MOVES = ("orbit", "slide", "forward", "backward", "pan", "static")
MOVE_ODDS = (0.40, 0.20, 0.10, 0.06, 0.10, 0.14)
BALL_ODDS = 0.35
ORBIT_DEGREES = 32  # at a travel of 1
BOXES, BALLS = 3, 2
TILES = 10  # along each edge of a face


@dataclass(frozen=True)
class Shots:
    """What happens in each of N clips."""

    move: Tensor  # [N], indices into MOVES
    side: Tensor  # [N], -1 is to the left and +1 to the right
    ball: Tensor  # [N] bool, whether the last ball flies
    travel: Tensor  # [N], the share of the full move


@dataclass(frozen=True)
class Scenes:
    """N rooms at T moments. Each holds K things: first the boxes, then the balls."""

    shots: Shots
    eye: Tensor  # [N, T, 3]
    rotation: Tensor  # [N, T, 3, 3], camera to world, in OpenCV's axes
    centre: Tensor  # [N, T, K, 3]
    size: Tensor  # [N, K], half a box's width or a ball's radius
    half_height: Tensor  # [N, K]
    yaw: Tensor  # [N, K]
    paint: Tensor  # [N, K, 3]
    tiles: Tensor  # [N, 6 * TILES * TILES, 3], on the faces -x, +x, floor, ceiling, -z, +z


@dataclass(frozen=True)
class _Dice:
    """Draws one value, or one tensor of values, for each of `count` scenes."""

    count: int
    generator: torch.Generator

    def uniform(self, low: float, high: float, *shape: int) -> Tensor:  # [N, *shape]
        unit = torch.rand(self.count, *shape, generator=self.generator, device=self.generator.device)
        return low + (high - low) * unit

    def colours(self, number: int, saturation: tuple[float, float]) -> Tensor:  # [N, number, 3]
        hue = self.uniform(0, 1, number, 1)
        phases = hue + hue.new_tensor([0, 1 / 3, 2 / 3])
        return 0.58 + 0.4 * self.uniform(*saturation, number, 1) * torch.cos(2 * math.pi * phases)


def random_shots(count: int, generator: torch.Generator) -> Shots:
    """Shots in the mix that Rooms was trained on, on the generator's device."""
    dice, device = _Dice(count, generator), generator.device
    # Not torch.multinomial, whose use of the generator differs between versions: a seed has to give one room.
    luck = dice.uniform(0, 1, len(MOVE_ODDS), 2)[..., 0]
    return Shots(
        move=(luck.log() / torch.tensor(MOVE_ODDS, device=device)).argmax(1),
        side=torch.randint(2, (count,), generator=generator, device=device) * 2.0 - 1,
        ball=dice.uniform(0, 1) < BALL_ODDS,
        travel=dice.uniform(0.6, 1.0),
    )


def random_scenes(shots: Shots, generator: torch.Generator, frames: int = FRAMES, speed: float = 1.0) -> Scenes:
    """A room for each shot. `speed` scales all motion about the middle moment, and changes nothing else."""
    dice, things = _Dice(len(shots.move), generator), BOXES + BALLS
    time = torch.linspace(-0.5, 0.5, frames, device=generator.device) * speed  # [T]
    eye, rotation = _camera_paths(shots, time, dice)

    slot = dice.uniform(0, 1, things).argsort(1)
    around = (slot + dice.uniform(-0.2, 0.2, things)) * 2 * math.pi / things + dice.uniform(0, 7, 1)
    distance = dice.uniform(1.1, 2.1, things)
    size = dice.uniform(0.3, 0.55, things)
    half_height = torch.cat([dice.uniform(0.3, 0.95, BOXES), size[:, BOXES:]], 1)
    centre = torch.stack([distance * around.cos(), half_height, distance * around.sin()], -1)
    centre = centre[:, None].repeat(1, frames, 1, 1)
    centre[:, :, -1] += _flight(time, heading=dice.uniform(0, 2 * math.pi, 1)) * shots.ball[:, None, None]

    faces = dice.colours(2, (0.1, 0.6))[:, [1, 1, 0, 0, 1, 1], None, None]  # the walls share one colour
    yaw, paint = dice.uniform(0, math.pi, things), dice.colours(things, (0.7, 1.0))
    tiles = (faces * dice.uniform(0.4, 1.25, 6, TILES, TILES, 1)).flatten(1, 3)
    return Scenes(shots, eye, rotation, centre, size, half_height, yaw, paint, tiles)


def moment(scenes: Scenes, index: int) -> Scenes:
    """The scenes at one of their moments, with T = 1."""
    now = slice(index, index + 1)
    return replace(scenes, eye=scenes.eye[:, now], rotation=scenes.rotation[:, now], centre=scenes.centre[:, now])


def _camera_paths(shots: Shots, time: Tensor, dice: _Dice) -> tuple[Tensor, Tensor]:
    """Eyes [N, T, 3] and rotations [N, T, 3, 3] of cameras that look into the middle of the room."""
    travel = shots.travel[:, None] * time  # [N, T]
    orbit, slide, forward, backward, pan, _ = (travel * (shots.move == i)[:, None] for i in range(len(MOVES)))
    side, up = shots.side[:, None], time.new_tensor([0, 1, 0])

    angle = dice.uniform(0, 2 * math.pi, 1) + side * orbit * math.radians(ORBIT_DEGREES)
    outward = torch.stack([angle.sin(), torch.zeros_like(angle), angle.cos()], -1)
    across = torch.stack([angle.cos(), torch.zeros_like(angle), -angle.sin()], -1)
    shift = 1.6 * (across * (side * slide)[..., None] + outward * (backward - forward)[..., None])
    eye = outward * dice.uniform(4.0, 4.8, 1, 1) + up * dice.uniform(1.4, 2.4, 1, 1) + shift
    target = up * dice.uniform(0.5, 0.9, 1, 1) + shift + 1.5 * across * (side * pan)[..., None]

    ahead = F.normalize(target - eye, dim=-1)
    right = F.normalize(torch.linalg.cross(ahead, up.expand_as(ahead)), dim=-1)
    return eye, torch.stack([right, torch.linalg.cross(ahead, right), ahead], -1)


def _flight(time: Tensor, heading: Tensor) -> Tensor:
    """One hop [N, T, 3] along each heading [N, 1]."""
    height = (math.pi * time).cos().expand(len(heading), -1)
    return torch.stack([heading.cos() * time * 1.8, height, heading.sin() * time * 1.8], -1)
