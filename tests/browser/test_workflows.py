"""The example workflows, opened in the real frontend and queued as a user would."""

import json
from pathlib import Path

import av
import pytest
from PIL import Image
from safetensors.torch import save_file

from comfyui_steerx import NODE_CLASS_MAPPINGS
from comfyui_steerx.reconstruction.clips import read_clip
from comfyui_steerx.reconstruction.export.scene_file import read_scene
from comfyui_steerx.reconstruction.skinning import posed
from comfyui_steerx.steering.models.loading import ROOMS
from comfyui_steerx.tests.comfyui import tiny

EXAMPLES = Path(__file__).parents[2] / "example_workflows"
FRONTEND_ONLY = {"Note", "MarkdownNote", "Reroute", "PrimitiveNode"}


@pytest.fixture
def page(module_page):
    """Each test opens a workflow of its own, so one tab serves them all."""
    return module_page


def open_example(server, page, name):
    """Load it, with an empty file for each download that it names and a photo for each that it asks for."""
    workflow = server.call(f"/api/workflow_templates/ComfyUI-SteerX/{name}.json")
    lacking = {node["type"] for node in workflow["nodes"]} - FRONTEND_ONLY - set(server.call("/object_info"))
    assert not any(kind.startswith("SteerX") for kind in lacking)
    if lacking:
        pytest.skip(f"this ComfyUI has no {', '.join(sorted(lacking))}")
    for node in workflow["nodes"]:
        for hint in node["properties"].get("models", []):
            assert hint["url"].startswith("https://") and hint["name"] in node["widgets_values"]
            file = server.base / "models" / hint["directory"] / hint["name"]
            file.parent.mkdir(parents=True, exist_ok=True)
            file.touch()
        if node["type"] == "LoadImage":
            Image.open(EXAMPLES / "rooms_demo.jpg").save(server.base / "input" / node["widgets_values"][0])
    page.evaluate("async workflow => { await app.loadGraphData(workflow) }", workflow)
    return workflow


def prompt_of(page):
    return page.evaluate("async () => (await app.graphToPrompt()).output")


def queue(page):
    with page.expect_response("**/prompt") as response:
        page.evaluate("() => app.queuePrompt(0, 1)")
    assert not response.value.json()["node_errors"]
    return response.value.json()["prompt_id"]


def saved(server, history, prefix):
    entries = [entry for output in history["outputs"].values() for entry in output.get("images", [])]
    (entry,) = (entry for entry in entries if entry["type"] == "output" and entry["filename"].startswith(prefix))
    return server.base / "output" / entry["subfolder"] / entry["filename"]


def run_small(server, prompt, loader, outputs, widgets):
    """Run it with `loader`'s outputs in place of each listed kind of node's, and with other values in some widgets."""
    for node in prompt.values():
        node["inputs"] |= widgets.get(node["class_type"], {})
        for name, link in node["inputs"].items():
            if isinstance(link, list) and (slots := outputs.get(prompt[link[0]]["class_type"])):
                node["inputs"][name] = ["small", slots[link[1]]]
        if node["class_type"] == "LoraLoaderModelOnly":
            tiny.write_lora(server.base / "models/loras" / node["inputs"]["lora_name"], width=256)
    history = server.finished(server.call("/prompt", {"prompt": prompt | {"small": loader}})["prompt_id"])
    assert history["status"]["status_str"] == "success", history["status"]["messages"][-1]
    return history


def test_the_pack_loads_with_its_examples_and_their_thumbnails(server):
    assert {name for name in server.call("/object_info") if name.startswith("SteerX")} == set(NODE_CLASS_MAPPINGS)
    names = server.call("/api/workflow_templates")["ComfyUI-SteerX"]
    assert sorted(names) == sorted(file.stem for file in EXAMPLES.glob("*.json"))
    assert all(Image.open(EXAMPLES / f"{name}.jpg").width >= 400 for name in names)


@pytest.mark.parametrize("name", sorted(file.stem for file in EXAMPLES.glob("*.json")))
def test_an_example_loads_and_is_valid_once_its_downloads_are_there(server, page, name):
    nodes = open_example(server, page, name)["nodes"]
    prompt = prompt_of(page)
    assert set(prompt) == {str(node["id"]) for node in nodes if node["type"] not in FRONTEND_ONLY and not node["mode"]}
    assert server.call("/validate", prompt) == {"error": None, "node_errors": {}}
    assert any("Note" in node["type"] for node in nodes)


def run_with_a_short_fit(server, page, name):
    """The history, the video, and the flight through its scene."""
    open_example(server, page, name)
    page.evaluate("() => { app.graph.nodes.find(node => node.type.startsWith('SteerXFit')).widgets[0].value = 30 }")
    history = server.finished(queue(page))
    assert history["status"]["status_str"] == "success", history["status"]
    assert any("steerx_preview" in output for output in history["outputs"].values())
    return history, *(read_clip(saved(server, history, prefix)).frames.float() for prefix in ("video", "splat"))


