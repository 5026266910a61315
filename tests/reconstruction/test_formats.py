"""Each export is read back by code that is not the pack's, and compared with a scene that has no symmetry."""

import json
from dataclasses import replace

import numpy as np
import pycolmap
import pytest
import torch
import trimesh
from PIL import Image
from scipy.spatial.transform import Rotation

from comfyui_steerx.reconstruction.export.folder import write_folder
from comfyui_steerx.reconstruction.export.formats import FORMATS
from comfyui_steerx.reconstruction.render import render
from comfyui_steerx.reconstruction.scene import Gaussians
from comfyui_steerx.tests.puppet import BLUE, FRAMES, GREEN, GREY, HEIGHT, RED, WIDTH, puppet

CORNERS = {RED: (-1, -1), GREEN: (1, -1), BLUE: (-1, 1), GREY: (1, 1)}  # right and down


@pytest.fixture(scope="module")
def scene():
    return puppet()


@pytest.fixture(scope="module")
def folder(scene, tmp_path_factory):
    folder = tmp_path_factory.mktemp("formats")
    write_folder(scene, folder, formats=FORMATS)
    return folder


def vertices(path):
    return trimesh.load(path, process=False).metadata["_ply_raw"]["vertex"]["data"]


def read_ply(*paths):
    rows = np.concatenate([vertices(path) for path in paths])

    def columns(*names):
        return torch.tensor(np.stack([rows[name] for name in names], 1))

    scales, wxyz, sh = (columns(*(f"{n}_{i}" for i in range(k))) for n, k in (("scale", 3), ("rot", 4), ("f_dc", 3)))
    return Gaussians(columns(*"xyz"), scales.exp(), wxyz, columns("opacity")[:, 0].sigmoid(), 0.5 + 0.2820948 * sh)


def difference(gaussians, scene, frame):
    """From the recorded frame, in the worst pixel."""
    return (render(gaussians, scene.cameras[frame]).colour[0] - scene.images[frame] / 255).abs().max()


def assert_right_way_round(pixels, colours):
    """Pixels [P, 2] of a middle view, counted from its top left, and their sRGB colours [P, 3]."""
    for colour, corner in CORNERS.items():
        painted = np.abs(colours - colour).max(1) < 0.004
        assert painted.sum() > 50 and tuple(np.sign(pixels[painted].mean(0) - (WIDTH / 2, HEIGHT / 2))) == corner


def test_the_ply_is_the_first_moment(scene, folder):
    splats = read_ply(folder / "scene.ply")
    assert difference(splats, scene, 0) < 0.005 and difference(splats, scene, 1) > 0.3


def test_the_splat_file_is_the_first_moment(scene, folder):
    rows = np.fromfile(folder / "scene.splat", [("floats", "<f4", 6), ("rgba", "u1", 4), ("wxyz", "u1", 4)])
    floats, rgba, wxyz = (torch.tensor(rows[name].astype("f4")) for name in rows.dtype.names)
    wxyz = torch.nn.functional.normalize(wxyz - 128)
    weights = floats[:, 3:].prod(1) * rgba[:, 3]
    assert (weights[1:] < 1.01 * weights[:-1]).all()  # what shows most loads first
    assert (
        difference(Gaussians(floats[:, :3], floats[:, 3:], wxyz, rgba[:, 3] / 255, rgba[:, :3] / 255), scene, 0) < 0.02
    )


@pytest.mark.parametrize("frame", [0, FRAMES - 1])
def test_both_sequences_of_splats_show_the_clip(scene, folder, frame):
    name = f"frame_{frame:05d}.ply"
    assert difference(read_ply(folder / "splats" / name), scene, frame) < 0.005
    assert difference(read_ply(folder / "background.ply", folder / "actors" / name), scene, frame) < 0.005
    assert len(vertices(folder / "actors" / name)) == len(scene.actors.gaussians)


def test_a_frames_points_lie_on_its_pixels(scene, folder):
    cloud, rows = trimesh.load(folder / "points/frame_00003.ply"), vertices(folder / "points/frame_00003.ply")
    (pixels,), (depth,) = scene.cameras[3].project(torch.tensor(cloud.vertices).float())
    assert np.allclose(pixels.flip(1).T, np.indices((HEIGHT, WIDTH)).reshape(2, -1) + 0.5, atol=1e-2)
    assert np.allclose(depth, scene.depth[3].flatten(), atol=1e-4)
    assert np.array_equal(cloud.colors[:, :3], scene.images[3].flatten(0, 1))
    assert np.array_equal(rows["moving"], scene.moving[3].flatten()) and rows["moving"].any()
    assert np.array_equal(rows["confidence"], scene.confidence[3].flatten())
    assert len(list((folder / "points").iterdir())) == FRAMES


