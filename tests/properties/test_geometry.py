"""Laws of the geometry, on cameras that are turned any way and have any lens."""

import json
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pycolmap
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from torch.testing import assert_close

from comfyui_steerx.checks.measures import path_error
from comfyui_steerx.reconstruction import projective
from comfyui_steerx.reconstruction.cameras import Cameras
from comfyui_steerx.reconstruction.export import y_up
from comfyui_steerx.reconstruction.export.camera_files import transforms, write_colmap, write_tum
from comfyui_steerx.reconstruction.export.glb import write_glb
from comfyui_steerx.reconstruction.render.path import along, orbit
from comfyui_steerx.reconstruction.scene import Actors
from comfyui_steerx.reconstruction.skinning import posed
from comfyui_steerx.reconstruction.upright import TYPICAL_DEPTH, stand_upright
from comfyui_steerx.tests.properties.drawn import Dice, dice, matrices, rigid, seeds, sides

counts, sizes = st.integers(1, 5), st.integers(1, 4000)
singles = seeds.map(lambda seed: Dice(seed, torch.float32))  # as scenes are
HALF_TURNS = torch.diag_embed(torch.tensor([[1.0, -1, -1], [-1, 1, -1], [-1, -1, 1]]))  # their quaternions have w = 0


def near(found, expected, slack=1e-3):
    assert_close(torch.as_tensor(found).double(), torch.as_tensor(expected).double(), atol=slack, rtol=slack)


@given(dice, counts, sizes, sizes, sides, sides)
def test_a_depth_map_of_any_size_projects_back_to_its_own_centres(dice, count, width, height, rows, columns):
    cameras, depth = dice.cameras(count, width, height), dice.uniform(-3, 5, count, rows, columns).exp()
    pixels, found = cameras.project(cameras.unproject(depth).flatten(1, 2))
    cells = torch.cartesian_prod(torch.arange(rows), torch.arange(columns)).flip(1).double() + 0.5
    near(pixels, (cells * torch.tensor([width, height]) / torch.tensor([columns, rows])).expand_as(pixels), 1e-6)
    near(found, depth.flatten(1), 1e-9)


@given(dice, counts)
def test_a_camera_sits_at_its_centre_and_looks_along_its_third_axis(dice, count):
    cameras = dice.cameras(count, 64, 48)
    near(cameras.camera_to_world @ cameras.world_to_camera, torch.eye(4).expand(count, 4, 4), 1e-9)
    pixels, depth = cameras.project((cameras.centres + 2 * cameras.camera_to_world[:, :3, 2])[:, None])
    near(pixels[:, 0], cameras.intrinsics[:, :2, 2], 1e-9)
    near(depth, torch.full((count, 1), 2), 1e-9)


@given(dice, counts, sizes, sizes, sizes, sizes)
def test_resizing_keeps_a_points_share_of_the_picture(dice, count, width, height, new_width, new_height):
    cameras, points = dice.cameras(count, width, height), dice.normal(7, 3)
    resized = cameras.resized(new_width, new_height)
    shares = [views.project(points)[0] / torch.tensor([views.width, views.height]) for views in (cameras, resized)]
    near(*shares, 1e-9)
    near(resized.resized(width, height).intrinsics, cameras.intrinsics, 1e-9)


@given(dice, counts, st.integers(1, 4))
def test_a_path_meets_its_cameras_and_turns_the_short_way_between_them(dice, count, ticks):
    cameras = dice.cameras(count, 64, 48)
    path = along(cameras, (count - 1) * ticks + 1)
    near(path.world_to_camera[::ticks], cameras.world_to_camera, 1e-6)
    near(path.intrinsics[::ticks], cameras.intrinsics, 1e-6)

    def steps(views):
        turns = (views.world_to_camera[1:] @ views.camera_to_world[:-1])[:, :3, :3]
        angles = ((turns.diagonal(dim1=1, dim2=2).sum(1) - 1) / 2).acos()
        return torch.column_stack([angles, views.centres.diff(dim=0)])

    near(steps(path), steps(cameras).repeat_interleave(ticks, 0) / ticks, 1e-6)


