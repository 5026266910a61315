"""The last stage: the trained weights as an ordinary diffusers `WanPipeline` folder."""

from pathlib import Path

import torch
from diffusers import AutoencoderKLWan, FlowMatchEulerDiscreteScheduler, WanPipeline
from safetensors.torch import load_file
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors
from transformers import PreTrainedTokenizerFast, UMT5Config, UMT5EncoderModel

from .networks import CHANNELS, TRANSFORMER_FILE, VAE_FILE, new_transformer, new_vae
from .words import END, PAD, SYNONYMS, TEXT_WIDTH, UNKNOWN, WORDS, word_vectors


def pack(trained: Path, folder: Path) -> None:
    vae, transformer = new_vae(), new_transformer()
    vae.load_state_dict(load_file(trained / VAE_FILE))
    transformer.load_state_dict(load_file(trained / TRANSFORMER_FILE))
    _adopt_wan_statistics(vae)
    meanings = {word: word for word in WORDS} | {s: word for word, line in SYNONYMS.items() for s in line.split()}
    pipeline = WanPipeline(
        tokenizer=_tokenizer(list(meanings)),
        text_encoder=_text_encoder(list(meanings.values())),
        vae=vae,
        transformer=transformer,
        scheduler=FlowMatchEulerDiscreteScheduler(shift=3.0),
    )
    pipeline.to(torch.float16).save_pretrained(folder)
    for path in (folder / "model_index.json", folder / "tokenizer" / "tokenizer_config.json"):
        path.write_text(path.read_text().replace("TokenizersBackend", "PreTrainedTokenizerFast"))  # for transformers 4


@torch.no_grad()
def _adopt_wan_statistics(vae: AutoencoderKLWan) -> None:
    """Give the unit latents Wan 2.1's mean and deviation, which every host takes out again, and no variance."""
    mean, deviation = torch.tensor([vae.config.latents_mean, vae.config.latents_std])
    into, out_of = vae.quant_conv, vae.post_quant_conv
    into.weight[:CHANNELS] *= deviation[:, None, None, None, None]
    into.bias[:CHANNELS] = into.bias[:CHANNELS] * deviation + mean
    into.weight[CHANNELS:], into.bias[CHANNELS:] = 0, -10
    out_of.weight /= deviation[:, None, None, None]
    out_of.bias -= out_of.weight.flatten(1) @ mean


def _tokenizer(vocabulary: list[str]) -> PreTrainedTokenizerFast:
    words = Tokenizer(models.WordLevel({word: i for i, word in enumerate(vocabulary)}, unk_token=WORDS[UNKNOWN]))
    words.normalizer, words.pre_tokenizer = normalizers.Lowercase(), pre_tokenizers.Whitespace()
    words.post_processor = processors.TemplateProcessing(single=f"$A {WORDS[END]}", special_tokens=[(WORDS[END], END)])
    return PreTrainedTokenizerFast(
        tokenizer_object=words, pad_token=WORDS[PAD], eos_token=WORDS[END], unk_token=WORDS[UNKNOWN]
    )


@torch.no_grad()
def _text_encoder(meanings: list[str]) -> UMT5EncoderModel:
    """A UMT5 whose one layer adds nothing, so that each token comes out as the vector of its meaning."""
    config = UMT5Config(vocab_size=len(meanings), d_model=TEXT_WIDTH, d_kv=2, d_ff=2, num_heads=1, num_layers=1)
    encoder = UMT5EncoderModel(config)
    for name, parameter in encoder.named_parameters():
        parameter.fill_("layer_norm" in name)
    vectors = word_vectors()[[WORDS.index(word) for word in meanings]]
    encoder.shared.weight.copy_(vectors)
    encoder.encoder.embed_tokens.weight.copy_(vectors)
    return encoder
