"""Ray traces the rooms of `scenes`, with exact cameras, depth and motion masks.

Vectors are triples of tensors that broadcast to [N, T, h, w]: kept apart, they compile to one fused kernel.
"""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from ..reconstruction.cameras import Cameras
from .scenes import BALLS, BOXES, FRAMES, MOVES, TILES, Scenes, moment, random_scenes, random_shots

WIDTH, HEIGHT, FOCAL = 192, 128, 170.0
HALF_WIDTH, TALL, TILE = 6.0, 4.8, 1.2  # of the room

Vector = tuple[Tensor, ...]


@dataclass(frozen=True)
class Traced:
    video: Tensor  # [N, 3, T, H, W], from 0 to 1
    depth: Tensor  # [N, T, H, W], the mean z-depth of each pixel's samples
    moving: Tensor  # [N, T, H, W] bool, the flying ball


@dataclass(frozen=True)
class TracedClip:
    frames: Tensor  # [T, H, W, 3], from 0 to 1
    cameras: Cameras
    depth: Tensor  # [T, H, W], the z-depth at each pixel's centre
    moving: Tensor  # [T, H, W] bool, the flying ball


def traced_clip(
    move: str,
    seed: int,
    *,
    side: int = -1,
    ball: bool = False,
    frames: int = FRAMES,
    width: int = WIDTH,
    height: int = HEIGHT,
    travel: float | None = None,
    speed: float = 1.0,
) -> TracedClip:
    """One clip with its ground truth. The seed alone picks the room, and the view at the middle moment.

    `travel` is the share of the full move (32 degrees of orbit), drawn from 0.6 to 1 unless given.
    `speed` scales the motion of the camera and the ball alike.
    """
    generator = torch.Generator().manual_seed(seed)
    shots = replace(
        random_shots(1, generator),
        move=torch.tensor([MOVES.index(move)]),
        side=torch.tensor([float(side)]),
        ball=torch.tensor([ball]),
    )
    if travel is not None:
        shots = replace(shots, travel=torch.tensor([travel]))
    scenes = random_scenes(shots, generator, frames, speed)

    moments = [moment(scenes, index) for index in range(frames)]  # one at a time, to bound the memory
    smooth = [trace(now, width, height) for now in moments]
    return TracedClip(
        frames=torch.stack([traced.video[0, :, 0].permute(1, 2, 0) for traced in smooth]),
        cameras=_cameras(scenes.eye[0], scenes.rotation[0], width, height),
        depth=torch.cat([trace(now, width, height, samples=1).depth[0] for now in moments]),
        moving=torch.cat([traced.moving[0] for traced in smooth]),
    )


def trace(scenes: Scenes, width: int = WIDTH, height: int = HEIGHT, samples: int = 2) -> Traced:
    """Every scene at every moment, with `samples` x `samples` rays a pixel."""
    origin = scenes.eye[..., None, None].unbind(2)
    ray = _rays(scenes.rotation, width, height, samples)
    depth, colour = _room(scenes, origin, ray)
    for index in range(BOXES + BALLS):
        start = tuple(o - c for o, c in zip(origin, _centre(scenes, index), strict=True))
        size, half_height, yaw = (_each(value[:, index]) for value in (scenes.size, scenes.half_height, scenes.yaw))
        t, hit, shade = _box(start, ray, size, half_height, yaw) if index < BOXES else _ball(start, ray, size)
        hit = hit & (t > 0) & (t < depth)
        depth = torch.where(hit, t, depth)
        colour = tuple(torch.where(hit, _each(scenes.paint[:, index, c]) * shade, colour[c]) for c in range(3))
    moving = hit & _each(scenes.shots.ball)  # the last thing is the one that flies
    return Traced(
        video=torch.stack([F.avg_pool2d(channel.clamp(0, 1), samples) for channel in colour], 1),
        depth=F.avg_pool2d(depth, samples),
        moving=F.avg_pool2d(moving.float(), samples) > 0.25,
    )


def _focal(width: int) -> float:
    return FOCAL * width / WIDTH


def _cameras(eye: Tensor, rotation: Tensor, width: int, height: int) -> Cameras:
    """The views from eyes [T, 3] with camera-to-world rotations [T, 3, 3]."""
    world_to_camera = torch.eye(4).repeat(len(eye), 1, 1)
    world_to_camera[:, :3] = torch.cat([rotation.mT, -rotation.mT @ eye[..., None]], 2)
    intrinsics = torch.tensor([[_focal(width), 0, width / 2], [0, _focal(width), height / 2], [0, 0, 1]])
    return Cameras(world_to_camera, intrinsics.repeat(len(eye), 1, 1), width, height)