@given(singles, counts, st.floats(-360, 360))
def test_an_orbit_holds_its_pivot_still_in_the_picture(dice, count, degrees):
    camera = dice.cameras(1, 64, 48)
    pivot = camera.unproject(dice.uniform(1, 5, 1, 2, 2))[0, 0, :1]
    views = orbit(camera, pivot[0], degrees, count)
    for found, expected in zip(views.project(pivot), camera.project(pivot), strict=True):
        near(found, expected.expand_as(found))
    near(views.centres[:, 1], camera.centres[:, 1].expand(count))


@given(dice, st.integers(2, 30), st.floats(-7, 7), st.booleans())
def test_a_planted_similarity_leaves_no_path_error_even_on_a_straight_path(dice, count, log_scale, straight):
    truth = dice.normal(count, 1) * dice.normal(3) if straight else dice.normal(count, 3)
    moved = np.exp(log_scale) * truth @ matrices(dice.wxyz(1))[0] + dice.normal(3)
    assert path_error(moved, truth) < 1e-6


@given(dice)
def test_neither_a_mirrored_path_nor_a_camera_that_stands_passes_for_the_true_one(dice):
    truth = dice.normal(12, 3)
    assert path_error(-truth, truth) > 0.005
    spread = (truth - truth.mean(0)).square().sum(1).mean().sqrt() / truth.diff(dim=0).norm(dim=1).sum()
    assert path_error(torch.ones(12, 3), truth) == pytest.approx(float(spread))


def image_points(dice, turn, travel):
    """Homogeneous points [3, P, 3] of one rigid cloud, in three views that differ by a little, with a zoom."""
    rotations = torch.from_numpy(Rotation.from_rotvec(turn * dice.normal(3, 3).numpy()).as_matrix())
    poses = rigid(rotations, travel * torch.nn.functional.normalize(dice.normal(3, 3)))
    lenses = torch.diag_embed(torch.nn.functional.pad(dice.uniform(3, 4, 3, 1).expand(3, 2), (0, 1), value=1))
    points = dice.uniform(-1.5, 1.5, 120, 3) + torch.tensor([0, 0, 5])
    return torch.nn.functional.pad(Cameras(poses, lenses, 1, 1).project(points)[0], (0, 1), value=1).numpy()


@given(dice)
def test_any_rigid_scene_explains_a_third_view_and_a_track_that_slips_there_stands_out(dice):
    (first, middle, last), trust = image_points(dice, 0.03, 0.3), np.ones(120)
    fundamental, off_line = projective.fit_fundamental(first, last, trust, trust)
    assert off_line.max() < 1e-5 and np.linalg.svd(fundamental)[1][2] < 1e-12
    middle[:10, 0] += 0.1
    slips = projective.projection_errors(projective.triangulate(fundamental, first, last, trust), middle, trust, trust)
    assert np.median(slips[10:]) < 1e-3 and np.median(slips[:10]) > 0.05


@given(dice)
def test_any_turn_and_zoom_is_a_homography_and_breaks_no_other_fit(dice):
    (first, middle, last), trust = image_points(dice, 0.05, 0), np.ones(120)
    assert projective.projection_errors(first, last, trust, trust).max() < 1e-6
    fundamental, off_line = projective.fit_fundamental(first, last, trust, trust)
    slips = projective.projection_errors(projective.triangulate(fundamental, first, last, trust), middle, trust, trust)
    assert off_line.max() < 1e-4 and slips.max() < 1e-4


@given(dice, st.integers(1, 30), st.floats(0, 1))
def test_a_quantile_has_its_share_of_the_weight_below_it(dice, count, share):
    values, weights = dice.normal(count).numpy(), dice.uniform(0.1, 1, count).numpy()
    below = weights[values < projective.quantile(values, weights, share)].sum()
    assert abs(below - share * weights.sum()) <= weights.max()


