"""Tiny networks with synthetic weights: their symmetries, and each shortcut against the plain way."""

import math

import pytest
import torch
from einops import rearrange
from torch.nn.functional import normalize, pad, unfold

from comfyui_steerx.benchmarks.synthetic import synthetic
from comfyui_steerx.reconstruction.networks import monst3r, mvdust3r
from comfyui_steerx.reconstruction.networks.croco import points_and_confidence
from comfyui_steerx.reconstruction.networks.dino import DinoConfig
from comfyui_steerx.reconstruction.networks.featup import FeatUp
from comfyui_steerx.reconstruction.networks.layers import DecoderBlock, Rope, attend
from comfyui_steerx.reconstruction.networks.monst3r import Monst3r, Monst3rConfig
from comfyui_steerx.reconstruction.networks.mvdust3r import MvDust3r, MvDust3rConfig
from comfyui_steerx.reconstruction.networks.windows import adaptive_convolution, window_products

TINY = {
    MvDust3r: MvDust3rConfig(128, 2, 64, 2, refinement_width=8),
    Monst3r: Monst3rConfig(128, 2, 64, 4, level_widths=(8, 8, 16, 16), fusion_width=16),
    FeatUp: DinoConfig(64, 2),
}


def tiny(kind, dtype=torch.float32):
    return synthetic(kind, TINY[kind], dtype)


def noise(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(math.prod(shape))) * 2 - 1


def error(ours, theirs):
    return float((ours.float() - theirs).norm() / theirs.norm())


def run(network, images, **options):
    """A network's main output."""
    if isinstance(network, Monst3r):
        return network.decode(*network.encode(images).chunk(2), **options).points
    return network(images, **options).points if isinstance(network, MvDust3r) else network(images)


def test_rope_makes_products_depend_on_the_offset_alone():
    query, key = noise(2, 1, 64).expand(-1, 20, -1)
    rope = Rope.of_grid(4, 5, query)
    products = (rope(query) @ rope(key).T).view(4, 5, 4, 5)
    torch.testing.assert_close(products[1:, 2:, 1:, 2:], products[:-1, :-2, :-1, :-2])
    assert (products[0, 0, 0, 1] - products[0, 0, 1, 0]).abs() > 0.01


@pytest.mark.parametrize(("streams", "others"), [(1, 1), (1, 3), (2, 1), (4, 0), (6, 1)])
def test_shared_keys_equal_a_context_gathered_for_each_stream(streams, others):
    block, everything = synthetic(DecoderBlock, 128), noise(2, streams + others, 6, 128)
    rope, cross = Rope.of_grid(2, 3, everything), block.cross_attn
    together = block(everything[:, :streams], everything[:, streams:], rope)
    for stream in range(streams):
        x, context = everything[:, stream], block.norm_y(everything[:, torch.arange(streams + others) != stream])
        x = x + block.attn(block.norm1(x), rope)
        keys, values = rope(cross.projk(context)).flatten(1, 2), cross.projv(context).flatten(1, 2)
        x = x + cross.proj(attend(rope(cross.projq(block.norm2(x))), keys, values))
        assert error(together[:, stream], x + block.mlp(block.norm3(x))) < 1e-6


def test_a_points_distance_is_the_exponential_of_its_raw_length():
    points, confidence = points_and_confidence(torch.tensor([[0, 0, 0, 0], [0, 12, -16, 12]], dtype=torch.float16))
    torch.testing.assert_close(points, torch.tensor([[0, 0, 0], [0, 0.6, -0.8]]) * math.expm1(20))
    torch.testing.assert_close(confidence, torch.tensor([2, 1 + math.exp(12)]))


@pytest.mark.parametrize(
    ("order", "same"), [([0, 3, 1, 2, 4, 5], True), ([0, 1, 2, 3, 5, 4], True), ([1, 0, 2, 3, 4, 5], False)]
)
def test_mvdust3r_minds_only_which_views_are_references(order, same):
    network, images = tiny(MvDust3r), noise(6, 3, 48, 32)
    assert (error(network(images[order]).points, network(images).points[order]) < 1e-5) == same


def test_mvdust3r_gives_valid_gaussians_and_colour_only_when_asked():
    network, images = tiny(MvDust3r), noise(4, 3, 32, 48)
    plain, coloured = network(images), network(images, rgb=True)
    assert plain.rgb is None and coloured.rgb.std() > 0
    assert torch.equal(plain.wxyz, coloured.wxyz)
    torch.testing.assert_close(plain.wxyz, normalize(plain.wxyz, dim=-1))
    assert plain.confidence.min() > 1 and 0 < plain.opacity.min() < plain.opacity.max() < 1


