"""Nodes that load a video model or image features."""

from typing import Any

import torch

from ..reconstruction import shelf
from ..reconstruction.errors import SteerXError
from ..steering.models.loading import load_model
from ..steering.models.locating import locate
from ..steering.models.video_model import LONGEST_SIDE, MOST_FRAMES, VideoModel
from . import host
from .base import FEATURES, Inputs, Node, RunsFirst, choice, integer, socket

ATTACHMENT = "steerx_video_model"
LOADED_MODEL = socket("MODEL", "From Load Video Model.")


def video_model_of(model: Any, advice: str) -> VideoModel:
    """`advice` is for whoever connects another loader's model."""
    if (video_model := model.get_attachment(ATTACHMENT)) is None:
        raise SteerXError(f"this model is not from Load Video Model: {advice}")
    return video_model


class LoadVideoModel(Node):
    TITLE = "Load Video Model"
    DESCRIPTION = (
        "Loads Wan, Mochi, HunyuanVideo or CogVideoX in diffusers format, or Rooms, the small built-in demo that "
        "needs no download."
    )
    CATEGORY = "SteerX/Load"
    RETURN_TYPES = ("MODEL", "CLIP", "VAE")
    OUTPUT_TOOLTIPS = ("For any sampler.", "For CLIP Text Encode.", "For the SteerX sampler and VAE Decode.")

    @classmethod
    def INPUT_TYPES(cls) -> Inputs:
        tooltip = "rooms, a folder in models/diffusers, or a hub id such as Wan-AI/Wan2.1-T2V-1.3B-Diffusers."
        return {"required": {"model": socket("STRING", tooltip, default="rooms")}}

    def run(self, model: str) -> tuple[Any, Any, Any]:
        from .host import models

        name = model.strip()
        folder = locate(name, models.model_folder(name), models.model_roots()[0], host.current().progress())
        video_model = load_model(folder, models.dtypes())
        stock_model, clip, vae = models.as_stock(video_model)
        stock_model.set_attachments(ATTACHMENT, video_model)
        return stock_model, clip, vae


class EmptyLatent(Node):
    TITLE = "Empty Latent"
    DESCRIPTION = "An empty video latent that fits a model from Load Video Model."
    CATEGORY = "SteerX/Load"
    RETURN_TYPES = ("LATENT", "FLOAT")
    RETURN_NAMES = ("latent", "fps")
    OUTPUT_TOOLTIPS = ("For the sampler.", "The frame rate that the model was made for.")

    @classmethod
    def INPUT_TYPES(cls) -> Inputs:
        own = "0 is what the model was made for."
        return {
            "required": {
                "model": LOADED_MODEL,
                "width": integer(0, 0, LONGEST_SIDE, f"In pixels. {own}", step=16),
                "height": integer(0, 0, LONGEST_SIDE, f"In pixels. {own}", step=16),
                "frames": integer(0, 0, MOST_FRAMES, own),
            }
        }

    def run(self, model: Any, width: int, height: int, frames: int) -> tuple[dict[str, Any], float]:
        video_format = video_model_of(model, "use the empty latent node of its own family").format
        shape = video_format.latent_shape(width, height, frames)
        return {"samples": torch.zeros(shape)}, float(video_format.defaults.fps)


class LoadFeatures(RunsFirst):
    TITLE = "Load Features"
    DESCRIPTION = "Loads the image features in which the MEt3R rewards compare views, from models/steerx or the hub."
    CATEGORY = "SteerX/Reward"
    RETURN_TYPES = (FEATURES,)
    RETURN_NAMES = ("features",)
    OUTPUT_TOOLTIPS = ("For GS-MEt3R and Dyn-MEt3R.",)

    @classmethod
    def INPUT_TYPES(cls) -> Inputs:
        terms = " ".join(entry.terms for entries in shelf.FEATURES.values() for entry in entries)
        tooltip = f"dino-featup is the paper's, and its file has to be downloaded by hand. {terms}"
        return {"required": {"model": choice(shelf.FEATURES, tooltip)}}

    def run(self, model: str) -> tuple[Any]:
        return (host.current().shelf().features(model),)
