"""Clips as people bring them give the scene of their clean twin, or a refusal that says what to try."""

from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import roma
import torch
from PIL import Image
from torch import Tensor

from comfyui_steerx.benchmarks.cameras import overlap
from comfyui_steerx.benchmarks.twins import barred, flashed, grainy, wall, with_subject, zoomed
from comfyui_steerx.checks.measures import path_error
from comfyui_steerx.cli import main
from comfyui_steerx.demo.tracer import traced_clip
from comfyui_steerx.nodes.host.plain_video import PlainVideo
from comfyui_steerx.nodes.reconstruct import Reconstruct
from comfyui_steerx.reconstruction.builtin import BuiltinReconstructor, mapping, thinning
from comfyui_steerx.reconstruction.builtin.mapping import solve_cameras
from comfyui_steerx.reconstruction.builtin.survey import survey_clip, track_clip
from comfyui_steerx.reconstruction.caveats import caveats, swept_degrees
from comfyui_steerx.reconstruction.errors import SteerXError, TooDynamicError
from comfyui_steerx.reconstruction.export.scene_file import read_scene
from comfyui_steerx.reconstruction.frames import as_bytes
from comfyui_steerx.reconstruction.lift import lift_clip
from comfyui_steerx.reconstruction.progress import silent
from comfyui_steerx.reconstruction.refusals import JUMP, RangeError
from comfyui_steerx.reconstruction.scene import Scene
from comfyui_steerx.reconstruction.tracking import small_frames
from comfyui_steerx.tests.clips import traced

QUICK = BuiltinReconstructor(depth_size=64)
STUTTER = [0, 0, 1, 2, 2, 2, *range(3, 16), 16, 16]
room = cache(traced_clip)


def orbit():
    return as_bytes(room("orbit", 0).frames)


@dataclass(frozen=True)
class Oracle:
    """Stands for any reconstructor. It knows the clean orbit's frames and no others, and gives their true views."""

    mask: Tensor | None = None
    shown: list = field(default_factory=list)

    def __call__(self, frames, progress):
        clip, known = room("orbit", 0), [frame.numpy().tobytes() for frame in orbit()]
        rows = [known.index(frame.numpy().tobytes()) for frame in frames]
        self.shown.extend(rows)
        moving = None if self.mask is None else self.mask.expand(len(rows), -1, -1)
        return Scene(frames, clip.cameras[rows], clip.depth[rows], torch.ones_like(clip.depth[rows]), None, moving)


@pytest.mark.parametrize(("rows", "columns"), [(0, 0), (24, 0), (0, 40), (10, 30)])
def test_any_reconstructor_sees_the_clean_twin_and_every_frame_gets_a_view(rows, columns):
    oracle, truth = Oracle(), room("orbit", 0)
    scene = lift_clip(barred(orbit()[STUTTER], rows, columns) / 255, oracle)
    assert oracle.shown == list(range(17))
    assert torch.equal(scene.images, orbit()[STUTTER]) and torch.equal(scene.depth, truth.depth[STUTTER])
    assert torch.equal(scene.cameras.world_to_camera, truth.cameras.world_to_camera[STUTTER])
    said = f"Black bars were cropped off: 192 x 128 of {192 + 2 * columns} x {128 + 2 * rows} is left."
    assert caveats(scene) == ([said] if rows or columns else [])


@pytest.mark.parametrize("on_the_reconstructor", [False, True])
def test_a_mask_is_cut_like_its_clip(on_the_reconstructor):
    masks = (torch.rand(17, 64, 96, generator=torch.Generator().manual_seed(0)) > 0.5)[STUTTER]
    given, images = torch.nn.functional.pad(masks, (0, 0, 12, 12)), barred(orbit()[STUTTER], 24, 0) / 255
    choice = {"reconstructor": Oracle(given)} if on_the_reconstructor else {"reconstructor": Oracle(), "mask": given}
    (scene,) = Reconstruct().execute(images=images, first_frame=2, last_frame=11, **choice)["result"]
    assert torch.equal(scene.images, orbit()[STUTTER[2:12]]) and torch.equal(scene.moving, masks[2:12])


def test_a_flash_is_shown_to_no_reconstructor():
    oracle = Oracle()
    scene = lift_clip(flashed(orbit(), 7, (100, 2.5)), oracle, part=slice(100, None))
    assert oracle.shown == [*range(7), *range(9, 17)]
    assert scene.confidence.amax((1, 2)).tolist() == [1] * 7 + [0, 0] + [1] * 8
    assert "2 of them, from frame 107" in caveats(scene)[0]


