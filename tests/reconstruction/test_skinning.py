"""Dual quaternion skinning against rigid motions that are known in closed form."""

import math

import pytest
import torch
from scipy.spatial.transform import Rotation

from comfyui_steerx.reconstruction.scene import Actors, Gaussians, Scene
from comfyui_steerx.reconstruction.skinning import Motions, at, blend, posed


def turn_about(pivot, degrees):
    """A turn about the line through `pivot` along z."""
    rotation = Rotation.from_euler("z", degrees, degrees=True)
    wxyz = torch.tensor(rotation.as_quat()[[3, 0, 1, 2]])
    return wxyz, torch.tensor(pivot - rotation.apply(pivot))


def stacked(*motions):
    return Motions(*(torch.stack(part) for part in zip(*motions, strict=True)))


def splats(count):
    generator = torch.Generator().manual_seed(count)
    means, scales, colours = torch.rand(3, count, 3, generator=generator, dtype=torch.float64)
    wxyz = torch.nn.functional.normalize(torch.randn(count, 4, generator=generator, dtype=torch.float64))
    return Gaussians(means, scales, wxyz, scales[:, 0], colours)


def on_one_bone(gaussians, *frames):
    motions, count = stacked(*frames), len(gaussians)
    weights = torch.tensor([1.0, 0, 0, 0]).double().expand(count, 4)
    bones = torch.zeros(count, 4, dtype=torch.long)
    return Actors(gaussians, bones, weights, motions.wxyz[:, None], motions.translations[:, None])


@pytest.mark.parametrize("sign", [1, -1])
def test_half_of_a_turn_about_a_joint_keeps_the_distance_from_it(sign):
    """Blending matrices would shrink the limb to a quarter here. Either sign of a quaternion gives the same."""
    pivot = [3.0, -2.0, 1.0]
    wxyz, shift = turn_about(pivot, 150)
    motions = stacked(turn_about(pivot, 0), (sign * wxyz, shift))
    point = torch.tensor([[4.0, -2.0, 5.0]]).double()
    moved = blend(motions, torch.tensor([[0, 1]]), torch.tensor([[0.5, 0.5]]).double())(point)
    angle = math.radians(75)
    assert moved[0].tolist() == pytest.approx([3 + math.cos(angle), -2 + math.sin(angle), 5])


def test_between_frames_a_splat_follows_the_arc_and_turns_with_it():
    rest, pivot = splats(5), [3.0, -2.0, 1.0]
    actors = on_one_bone(rest, turn_about(pivot, 20), turn_about(pivot, 100))
    for time, degrees in [(-1, 20), (0, 20), (0.5, 60), (1, 100), (1.5, 100)]:
        turn, now = Rotation.from_euler("z", degrees, degrees=True), posed(actors, time)
        assert now.means.numpy() == pytest.approx(turn.apply(rest.means.numpy() - pivot) + pivot)
        expected = turn * Rotation.from_quat(rest.wxyz[:, [1, 2, 3, 0]])
        assert Rotation.from_quat(now.wxyz[:, [1, 2, 3, 0]]).as_matrix() == pytest.approx(expected.as_matrix())


@pytest.mark.parametrize("time", [0.5, 2.25, 4.5])
def test_between_frames_a_thrown_splat_stays_on_its_parabola(time):
    def thrown(time):
        return torch.tensor([1.0, 0, 0, 0]).double(), torch.tensor([time, time * (time - 5), 0]).double()

    rest = splats(2)
    actors = on_one_bone(rest, *map(thrown, range(6)))
    assert torch.allclose(posed(actors, time).means, rest.means + thrown(time)[1])


def test_the_blend_has_true_gradients():
    rest = splats(6)
    bones = torch.tensor([[0, 1, 2, 3], [5, 4, 0, 2]])

    def moved(wxyz, translations, logits):
        return blend(Motions(wxyz, translations), bones, logits.softmax(1))(rest.means[:2])

    inputs = (rest.wxyz, rest.colours, rest.wxyz[:2])
    assert torch.autograd.gradcheck(moved, [part.clone().requires_grad_() for part in inputs])


def test_a_scene_is_its_background_and_then_its_actors():
    background, rest = splats(3), splats(2)
    still = Scene(None, None, None, None, background)
    assert at(still, 0.5) is background
    actors = on_one_bone(rest, turn_about([0.0, 0, 0], 180))
    whole = at(Scene(None, None, None, None, background, actors=actors), 0)
    assert torch.allclose(whole.means, torch.cat([background.means, rest.means * torch.tensor([-1, -1, 1])]))
