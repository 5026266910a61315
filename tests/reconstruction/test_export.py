import json
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
import torch
import trimesh
from PIL import Image
from safetensors.torch import load_file, save_file

from comfyui_steerx.reconstruction.errors import SteerXError
from comfyui_steerx.reconstruction.export import scene_file
from comfyui_steerx.reconstruction.export.folder import is_scene_file, write_folder
from comfyui_steerx.reconstruction.export.formats import FORMATS
from comfyui_steerx.reconstruction.export.ply import write_ply
from comfyui_steerx.reconstruction.export.scene_file import read_scene, write_scene
from comfyui_steerx.reconstruction.export.staging import staged
from comfyui_steerx.reconstruction.scene import Gaussians
from comfyui_steerx.tests.puppet import puppet

VERSION_1, VERSION_2 = (Path(__file__).with_name(f"scene_v{version}.safetensors") for version in (1, 2))


def test_the_ply_holds_logs_logits_and_harmonics(tmp_path):
    means, colours = torch.arange(9.0).view(3, 3), torch.tensor([[1, 0.5, 0]]).repeat(3, 1)
    wxyz = torch.tensor([[0.8, 0, 0.6, 0]]).repeat(3, 1)
    write_ply(Gaussians(means, torch.full((3, 3), 0.01), wxyz, torch.tensor([0.9, 0, 1]), colours), tmp_path / "a.ply")
    header, body = (tmp_path / "a.ply").read_bytes().split(b"end_header\n")
    lines = header.decode().splitlines()
    assert lines[:3] == ["ply", "format binary_little_endian 1.0", "element vertex 3"]
    rows = np.frombuffer(body, [(line.removeprefix("property float "), "<f4") for line in lines[3:]])
    expected = {"x": 0, "y": 1, "z": 2, "f_dc_0": 1.7725, "f_dc_1": 0, "f_dc_2": -1.7725, "opacity": 2.1972}
    expected |= {"scale_0": -4.6052, "scale_2": -4.6052, "rot_0": 0.8, "rot_1": 0, "rot_2": 0.6}
    assert {name: rows[0][name] for name in expected} == pytest.approx(expected, abs=1e-4)
    assert len(rows) == 3 and np.isfinite(rows["opacity"]).all()


def test_transforms_put_each_splat_on_its_own_pixel(traced_scene, tmp_path):
    """Read as nerfstudio does: the camera looks along -z, with y up."""
    write_folder(traced_scene, tmp_path)
    meta = json.loads((tmp_path / "transforms.json").read_text())
    images = np.stack([Image.open(tmp_path / frame["file_path"]) for frame in meta["frames"]])
    assert np.array_equal(images, traced_scene.images) and (meta["w"], meta["h"]) == (96, 64)
    seeds = trimesh.load(tmp_path / meta["ply_file_path"], process=False).vertices
    pose = np.array(meta["frames"][2]["transform_matrix"])
    x, y, z = ((seeds - pose[:3, 3]) @ pose[:3, :3]).T
    pixels = np.stack([meta["cy"] - meta["fl_y"] * y / -z, meta["cx"] + meta["fl_x"] * x / -z])
    assert (z < 0).all() and np.allclose(pixels, np.indices((64, 96)).reshape(2, -1) + 0.5, atol=1e-2)


@pytest.mark.parametrize("moves", [False, True])
def test_a_scene_comes_back_whole(traced_scene, tmp_path, moves):
    scene = replace(traced_scene, moving=traced_scene.depth < 4 if moves else None)
    write_scene(scene, tmp_path / "é.safetensors")
    torch.testing.assert_close(asdict(read_scene(tmp_path / "é.safetensors")), asdict(scene), atol=0, rtol=0)


def test_a_4d_scene_comes_back_whole_even_where_its_parts_share_memory(tmp_path):
    scene = puppet()
    scene = replace(scene, gaussians=scene.actors.gaussians, confidence=scene.depth, depth_measured=False)
    write_scene(scene, tmp_path / "a")
    torch.testing.assert_close(asdict(read_scene(tmp_path / "a")), asdict(scene), atol=0, rtol=0)


def test_a_scene_is_written_in_pieces_from_tensors_of_any_layout(tmp_path, monkeypatch):
    monkeypatch.setattr(scene_file, "PIECE", 1001)
    scene, shares = puppet(), []
    scene = replace(scene, images=scene.images.mT.contiguous().mT, confidence=torch.ones(1).expand_as(scene.depth))
    write_scene(scene, tmp_path / "a", shares.append)
    assert len(shares) > scene.images.numel() / 1001 and shares[-1] == 1
    torch.testing.assert_close(asdict(read_scene(tmp_path / "a")), asdict(scene), atol=0, rtol=0)


