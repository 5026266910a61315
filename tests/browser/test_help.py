"""The frontend finds a node's help page, and shows it in place of its own table."""

from comfyui_steerx import NODE_CLASS_MAPPINGS

SELECT = """name => {
    const node = LiteGraph.createNode(name);
    app.graph.clear();
    app.graph.add(node);
    node.pos = [400, 250];
    app.canvas.ds.reset();
    app.canvas.selectItems([node]);
}"""


def test_the_info_button_opens_the_help_page(page):
    page.wait_for_function("() => app.extensionManager.workflow.activeWorkflow")
    page.evaluate(SELECT, "SteerXFitSplats")
    page.get_by_test_id("selection-toolbox").get_by_role("button", name="Node Info").click()
    panel = page.get_by_role("heading", name="If it goes wrong").locator("..")
    assert NODE_CLASS_MAPPINGS["SteerXFitSplats"].OUTPUT_TOOLTIPS[0] in panel.inner_text()