def level_cameras(dice, count):
    """They turn about the upright and look up or down, in a world where y is down. None rolls."""
    angles = torch.stack([dice.uniform(-0.8, 0.8, count), dice.uniform(-0.4, 0.4, count)], 1)
    turns = torch.from_numpy(Rotation.from_euler("YX", angles.numpy()).as_matrix()).float()
    return replace(dice.cameras(count, 64, 48), world_to_camera=rigid(turns.mT, dice.normal(count, 3)))


@given(singles, counts, sides, st.floats(-5, 5))
def test_any_tumbled_and_scaled_world_stands_up_alike(dice, count, side, log_scale):
    cameras, depth = level_cameras(dice, count), dice.uniform(1, 5, count, side, 9)
    tumble, scale = dice.poses(1)[0], float(np.exp(log_scale))
    poses = cameras.world_to_camera @ tumble
    poses[:, :3, 3] *= scale
    plain, plain_depth = stand_upright(cameras, depth, torch.tensor([[0.0, 1, 0]]))
    again, again_depth = stand_upright(replace(cameras, world_to_camera=poses), scale * depth, tumble[1:2, :3])
    near(again_depth, plain_depth)
    near(again.world_to_camera[:, :3, :3], plain.world_to_camera[:, :3, :3])
    near(again.centres - again.centres[0], plain.centres - plain.centres[0], 0.01)
    near(again.world_to_camera[:, :3, 1], cameras.world_to_camera[:, :3, 1], 0.01)


@given(singles, counts, st.sampled_from(["any way", "opposite ways", "on its side"]), st.integers(0, 3))
def test_standing_upright_changes_no_picture_whatever_the_cameras_do(dice, count, kind, planes):
    cameras = dice.cameras(count, 64, 48)
    if kind != "any way":
        rolls = {"opposite ways": [0, 180], "on its side": [0, 0, 90, 0, 0]}[kind]
        turns = Rotation.from_euler("z", np.array(rolls)[:, None], degrees=True).as_matrix().round()
        poses = rigid(torch.from_numpy(turns).float(), dice.normal(len(rolls), 3))
        cameras = replace(dice.cameras(len(rolls), 64, 48), world_to_camera=poses)
    depth = dice.uniform(1, 5, len(cameras), 3, 4)
    upright, scaled = stand_upright(cameras, depth, torch.nn.functional.normalize(dice.normal(planes, 3)))
    rotations, scale = upright.world_to_camera[:, :3, :3], TYPICAL_DEPTH / depth.median()
    near(rotations @ rotations.mT, torch.eye(3).expand_as(rotations))
    near(rotations.det(), torch.ones(len(cameras)))
    points, before = upright.unproject(scaled).flatten(0, 2), cameras.unproject(depth).flatten(0, 2)
    near(torch.cdist(points.double(), points.double()), scale * torch.cdist(before.double(), before.double()))


@given(dice, counts, st.integers(1, 4), st.floats(-1, 6))
def test_skinning_commutes_with_a_motion_of_the_whole_world_and_ignores_signs(dice, frames, bones, time):
    actors, wxyz, shift = dice.actors(6, bones, frames), dice.wxyz(1), dice.normal(3)
    turn = matrices(wxyz)[0]
    xyzw = Rotation.from_matrix((turn @ matrices(actors.wxyz.flatten(0, 1))).numpy()).as_quat()
    turned = torch.from_numpy(xyzw).roll(1, 1).view_as(actors.wxyz) * dice.normal(frames, bones, 1).sign()
    before = posed(actors, time)
    after = posed(replace(actors, wxyz=turned, translations=actors.translations @ turn.T + shift), time)
    near(after.means, before.means @ turn.T + shift, 1e-6)
    near(matrices(after.wxyz), turn @ matrices(before.wxyz), 1e-6)
    near(after.wxyz.norm(dim=1), torch.ones(6), 1e-9)


