"""The Preview node in the real frontend, on software WebGL; and a workflow saved by the first release."""

import io
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import map_coordinates

from comfyui_steerx.reconstruction.export.scene_file import write_scene
from comfyui_steerx.reconstruction.render import render
from comfyui_steerx.reconstruction.skinning import at
from comfyui_steerx.tests.puppet import HEIGHT, WIDTH, puppet

ADD_VIEWERS = """paths => {
    app.graph.clear()
    Object.assign(app.canvas.ds, { scale: 1, offset: [0, 0] })
    paths.forEach((path, index) => {
        const [load, preview] = ["SteerXLoadScene", "SteerXPreview"].map(type => LiteGraph.createNode(type))
        for (const node of [load, preview]) app.graph.add(node)
        load.widgets[0].value = path
        load.connect(0, preview, 0)
        load.pos = [150 + 350 * index, 560]
        preview.pos = [150 + 350 * index, 200]
        preview.setSize([300, 250])
    })
    app.canvas.setDirty(true, true)
}"""
# The frontend drops the outputs, of any node, that come before the server's reply, as those of a cached job can.
RUN = """async () => {
    const held = []
    app.api.dispatchCustomEvent = (...event) => held.push(event)
    await app.queuePrompt(0, 1)
    delete app.api.dispatchCustomEvent
    for (const event of held) app.api.dispatchCustomEvent(...event)
}"""
WATCH_WEBGL = """() => {
    window.watched = { draws: 0, contexts: new Set(), sorters: new Set() }
    window.Worker = class extends Worker {
        postMessage(message, ...rest) {
            if (message.name?.startsWith("sort")) watched.sorters.add(this)
            super.postMessage(message, ...rest)
        }
        terminate() {
            watched.sorters.delete(this)
            super.terminate()
        }
    }
    const original = WebGL2RenderingContext.prototype.drawElementsInstanced
    WebGL2RenderingContext.prototype.drawElementsInstanced = function (...values) {
        watched.draws++
        watched.contexts.add(this)
        return original.apply(this, values)
    }
}"""
DRAWS_IN_20_FRAMES = """async () => {
    const before = watched.draws
    for (let frame = 0; frame < 20; frame++) await new Promise(requestAnimationFrame)
    return watched.draws - before
}"""
LIVE_CONTEXTS = "() => [...watched.contexts].filter(context => !context.isContextLost()).length"


@pytest.fixture(scope="module")
def scene(server):
    scene = puppet()
    write_scene(scene, server.base / "input/puppet.safetensors")
    write_scene(replace(scene, actors=None, depth_measured=False), server.base / "input/wall.safetensors")
    return scene


@pytest.fixture(scope="module")
def tab(module_page):
    """The page, once its first workflow is open. Any error of the pack's scripts fails the module."""
    errors = []
    module_page.on("pageerror", lambda error: "SteerX" in (error.stack or "") and errors.append(error))
    module_page.wait_for_function("() => Boolean(app.extensionManager?.workflow.activeWorkflow)")
    module_page.evaluate(WATCH_WEBGL)
    yield module_page
    assert not errors


def settle(tab, viewers=1):
    drawn = ".steerx-player[aria-busy=false]:has(canvas):has(output:not(:empty))"
    tab.wait_for_function("([drawn, count]) => document.querySelectorAll(drawn).length == count", arg=[drawn, viewers])


def picture(tab, player, viewers=1):
    settle(tab, viewers)
    return np.asarray(Image.open(io.BytesIO(player.locator("canvas").screenshot())).convert("RGB")) / 255


def psnr(shown, scene, time, view):
    """Against the pack's own picture, at its pixel centres. The canvas is larger, and shows more on both sides."""
    height, width = shown.shape[:2]
    rows, columns = (np.indices((HEIGHT, WIDTH)) + 0.5) * height / HEIGHT - 0.5
    columns += (width - height * WIDTH / HEIGHT) / 2
    sampled = np.stack([map_coordinates(shown[..., channel], [rows, columns], order=1) for channel in range(3)], -1)
    return -10 * np.log10(np.square(sampled - render(at(scene, time), scene.cameras[view]).colour[0].numpy()).mean())


def test_the_viewer_draws_what_render_does(server, tab, scene):
    tab.evaluate(ADD_VIEWERS, ["puppet.safetensors"])
    assert not [name for name in server.call("/extensions") if "SteerX" in name and not name.endswith("/preview.js")]
    with tab.expect_request("**/bundle.mjs"):  # not before there is something to show
        tab.evaluate(RUN)
    player = tab.locator(".steerx-player")
    slider, follow = player.get_by_label("Time"), player.get_by_label("Follow")
    assert psnr(picture(tab, player), scene, 2, 2) > 40
    for frame in (0, 4):
        slider.fill(str(4 * frame))
        shown = picture(tab, player)
        assert psnr(shown, scene, frame, frame) > 40 > 25 > psnr(shown, scene, abs(frame - 1), frame)
    assert player.locator("output").inner_text() == "5 / 5" and tab.evaluate(DRAWS_IN_20_FRAMES) == 0

    follow.uncheck()
    slider.fill("6")
    assert psnr(picture(tab, player), scene, 1.5, 4) > 40