@pytest.mark.parametrize("file", [VERSION_1, VERSION_2])
def test_a_scene_of_any_released_format_opens_whole(file):
    scene = read_scene(file)
    assert scene.images.flatten().tolist() == list(range(36)) and (scene.cameras.width, scene.cameras.height) == (3, 2)
    assert scene.cameras.centres.tolist() == [[0, 0, 0], [1, 0, 0]] and scene.cameras.intrinsics[1, 0].tolist() == [
        4,
        0,
        1.5,
    ]
    assert [t.flatten().tolist() for t in (scene.depth, scene.confidence, scene.moving)] == [
        [2, 3],
        [1, 0.5],
        [False, True],
    ]
    splat = [value.flatten().tolist() for value in asdict(scene.gaussians).values()]
    assert splat == [[1, 2, 3], [0.5, 0.25, 0.125], [0, 1, 0, 0], [0.75], [1, 0.5, 0]]


def test_format_2_adds_actors_and_whether_depth_is_measured():
    old, new = read_scene(VERSION_1), read_scene(VERSION_2)
    assert old.actors is None and old.depth_measured and not new.depth_measured
    splat = [value.flatten().tolist() for value in asdict(new.actors.gaussians).values()]
    assert splat == [[4, 5, 6], [1, 2, 4], [0, 0, 1, 0], [0.5], [0, 0.25, 1]]
    assert (new.actors.bones.tolist(), new.actors.weights.tolist()) == ([[1, 0, 0, 0]], [[0.75, 0.25, 0, 0]])
    assert new.actors.wxyz.flatten(0, 1).tolist() == torch.eye(4).tolist()
    assert new.actors.translations.flatten().tolist() == list(range(12))


@pytest.mark.parametrize(
    ("tensors", "metadata", "message"),
    [
        ({}, {"format": "pt"}, "not a SteerX scene"),
        ({}, {"version": "3"}, "has scene format 3; update the pack"),
        ({"images": torch.zeros(2, 2, 3, 3)}, {}, "images is not torch.uint8"),
        ({"images": torch.zeros(2, 0, 3, 3, dtype=torch.uint8)}, {}, "no frames"),
        ({"actors.bones": torch.tensor([[2, 0, 0, 0]])}, {}, "a bone that is not there"),
        ({"actors.wxyz": torch.ones(3, 2, 4)}, {}, "actors.wxyz is not N x B x 4"),
        ({"actors.weights": None}, {}, "damaged.*actors.weights"),
        ({"depth": torch.ones(3, 1, 1)}, {}, "depth is not N x h x w"),
        ({"gaussians.means": torch.full((1, 3), torch.nan)}, {}, "gaussians.means is not"),
    ],
)
def test_a_wrong_scene_file_is_refused(tmp_path, tensors, metadata, message):
    tensors = {name: tensor for name, tensor in (load_file(VERSION_2) | tensors).items() if tensor is not None}
    save_file(tensors, tmp_path / "a", {"format": "steerx-scene", "version": "2"} | metadata)
    with pytest.raises(SteerXError, match=message):
        read_scene(tmp_path / "a")


def contents(folder):
    return {file.relative_to(folder).as_posix(): file.is_file() and file.read_bytes() for file in folder.rglob("*")}


def test_overwriting_replaces_all_earlier_results_and_nothing_else(tmp_path):
    write_folder(puppet(), tmp_path, formats=FORMATS)
    (tmp_path / "images/mine.png").write_text("mine")
    with pytest.raises(SteerXError, match="already exists"), staged(tmp_path, is_scene_file):
        pytest.fail("the work began")
    with staged(tmp_path, lambda path: is_scene_file(path, FORMATS), overwrite=True) as stage:
        (stage / "scene.ply").write_text("new")
    assert contents(tmp_path) == {"images": False, "images/mine.png": b"mine", "scene.ply": b"new"}


@pytest.mark.parametrize("place", [".", "new/deeper"])
def test_a_failure_leaves_everything_as_it_was(traced_scene, tmp_path, place):
    write_folder(traced_scene, tmp_path)
    before = contents(tmp_path)
    with pytest.raises(KeyboardInterrupt), staged(tmp_path / place, is_scene_file, overwrite=True) as stage:
        (stage / "scene.ply").write_text("half")
        raise KeyboardInterrupt
    assert contents(tmp_path) == before
