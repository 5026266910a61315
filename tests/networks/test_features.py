"""The feature extractors. DINOv2 and DINO run on their published weights; FeatUp's upsampler on synthetic ones."""

import pytest
import torch
from torch.nn.functional import cosine_similarity, interpolate, normalize

from comfyui_steerx.benchmarks.synthetic import synthetic
from comfyui_steerx.reconstruction import features
from comfyui_steerx.reconstruction.clips import read_clip
from comfyui_steerx.reconstruction.features import Dinov2Features, FeatUpFeatures
from comfyui_steerx.reconstruction.networks.dino import DinoConfig
from comfyui_steerx.reconstruction.networks.featup import FeatUp
from comfyui_steerx.reconstruction.placement import OnDevice
from comfyui_steerx.reconstruction.weights.loading import load_dinov2, load_featup
from comfyui_steerx.reconstruction.weights.table import DINO, DINOV2


def collage(height, width):
    """A picture [H, W, 3] of coloured blobs at several scales."""
    generator = torch.Generator().manual_seed(0)
    octaves = [torch.randn(1, 3, height // cell, width // cell, generator=generator) for cell in (48, 20, 8)]
    return (2 * sum(interpolate(x, (height, width), mode="bicubic") for x in octaves)).sigmoid()[0].permute(1, 2, 0)


def imagenet(frames):
    return ((frames - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])).permute(0, 3, 1, 2)


@pytest.fixture(scope="module", params=["dinov2", "featup"])
def extract(request, published, tmp_path_factory):
    if request.param == "dinov2":
        return Dinov2Features(OnDevice(load_dinov2(published(DINOV2), torch.float32)))
    path = tmp_path_factory.mktemp("featup") / "upsampler.ckpt"
    upsampler = synthetic(FeatUp, DinoConfig(depth=0)).upsampler.state_dict(prefix="upsampler.")
    # Random projections would fetch features from random neighbours. Without them each stage is a plain blur.
    torch.save({"state_dict": {name: x * 0 if "_proj" in name else x for name, x in upsampler.items()}}, path)
    return FeatUpFeatures(OnDevice(load_featup(path, published(DINO), torch.float32)))


@pytest.mark.parametrize(("height", "width"), [(168, 224), (230, 150)])
def test_features_follow_content(reference, extract, height, width):
    frame = read_clip(reference / "data" / "generated" / "pushin_diorama.mp4").frames[:1].permute(0, 3, 1, 2) / 255
    picture = interpolate(frame, (height + 20, width + 40), mode="area")[0].permute(1, 2, 0)
    maps = extract(torch.stack([picture[:height, :width], picture[20:, 40:]]), (height // 2, width // 2))
    first, second = normalize(maps, dim=1)
    sought = first[:, 18:-8:4, 28:-8:4]
    rows, columns = torch.meshgrid(*(8 + 4 * torch.arange(n) for n in sought.shape[1:]), indexing="ij")
    best = (sought.flatten(1).T @ second.flatten(1)).argmax(1).view_as(rows)
    miss = torch.hypot((best // (width // 2) - rows).float(), (best % (width // 2) - columns).float())
    assert miss.median() < 7  # one patch, where the picture moved by 22
    same_content, same_place = ((x * second[:, :-10, :-20]).sum(0) for x in (first[:, 10:, 20:], first[:, :-10, :-20]))
    assert same_content.mean() > same_place.mean() + 0.1


def test_smaller_maps_are_those_of_the_full_size_shrunk(extract):
    frames = collage(112, 160)[None]
    shrunk = interpolate(extract(frames, (112, 160)), (28, 40), mode="area")
    assert cosine_similarity(extract(frames, (28, 40)), shrunk).mean() > 0.98


def test_frames_do_not_depend_on_their_chunk(extract, monkeypatch):
    frames = collage(3 * 64, 80).view(3, 64, 80, 3)
    whole = extract(frames, (32, 40))
    monkeypatch.setattr(features, "VIT_PIXELS", 1)
    monkeypatch.setattr(features, "MAP_PIXELS", 1)
    done = []
    torch.testing.assert_close(extract(frames, (32, 40), done.append), whole, atol=1e-3, rtol=0)
    assert done == [1 / 3, 2 / 3, 1]


def test_dinov2_at_a_pixel_a_patch_is_the_backbones_own_map(published):
    from transformers import Dinov2Backbone

    frames = collage(56, 84)[None]
    theirs = Dinov2Backbone.from_pretrained(published(DINOV2))(imagenet(frames)).feature_maps[-1]
    ours = Dinov2Features(OnDevice(load_dinov2(published(DINOV2), torch.float32)))(frames, (4, 6))
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_dinov2_in_half_precision(published, dtype):
    full, half = (
        Dinov2Features(OnDevice(load_dinov2(published(DINOV2), kind)))(collage(56, 84)[None], (14, 21))
        for kind in (torch.float32, dtype)
    )
    assert half.dtype == dtype
    assert cosine_similarity(half.float(), full).mean() > 0.99


@pytest.mark.parametrize(("size", "stages"), [((75, 101), 4), ((38, 51), 3), ((19, 26), 2), ((4, 6), 0)])
def test_featup_runs_only_the_stages_that_a_size_needs(size, stages):
    network, ran = synthetic(FeatUp, DinoConfig(64, 1)), []
    for stage in range(1, 5):
        network.get_submodule(f"upsampler.up{stage}").register_forward_hook(lambda *_, stage=stage: ran.append(stage))
    assert FeatUpFeatures(OnDevice(network))(collage(75, 101)[None], size).shape == (1, 64, *size)
    assert ran == list(range(1, stages + 1))


def test_featup_at_full_size_is_the_network_on_normalised_frames():
    network, frames = synthetic(FeatUp, DinoConfig(64, 1)), collage(48, 80)[None]
    torch.testing.assert_close(FeatUpFeatures(OnDevice(network))(frames, (48, 80)), network(imagenet(frames)))
