"""Global alignment: the cameras and depths on which the point maps of all pairs, and the flow, agree.

Each frame has a pose and a scale. Robust Gauss-Newton moves them all at once, so an error crosses the whole clip in
one round; between rounds each pair's similarity takes a step of its own, and each sampled depth becomes a median.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import roma
import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

from ..errors import SteerXError
from ..progress import Progress, each, silent
from .flow import Pair
from .pointmaps import Grid, Points, weighted_median

POINT_ROUNDS, FLOW_ROUNDS = 5, 3
# The share of its distance by which a point is always allowed to miss. It starts large and shrinks every round, so
# that the other pairs can outvote a wrong one on which the first layout was built.
FIRST_NOISE, LEAST_NOISE, COOLING = 0.1, 1e-3, 0.3
FLOW_NOISE, FLOW_GATE = 0.004, 0.012  # in longer sides: a usual miss of the flow, and one that means motion
FLOW_TRUST = 0.25  # flow falls short on bare surfaces, and along a clip that adds up
TINY = 1e-12

Similarities = tuple[Tensor, Tensor, Tensor]  # rotations [E, 3, 3], shifts [E, 3] and scales [E]


@dataclass(frozen=True)
class PairSamples:
    """What a network says of E pairs at the P pixels of a grid, in each pair's first camera and at its own scale."""

    pairs: Sequence[Pair]
    first: Points  # [E, P]
    second: Points  # [E, P]
    grid: Grid


@dataclass(frozen=True)
class Matches:
    """The flow of F pairs at the grid's pixels."""

    pairs: Sequence[Pair]
    shifts: Tensor  # [F, P, 2], in the grid's pixels
    weights: Tensor  # [F, P], from 0 to 1


@dataclass(frozen=True)
class Layout:
    """N frames in one world."""

    rotations: Tensor  # [N, 3, 3], camera to world
    centres: Tensor  # [N, 3]
    depth: Tensor  # [N, P]

    @property
    def world_to_camera(self) -> Tensor:  # [N, 4, 4]
        return roma.Rigid(self.rotations, self.centres).inverse().to_homogeneous()

    def to_world(self, frames: Tensor, points: Tensor) -> Tensor:
        """Points [E, P, 3] that are given in the cameras of `frames` [E]."""
        return points @ self.rotations[frames].mT + self.centres[frames, None]

    def to_camera(self, frames: Tensor, points: Tensor) -> Tensor:
        return (points - self.centres[frames, None]) @ self.rotations[frames]


@dataclass(frozen=True)
class Links:
    """Normal equations in a small similarity (turn, shift, log scale) of each source frame against its target."""

    sources: Tensor  # [E]
    targets: Tensor  # [E]
    hessians: Tensor  # [E, 7, 7]
    gradients: Tensor  # [E, 7]


def align(seen: PairSamples, depth: Tensor, focal: float, matches: Matches, progress: Progress = silent) -> Layout:
    """Lay out N frames, given a first depth [N, P] for each at a scale of its own.

    The flow joins only once the points have placed the cameras, so a large moving subject cannot carry them off.
    """
    rays = pad(seen.grid.offsets / focal, (0, 1), value=1.0)  # [P, 3]
    firsts, seconds = torch.tensor(seen.pairs, device=depth.device).T
    ends = torch.tensor(matches.pairs, device=depth.device).T
    slopes, side = rays[:, :2] + matches.shifts / focal, max(seen.grid.width, seen.grid.height) / focal
    opinions = _opinions(seen.pairs, len(depth)).to(depth.device)
    try:
        layout = _chained(seen, depth, rays)
        to_first = _fitted(seen.first, layout.depth[firsts, :, None] * rays)
        first, second = _moved(seen.first, to_first), _moved(seen.second, to_first)
        for step in each(range(POINT_ROUNDS + FLOW_ROUNDS), progress):
            local, floor = layout.depth[..., None] * rays, max(LEAST_NOISE, FIRST_NOISE * COOLING**step)
            to_first = _refitted(first, local[firsts])
            first, second = _moved(first, to_first), _moved(second, to_first)
            links = [_point_links(layout, local, seconds, firsts, second, floor)]
            if step >= POINT_ROUNDS:
                links.append(_flow_links(layout, local, ends, slopes, matches.weights, side))
            if step > 1:  # until then the pairs outside the tree do not agree with the poses
                own = Points(layout.to_camera(seconds, layout.to_world(firsts, second.xyz)), second.weights)
                layout = replace(layout, depth=_consensus(layout.depth, Points.joined([first, own]), opinions))
            layout = _stepped(layout, links)
    except torch.linalg.LinAlgError as error:
        raise _disagreement() from error
    if not (layout.centres.isfinite().all() & layout.depth.log().isfinite().all()):
        raise _disagreement()
    return layout