def _each(values: Tensor) -> Tensor:
    """One value a scene [N], for all its rays [N, 1, 1, 1]."""
    return values[:, None, None, None]


def _centre(scenes: Scenes, index: int) -> Vector:
    return scenes.centre[:, :, index, :, None, None].unbind(2)


def _rays(rotation: Tensor, width: int, height: int, samples: int) -> Vector:
    """Directions with a z of 1 in the camera, so that the distance along one is z-depth. No component is zero."""
    u, v = (
        ((torch.arange(size * samples, device=rotation.device) + 0.5) / samples - size / 2) / _focal(width)
        for size in (width, height)
    )
    rows = rotation[..., None, None].unbind(2)
    return tuple(row[:, :, 0] * u + row[:, :, 1] * v[:, None] + row[:, :, 2] + 1e-9 for row in rows)


def _room(scenes: Scenes, origin: Vector, ray: Vector) -> tuple[Tensor, Vector]:
    """The depth and colour of the tiled faces, with a soft shadow under each thing."""
    (ox, oy, oz), (dx, dy, dz) = origin, ray
    tx, ty, tz = (dx.sign() * HALF_WIDTH - ox) / dx, ((dy > 0) * TALL - oy) / dy, (dz.sign() * HALF_WIDTH - oz) / dz
    depth = torch.minimum(torch.minimum(tx, ty), tz)
    x, y, z = ox + depth * dx, oy + depth * dy, oz + depth * dz
    on_x, on_y = tx <= torch.minimum(ty, tz), ty < torch.minimum(tx, tz)

    face = torch.where(on_x, (dx > 0).long(), torch.where(on_y, 2 + (dy > 0).long(), 4 + (dz > 0).long()))
    column = ((torch.where(on_x, z, x) + HALF_WIDTH) / TILE).long().clamp(0, TILES - 1)
    row = (torch.where(on_y, z + HALF_WIDTH, y) / TILE).long().clamp(0, TILES - 1)
    scene, tile = _each(torch.arange(len(ox), device=ox.device)), (face * TILES + row) * TILES + column

    light = torch.where(on_x, 0.8, torch.where(on_y, 1.0, 0.92))
    for index in range(BOXES + BALLS):
        (cx, _, cz), size = _centre(scenes, index), _each(scenes.size[:, index])
        light = light * (1 - 0.6 * on_y * torch.exp(-((x - cx) ** 2 + (z - cz) ** 2) / (2 * size**2)))
    return depth, tuple(scenes.tiles[scene, tile, c] * light for c in range(3))


def _box(start: Vector, ray: Vector, size: Tensor, half_height: Tensor, yaw: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Where rays enter a chequered box at the origin, whether they do, and its shade there."""
    cos, sin = yaw.cos(), yaw.sin()
    (x, y, z), (dx, dy, dz) = ((cos * a + sin * c, b, cos * c - sin * a) for a, b, c in (start, ray))
    slabs = ((x, dx, size), (y, dy, half_height), (z, dz, size))
    enter_x, enter_y, enter_z = (-o / d - half / d.abs() for o, d, half in slabs)
    leave_x, leave_y, leave_z = (-o / d + half / d.abs() for o, d, half in slabs)
    t = torch.maximum(torch.maximum(enter_x, enter_y), enter_z)
    hit = t < torch.minimum(torch.minimum(leave_x, leave_y), leave_z)
    shade = torch.where(enter_y > torch.maximum(enter_x, enter_z), 1.05, torch.where(enter_x > enter_z, 0.9, 0.68))
    return t, hit, shade * torch.where((x + t * dx) * (y + t * dy) * (z + t * dz) > 0, 1.0, 0.62)


def _ball(start: Vector, ray: Vector, radius: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Where rays enter a ball at the origin, whether they do, and its shade there."""
    (x, y, z), (dx, dy, dz) = start, ray
    a, b = dx * dx + dy * dy + dz * dz, x * dx + y * dy + z * dz
    discriminant = b * b - a * (x * x + y * y + z * z - radius**2)
    t = (-b - discriminant.clamp(min=0).sqrt()) / a
    return t, discriminant > 0, 0.7 + (0.2 * (x + t * dx) + 0.35 * (y + t * dy)) / radius
