"""Follows a part through the clip: a search finds it in the next frame, and then its bones bend to the flow."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import pad

from ...cameras import Cameras
from ...learned.flow import DisFlow, look_up, pixel_centres
from ...progress import Progress, each
from ...skinning import Motions, product, quaternions
from .bones import Bones, joints
from .parts import outward
from .probes import Evidence, Probes, Sight
from .shells import MEASURED
from .stage import Stage

DOUBT = 0.15  # how wrong a part's depth may be while it is followed
LEAP = 0.3  # the farthest that it may land from where it was heading, as a share of the frame's longer side
STRAYING = 0.01  # the cost to each of its pixels of landing one radius away
GROWING = 0.3  # and of the square of the logarithm of a change in its depth
MARGIN = 0.004  # the gain to each pixel that bending must bring
STIFFNESS = 0.05
DAMPING = 0.002


def follow(stage: Stage, free: Tensor, probes: Probes, bones: Bones, rest: int, progress: Progress) -> Motions:
    """The bones' motions [N, B], outward from the frame `rest`, among the `free` moving pixels [N, h, w]."""
    motions = Motions(torch.eye(4)[0].repeat(len(stage), len(bones), 1), torch.zeros(len(stage), len(bones), 3))
    known = {rest: probes}
    for last, frame in each(outward(rest, len(stage)), progress):
        probes, camera, evidence = known[last], stage.cameras[frame], Evidence.of(stage, frame, free[frame])
        earlier = 2 * last - frame if 2 * last - frame in known else last
        heading = (motions[last](bones.centres) - motions[earlier](bones.centres)).mean(0)
        pose, gain = _found(probes, _shifted(motions[last], heading), camera, evidence, LEAP)

        before, sight = probes.seen(motions[last], stage.cameras[last]), probes.seen(pose, camera)
        targets, trust = _tracked(stage, free, last, frame, before, sight)
        if trust.any():
            bent, better = _found(probes, _bent(stage, frame, probes, bones, pose, targets, trust), camera, evidence, 0)
            pose = bent if better > gain + MARGIN * sight.area.sum() else pose
        motions.wxyz[frame], motions.translations[frame] = pose.wxyz, pose.translations
        known[frame] = probes.recoloured(probes.seen(pose, camera), evidence)
    return motions


def _shifted(pose: Motions, shift: Tensor) -> Motions:
    return Motions(pose.wxyz, pose.translations + shift)


def _found(probes: Probes, pose: Motions, camera: Cameras, evidence: Evidence, leap: float) -> tuple[Motions, float]:
    """The pose moved across the view and along it to where it gains the most, and that gain. Coarse to fine."""
    sight = probes.seen(pose, camera)
    front = sight.area > 0
    if not front.any():
        return pose, 0.0
    pixels, depth, area, colours = sight.pixels[front], sight.depth[front], sight.area[front], probes.colours[front]
    middle, radius = area @ pixels / area.sum(), (area.sum() / torch.pi).sqrt()

    def gains(moves: Tensor) -> Tensor:  # [K] of moves [K, 3]: x, y and the logarithm of the depth
        shift, away = moves[:, None, :2], moves[:, None, 2:].exp()
        gain = evidence.gain(colours, middle + shift + (pixels - middle) / away, depth * away[..., 0], DOUBT)
        return gain @ area / away.flatten().square()

    best, spacing = torch.zeros(3), max(leap * max(camera.width, camera.height) / 12, 1.0)
    grids = [torch.cartesian_prod(*2 * [torch.arange(-12.0, 13)], torch.zeros(1)) * spacing] if leap else []
    for fineness in (1, 0.5, 0.25, 0.1) if leap else (1, 0.4):
        steps = torch.tensor([spacing / 2, spacing / 2, 0.08 if leap else 0.02]) * fineness
        grids.append(torch.cartesian_prod(*3 * [torch.arange(-2.0, 3)]) * steps)
    for grid in grids:
        moves = best + grid
        costs = STRAYING * moves[:, :2].norm(dim=1) / radius + GROWING * moves[:, 2].square()
        best = moves[(gains(moves) - area.sum() * costs).argmax()]

    rays = pad(torch.stack([middle, middle + best[:2]]), (0, 1), value=1) @ camera.intrinsics[0].inverse().T
    shift = (rays[1] * best[2].exp() - rays[0]) * (area @ depth / area.sum())
    return _shifted(pose, shift @ camera.world_to_camera[0, :3, :3]), float(gains(best[None]))


