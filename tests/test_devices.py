"""Each job gives on a device, or on its stand-in, what it gives on the CPU, and gives it back on the CPU.

Inputs are made in inference mode and jobs are run in it, as under ComfyUI. The video models are in models/.
"""

from dataclasses import is_dataclass, replace

import pytest
import torch
from torch import nn
from torch.nn.functional import adaptive_avg_pool2d

from comfyui_steerx.benchmarks.held_out import psnr
from comfyui_steerx.benchmarks.synthetic import synthetic
from comfyui_steerx.benchmarks.traced import traced_monst3r, traced_mvdust3r
from comfyui_steerx.demo.tracer import traced_clip
from comfyui_steerx.nodes.reconstruct import Reconstruct
from comfyui_steerx.reconstruction.features import Dinov2Features, FeatUpFeatures
from comfyui_steerx.reconstruction.fit import dynamic, splats
from comfyui_steerx.reconstruction.flight import Flight
from comfyui_steerx.reconstruction.learned import RaftFlow
from comfyui_steerx.reconstruction.learned.lifting import lift
from comfyui_steerx.reconstruction.learned.sam2 import refine_masks
from comfyui_steerx.reconstruction.networks.dino import DinoConfig
from comfyui_steerx.reconstruction.networks.featup import FeatUp
from comfyui_steerx.reconstruction.networks.monst3r import Monst3r, Monst3rConfig
from comfyui_steerx.reconstruction.networks.mvdust3r import MvDust3r, MvDust3rConfig
from comfyui_steerx.reconstruction.placement import OnDevice
from comfyui_steerx.reconstruction.progress import silent
from comfyui_steerx.reconstruction.render import render
from comfyui_steerx.reconstruction.render.film import film
from comfyui_steerx.reconstruction.scene import Views
from comfyui_steerx.reconstruction.skinning import at
from comfyui_steerx.reconstruction.weights.loading import load_sam2
from comfyui_steerx.steering.rewards.camera_motion import CameraMotion
from comfyui_steerx.steering.rewards.met3r import DynMet3r, GsMet3r
from comfyui_steerx.steering.rewards.rigidity import Rigidity
from comfyui_steerx.tests.card import CPU, CUDA, MPS, Card, is_there, using
from comfyui_steerx.tests.learned.test_sam2 import tiny_sam2
from comfyui_steerx.tests.met3r.test_met3r import details

TRUNK = {"encoder_width": 64, "encoder_depth": 1, "decoder_width": 64, "decoder_depth": 4}


@pytest.fixture(autouse=True)
def as_comfyui_runs_nodes():
    with torch.inference_mode():
        yield


@pytest.fixture(params=[CUDA, MPS], ids=["cuda", "mps"])
def card(request):
    return request.param


@pytest.fixture(scope="module")
def ball():
    with torch.inference_mode():
        return traced_clip("orbit", 1, frames=6, width=72, height=48, ball=True)


@pytest.fixture(scope="module")
def scene(ball):
    with torch.inference_mode():
        return lift(ball.frames, Views(ball.cameras, ball.depth, torch.ones_like(ball.depth), ball.moving), silent)


def parts(value):
    if is_dataclass(value) or isinstance(value, list | tuple):
        return [leaf for part in (vars(value).values() if is_dataclass(value) else value) for leaf in parts(part)]
    return [value] if isinstance(value, torch.Tensor | float) else []


def run_on(card, job, stays=False):
    """The result of `job(card)`, which `stays` there or else is on the CPU."""
    with using(card):
        found = job(card)
    assert {is_there(part) for part in parts(found) if isinstance(part, torch.Tensor)} == {stays}
    return found


def alike(card, job, stays=False):
    found = run_on(card, job, stays)
    torch.testing.assert_close(parts(found), parts(job(CPU)), atol=1e-3, rtol=0, check_device=False)
    return found


@pytest.fixture
def fitted_alike(card, scene, monkeypatch):
    """A device blends in other batches, and Adam magnifies their rounding, so only the likeness is the same."""
    effort = splats.default_effort(scene, card)
    for module in (splats, dynamic):
        monkeypatch.setattr(module, "default_effort", lambda *_: effort)

    def likeness(fitted):
        return psnr(torch.cat([render(at(fitted, t), fitted.cameras[t]).colour for t in range(6)]), scene.images / 255)

    def check(fit, steps):
        found = run_on(card, lambda device: fit(scene, device, steps))
        assert likeness(scene) < likeness(found) == pytest.approx(likeness(fit(scene, CPU, steps)), abs=0.2)
        return found

    return check


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x + torch.ones(2),
        lambda x: torch.stack([x[0], torch.ones(())]),
        lambda x: torch.ones(2)[x > 0],
        lambda x: torch.ones(2).__setitem__([0, 1], x),
        lambda x: x[1:].numpy(),
        lambda x: x.double(),
        lambda x: adaptive_avg_pool2d(x.repeat(1, 3, 1), 2),
        lambda x: torch.randn(2, generator=torch.Generator(), device=x.device),
    ],
)
def test_the_stand_in_refuses_what_a_gpu_would(mistake):
    with Card(MPS):
        mistake(torch.ones(2))
        with pytest.raises(AssertionError):
            mistake(torch.ones(2).to(MPS))


