"""The workflow that ranks a folder of clips and lifts the best, queued from the real frontend."""

from pathlib import Path

from PIL import Image

from comfyui_steerx.benchmarks.twins import room, spliced
from comfyui_steerx.reconstruction.clips import read_clip
from comfyui_steerx.reconstruction.export.pictures import write_frames, write_video
from comfyui_steerx.reconstruction.export.scene_file import read_scene
from comfyui_steerx.tests.browser.test_workflows import open_example, prompt_of, queue, saved


def test_the_best_range_of_the_best_clip_is_lifted(server, page):
    (folder := server.base / "input/clips").mkdir()
    cut = spliced([room("orbit", 200), room("orbit", 201)], (6,))
    write_video(room("pan", 200)[:, 1:, 1:], 191, 127, 16, folder / "a pan.mp4")
    write_frames(cut, folder / "b cut")
    (folder / "c.mp4").write_text("not a video")
    open_example(server, page, "score_and_lift_clips")
    page.evaluate("() => { app.graph.findNodesByType('SteerXFitSplats')[0].widgets[0].value = 2 }")
    prompt, history = prompt_of(page), server.finished(queue(page))
    assert history["status"]["status_str"] == "success", history["status"]["messages"][-1]
    ids = {node["class_type"]: key for key, node in prompt.items()}
    outputs = {kind: history["outputs"].get(key) for kind, key in ids.items()}
    (ranking,) = outputs["SteerXScoreClips"]["images"]
    assert Image.open(server.base / "temp" / ranking["filename"]).height > 300
    assert len(outputs["PreviewImage"]["images"]) == len(outputs["SaveVideo"]["images"]) == 3
    scene = read_scene(Path(outputs["SteerXSaveScene"]["text"][0]) / "scene.safetensors")
    assert scene.images.equal(cut[6:]) and scene.depth_measured

    # A folder of images is a VIDEO for ComfyUI's own nodes too.
    prompt[ids["SaveVideo"]]["inputs"] |= {"video": [ids["SteerXScoreClips"], 4], "filename_prefix": "best"}
    history = server.finished(server.call("/prompt", {"prompt": prompt})["prompt_id"])
    assert (read_clip(saved(server, history, "best")).frames.float() - cut).abs().mean() < 5