def _fitted(source: Points, target: Tensor) -> Similarities:
    """Those that carry most points [E, P, 3] onto their targets."""
    reach, distance = target.norm(dim=2).clamp_min(TINY), source.xyz.norm(dim=2)
    ratios = (distance / reach).clamp_min(TINY).log()
    misses = (ratios - ratios.median(1, keepdim=True).values).abs()
    trust = source.weights / (reach / reach.median(1, keepdim=True).values).square().clamp_min(0.1)
    for _ in range(3):
        usual = misses.median(1, keepdim=True).values.clamp_min(LEAST_NOISE)
        weights = (trust + 1e-6) / (1 + (misses / (3 * usual)).square()).square()
        fit = roma.rigid_points_registration(source.xyz, target, weights + TINY, compute_scaling=True)
        misses = (_moved(source, fit).xyz - target).norm(dim=2) / reach
    return fit


def _disagreement() -> SteerXError:
    return SteerXError("The network's views of this clip fit no one scene: check its weights, and look for a cut.")


def _moved(points: Points, similarities: Similarities) -> Points:
    rotations, shifts, scales = similarities
    return Points(points.xyz @ (scales[:, None, None] * rotations).mT + shifts[:, None], points.weights)


def _chained(seen: PairSamples, depth: Tensor, rays: Tensor) -> Layout:
    """A first layout, grown from frame 0 along the pairs of which the network is surest."""
    firsts, seconds = torch.tensor(seen.pairs, device=depth.device).T
    local = depth[..., None] * rays
    second = _moved(seen.second, _fitted(seen.first, local[firsts]))
    rotations, shifts, scales = _fitted(second, local[seconds])
    forward = roma.Rigid(scales[:, None, None] * rotations, shifts).to_homogeneous()  # first camera to second
    backward = torch.linalg.inv_ex(forward).inverse

    sureness = (seen.first.weights.mean(1) * seen.second.weights.mean(1)).argsort(descending=True, stable=True)
    ranked = [(edge, *seen.pairs[edge]) for edge in sureness.tolist()]
    placed = {0: torch.eye(4, device=depth.device)}
    while len(placed) < len(depth):
        edge, i, j = next(link for link in ranked if (link[1] in placed) != (link[2] in placed))
        if i in placed:
            placed[j] = placed[i] @ backward[edge]
        else:
            placed[i] = placed[j] @ forward[edge]
    to_world = torch.stack([placed[frame] for frame in range(len(depth))])
    unit, sizes = depth[0].median(), to_world[:, 0, :3].norm(dim=1, keepdim=True)
    return Layout(to_world[:, :3, :3] / sizes[..., None], to_world[:, :3, 3] / unit, depth * sizes / unit)


def _refitted(said: Points, local: Tensor) -> Similarities:
    """One Gauss-Newton step for each pair towards its first frame's points [E, P, 3]."""
    ratios = local.norm(dim=2) / said.xyz.norm(dim=2).clamp_min(TINY)
    scales = weighted_median(ratios, said.weights).clamp(0.5, 2)
    points = said.xyz * scales[:, None, None]
    hessians, gradients = _point_equations(points, points - local, local, said.weights, LEAST_NOISE)
    rotations, shifts, growth = _solved(hessians, gradients)
    return rotations, shifts, growth * scales


def _point_links(layout: Layout, local: Tensor, sources: Tensor, targets: Tensor, said: Points, floor: float) -> Links:
    """Each source frame's points should lie where the pair puts them in the target's camera."""
    world = layout.to_world(sources, local[sources])
    misses, sights = world - layout.to_world(targets, said.xyz), world - layout.centres[sources, None]
    return Links(sources, targets, *_point_equations(world, misses, sights, said.weights, floor))


