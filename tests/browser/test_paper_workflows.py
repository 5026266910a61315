"""The paper's workflows make their videos, with tiny models swapped in and no reward weights."""

import pytest
from diffusers import CogVideoXTransformer3DModel

from comfyui_steerx.reconstruction.clips import read_clip
from comfyui_steerx.tests.browser.test_workflows import open_example, prompt_of, saved
from comfyui_steerx.tests.models import folders

STAND_INS = {
    "paper_text_to_4d_hunyuan": ("hunyuan", 24),
    "paper_text_to_4d_mochi": ("mochi", 30),
    "paper_image_to_4d_cogvideox": ("cogvideox-1.5-i2v", 16),
    "paper_image_to_3d_dimensionx": ("cogvideox-5b-i2v", 8),
}
STEPS, PARTICLES = 16, 2
NEED_A_SCENE = ("SteerXPreview", "SteerXSaveScene")  # which the noise of a random model does not give


@pytest.mark.parametrize("name", STAND_INS)
def test_a_paper_workflow_makes_its_video(server, module_page, name):
    kind, fps = STAND_INS[name]
    open_example(server, module_page, name)
    prompt = prompt_of(module_page)
    inputs = {node["class_type"]: node["inputs"] for node in prompt.values()}
    folder = folders.write_folder(server.base / "models/diffusers" / kind, kind)
    if lora := inputs.get("SteerXLoadLora"):
        assert lora["strength"] == 1 / 256
        transformer = CogVideoXTransformer3DModel.from_pretrained(folder / "transformer")
        folders.write_lora(server.base / "models/loras" / lora["lora_name"], transformer, 1 / 256)
    inputs["SteerXLoadVideoModel"]["model"] = kind
    inputs["SteerXEmptyLatent"] |= {"width": folders.WIDTH, "height": folders.HEIGHT, "frames": folders.frames_of(kind)}
    inputs["SteerXKSampler"] |= {"steps": STEPS, "particles": PARTICLES}
    del inputs["SteerXKSampler"]["reward"]
    video_only = {key: node for key, node in prompt.items() if node["class_type"] not in NEED_A_SCENE}

    history = server.finished(server.call("/prompt", {"prompt": video_only})["prompt_id"])
    assert history["status"]["status_str"] == "success", history["status"]
    clip = read_clip(saved(server, history, "video"))
    assert clip.frames.shape == (folders.frames_of(kind), folders.HEIGHT, folders.WIDTH, 3)
    assert clip.fps == fps and clip.frames.float().std() > 5