def test_the_glb_is_y_up_with_linear_colours_and_real_cameras(scene, folder):
    content = (folder / "scene.glb").read_bytes()
    document = json.loads(content[20 : 20 + int.from_bytes(content[12:16], "little")])
    model = trimesh.load(folder / "scene.glb")
    points = np.array(model.geometry["points"].vertices)
    paint = document["accessors"][document["meshes"][1]["primitives"][0]["attributes"]["COLOR_0"]]
    linear = np.frombuffer(content[-12 * paint["count"] :], "<f4").reshape(-1, 3)
    assert np.allclose(model.geometry["points"].colors[:, :3] / 255, linear, atol=1 / 255)
    srgb = np.where(linear < 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
    assert (points[np.abs(srgb - RED).max(1) < 0.004] * (-1, 1, -1) > 0).all()  # left, up and far

    node = next(node for node in document["nodes"] if node["name"] == "camera_00002")
    lens = document["cameras"][node["camera"]]["perspective"]
    x, y, z = Rotation.from_quat(node["rotation"]).inv().apply(points - node["translation"]).T
    across, up = np.stack([x / lens["aspectRatio"], y]) / -z / np.tan(lens["yfov"] / 2)
    pixels = np.stack([(1 + across) * WIDTH / 2, (1 - up) * HEIGHT / 2], 1)
    assert (z < 0).all()
    assert_right_way_round(pixels, srgb)
    assert np.allclose(pixels[: len(scene.gaussians)], scene.cameras[2].project(scene.gaussians.means)[0][0], atol=0.01)

    outline = torch.tensor(model.geometry["outlines"].vertices).float().view(FRAMES, 16, 3)[2] * torch.tensor(
        [1, -1, -1]
    )
    corners = scene.cameras[2].project(outline[1:8:2])[0][0]
    assert np.allclose(corners, [[0, 0], [WIDTH, 0], [0, HEIGHT], [WIDTH, HEIGHT]], atol=0.01)


@pytest.mark.parametrize("form", ["text", "binary"])
@pytest.mark.parametrize("zooms", [False, True])
def test_colmap_reads_the_model_and_finds_its_frames(scene, tmp_path, zooms, form):
    if zooms:
        intrinsics = scene.cameras.intrinsics.clone()
        intrinsics[2, :2] += torch.tensor([[5, 0, 1], [0, 7, 2]])
        scene = replace(scene, cameras=replace(scene.cameras, intrinsics=intrinsics))
    write_folder(scene, tmp_path, formats=["colmap"])
    model = pycolmap.Reconstruction()
    getattr(model, f"read_{form}")(tmp_path / "sparse/0")
    assert (model.num_reg_images(), model.num_cameras()) == (FRAMES, 1 + zooms)
    image, points = model.images[3], [model.points3D[index] for index in sorted(model.points3D)]
    assert np.array_equal(Image.open(tmp_path / "images" / image.name), scene.images[2])
    pixels = np.stack([image.project_point(point.xyz) for point in points])
    assert np.allclose(pixels, scene.cameras[2].project(scene.gaussians.means)[0][0], atol=0.01)
    assert_right_way_round(pixels, np.stack([point.color for point in points]) / 255)


def test_the_trajectory_is_camera_to_world_with_w_last(scene, folder):
    rows = np.loadtxt(folder / "trajectory.txt")
    assert rows[:, 0].tolist() == list(range(FRAMES))
    assert np.allclose(rows[[0, -1], 1:4], [[-0.6, -0.4, -3], [0.8, -0.2, -3]], atol=1e-5)
    assert np.allclose(Rotation.from_quat(rows[-1, 4:]).as_rotvec(), [-0.08, -0.2, 0.04], atol=1e-5)


def test_a_still_scene_of_one_view_and_no_solid_splat_gets_every_format(scene, tmp_path):
    faint = replace(scene.gaussians, opacities=scene.gaussians.opacities / 100)
    maps = {name: getattr(scene, name)[:1] for name in ("images", "cameras", "depth", "confidence")}
    write_folder(replace(scene, **maps, gaussians=faint, moving=None, actors=None), tmp_path, formats=FORMATS)
    assert (tmp_path / "splats/frame_00000.ply").read_bytes() == (tmp_path / "background.ply").read_bytes()
    assert list(trimesh.load(tmp_path / "scene.glb").geometry) == ["outlines"]
    assert pycolmap.Reconstruction(tmp_path / "sparse/0").num_reg_images() == 1
    assert not vertices(tmp_path / "points/frame_00000.ply")["moving"].any()


def test_progress_rises_to_the_end(scene, tmp_path):
    steps = []
    write_folder(scene, tmp_path, steps.append, FORMATS)
    assert np.diff(steps).min() > -1e-9 and steps[-1] == pytest.approx(1) and len(steps) > 3 * FRAMES