@pytest.fixture(params=[False, True], ids=["classic", "nodes 2.0"])
def either_look(tab, request):
    switch = "value => app.extensionManager.setting.set('Comfy.VueNodes.Enabled', value)"
    tab.evaluate(switch, request.param)
    yield
    tab.evaluate(switch, False)


def test_the_viewer_orbits_zooms_and_plays_only_in_sight(tab, scene, either_look):
    tab.evaluate(ADD_VIEWERS, ["puppet.safetensors"])
    tab.evaluate(RUN)
    player = tab.locator(".steerx-player")
    follow = player.get_by_label("Follow")
    followed, place = picture(tab, player), player.bounding_box()
    tab.mouse.move(place["x"] + 100, place["y"] + 60)
    tab.mouse.down()
    tab.mouse.move(place["x"] + 112, place["y"] + 60, steps=2)
    tab.mouse.up()
    orbited = picture(tab, player)
    tab.mouse.wheel(0, 500)
    tab.evaluate(DRAWS_IN_20_FRAMES)
    assert np.abs(orbited - followed).mean() > 0.03 and picture(tab, player).mean() < 0.9 * orbited.mean()
    assert not follow.is_checked() and player.bounding_box() == place  # the graph has neither moved nor zoomed

    player.get_by_text("Play").click()
    assert tab.evaluate(DRAWS_IN_20_FRAMES) > 1
    tab.evaluate("() => app.graph.findNodesByType('SteerXPreview')[0].collapse()")
    player.wait_for(state="hidden")
    tab.evaluate(DRAWS_IN_20_FRAMES)  # the picture under way
    assert tab.evaluate(DRAWS_IN_20_FRAMES) == 0


def test_the_viewer_fills_its_node_while_the_side_panel_shows_that_node(tab, scene):
    switch = "value => app.extensionManager.setting.set('Comfy.RightSidePanel.IsOpen', value)"
    tab.evaluate(ADD_VIEWERS, ["puppet.safetensors"])
    tab.evaluate(RUN)
    player = tab.locator(".steerx-player")
    alone = picture(tab, player)
    tab.evaluate(switch, True)
    tab.evaluate("() => app.canvas.selectItems(app.graph.findNodesByType('SteerXPreview'))")
    tab.get_by_test_id("properties-panel").get_by_text("fps").wait_for()
    tab.evaluate("() => app.canvas.draw(true, true)")
    tab.evaluate(DRAWS_IN_20_FRAMES)
    beside = picture(tab, player)
    tab.evaluate(switch, False)
    assert beside.shape == alone.shape


def test_viewers_work_side_by_side_survive_undo_and_leave_nothing_behind(tab, scene):
    tab.evaluate(ADD_VIEWERS, ["puppet.safetensors", "wall.safetensors"])
    tab.evaluate(RUN)
    moving, still = (tab.locator(".steerx-player").nth(index) for index in range(2))
    assert psnr(picture(tab, moving, 2), scene, 2, 2) > 40 and not moving.locator("p").is_visible()
    assert "depth is a guess" in still.inner_text() and tab.evaluate(LIVE_CONTEXTS) == 2
    assert tab.evaluate("() => watched.sorters.size") == 2

    saved = tab.evaluate("() => app.graph.serialize()")
    assert [node["widgets_values"] for node in saved["nodes"] if node["type"] == "SteerXPreview"] == [[16], [16]]
    tab.evaluate("() => app.extensionManager.workflow.activeWorkflow.changeTracker.checkState()")
    tab.evaluate("() => app.graph.remove(app.graph.findNodesByType('SteerXPreview')[1])")
    settle(tab)
    assert tab.evaluate(LIVE_CONTEXTS) == 1

    tab.evaluate("() => app.extensionManager.workflow.activeWorkflow.changeTracker.checkState()")
    tab.evaluate("() => app.extensionManager.command.execute('Comfy.Undo')")
    tab.wait_for_function("() => app.graph.findNodesByType('SteerXPreview').length == 2")
    assert psnr(picture(tab, moving, 2), scene, 2, 2) > 40 and tab.evaluate(LIVE_CONTEXTS) == 2

    tab.evaluate("() => app.graph.clear()")
    assert tab.evaluate(DRAWS_IN_20_FRAMES) == 0 and tab.evaluate(LIVE_CONTEXTS) == 0
    assert tab.evaluate("() => watched.sorters.size") == 0


def test_a_workflow_of_the_first_release_loads_and_validates(server, tab):
    workflow = json.loads(Path(__file__).with_name("released_rooms_demo.json").read_text())
    tab.evaluate("async workflow => { await app.loadGraphData(workflow) }", workflow)
    prompt = tab.evaluate("async () => (await app.graphToPrompt()).output")
    inputs = {node["class_type"]: node["inputs"] for node in prompt.values()}
    assert inputs["SteerXRender"].items() >= {"frames": 33, "path": "recorded", "freeze": False}.items()
    assert inputs["SteerXSaveScene"].items() >= {"filename_prefix": "steerx/scene", "splat": False}.items()
    assert inputs["SteerXKSampler"].items() >= {"seed": 0, "particles": 2, "strategy": "auto"}.items()
    assert server.call("/validate", prompt) == {"error": None, "node_errors": {}}