def test_the_4d_example_makes_a_ball_fly_and_orbits_its_middle_moment(server, page):
    history, video, flight = run_with_a_short_fit(server, page, "rooms_4d_demo")
    assert (flight[16] - video[8]).abs().mean() < 12 < (flight[0] - video[8]).abs().mean()
    (folder,) = (Path(output["text"][0]) for output in history["outputs"].values() if "text" in output)
    actors = read_scene(folder / "scene.safetensors").actors
    assert (posed(actors, 14).means - posed(actors, 6).means).norm(dim=1).median() > 0.2  # the room is about 3 deep


@pytest.mark.parametrize("name", ["rooms_demo", "rooms_paper_search"])
def test_an_example_runs_with_a_short_fit(server, page, name):
    history, video, flight = run_with_a_short_fit(server, page, name)
    assert video.shape == (17, 128, 192, 3) and video.std() > 15
    assert (flight[::2] - video).abs().mean() < 12
    assert Image.open(saved(server, history, "report")).height > 600
    (folder,) = (Path(output["text"][0]) for output in history["outputs"].values() if "text" in output)
    scene = read_scene(folder / "scene.safetensors")
    assert f"element vertex {len(scene.gaussians)}\n".encode() in (folder / "scene.ply").read_bytes()[:100]
    frames = json.loads((folder / "transforms.json").read_text())["frames"]
    assert len(frames) == 17 and all((folder / frame["file_path"]).is_file() for frame in frames)


@pytest.mark.parametrize("name", ["wan_text_to_3d", "wan22_lightning_photo_to_splat"])
def test_a_wan_example_makes_a_splat_with_rooms_for_its_checkpoints(server, page, name):
    open_example(server, page, name)
    prompt, size = prompt_of(page), {"width": 192, "height": 128, "length": 17}
    for inputs in (node["inputs"] for node in prompt.values() if node["class_type"] == "UNETLoader"):
        save_file(tiny.native_rooms(ROOMS), server.base / "models/diffusion_models" / inputs["unet_name"])
    widgets = {
        "CLIPTextEncode": {"text": "orbit left"}, "EmptyHunyuanLatentVideo": size, "WanImageToVideo": size,
        "SteerXKSampler": {"particles": 2, "cfg": 1.0, "seed": 0} | ({"steps": 8} if "text" in name else {}),
        "SteerXFitSplats": {"steps": 2},
    }  # fmt: skip
    rooms = {"class_type": "SteerXLoadVideoModel", "inputs": {"model": "rooms"}}
    history = run_small(server, prompt, rooms, {"CLIPLoader": [1], "VAELoader": [2]}, widgets)
    video = read_clip(saved(server, history, "video")).frames.float()
    assert video.shape == (17, 128, 192, 3) and video.std() > 15
    (folder,) = (Path(output["text"][0]) for output in history["outputs"].values() if "text" in output)
    assert len(read_scene(folder / "scene.safetensors").gaussians) > 1000


def test_the_ltx2_example_upscales_its_winner_and_keeps_the_sound(server, page):
    open_example(server, page, "ltx2_stop_rerolling_seeds")
    outputs = {
        "CheckpointLoaderSimple": [0, 1, 2], "LTXAVTextEncoderLoader": [1], "LTXVAudioVAELoader": [3],
        "LatentUpscaleModelLoader": [4],
    }  # fmt: skip
    widgets = {
        "EmptyLTXVLatentVideo": {"width": 96, "height": 64, "length": 9},
        "LTXVEmptyLatentAudio": {"frames_number": 9},
        "ImageScale": {"width": 192, "height": 128},
        "SteerXSamplerCustom": {"particles": 2},
    }
    history = run_small(server, prompt_of(page), {"class_type": "TinyLtx2", "inputs": {}}, outputs, widgets)
    file = saved(server, history, "video")
    frames = read_clip(file).frames.float()
    assert frames.shape == (9, 128, 192, 3) and frames.std() > 5
    with av.open(file) as container:
        assert any(frame.to_ndarray().any() for frame in container.decode(audio=0))


def test_the_browser_gets_progress_and_previews_and_can_cancel(server, page):
    open_example(server, page, "rooms_demo")
    page.evaluate(
        """() => {
            app.graph.findNodesByType("SteerXKSampler")[0].widgets.find(widget => widget.name == "seed").value = 99
            window.seen = { progress: 0, b_preview: 0 }
            for (const event in seen) app.api.addEventListener(event, () => seen[event]++)
        }"""
    )
    prompt_id = queue(page)
    page.wait_for_function("() => seen.progress >= 2 && seen.b_preview >= 2", polling=100)
    server.call("/interrupt", {})
    history = server.finished(prompt_id)
    assert history["status"]["messages"][-1][0] == "execution_interrupted"
    assert history["status"]["messages"][-1][1]["node_type"] == "SteerXKSampler"