def test_fit_splats(fitted_alike, scene):
    fitted = fitted_alike(splats.fit_splats, 36)
    assert not torch.equal(fitted.cameras.world_to_camera, scene.cameras.world_to_camera)


def test_fit_4d_and_its_film(fitted_alike, card):
    fitted = fitted_alike(dynamic.fit_dynamic, 6)
    assert not fitted.actors.stiff
    alike(card, lambda device: list(film(fitted, Flight(2, "orbit"), device)))


class Relayed(nn.Module):
    """A traced network, which works on the CPU, as one that answers on its own device."""

    def __init__(self, traced):
        super().__init__()
        self.anchor = nn.Parameter(torch.zeros(1))
        self.forward, self.encode, self.decode = (
            self.relay(getattr(traced, name, None)) for name in ("forward", "encode", "decode")
        )

    def relay(self, method):
        def call(*inputs):
            said = method(*(tensor.cpu() for tensor in inputs[:-1]), inputs[-1])
            if not is_dataclass(said):
                return said.to(self.anchor.device)
            return type(said)(*(part.to(self.anchor.device) for part in parts(said)))

        return call


def learned(kind, clip, device):
    reconstructor = traced_monst3r(clip, mask=clip.moving) if kind == "monst3r" else traced_mvdust3r(clip, views=4)
    return replace(reconstructor, network=OnDevice(Relayed(reconstructor.network()), device))


@pytest.mark.parametrize("kind", ["mvdust3r", "monst3r"])
def test_learned_reconstructors(card, ball, kind):
    views = alike(card, lambda device: learned(kind, ball, device).measure(ball.frames, range(6)), stays=card == CUDA)
    lifted = run_on(card, lambda device: learned(kind, ball, device)(ball.frames))
    assert torch.equal(lifted.confidence, views.confidence)


@pytest.mark.parametrize(
    ("reward", "kind", "options"),
    [
        (GsMet3r, "mvdust3r", {"views": 4}),
        (GsMet3r, "monst3r", {"views": 4}),
        (DynMet3r, "monst3r", {"frames": 4}),
        (DynMet3r, "monst3r", {"frames": 4, "camera": "still"}),
        (DynMet3r, "mvdust3r", {"frames": 4, "camera": "still"}),
    ],
)
@pytest.mark.parametrize("geometry_too", [False, True], ids=["features alone", "geometry too"])
def test_met3r_rewards(card, ball, reward, kind, options, geometry_too):
    def job(device):
        features = FeatUpFeatures(OnDevice(synthetic(FeatUp, DinoConfig(64, 1)), device))
        return reward(learned(kind, ball, device if geometry_too else CPU), features, size=72, **options)(ball.frames)

    assert alike(card, job).error_map.any()


def test_camera_motion(card, ball):
    assert (
        alike(card, lambda device: CameraMotion(reconstructor=learned("monst3r", ball, device))(ball.frames)).value > -1
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_networks(ball, dtype):
    images = ball.frames[:4, :32, :48].permute(0, 3, 1, 2)

    def job(device):
        views = synthetic(MvDust3r, MvDust3rConfig(**TRUNK, refinement_width=8), dtype).to(device)
        pairs = synthetic(Monst3r, Monst3rConfig(**TRUNK, level_widths=(8,) * 4, fusion_width=8), dtype).to(device)
        return views(images.to(device)), pairs.decode(*pairs.encode(images.to(device)).chunk(2))

    alike(MPS, job, stays=True)


def test_raft(card, ball):
    from torchvision.models.optical_flow import raft_large

    network, pictures = raft_large().eval(), ball.frames[:2].permute(0, 3, 1, 2)
    alike(card, lambda device: RaftFlow(OnDevice(network, device), 1)(pictures, [(0, 1)]))


def test_sam2_in_half_precision(card, ball, tmp_path):
    tiny_sam2().save_pretrained(tmp_path)
    frames, masks = list(ball.frames[:2]), ball.moving[:2]

    def job(device):
        given = masks.to(CPU if device == MPS else device)
        return refine_masks(OnDevice(load_sam2(tmp_path, torch.float16), device), frames, given, silent)

    alike(card, job, stays=card == CUDA)


def test_dinov2_in_half_precision(card, ball):
    from transformers import Dinov2Config, Dinov2Model

    network = Dinov2Model(Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=1)).half().eval()
    alike(card, lambda device: Dinov2Features(OnDevice(network, device))(ball.frames[:1], (6, 9)), card == CUDA)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_frames_and_masks_may_arrive_on_the_device(ball, dtype):
    """As under ComfyUI's --gpu-only and --fp16-intermediates."""
    reward = DynMet3r(learned("monst3r", ball, CPU), details, size=72, frames=4)

    def job(device):
        images, mask = ball.frames.to(device, dtype), ball.moving.to(device, dtype)
        scene = Reconstruct().execute(images=images, mask=mask)["result"][0]
        return scene.cameras, scene.moving, Rigidity()(images), reward(images)

    alike(CUDA, job)
