from dataclasses import replace
from functools import cache, partial

import pytest
import torch
from PIL import Image

from comfyui_steerx.reconstruction.frames import as_bytes
from comfyui_steerx.steering.models.loading import ROOMS
from comfyui_steerx.steering.models.request import Request, make_host
from comfyui_steerx.tests.models import folders
from comfyui_steerx.tests.models.folders import write_folder, write_wan


@pytest.fixture(autouse=True)
def without_gradients():
    with torch.no_grad():
        yield


@pytest.fixture
def tiny_wan(tmp_path):
    return partial(write_wan, tmp_path / "wan")


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The folder of one of the paper's kinds of model, or of Rooms for "wan"."""
    return cache(lambda kind: ROOMS if kind == "wan" else write_folder(tmp_path_factory.mktemp(kind), kind))


@pytest.fixture
def host_of(tiny, tmp_path_factory):
    """The command's host for the request that `stock_frames` makes, with changes."""
    image = tmp_path_factory.mktemp("image") / "first.png"
    Image.fromarray(as_bytes(folders.IMAGE).numpy()).save(image)

    def make(kind, loaded=None, device="cpu", **changes):
        negative = "" if kind == "hunyuan" else folders.NEGATIVE
        size = folders.WIDTH, folders.HEIGHT, folders.frames_of(kind)
        request = Request(str(tiny(kind)), folders.PROMPT, negative, *size, folders.STEPS, folders.CFG)
        request = replace(request, **{"image": image if kind.endswith("i2v") else None} | changes)
        return make_host(request, torch.device(device), loaded)

    return make
