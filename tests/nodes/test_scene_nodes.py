import json
from dataclasses import asdict, replace
from pathlib import Path

import pytest
import roma
import torch

from comfyui_steerx import NODE_CLASS_MAPPINGS
from comfyui_steerx.demo.tracer import traced_clip
from comfyui_steerx.nodes.host.standalone import Standalone
from comfyui_steerx.reconstruction.builtin import BuiltinReconstructor
from comfyui_steerx.reconstruction.caveats import caveats, findings, notice, swept_degrees
from comfyui_steerx.reconstruction.errors import SteerXError
from comfyui_steerx.reconstruction.export.scene_file import read_scene, write_scene
from comfyui_steerx.reconstruction.render.path import orbit
from comfyui_steerx.reconstruction.render.sight import in_sight
from comfyui_steerx.reconstruction.skinning import at
from comfyui_steerx.tests.puppet import puppet


@pytest.fixture(scope="module")
def scene():
    return puppet()


def test_frames_are_lifted_and_drawn_again(node, monkeypatch):
    shown = []
    monkeypatch.setattr(Standalone, "show", lambda self, picture: shown.append(picture) or {})
    frames = traced_clip("orbit", 2).frames
    with_alpha = torch.cat([frames, torch.ones_like(frames[..., :1])], -1)
    (reconstructor,) = node("SteerXBuiltinReconstructor", depth_size=96)
    (scene,) = node("SteerXReconstruct", images=with_alpha, reconstructor=reconstructor)
    assert scene.depth.shape == (17, 64, 96)
    assert not caveats(scene) and shown == [notice(scene)]  # or an earlier clip's warning would stay on the node
    truth = swept_degrees(traced_clip("orbit", 2).cameras)
    assert int(findings(scene)[0].split()[-2]) == pytest.approx(truth, rel=0.2)
    assert (node("SteerXRender", scene=scene, frames=3)[0] - frames[::8]).abs().mean() < 0.04


def test_the_reconstructors_default_is_the_commands(node):
    assert node("SteerXBuiltinReconstructor") == (BuiltinReconstructor(),)


def test_saving_twice_keeps_both(node, traced_scene):
    folders = [Path(node("SteerXSaveScene", scene=traced_scene, filename_prefix="a b/[é]")[0]) for _ in range(2)]
    assert folders == [Path(f"output/a b/[é]_0000{n}").resolve() for n in (1, 2)]
    assert torch.equal(read_scene(folders[0] / "scene.safetensors").depth, traced_scene.depth)


@pytest.mark.parametrize("prefix", ["../scene", "a/../../scene", "{}/scene"])
def test_saving_stays_in_the_output_folder(node, traced_scene, tmp_path, prefix):
    with pytest.raises(SteerXError, match="outside the output folder"):
        node("SteerXSaveScene", scene=traced_scene, filename_prefix=prefix.format(tmp_path))
    assert not list(tmp_path.iterdir())


def test_the_splat_has_cores_fields_with_activated_values(node, traced_scene):
    (splat, _), gaussians = node("SteerXSceneToSplat", scene=traced_scene), traced_scene.gaussians
    assert torch.equal(splat.positions[0], gaussians.means) and torch.equal(splat.scales[0], gaussians.scales)
    assert splat.rotations[0, 0].tolist() == pytest.approx([0.8, 0.6, 0, 0]) and splat.counts is None
    torch.testing.assert_close(splat.opacities, torch.full((1, len(gaussians), 1), 0.9))
    torch.testing.assert_close(0.5 + 0.2820948 * splat.sh, gaussians.colours[None, :, None])


def test_the_viewer_opens_on_the_middle_view(node, traced_scene):
    info = node("SteerXSceneToSplat", scene=traced_scene)[1]
    position, target, xyzw = (torch.tensor(list(info[key].values())) for key in ("position", "target", "quaternion"))
    pixel, depth = traced_scene.cameras[2].project(torch.stack([position, target]) * torch.tensor([1, -1, -1]))
    assert depth[0, 0] == pytest.approx(0, abs=1e-4) and pixel[0, 1].tolist() == pytest.approx([48, 32], abs=1e-2)
    backwards = roma.unitquat_to_rotmat(xyzw)[:, 2]
    torch.testing.assert_close(backwards, (position - target) / (position - target).norm())