@pytest.mark.parametrize(("shape", "message"), [((3, 3, 32, 32), "at least 4"), ((4, 3, 40, 32), "multiples of 16")])
def test_mvdust3r_refuses_what_it_cannot_take(shape, message):
    with pytest.raises(ValueError, match=message):
        tiny(MvDust3r)(noise(*shape))


def test_monst3r_decodes_a_batch_as_it_does_each_pair():
    network, images = tiny(Monst3r), noise(3, 3, 48, 80)
    tokens, firsts, seconds = network.encode(images), [0, 1, 2], [1, 0, 0]
    batch = network.decode(tokens[firsts], tokens[seconds])
    for index, pair in enumerate(zip(firsts, seconds, strict=True)):
        assert error(batch.points[:, index], run(network, images[list(pair)])[:, 0]) < 1e-5
    assert error(batch.points[0, 0], batch.points[1, 1]) > 0.1  # one image, in two cameras' frames


@pytest.mark.parametrize(("kind", "module"), [(MvDust3r, mvdust3r), (Monst3r, monst3r)])
def test_heads_give_the_same_in_chunks(monkeypatch, kind, module):
    network, images = tiny(kind), noise(6, 3, 32, 32)
    whole = run(network, images)
    monkeypatch.setattr(module, "HEAD_PIXELS", 2 * 32 * 32)
    done = []
    assert error(run(network, images, progress=done.append), whole) < 1e-5
    assert done == pytest.approx(sorted(done)) and done[-1] == pytest.approx(1)


@pytest.mark.parametrize("kind", [MvDust3r, Monst3r])
def test_progress_cancels_before_the_heads(kind):
    def cancel(done):
        raise InterruptedError(done)

    with pytest.raises(InterruptedError) as raised:
        run(tiny(kind), noise(4, 3, 32, 32), progress=cancel)
    assert raised.value.args[0] < 0.2


@pytest.mark.parametrize("kind", TINY)
@pytest.mark.parametrize(("dtype", "limit"), [(torch.float16, 5e-3), (torch.bfloat16, 5e-2)])
def test_half_precision_stays_close(kind, dtype, limit):
    images = noise(4, 3, 32, 48)
    output = run(tiny(kind, dtype), images)
    assert output.dtype == (dtype if kind is FeatUp else torch.float32)
    assert error(output, run(tiny(kind), images)) < limit


@pytest.mark.parametrize("kind", TINY)
def test_networks_follow_their_device_and_never_read_a_value_back(kind):
    """The meta device has no values to read, and refuses to mix with the CPU."""
    assert run(tiny(kind).to("meta"), noise(4, 3, 32, 48)).is_meta


@pytest.mark.parametrize(("height", "width"), [(4, 4), (8, 16), (14, 27)])
def test_tiled_windows_equal_unfolded_ones(height, width):
    x, kernels = noise(2, height, width, 5), noise(2, height, width, 49)
    windows = unfold(pad(x.permute(0, 3, 1, 2), (3, 3, 3, 3), mode="reflect"), 7)
    windows = rearrange(windows, "b (c k) (h w) -> b h w k c", k=49, h=height)
    torch.testing.assert_close(adaptive_convolution(x, kernels), (windows * kernels[..., None]).sum(-2))
    torch.testing.assert_close(window_products(x), (windows * x[..., None, :]).sum(-1))


def test_featup_weighs_only_pixels_on_its_own_side_of_an_edge():
    stage = tiny(FeatUp).upsampler.up1
    stage.range_temp.fill_(20)
    for parameter in [*stage.fixup_proj.parameters(), *(layer.bias for layer in stage.range_proj.values())]:
        parameter.zero_()
    guide = torch.ones(1, 8, 8, 3)
    guide[:, :, 4:] = -1
    weights = stage.kernels(guide)[0, 4, 3].view(7, 7)
    assert weights[:, :4].sum() == pytest.approx(1) and weights.argmax() == 24


def test_monst3rs_heads_may_pass_the_range_of_float16():
    images = torch.rand(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    expected, network = run(tiny(Monst3r), images), tiny(Monst3r, torch.float16)
    for side in (network.downstream_head1, network.downstream_head2):
        widen, _, narrow, *_ = side["dpt"].head  # a gain before the interpolation, which the next layer takes back
        widen.register_forward_hook(lambda _, inputs, output: output * 2.0**20)
        narrow.register_forward_pre_hook(lambda _, inputs: inputs[0] / 2.0**20)
    assert (run(network, images) - expected).norm() < 5e-3 * expected.norm()
