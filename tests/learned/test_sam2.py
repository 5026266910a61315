from dataclasses import replace

import pytest
import torch
from torch.nn.functional import interpolate

from comfyui_steerx.benchmarks.traced import traced_monst3r
from comfyui_steerx.reconstruction.learned.sam2 import refine_masks
from comfyui_steerx.reconstruction.placement import OnDevice
from comfyui_steerx.reconstruction.progress import silent

SIDE = 64


@pytest.fixture
def sam2():
    return tiny_sam2()


def tiny_sam2():
    from transformers import Sam2VideoConfig, Sam2VideoMaskDecoderConfig, Sam2VideoModel

    backbone = {
        "model_type": "sam2_hiera_det_model",
        "hidden_size": 8,
        "image_size": [SIDE, SIDE],
        "blocks_per_stage": [1, 1, 1, 1],
        "embed_dim_per_stage": [8, 16, 32, 64],
        "num_attention_heads_per_stage": [1, 1, 1, 1],
        "window_size_per_stage": [4, 4, 4, 2],
        "global_attention_blocks": [],
    }
    config = Sam2VideoConfig(
        vision_config={
            "backbone_config": backbone,
            "backbone_channel_list": [64, 32, 16, 8],
            "backbone_feature_sizes": [[16, 16], [8, 8], [4, 4]],
        },
        prompt_encoder_config={"image_size": SIDE},
        mask_decoder_config=Sam2VideoMaskDecoderConfig(mlp_dim=16),
        image_size=SIDE,
        memory_attention_num_layers=1,
        memory_attention_feed_forward_hidden_size=16,
        memory_attention_rope_feat_sizes=[4, 4],
    )
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return Sam2VideoModel(config).eval()


def clip_and_masks(count):
    masks = torch.zeros(count, 24, 40, dtype=torch.bool)
    for index in range(count):
        masks[index, 6:18, index : index + 12] = True
    return torch.rand(count, 48, 80, 3, generator=torch.Generator().manual_seed(0)), masks


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_every_prompt_is_used_and_every_frame_is_encoded_once_from_a_bicubic_square(sam2, dtype):
    frames, masks = clip_and_masks(19)
    masks[0] = False
    encoded, prompted, tracked = [], [], []

    def note(_, arguments, options, result):
        kept = arguments[0].output_dict_per_obj[0]["cond_frame_outputs"]
        (prompted if options["frame_idx"] in kept else tracked).append(options["frame_idx"])

    sam2.vision_encoder.register_forward_pre_hook(lambda _, inputs: encoded.append(inputs[0]))
    sam2.register_forward_hook(note, with_kwargs=True)
    refine_masks(OnDevice(sam2.to(dtype)), list(frames), masks, silent)
    assert sorted(prompted) == sorted([*range(1, 10), *range(9)])  # two windows; the empty mask is no prompt
    assert sorted(tracked) == sorted([0, *range(10), *range(9)])
    assert len(encoded) == 19
    square = interpolate(frames[2, None].permute(0, 3, 1, 2), SIDE, mode="bicubic", antialias=True).clamp(0, 1)
    assert torch.allclose(encoded[0][0, 0].float(), (square[0, 0] - 0.485) / 0.229, atol=0.02)


@pytest.mark.parametrize("logit", [-1.0, 1.0])
def test_its_masks_join_the_flows_and_never_replace_them(sam2, traced, logit):
    def top_rows(_, arguments, result):
        logits = torch.full_like(result.pred_masks, -1)
        logits[:, :, :4] = logit
        return replace(result, pred_masks=logits)

    sam2.register_forward_hook(top_rows)
    clip, wanted = traced("slide", 1, width=192, height=128, ball=True), range(4, 9)
    plain = traced_monst3r(clip).measure(clip.frames, wanted).moving.clone()
    refined = traced_monst3r(clip, refiner=OnDevice(sam2)).measure(clip.frames, wanted).moving
    assert plain.flatten(1).any(1).all()
    plain[:, :32] |= logit > 0
    assert torch.equal(refined, plain)


def test_it_is_not_loaded_where_nothing_moves():
    frames, masks = clip_and_masks(4)
    assert not refine_masks(None, list(frames), torch.zeros_like(masks), silent).any()