def test_the_splat_of_a_4d_scene_is_that_of_the_moment(node, scene):
    splat, info = node("SteerXSceneToSplat", scene=scene, moment=0.75)
    assert torch.equal(splat.positions[0], at(scene, 3).means)
    assert list(info["position"].values()) == pytest.approx([0.45, 0.25, 3], abs=1e-5)


def test_by_default_a_rendering_is_the_clip_again(node, scene):
    images, depth, unseen = node("SteerXRender", scene=scene)
    torch.testing.assert_close(images, scene.images / 255, atol=0.01, rtol=0)
    seen = scene.depth < 5
    assert (unseen.bool() == seen).float().mean() < 1e-3 and 0 < unseen.mean() < 0.2 and not depth[unseen > 0].any()
    scale = (depth[..., 0] * scene.depth)[seen & (depth[..., 0] < 1) & (unseen == 0)]
    assert scale.std() < 1e-3 and 0.001 < (depth == 1).float().mean() < 0.03


def test_a_rendering_stores_its_grey_depth_once_and_is_refused_past_the_limit(node, scene):
    images, depth, _ = node("SteerXRender", scene=scene, frames=2)
    assert depth.shape == images.shape and depth.untyped_storage().nbytes() * 3 == images.nbytes
    with pytest.raises(SteerXError, match="1024 frames of 3840 x 2160 are too many"):
        node("SteerXRender", scene=replace(scene, cameras=scene.cameras.resized(3840, 2160)), frames=1024)


def hand(images):
    """Where the violet of the arm's end lies in each image, as column and row."""
    violet = (images[..., 0] > 0.6) & (images[..., 1] < 0.3) & (images[..., 2] > 0.7)
    return torch.stack([mask.nonzero().float().mean(0).flip(0) for mask in violet])


def test_a_fixed_camera_sees_time_pass_and_frozen_time_does_not(node, scene):
    fixed = node("SteerXRender", scene=scene, path="fixed", moment=0, frames=9)[0]
    torch.testing.assert_close(fixed[0], scene.images[0] / 255, atol=0.01, rtol=0)
    assert torch.equal(fixed[8, :12], fixed[0, :12])  # above the arm
    assert (hand(fixed).diff(dim=0) * torch.tensor([1, -1]) > 0).all()  # to the right and up, between frames too

    frozen = node("SteerXRender", scene=scene, freeze=True, moment=1)[0]
    torch.testing.assert_close(
        frozen, node("SteerXRender", scene=replace(scene, gaussians=at(scene, 4), actors=None))[0]
    )


def test_an_orbit_passes_through_the_moments_view_and_finds_unseen_areas(node, scene):
    images, _, unseen = node("SteerXRender", scene=scene, path="orbit", degrees=100, frames=3, moment=0.25, freeze=True)
    torch.testing.assert_close(images[1], scene.images[1] / 255, atol=0.01, rtol=0)
    assert unseen[0, :, -8:].all() and unseen[2, :24, :8].all() and unseen[1].mean() < 0.2


def test_an_orbit_marks_splats_that_were_hidden_or_out_of_frame(node, scene):
    """Only the first frame is kept, in which the arm hides some wall, and the wall's left end is cut off."""
    maps = {name: getattr(scene, name)[:1] for name in ("images", "cameras", "depth", "confidence")}
    single = replace(scene, **maps, gaussians=at(scene, 0), moving=None, actors=None)
    images, depth, unseen = node("SteerXRender", scene=single, path="orbit", degrees=60, frames=3)
    guessed = (unseen > 0) & (depth[..., 0] > 0)
    assert not guessed[1].any() and guessed[2, 4:32, :8].all() and not guessed[2, 10:32, 16:].any()
    behind_the_arm = images[0, 40:, 8:40][guessed[0, 40:, 8:40]]
    assert len(behind_the_arm) > 20 and behind_the_arm[:, 0].max() < 0.6  # the wall's blue, never the arm


