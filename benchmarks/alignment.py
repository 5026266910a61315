"""MonST3R's alignment beside a plain slow twin: python -m comfyui_steerx.benchmarks.alignment

The twin is the published method: every pixel of a dense pair graph, and 300 steps of Adam. Its graph does not wrap
round, and as the clips hold nothing that moves it has no masks. The shortcuts are then taken one after another.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable
from dataclasses import astuple

import roma
import torch
from scipy.stats import spearmanr
from torch import Tensor
from torch.nn.functional import normalize, pad, smooth_l1_loss
from torch.utils.flop_counter import FlopCounterMode

from ..checks.measures import errors
from ..demo.tracer import TracedClip, traced_clip
from ..reconstruction.learned.alignment import Matches, PairSamples
from ..reconstruction.learned.flow import Pair, look_up, pixel_centres, within
from ..reconstruction.learned.monst3r import Monst3rReconstructor, aligned_views, sampled_flow
from ..reconstruction.learned.motion import Flows, measure_flows
from ..reconstruction.learned.pairs import pair_graph, predict_pairs
from ..reconstruction.learned.pointmaps import centred_cameras, fit_focal
from ..reconstruction.masked import given_masks
from ..reconstruction.networks.monst3r import Monst3r, Monst3rConfig
from ..reconstruction.placement import OnDevice
from ..reconstruction.progress import silent
from ..reconstruction.scene import Views
from .traced import bent, traced_monst3r

DENSE_GAPS = (1, 5, 9, 13)
STEPS, FLOW_FROM = 300, 30
WIDTH, HEIGHT, SIZE = 144, 96, 48  # of the clips, and the longer side of their point maps
SAMPLES = 128  # of those 1,536 pixels
NOISE, MOST_BEND = 0.01, 0.06
WAYS = ("slow twin", "+ Gauss-Newton", "+ subsampling", "+ sparser graph")


def dense_graph(count: int) -> list[Pair]:
    forward = [(i, i + gap) for gap in DENSE_GAPS for i in range(count - gap)]
    return sorted(forward + [(j, i) for i, j in forward], key=max)


def slow_align(seen: PairSamples, matches: Matches) -> Views:
    """From samples of every pixel, and the flow of every pair."""
    firsts, seconds = torch.tensor(seen.pairs).T
    offsets, focal = seen.grid.offsets, fit_focal(seen.first, seen.grid)
    world, poses = _spanning_start(seen)
    fits = roma.rigid_points_registration(seen.first.xyz, world[firsts], seen.first.weights, compute_scaling=True)
    unit = 0.5 / fits[2].log().mean().exp()
    depth = ((world - poses.translation[:, None]) @ poses.linear)[..., 2].clamp_min(1e-3)
    unknowns = [
        (unit * depth).log(),
        _packed(poses.linear, unit * poses.translation),
        torch.tensor(focal).log() * 20,
        _packed(fits[0], fits[1] / fits[2][:, None]),
        (unit * fits[2]).log(),
    ]
    log_depth, frames, log_focal, pairs, log_scales = (values.requires_grad_() for values in unknowns)
    optimiser = torch.optim.Adam(unknowns, betas=(0.9, 0.9))
    for step in range(STEPS):
        optimiser.param_groups[0]["lr"] = 0.01 + (0.001 - 0.01) * step / STEPS
        (rotations, centres), (turns, shifts), lens = _unpacked(frames), _unpacked(pairs), (log_focal / 20).exp()
        world = (log_depth.exp()[..., None] * pad(offsets / lens, (0, 1), value=1.0)) @ rotations.mT + centres[:, None]
        scales = 0.5 * (log_scales - log_scales.mean()).exp()[:, None, None]
        loss = torch.zeros(())
        for side, said in ((firsts, seen.first), (seconds, seen.second)):
            placed = scales * (said.xyz @ turns.mT + shifts[:, None])
            loss = loss + (said.weights * (world.index_select(0, side) - placed).norm(dim=2)).mean()
        jolts = (rotations[:-1].mT @ rotations[1:] - torch.eye(3)).flatten(1).norm(dim=1)
        loss = loss + 0.01 * (jolts + centres.diff(dim=0).norm(dim=1)).sum()
        if step >= FLOW_FROM:
            local = (world.index_select(0, firsts) - centres[seconds, None]) @ rotations[seconds]
            implied = lens * local[..., :2] / local[..., 2:].clamp_min(1e-6) - offsets
            misses = smooth_l1_loss(implied, matches.shifts, reduction="none")
            flow_loss = 2 * (misses * (misses < 50)).sum() / (misses < 50).sum().clamp_min(1)
            loss = loss + 0.01 * flow_loss * (flow_loss <= 25)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()

    grid, to_camera = seen.grid, roma.Rigid(*_unpacked(frames.detach())).inverse().to_homogeneous()
    cameras = centred_cameras(to_camera, float((log_focal.detach() / 20).exp()), grid.width, grid.height)
    depth = log_depth.detach().exp().view(-1, grid.height, grid.width)
    return Views(cameras, depth, torch.ones_like(depth))


def _spanning_start(seen: PairSamples) -> tuple[Tensor, roma.Rigid]:
    """World points [N, P, 3] chained along the maximum spanning tree, and each frame's camera-to-world pose."""
    sureness = seen.first.weights.exp().mean(1) * seen.second.weights.exp().mean(1)
    ranked = [(edge, *seen.pairs[edge]) for edge in sureness.argsort(descending=True).tolist()]
    edge, i, j = ranked[0]
    world = {i: seen.first.xyz[edge], j: seen.second.xyz[edge]}
    while link := next((link for link in ranked if (link[1] in world) != (link[2] in world)), None):
        edge, i, j = link
        (old, known), (new, other) = ((i, seen.first), (j, seen.second))[:: 1 if i in world else -1]
        turn, shift, scale = roma.rigid_points_registration(known.xyz[edge], world[old], known.weights[edge], True)
        world[new] = scale * other.xyz[edge] @ turn.T + shift
    points = torch.stack([world[frame] for frame in sorted(world)])
    own = seen.first[[next(edge for edge, i, _ in ranked if i == frame) for frame in sorted(world)]]
    return points, roma.Rigid(*roma.rigid_points_registration(own.xyz, points, own.weights, True)[:2])


