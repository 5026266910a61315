"""Faults as a user meets them: through the queue of a real ComfyUI, and in its frontend."""

from comfyui_steerx.benchmarks.memory import workflow
from comfyui_steerx.demo.tracer import traced_clip
from comfyui_steerx.reconstruction.export.pictures import write_video

MARKUP = "<img src=x onerror=window.ran=1>"


def node(kind, **inputs):
    return {"class_type": kind, "inputs": inputs}


def small(seed, **changes):
    """Rooms, as far as a video and its score."""
    nodes = {name: each for name, each in workflow(seed).items() if name not in ("scene", "render", "views")}
    nodes["empty"]["inputs"] |= {"width": 32, "height": 32, "frames": 5}
    return nodes | changes


def queued(server, prompt):
    return server.call("/prompt", {"prompt": prompt})["prompt_id"]


def failure(server, job):
    return dict(server.finished(job)["status"]["messages"])["execution_error"]


def test_each_fault_names_its_node_and_the_job_behind_it_runs(server):
    clip = server.base / "input/whole.mp4"
    write_video(traced_clip("orbit", 0).frames, 192, 128, 16, clip)
    clip.with_stem("cut").write_bytes(clip.read_bytes()[: clip.stat().st_size // 2])
    clip.with_stem("empty").touch()
    preview = {"show": node("SteerXPreview", scene=["scene", 0], fps=16)}
    faults = [
        (
            preview | {"scene": node("SteerXLoadScene", path=["text", 0]), "text": node("PrimitiveString", value="..")},
            "SteerX Load Scene: path '..' leads outside",
        ),
        (
            small(0, empty=node("EmptyHunyuanLatentVideo", width=32, height=32, length=1, batch_size=1)),
            "SteerX KSampler: steering needs several frames",
        ),
        (
            preview
            | {"scene": node("SteerXReconstruct", images=["one", 0])}
            | {"one": node("EmptyImage", width=64, height=64, batch_size=1, color=0)},
            "SteerX Reconstruct: A single frame",
        ),
    ]
    for name in ("cut.mp4", "empty.mp4"):
        video = {"video": node("LoadVideo", file=name)}
        lifted = preview | {"scene": node("SteerXReconstruct", video=["video", 0])}
        faults.append((video | lifted, f"SteerX Reconstruct: {clip.with_name(name)} is"))
    jobs = [(queued(server, prompt), queued(server, small(seed))) for seed, (prompt, _) in enumerate(faults)]
    for (bad, good), (_, message) in zip(jobs, faults, strict=True):
        assert failure(server, bad)["exception_message"].startswith(message)
        assert server.finished(good)["status"]["status_str"] == "success"


def test_missing_weights_are_reported_before_sampling_though_only_a_later_node_needs_them(server):
    later = {
        "features": node("SteerXLoadFeatures", model="dino-featup"),  # which is never downloaded
        "reward": node("SteerXGSMEt3RReward", features=["features", 0], views=4),
        "both": node("SteerXCombineRewards", reward_a=["reward", 0], reward_b=["reward", 0], weight_a=1, weight_b=1),
        "score": node("SteerXScoreClips", images=["decode", 0], reward=["both", 0]),
        "video": node("PreviewImage", images=["decode", 0]),
        "report": node("SteerXReport", report=["sampler", 1]),
        "chart": node("PreviewImage", images=["report", 0]),
    }
    error = failure(server, queued(server, small(99, **later)))
    assert error["exception_message"].startswith("SteerX Load Features: ") and "missing" in error["exception_message"]
    assert "sampler" not in error["executed"]


def test_a_users_text_is_shown_as_text(page):
    page.evaluate(
        """async (text) => {
            const scene = { class_type: "SteerXLoadScene", inputs: { path: text }, _meta: { title: text } };
            const preview = { class_type: "SteerXPreview", inputs: { scene: ["1", 0], fps: 16 } };
            await app.loadApiJson({ 1: scene, 2: preview }, "shared.json");
            app.graph.getNodeById(2).onExecuted({ steerx_preview: [text] });
            await app.queuePrompt(0);
        }""",
        MARKUP,
    )
    page.get_by_role("button", name="View details").first.click()
    page.get_by_text(f"there is no scene at '{MARKUP}'").first.wait_for()
    page.get_by_text("Cannot show the scene").wait_for(state="attached")
    assert page.evaluate("() => [window.ran, document.querySelector('img[src=x]')]") == [None, None]