def test_what_the_first_witness_saw_is_in_sight_whatever_the_others_saw(scene):
    points = scene.cameras[0].unproject(scene.depth[:1]).flatten(0, 2)
    assert in_sight(points, scene, [0, 4]).all() and not in_sight(points, scene, [4]).all()
    assert not in_sight(2 * scene.cameras.centres[0] - points, scene, [0]).any()  # behind the camera


def test_an_orbit_goes_right_and_keeps_its_height_distance_and_aim(scene):
    camera, centre = scene.cameras[2], torch.tensor([0.2, 0.1, 0.5])
    path = orbit(camera, centre, 90, 3)
    offsets = path.centres - centre
    torch.testing.assert_close(offsets[:, 1], torch.full((3,), -0.4))
    assert offsets[0, 0] < -2 and offsets[2, 0] > 2 and abs(offsets[0, ::2] @ offsets[2, ::2]) < 1e-4
    for found, wanted in zip(path.project(centre[None]), camera.project(centre[None]), strict=True):
        torch.testing.assert_close(found, wanted.expand_as(found), atol=1e-3, rtol=0)


def test_saving_adds_the_formats_that_are_switched_on(node, scene):
    (folder,) = node("SteerXSaveScene", scene=scene, colmap=True, glb=False, tum=True)
    always = {"images", "scene.ply", "scene.safetensors", "transforms.json"}
    assert {path.name for path in Path(folder).iterdir()} == always | {"sparse", "trajectory.txt"}
    assert (Path(folder) / "sparse/0/images.txt").is_file()


def test_a_saved_scene_loads_by_its_default_name_or_its_full_path(node, scene):
    (folder,) = node("SteerXSaveScene", scene=scene)
    for inputs in ({}, {"path": folder}, {"path": "steerx/scene_00001/scene.safetensors"}):
        torch.testing.assert_close(asdict(node("SteerXLoadScene", **inputs)[0]), asdict(scene), atol=0, rtol=0)


def test_a_changed_file_is_loaded_again(node, scene, traced_scene):
    Path("input").mkdir()
    marks = [NODE_CLASS_MAPPINGS["SteerXLoadScene"].IS_CHANGED(path="a.safetensors")]
    for saved in (scene, traced_scene):
        write_scene(saved, Path("input/a.safetensors"))
        marks.append(NODE_CLASS_MAPPINGS["SteerXLoadScene"].IS_CHANGED(path="a.safetensors"))
        assert torch.equal(node("SteerXLoadScene", path="a.safetensors")[0].depth, saved.depth)
    assert len(set(marks)) == 3


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("../private", "outside"),
        ("{}/private", "outside"),
        ("link", "no scene"),
        ("nothing", "no scene"),
        ("", "no scene"),
    ],
)
def test_loading_stays_in_the_input_and_output_folders(node, scene, tmp_path, path, message):
    write_scene(scene, tmp_path / "private")
    Path("input").mkdir()
    Path("input/link").symlink_to(tmp_path / "private")
    with pytest.raises(SteerXError, match=message):
        node("SteerXLoadScene", path=path.format(tmp_path))


def test_a_preview_leaves_its_files_in_the_temp_folder(scene):
    (name,) = NODE_CLASS_MAPPINGS["SteerXPreview"]().execute(scene=scene, fps=16)["ui"]["steerx_preview"]
    moments = json.loads(Path("temp", name, "timeline.json").read_text())["moments"]
    assert len(moments) == 17 and moments[8]["bones"][1][4:] == pytest.approx([0, 0.3, -0.4], abs=1e-5)
    assert list(Path("temp", name, "skin.bin").read_bytes()[-8:]) == [1, 0, 2, 0, 255, 0, 0, 0]


def test_a_preview_refuses_more_bones_than_it_can_play(node, scene):
    actors = replace(scene.actors, wxyz=scene.actors.wxyz.repeat(1, 86, 1))
    with pytest.raises(SteerXError, match="up to 256 bones"):
        node("SteerXPreview", scene=replace(scene, actors=actors))
    assert not Path("temp").exists()