def _packed(rotations: Tensor, shifts: Tensor) -> Tensor:
    return torch.cat([roma.rotmat_to_unitquat(rotations), shifts.sign() * shifts.abs().log1p()], 1)


def _unpacked(poses: Tensor) -> tuple[Tensor, Tensor]:
    return roma.unitquat_to_rotmat(normalize(poses[:, :4], dim=1)), poses[:, 4:].sign() * poses[:, 4:].abs().expm1()


def reprojection_error(views: Views, gap: int = 4) -> float:
    """The median distance, in pixels, from a pixel to where it returns from the surface of a view `gap` later."""
    early, late, depth = views.cameras[:-gap], views.cameras[gap:], views.depth
    points = early.unproject(depth[:-gap]).flatten(1, 2)
    pixels, distance = late.project(points)
    surface = look_up(depth[gap:, None], pixels[:, None])[:, 0, 0]
    eyes = late.centres[:, None]
    back, _ = early.project(eyes + (points - eyes) * (surface / distance)[..., None])
    misses = (back - pixel_centres(depth).flatten(0, 1)).norm(dim=2)
    return float(misses[within(pixels, late.width, late.height)].median())


def all_ways(clip: TracedClip, reconstructor: Monst3rReconstructor) -> list[tuple[Views, float]]:
    """The result of each of WAYS, and the CPU seconds of its alignment alone."""
    frames, every = clip.frames, range(len(clip.frames))
    canvas, dense = reconstructor.canvas(frames), dense_graph(len(frames))
    pixels, none = canvas.width * canvas.height, given_masks(None, frames, every, canvas.width, canvas.height)
    full, sampled, sparse = (
        predict_pairs(reconstructor.network(), frames, every, canvas, pairs, samples, silent)
        for pairs, samples in (
            (dense, pixels),
            (dense, SAMPLES),
            (pair_graph(len(frames), reconstructor.gaps), SAMPLES),
        )
    )
    flows = measure_flows(reconstructor.flow, frames, every, frames.device, silent)
    dense_flows = Flows(flows.pictures, dense, reconstructor.flow(flows.pictures, dense))
    return [
        _timed(slow_align, full.samples, sampled_flow(dense_flows, full.samples.grid, none)),
        *(_timed(aligned_views, said, flows, none) for said in (full, sampled, sparse)),
    ]


def _timed(solve: Callable[..., Views], *arguments: object) -> tuple[Views, float]:
    start = time.process_time()
    return solve(*arguments), time.process_time() - start


def network_work(count: int, width: int, height: int) -> tuple[int, float]:
    """The pairs, and the published network's TFLOP, for a clip at the default settings."""
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        network = Monst3r(Monst3rConfig())
        reconstructor = Monst3rReconstructor(OnDevice(network))
        canvas = reconstructor.canvas(torch.empty(count, height, width, 3))
        tokens = network.encode(canvas.padded(torch.empty(count, 3, canvas.height, canvas.width)))
        firsts, seconds = zip(*pair_graph(count, reconstructor.gaps), strict=True)
        network.decode(tokens[list(firsts)], tokens[list(seconds)])
    return len(firsts), counter.get_total_flops() / 1e12


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=int, default=16, help="of graded inconsistency")
    count = parser.parse_args().clips

    for shape in ((25, 832, 480), (25, 480, 480), (49, 720, 480)):
        print("{} frames of {} x {}: {} pairs, {:.0f} TFLOP".format(*shape, *network_work(*shape)))

    print("\nRigid clips: CPU seconds, worst turn in degrees, worst shift, focal and median depth errors as shares")
    for seed, move in enumerate(("orbit", "slide", "forward")):
        clip = traced_clip(move, seed, width=WIDTH, height=HEIGHT)
        results = all_ways(clip, traced_monst3r(clip, NOISE, seed, size=SIZE))
        for way, (views, seconds) in zip(WAYS, results, strict=True):
            found = astuple(errors(views.cameras.resized(WIDTH, HEIGHT), views.depth, clip))
            print(f"{move:8}{way:17}{seconds:7.2f}", *(f"{value:8.4f}" for value in found), flush=True)

    print(
        f"\nReprojection error in pixels, of {count} orbits of other rooms that are bent ever more:", *WAYS, sep=" | "
    )
    rows = []
    for seed, amount in enumerate(torch.linspace(0, MOST_BEND, count).tolist()):
        clip = bent(traced_clip("orbit", 100 + seed, width=WIDTH, height=HEIGHT, travel=1.0), amount, seed)
        results = all_ways(clip, traced_monst3r(clip, NOISE, seed, size=SIZE))
        rows.append([amount, *(reprojection_error(views) for views, _ in results)])
        print(*(f"{value:8.4f}" for value in rows[-1]), flush=True)

    print("\nRank correlation with: the bend, the slow twin, the way before")
    ranks = spearmanr(rows).statistic
    for column, way in enumerate(WAYS, 1):
        print(f"{way:17}", *(f"{ranks[column, other]:8.3f}" for other in (0, 1, max(1, column - 1))))


if __name__ == "__main__":
    main()