def _tracked(stage: Stage, free: Tensor, last: int, frame: int, before: Sight, guess: Sight) -> tuple[Tensor, Tensor]:
    """Where the flow takes the probes [P, 2] from where they were `before`, and the area [P] that vouches for each."""
    shown = look_up(free[last, None, None].float(), before.pixels[None, None]).flatten() * before.area
    if not (shown * guess.area).any():
        return guess.pixels, torch.zeros_like(shown)
    # The last frame is first laid over this one as the guess has it, which leaves the flow only the bending to find.
    weights = shown / shown.sum()
    start, end = weights @ before.pixels, weights @ guess.pixels
    growth = (weights @ before.depth) / (weights @ guess.depth)
    cutouts = [((0.3 + 0.7 * stage.images[at]) * free[at, ..., None]).permute(2, 0, 1) for at in (last, frame)]
    cutouts[0] = look_up(cutouts[0][None], (pixel_centres(free)[None] - end) / growth + start)[0]
    there, back = DisFlow()(torch.stack(cutouts), [(0, 1), (1, 0)]).permute(0, 3, 1, 2)

    def read(maps: Tensor, pixels: Tensor) -> Tensor:
        return look_up(maps[None], pixels[None, None])[0, :, 0].T

    laid = (before.pixels - start) * growth + end
    targets = laid + read(there, laid)
    returned = (targets + read(back, targets) - laid).norm(dim=1) < 1.5
    return targets, shown * returned * (guess.area > 0) * read(free[frame, None].float(), targets)[:, 0]


def _bent(
    stage: Stage, frame: int, probes: Probes, bones: Bones, pose: Motions, targets: Tensor, trust: Tensor
) -> Motions:
    """The pose that takes the probes to their targets and measured depths, as rigidly as it can. Gauss-Newton."""
    camera, count = stage.cameras[frame], len(bones)
    lens = camera.intrinsics[0] @ camera.world_to_camera[0, :3, :3]
    rows = trust.nonzero()[:, 0]
    targets, trust = targets[rows], trust[rows] / trust.sum()
    depth, confidence = look_up(torch.stack([stage.depth[frame], stage.confidence[frame]])[None], targets[None, None])[
        0, :, 0
    ]
    measured = 0.1 * confidence * (confidence >= MEASURED)  # depth flickers, so it counts for less than the image
    shares = torch.zeros(len(rows), count).scatter(1, probes.bones[rows], probes.weights[rows])
    own, other = joints(bones).unbind(1)
    one, size = torch.eye(count), bones.scales.mean()

    for _ in range(5):
        sight, centres = probes.seen(pose, camera), pose(bones.centres)
        pixels, z = sight.pixels[rows], sight.depth[rows]
        zoom = camera.intrinsics[0, 0, 0] / z.median()  # everything is weighed in pixels
        to_image = (lens[:2] - pixels[..., None] * lens[2]) / z[:, None, None]
        to_view = torch.cat([to_image, zoom * lens[2].expand(len(rows), 1, 3)], 1)  # [P, 3, 3]
        misses = torch.cat([targets - pixels, zoom * (depth - z)[:, None]], 1)
        robust = 1 / (1 + torch.stack([misses[:, :2].norm(dim=1)] * 2 + [misses[:, 2].abs()], 1) / 2)
        weights = trust[:, None] * robust * pad(measured[:, None], (2, 0), value=1)

        carried = pose[own](bones.centres[other])
        stretch = _jacobian(carried, one[own], centres) - _jacobian(centres[other], one[other], centres)
        jacobian = torch.cat([to_view @ _jacobian(sight.points[rows], shares, centres), zoom * stretch]).flatten(0, 1)
        misses = torch.cat([misses, zoom * (centres[other] - carried)]).flatten()
        weighted = jacobian.T * pad(weights.flatten(), (0, 3 * len(own)), value=STIFFNESS / len(own))
        damping = DAMPING / count * zoom**2 * torch.cat([size.square().expand(3), torch.ones(3)]).repeat(count)
        turn, shift = (
            torch.linalg.solve(weighted @ jacobian + damping.diag(), weighted @ misses).view(-1, 2, 3).unbind(1)
        )
        pose = Motions.about(bones.centres, product(quaternions(turn), pose.wxyz), centres + shift)
    return pose


def _jacobian(points: Tensor, shares: Tensor, centres: Tensor) -> Tensor:
    """How points [P, 3] move [P, 3, 6 B] as bones with `shares` [P, B] in them turn about their centres and shift."""
    arms, axes = torch.broadcast_tensors((points[:, None] - centres)[:, :, None], torch.eye(3))
    return (torch.cat([torch.linalg.cross(axes, arms), axes], 2) * shares[..., None, None]).flatten(1, 2).mT