def test_the_node_takes_a_range_of_a_video(tmp_path):
    for index, frame in enumerate(orbit()):
        Image.fromarray(frame.numpy()).save(tmp_path / f"{index}.png")
    for source in (tmp_path, orbit() / 255):
        oracle = Oracle()
        Reconstruct().execute(video=PlainVideo(source), reconstructor=oracle, first_frame=9)
        assert oracle.shown == list(range(9, 17))


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        (lambda: {"images": torch.cat([orbit()[:7], traced("slide")])}, r"cuts at frame 7 \(cut\).*--range 7-23"),
        (lambda: {"images": torch.cat([orbit(), traced("slide")[:5]]), "first_frame": 3}, "frame 17 .* 3 to 16"),
        (lambda: {"images": grainy(wall(orbit(), 150, 30), 3)}, "low_texture"),
        (lambda: {"images": 0 * orbit()}, "low_texture"),
        (lambda: {"images": orbit()[:1]}, r"single frame .*no_parallax"),
        (lambda: {"images": orbit(), "last_frame": 17}, "no frame 17: the clip has the frames 0 to 16"),
        (lambda: {"images": orbit(), "first_frame": 5, "last_frame": 4}, "lies before"),
        (lambda: {"images": orbit(), "mask": torch.zeros(18, 8, 8)}, "one for each of 17 frames"),
        (lambda: {"images": orbit()[:1].expand(2001, -1, -1, -1)}, "the limit is 2000"),
        (lambda: {"images": torch.full((4, 64, 64, 3), torch.nan)}, "NaN"),
        (lambda: {"images": orbit(), "video": PlainVideo(orbit())}, "either images or a video"),
        (dict, "either images or a video"),
    ],
)
def test_a_refusal_comes_before_any_reconstructor_runs(inputs, cause):
    oracle = Oracle()
    with pytest.raises(SteerXError, match=cause):
        Reconstruct().execute(reconstructor=oracle, **inputs())
    assert not oracle.shown


def test_a_reconstructors_refusal_counts_frames_as_the_user_does():
    def refuse(frames, progress):
        raise RangeError(JUMP, 4, len(frames) - 1, 3, 4)

    with pytest.raises(SteerXError, match=r"between frames 56 and 57 .*--range 57-69"):
        lift_clip(orbit()[STUTTER], refuse, part=slice(50, None))


def test_the_command_lifts_one_shot_of_a_compressed_clip_with_bars_and_repeats(tmp_path, capsys):
    """The file is `write_video` of `barred(torch.cat([traced("slide")[:6], orbit()[STUTTER]]), 21, 0)`.

    It is kept because x264 writes other pixels on other machines, and the depth of so small a clip varies with them.
    """
    clip, mask, out = tmp_path / "prise é 1.MP4", tmp_path / "mask.png", tmp_path / "out"
    clip.write_bytes(Path(__file__).with_name("barred_orbit.mp4").read_bytes())
    picture = Image.new("L", (192, 170))
    picture.paste(255, (0, 21, 20, 41))
    picture.save(mask)
    words = ["lift", str(clip), "--out", str(out), "--fit-steps", "0", "--mask", str(mask)]
    assert main(words) == 1 and "--range 6-26" in capsys.readouterr().err and not out.exists()
    assert main([*words, "--range", "best"]) == 0
    assert "The best range is 6-26.\nBlack bars were cropped off" in capsys.readouterr().out
    scene, truth = read_scene(out / "scene.safetensors"), room("orbit", 0)
    assert path_error(scene.cameras.centres, truth.cameras.centres[STUTTER]) < 0.005
    torch.testing.assert_close(scene.cameras.intrinsics, truth.cameras.intrinsics[STUTTER], rtol=0.05, atol=0)
    ratios = scene.depth / truth.depth[STUTTER]
    assert (ratios / ratios.median() - 1)[~scene.moving].abs().mean() < 0.05
    assert scene.moving[:, :20, :20].all() and scene.moving.sum() == 400 * len(STUTTER)
    assert main([*words, "--overwrite", "--range", "20-40"]) == 1 and "no frame 40" in capsys.readouterr().err


def test_a_clip_that_fades_in_from_black_is_followed():
    scene = lift_clip((orbit() * (torch.arange(17) / 6).clamp(max=1)[:, None, None, None]).byte(), QUICK)
    assert path_error(scene.cameras.centres[1:], room("orbit", 0).cameras.centres[1:]) < 0.005


def turn_errors(cameras, truth):
    turns = (views.world_to_camera[:, :3, :3] for views in (cameras, truth))
    return roma.rotmat_geodesic_distance(*(rotations @ rotations[0].T for rotations in turns))