def _point_equations(
    points: Tensor, misses: Tensor, sights: Tensor, trust: Tensor, floor: float
) -> tuple[Tensor, Tensor]:
    """Normal equations for points [E, P, 3] that are off by `misses`, and lie at `sights` from their camera.

    A network knows a point's direction better than its distance, so each counts against its own usual miss.
    """
    reach = sights.norm(dim=2, keepdim=True).clamp_min(TINY)
    rays, misses, motions = sights / reach, misses / reach, _motions(points) / reach[..., None]
    along = (misses * rays).sum(2, keepdim=True)
    across = misses - along * rays
    along_noise, across_noise = (
        part[:, :: 1 + part.shape[1] // 256].norm(dim=2).median().clamp_min(floor) for part in (along, across)
    )
    misses = across / across_noise + along * rays / along_noise
    lengthwise = rays[..., None] * (rays[..., None] * motions).sum(2, keepdim=True)
    motions = motions / across_noise + lengthwise * (1 / along_noise - 1 / across_noise)
    return _equations(motions, misses, trust / trust.mean().clamp_min(TINY) / (1 + misses.square().sum(2) / 2))


def _flow_links(layout: Layout, local: Tensor, ends: Tensor, slopes: Tensor, trust: Tensor, side: float) -> Links:
    """Each source frame's still points should appear in the target where the flow took them."""
    sources, targets = ends
    world = layout.to_world(sources, local[sources])
    seen = layout.to_camera(targets, world)
    depth = seen[..., 2:].clamp_min(1e-3)
    landed = seen[..., :2] / depth
    axes = layout.rotations[targets].mT[:, None]  # [F, 1, 3, 3]
    projection = (axes[:, :, :2] - landed[..., None] * axes[:, :, 2:]) / depth[..., None]  # [F, P, 2, 3]
    squares = (landed - slopes).square().sum(2)
    weights = FLOW_TRUST * trust * (squares < (FLOW_GATE * side) ** 2) / ((FLOW_NOISE * side) ** 2 + squares)
    return Links(sources, targets, *_equations(projection @ _motions(world), landed - slopes, weights))


def _motions(points: Tensor) -> Tensor:
    """How points [E, P, 3] move [E, P, 3, 7] under a small turn, shift and log scale of the world."""
    x, y, z = points.unbind(2)
    nil, one = torch.zeros_like(x), torch.ones_like(x)
    rows = [nil, z, -y, one, nil, nil, x, -z, nil, x, nil, one, nil, y, y, -x, nil, nil, nil, one, z]
    return torch.stack(rows, 2).unflatten(2, (3, 7))


def _equations(jacobians: Tensor, misses: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Hessians [E, 7, 7] and gradients [E, 7] of misses [E, P, D]."""
    weighted = (jacobians * weights[..., None, None]).flatten(1, 2).mT  # [E, 7, P * D]
    return weighted @ jacobians.flatten(1, 2), (weighted @ misses.flatten(1)[..., None])[..., 0]


def _solved(system: Tensor, gradients: Tensor) -> Similarities:
    """The step of one system [7 K, 7 K], or of K small ones, as K similarities."""
    damping = torch.diag_embed(1e-6 * system.diagonal(dim1=-2, dim2=-1) + 1e-3)
    turn, shift, growth = (-torch.linalg.solve_ex(system + damping, gradients).result).view(-1, 7).split(3, 1)
    return roma.rotvec_to_rotmat(turn), shift, growth[:, 0].exp()


def _stepped(layout: Layout, links: list[Links]) -> Layout:
    """One Gauss-Newton step. Frame 0 holds the world in place."""
    count = len(layout.depth)
    signs = torch.cat([one_hot(part.sources, count) - one_hot(part.targets, count) for part in links])[:, 1:].float()
    hessians, gradients = torch.cat([part.hessians for part in links]), torch.cat([part.gradients for part in links])
    system = torch.einsum("eai,eb->abi", signs[..., None] * hessians.flatten(1)[:, None], signs)
    system = system.unflatten(2, (7, 7)).transpose(1, 2).reshape(7 * count - 7, -1)
    turns, shifts, scales = _solved(system, (signs.T @ gradients).flatten())
    rotations = roma.special_gramschmidt(turns @ layout.rotations[1:])
    centres = scales[:, None] * (turns @ layout.centres[1:, :, None])[..., 0] + shifts
    depth = layout.depth * pad(scales, (1, 0), value=1.0)[:, None]
    return Layout(torch.cat([layout.rotations[:1], rotations]), torch.cat([layout.centres[:1], centres]), depth)


def _opinions(pairs: Sequence[Pair], count: int) -> Tensor:
    """Each frame's rows [N, K] among all first sides and then all second sides, padded with the row after those."""
    frames = [first for first, _ in pairs] + [second for _, second in pairs]
    rows = [[row for row, frame in enumerate(frames) if frame == wanted] for wanted in range(count)]
    most = max(map(len, rows))
    return torch.tensor([own + [len(frames)] * (most - len(own)) for own in rows])


def _consensus(depth: Tensor, said: Points, opinions: Tensor) -> Tensor:
    """The weighted median [N, P] of what a frame's pairs say of its depth; the old depth where none says anything."""
    values = pad(said.xyz[..., 2], (0, 0, 0, 1))[opinions].mT  # [N, P, K]
    weights = pad(said.weights, (0, 0, 0, 1))[opinions].mT * (values > 0)
    lower, upper = weighted_median(values, weights), -weighted_median(-values, weights)
    return torch.where(weights.sum(2) > 0, (lower + upper) / 2, depth)
