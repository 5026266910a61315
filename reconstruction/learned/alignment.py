"""Global alignment: the cameras and depths on which the point maps of all pairs, and the flow, agree.

Each frame has a pose and a scale. Robust Gauss-Newton moves them all at once, so an error crosses the whole clip in
one round; between rounds each pair's similarity and each sampled depth are solved in closed form.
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

POINT_ROUNDS, FLOW_ROUNDS = 4, 4
LEAST_NOISE = 1e-3  # the share of its distance by which a point is always allowed to miss
FLOW_NOISE, FLOW_GATE = 0.004, 0.012  # in longer sides: a usual miss of the flow, and one that means motion
TINY = 1e-12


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
        for step in each(range(POINT_ROUNDS + FLOW_ROUNDS), progress):
            local = layout.depth[..., None] * rays
            to_first = fit_similarities(seen.first, local[firsts])
            first, second = _moved(seen.first, to_first), _moved(seen.second, to_first)
            links = [_point_links(layout, local, seconds, firsts, second)]
            if step >= POINT_ROUNDS:
                links.append(_flow_links(layout, local, ends, slopes, matches.weights, side))
            if step:  # in the first round the pairs outside the tree do not yet agree with the poses
                own = Points(layout.to_camera(seconds, layout.to_world(firsts, second.xyz)), second.weights)
                layout = replace(layout, depth=_consensus(layout.depth, Points.joined([first, own]), opinions))
            layout = _stepped(layout, links)
    except torch.linalg.LinAlgError as error:
        raise _disagreement() from error
    if not (layout.centres.isfinite().all() & layout.depth.log().isfinite().all()):
        raise _disagreement()
    return layout


def fit_similarities(source: Points, target: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The rotations [E, 3, 3], shifts [E, 3] and scales [E] that carry most points [E, P, 3] onto their targets."""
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


def _moved(points: Points, similarities: tuple[Tensor, Tensor, Tensor]) -> Points:
    rotations, shifts, scales = similarities
    return Points(points.xyz @ (scales[:, None, None] * rotations).mT + shifts[:, None], points.weights)


def _chained(seen: PairSamples, depth: Tensor, rays: Tensor) -> Layout:
    """A first layout, grown from frame 0 along the pairs of which the network is surest."""
    firsts, seconds = torch.tensor(seen.pairs, device=depth.device).T
    local = depth[..., None] * rays
    second = _moved(seen.second, fit_similarities(seen.first, local[firsts]))
    rotations, shifts, scales = fit_similarities(second, local[seconds])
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


def _point_links(layout: Layout, local: Tensor, sources: Tensor, targets: Tensor, said: Points) -> Links:
    """Each source frame's points should lie where the pair puts them in the target's camera."""
    world = layout.to_world(sources, local[sources])
    reach = local[sources].norm(dim=2, keepdim=True)
    misses = (world - layout.to_world(targets, said.xyz)) / reach
    squares = misses.square().sum(2)
    noise = squares[:, :: 1 + squares.shape[1] // 256].median().clamp_min(LEAST_NOISE**2)
    weights = said.weights / said.weights.mean().clamp_min(TINY) / (noise + squares)
    return _links(sources, targets, _motions(world) / reach[..., None], misses, weights)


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
    weights = trust * (squares < (FLOW_GATE * side) ** 2) / ((FLOW_NOISE * side) ** 2 + squares)
    return _links(sources, targets, projection @ _motions(world), landed - slopes, weights)


def _motions(points: Tensor) -> Tensor:
    """How points [E, P, 3] move [E, P, 3, 7] under a small turn, shift and log scale of the world."""
    x, y, z = points.unbind(2)
    nil, one = torch.zeros_like(x), torch.ones_like(x)
    rows = [nil, z, -y, one, nil, nil, x, -z, nil, x, nil, one, nil, y, y, -x, nil, nil, nil, one, z]
    return torch.stack(rows, 2).unflatten(2, (3, 7))


def _links(sources: Tensor, targets: Tensor, jacobians: Tensor, misses: Tensor, weights: Tensor) -> Links:
    weighted = (jacobians * weights[..., None, None]).flatten(1, 2).mT  # [E, 7, P * D]
    return Links(
        sources, targets, weighted @ jacobians.flatten(1, 2), (weighted @ misses.flatten(1)[..., None])[..., 0]
    )


def _stepped(layout: Layout, links: list[Links]) -> Layout:
    """One Gauss-Newton step. Frame 0 holds the world in place."""
    count = len(layout.depth)
    signs = torch.cat([one_hot(part.sources, count) - one_hot(part.targets, count) for part in links])[:, 1:].float()
    hessians, gradients = torch.cat([part.hessians for part in links]), torch.cat([part.gradients for part in links])
    system = torch.einsum("eai,eb->abi", signs[..., None] * hessians.flatten(1)[:, None], signs)
    system = system.unflatten(2, (7, 7)).transpose(1, 2).reshape(7 * count - 7, -1)
    system = system + torch.diag(1e-6 * system.diagonal() + 1e-3)
    steps = -torch.linalg.solve_ex(system, (signs.T @ gradients).flatten()).result.view(-1, 7)
    turn, shift, growth = pad(steps, (0, 0, 1, 0)).split(3, 1)
    rotations, scales = roma.rotvec_to_rotmat(turn), growth.exp()
    centres = scales * (rotations @ layout.centres[..., None])[..., 0] + shift
    return Layout(roma.special_gramschmidt(rotations @ layout.rotations), centres, layout.depth * scales)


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