@given(dice, counts)
def test_bones_that_move_alike_carry_their_splats_rigidly_whatever_the_weights(dice, frames):
    some, wxyz, shifts = dice.actors(6, 3, frames), dice.wxyz(frames), dice.normal(frames, 3)
    actors = Actors(some.gaussians, some.bones, some.weights, *(x[:, None].repeat(1, 3, 1) for x in (wxyz, shifts)))
    for frame, turn in enumerate(matrices(wxyz)):
        near(posed(actors, frame).means, some.gaussians.means @ turn.T + shifts[frame], 1e-9)


def watched(dice, count):
    """Cameras, the last three of them half turned; points [N, 4, 3] that each sees; and their pixels [N, 4, 2]."""
    cameras = dice.cameras(count + 3, 64, 48)
    cameras.world_to_camera[count:, :3, :3] = HALF_TURNS
    points = cameras.unproject(dice.uniform(1, 5, count + 3, 2, 2)).flatten(1, 2)
    return cameras, points, cameras.project(points)[0]


def seen_by_opengl(points, position, xyzw):
    """The slopes [P, 2] to the right and downwards, for a camera that looks along -z with y up."""
    x, y, z = Rotation.from_quat(xyzw).inv().apply(points.numpy() - np.asarray(position)).T
    assert (z < 0).all()
    return torch.from_numpy(np.stack([x, -y], 1) / -z[:, None])


def through(lens, slopes):
    return slopes * lens.diagonal()[:2] + lens[:2, 2]


@given(singles, counts)
def test_a_y_up_camera_sees_the_y_up_world_as_ours_sees_ours(dice, count):
    cameras, points, pixels = watched(dice, count)
    for view, (position, xyzw) in enumerate(zip(*y_up.poses(cameras), strict=True)):
        slopes = seen_by_opengl(points[view] * torch.tensor([1, -1, -1]), position.numpy(), xyzw.numpy())
        near(through(cameras.intrinsics[view], slopes), pixels[view])


@given(singles, counts)
@settings(max_examples=20)
def test_every_exported_camera_puts_points_on_the_same_pixels(dice, count):
    cameras, points, pixels = watched(dice, count)
    text, binary = pycolmap.Reconstruction(), pycolmap.Reconstruction()
    with TemporaryDirectory() as name:
        folder, cloud = Path(name), points.flatten(0, 1)
        write_colmap(cloud, cloud.sigmoid(), cameras, folder / "sparse")
        write_tum(cameras, folder / "tum")
        write_glb(cloud, cloud.sigmoid(), cameras, 0.1, folder / "glb")
        text.read_text(folder / "sparse")
        binary.read_binary(folder / "sparse")
        tum, glb = np.loadtxt(folder / "tum"), (folder / "glb").read_bytes()
    gltf = json.loads(glb[20 : 20 + int.from_bytes(glb[12:16], "little")])
    nodes, nerfstudio = [node for node in gltf["nodes"] if "camera" in node], transforms(cameras)

    for view, lens in enumerate(cameras.intrinsics):
        for model in (text, binary):
            found = [model.images[view + 1].project_point(model.points3D[4 * view + k + 1].xyz) for k in range(4)]
            near(np.stack(found), pixels[view])

        local = Rotation.from_quat(tum[view, 4:]).inv().apply(points[view].numpy() - tum[view, 1:4])
        near(through(lens, torch.from_numpy(local[:, :2] / local[:, 2:])), pixels[view])

        frame = nerfstudio | nerfstudio["frames"][view]
        pose = np.array(frame["transform_matrix"])
        slopes = seen_by_opengl(points[view], pose[:3, 3], Rotation.from_matrix(pose[:3, :3]).as_quat()).numpy()
        near(slopes * (frame["fl_x"], frame["fl_y"]) + (frame["cx"], frame["cy"]), pixels[view])

        node, frustum = nodes[view], gltf["cameras"][nodes[view]["camera"]]["perspective"]
        slopes = seen_by_opengl(points[view] * torch.tensor([1, -1, -1]), node["translation"], node["rotation"]).numpy()
        offsets = slopes / np.tan(frustum["yfov"] / 2) / (frustum["aspectRatio"], 1) * (32, 24)
        near(offsets, pixels[view] - lens[:2, 2])  # glTF has no place for a principal point