@pytest.mark.parametrize("move", ["slide", "pan"])
def test_the_frames_that_a_long_clip_skips_get_true_views_and_masks(move, monkeypatch):
    monkeypatch.setattr(thinning, "MEASURED", 17)
    clip, reports = room(move, 1, frames=65, ball=True), [0.0]
    order = [frame for frame in range(65) if frame % 7 not in (2, 3)]  # an uneven pace, which no blend would find
    frames, truth = clip.frames[order], clip.cameras[order]
    skipped = sorted({*range(len(order))} - {*thinning.measured_frames(frames, silent)})
    assert len(skipped) > len(order) / 2
    scene = BuiltinReconstructor(depth_size=128)(frames, reports.append)
    assert torch.tensor(reports).diff().min() > -1e-6 and scene.depth_measured == (move == "slide")
    assert (
        overlap(replace(scene, moving=scene.moving[skipped], images=frames[skipped]), clip.moving[order][skipped]) > 0.7
    )
    if move == "pan":
        steps = [swept_degrees(views[[a - 1, a]]) for views in (scene.cameras, truth) for a in skipped]
        assert torch.tensor(steps).view(2, -1).diff(dim=0).abs().max() < 0.1
        assert turn_errors(scene.cameras, truth).max() < 0.015
    else:
        assert path_error(scene.cameras.centres, truth.centres) < 0.005
        ratios = scene.depth[skipped] / torch.nn.functional.adaptive_avg_pool2d(clip.depth[order][skipped], (85, 128))
        assert (ratios / ratios.median() - 1).abs().median() < 0.04


def test_a_large_subject_does_not_carry_a_standing_camera_along():
    frames, _ = with_subject(zoomed(orbit(), 1), traced("slide")[0], 0.4)
    scene = lift_clip(frames, QUICK)
    assert not scene.depth_measured and scene.cameras.centres.std(0).max() < 1e-4
    assert turn_errors(scene.cameras, scene.cameras[[0] * 17]).max() < 0.002


def test_a_subject_that_fills_the_frame_is_refused():
    with pytest.raises(TooDynamicError, match=r"too_dynamic.*wider shot"):
        lift_clip(with_subject(orbit(), traced("slide")[0], 0.95)[0], QUICK)


def test_a_full_orbit_in_portrait_gives_a_closed_and_level_ring_and_a_warning():
    clip = room("orbit", 2, frames=61, width=128, height=192, travel=1.0, speed=360 / 32)
    scene = lift_clip(clip.frames, QUICK)
    centres = scene.cameras.centres
    across = torch.cdist(centres, centres).max()
    assert (centres[0] - centres[-1]).norm() < 0.05 * across and centres[:, 1].std() < 0.01 * across
    assert (scene.cameras.world_to_camera[:, 1, 1] + clip.cameras.world_to_camera[:, 1, 1]).abs().max() < 0.02
    assert swept_degrees(scene.cameras) == pytest.approx(360, abs=5) and "not joined" in caveats(scene)[-1]


def test_a_generated_orbit_in_portrait_stands_upright(clip):
    scene = lift_clip(clip("portrait_orbit_whale"), BuiltinReconstructor(depth_size=64, find_motion=False))
    assert scene.cameras.world_to_camera[:, 1, 1].min() > 0.95 and "not joined" in caveats(scene)[-1]


def test_a_map_that_slips_in_scale_is_made_again(clip):
    """Seen end on, the whale gives few near corners. Without some, the first try goes on in a fifth of the scale."""
    tracks = track_clip(clip("portrait_orbit_whale"))
    kept = np.random.default_rng(2).random(tracks.count) > 0.15
    ids, pixels = (
        [row[kept[seen]] for row, seen in zip(rows, tracks.ids, strict=True)] for rows in (tracks.ids, tracks.pixels)
    )
    steps = np.linalg.norm(
        np.diff(solve_cameras(replace(tracks, ids=ids, pixels=pixels), silent).centres, axis=0), axis=1
    )
    assert 0.5 < steps[40:].sum() / steps[:40].sum() < 2


def test_a_map_that_explains_too_little_is_made_again(monkeypatch):
    mapped, maps = mapping._mapped, []

    def first_is_poor(*arguments):
        maps.append(bundle := mapped(*arguments))
        if len(maps) == 1:
            bundle.points[np.arange(len(bundle.points)) % 8 > 0] = np.nan
        return bundle

    monkeypatch.setattr(mapping, "_mapped", first_is_poor)
    centres = survey_clip(orbit()).cameras.centres
    assert len(maps) == 2 and path_error(centres, room("orbit", 0).cameras.centres) < 0.005


def test_a_generated_orbit_gives_a_roughly_closed_ring(clip):
    centres = survey_clip(clip("orbit360_capybara")).cameras.centres
    assert (centres[0] - centres[-1]).norm() < 0.3 * torch.cdist(centres, centres).max()


@pytest.mark.parametrize("name", ["anime_static_camera", "flat_sunset"])
def test_generated_clips_from_a_standing_camera_lift_with_no_camera_motion(clip, name):
    """The subject of the first is large, and the clouds of the second jump."""
    scene = lift_clip(torch.from_numpy(small_frames(clip(name), 256)), replace(QUICK, find_motion=False))
    assert not scene.depth_measured and turn_errors(scene.cameras, scene.cameras[[0] * len(scene.images)]).max() < 0.02
