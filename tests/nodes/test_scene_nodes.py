from pathlib import Path

import pytest
import roma
import torch

from comfyui_steerx.demo.tracer import traced_clip
from comfyui_steerx.reconstruction.builtin import BuiltinReconstructor
from comfyui_steerx.reconstruction.errors import SteerXError
from comfyui_steerx.reconstruction.export.scene_file import read_scene


def test_frames_are_lifted_and_drawn_again(node):
    frames = traced_clip("orbit", 2).frames
    with_alpha = torch.cat([frames, torch.ones_like(frames[..., :1])], -1)
    (reconstructor,) = node("SteerXBuiltinReconstructor", depth_size=96)
    (scene,) = node("SteerXReconstruct", images=with_alpha, reconstructor=reconstructor)
    assert scene.depth.shape == (17, 64, 96)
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
