"""A real ComfyUI on loopback, with a copy of the pack among its custom nodes, and its frontend in Chromium."""

import json
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from dataclasses import dataclass
from pathlib import Path

import pytest

QUIET_BROWSER = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
SOFTWARE_GL = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader"]


def until(condition, seconds):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.2)
    return value


@dataclass(frozen=True)
class Server:
    url: str
    base: Path

    def call(self, path, body=None):
        data = None if body is None else json.dumps(body).encode()
        with urllib.request.urlopen(
            urllib.request.Request(self.url + path, data, {"Content-Type": "application/json"})
        ) as reply:
            return json.loads(reply.read() or "null")

    def finished(self, prompt_id):
        return until(lambda: self.call(f"/history/{prompt_id}").get(prompt_id), 900)


@pytest.fixture(scope="session")
def server(comfyui_path, copy_checkout, tmp_path_factory):
    base = tmp_path_factory.mktemp("server")
    for name in ("user", "input", "output", "models"):
        (base / name).mkdir()
    copy_checkout(base / "custom_nodes" / "ComfyUI-SteerX")
    shutil.copy(Path(__file__).with_name("probe.py"), base / "custom_nodes")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = f"--cpu --listen 127.0.0.1 --port {port} --disable-api-nodes --disable-auto-launch"
    options += " --database-url sqlite:///:memory: --preview-method latent2rgb"
    with (base / "log").open("w") as log:
        command = [sys.executable, "main.py", *options.split(), "--base-directory", base]
        process = subprocess.Popen(command, cwd=comfyui_path, stdout=log, stderr=log)

    def listening():
        assert process.poll() is None, (base / "log").read_text()
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    try:
        until(listening, 300)
        yield Server(f"http://127.0.0.1:{port}", base)
    finally:
        process.kill()
        process.wait()


def frontend(server, chromium):
    from playwright.sync_api import sync_playwright

    server.call("/settings", {"Comfy.TutorialCompleted": True, "Comfy.RightSidePanel.IsOpen": False})
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET_BROWSER + SOFTWARE_GL)
        tab = browser.new_page(viewport={"width": 1280, "height": 720})
        tab.set_default_timeout(180_000)
        tab.route(lambda url: not url.startswith(server.url), lambda route: route.abort())
        tab.goto(server.url)
        tab.wait_for_function(
            "() => Boolean(window.app?.graph && window.LiteGraph?.registered_node_types.SteerXKSampler)"
        )
        yield tab
        browser.close()


page = pytest.fixture(frontend, name="page")
module_page = pytest.fixture(frontend, name="module_page", scope="module")
