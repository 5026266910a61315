"""A stranger's workflow reaches only ComfyUI's folders. Nodes are called as if links fed them, so nothing is vetted."""

import json
import shutil
import sys
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import av
import huggingface_hub
import pytest

from comfyui_steerx import NODE_CLASS_MAPPINGS
from comfyui_steerx.reconstruction.errors import SteerXError
from comfyui_steerx.reconstruction.export.scene_file import write_scene
from comfyui_steerx.steering.models.loading import ROOMS

PATHS = {
    ("SteerXLoadClips", "path"),
    ("SteerXLoadClips", "path"),
    ("SteerXLoadScene", "path"),
    ("SteerXSaveScene", "filename_prefix"),
    ("SteerXLoadVideoModel", "model"),
}
OTHER_TEXT = {("SteerXPaperSettings", "explicit_steps")}


def widgets(wanted):
    for name, node in NODE_CLASS_MAPPINGS.items():
        for group in node.INPUT_TYPES().values():
            yield from ((name, key) for key, (kind, _) in group.items() if wanted(kind))


@pytest.fixture
def folders(comfy):
    return sys.modules["folder_paths"]


def test_every_text_input_is_accounted_for(comfy):
    assert set(widgets(lambda kind: kind == "STRING")) == PATHS | OTHER_TEXT


@pytest.mark.parametrize(("name", "key"), sorted(PATHS))
def test_no_form_of_a_path_leads_out(node, folders, traced_scene, tmp_path, name, key):
    private = tmp_path / "private"
    private.mkdir()
    write_scene(traced_scene, private / "scene.safetensors")
    base, climb = Path(folders.base_path), "../" * 20 + private.as_posix()[1:]
    before = sorted([*base.rglob("*"), *tmp_path.rglob("*")])
    forms = [str(private), climb, f"a/../{climb}", f"{climb} [output]", f" {climb}/../../../../../../../../{climb}"]
    forms += [form.replace("/", "\\") for form in forms]
    forms += ["../output2/x", "C:\\private", "C:/private", "C:private", "\\\\private\\share", "//private/share", "a\0b"]
    for form in forms:
        with pytest.raises(SteerXError, match=f"^SteerX {NODE_CLASS_MAPPINGS[name].TITLE}: .*outside"):
            inputs = {key: [form] if NODE_CLASS_MAPPINGS[name].INPUT_IS_LIST else form}
            node(name, **inputs, **{"scene": traced_scene} if name == "SteerXSaveScene" else {})
    assert sorted([*base.rglob("*"), *tmp_path.rglob("*")]) == before


def test_a_name_from_windows_means_the_same_folder_here(node, folders, traced_scene):
    (folder,) = node("SteerXSaveScene", scene=traced_scene, filename_prefix="from\\windows")
    assert Path(folder) == Path(folders.get_output_directory(), "from/windows_00001")
    assert len(node("SteerXLoadScene", path="from\\windows_00001")[0].cameras) == 5


def test_a_playlist_does_not_lead_out(node, folders, tmp_path):
    with av.open(tmp_path / "private.ts", "w") as container:
        stream = container.add_stream("libx264", 8, width=64, height=64)
        for frame in [*(av.VideoFrame(64, 64, "yuv420p") for _ in range(8)), None]:
            container.mux(stream.encode(frame))
    playlist = Path(folders.get_input_directory(), "list.m3u8")
    playlist.parent.mkdir(exist_ok=True)
    playlist.write_text(f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{tmp_path}/private.ts\n#EXT-X-ENDLIST\n")
    with pytest.raises(SteerXError, match=r"list\.m3u8 is not a readable video"):
        node("SteerXScoreClips", video=node("SteerXLoadClips", path="list.m3u8")[0])


def test_a_choice_takes_nothing_beyond_its_list(comfy):
    choices = list(widgets(lambda kind: isinstance(kind, list)))
    assert ("SteerXLoadLora", "lora_name") in choices
    for name, key in choices:
        kind = NODE_CLASS_MAPPINGS[name]
        with pytest.raises(SteerXError, match=f"{key} cannot be"):
            kind().execute(**{key: ["../private"] if kind.INPUT_IS_LIST else "../private"})


class Hub(BaseHTTPRequestHandler):
    """Serves Rooms under any id, and lists `server.extra` beside its files."""

    def do_HEAD(self):
        if self.path.startswith("/api/"):
            names = [*(file.relative_to(ROOMS).as_posix() for file in ROOMS.rglob("*.*")), *self.server.extra]
            body = json.dumps({"id": "a/b", "siblings": [{"rfilename": name, "size": 1} for name in names]}).encode()
        else:
            body = (ROOMS / self.path.partition("/resolve/main/")[2]).read_bytes()
        self.send_response(200)
        for header, value in {"ETag": '"tag"', "X-Repo-Commit": "0" * 40, "Content-Length": len(body)}.items():
            self.send_header(header, str(value))
        self.end_headers()
        return body

    def do_GET(self):
        self.server.asked.append(self.path)
        self.server.on_get(self.path)
        self.wfile.write(self.do_HEAD())

    def log_message(self, *args):
        pass


@pytest.fixture
def hub(folders, monkeypatch, tmp_path):
    root = Path(folders.get_folder_paths("diffusers")[0])
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.asked, server.extra, server.on_get = [], ["pipeline.py", "vae/weights.bin"], len
        for name in ("hf_hub_url", "HfApi"):
            own = partial(getattr(huggingface_hub, name), endpoint=f"http://127.0.0.1:{server.server_port}")
            monkeypatch.setattr(huggingface_hub, name, own)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield SimpleNamespace(server=server, owner=root / "someone")
        server.shutdown()
    shutil.rmtree(root / "someone", ignore_errors=True)


def test_a_hub_id_is_downloaded_among_comfyuis_models_and_goes_on_after_cancel(comfy, node, hub, tmp_path):
    hub.server.on_get = lambda path: "transformer/" in path and comfy.model_management.interrupt_current_processing()
    with pytest.raises(comfy.model_management.InterruptProcessingException):
        node("SteerXLoadVideoModel", model="someone/rooms")
    assert [path.name for path in hub.owner.iterdir()] == ["rooms.part"]
    hub.server.on_get = len
    assert node("SteerXLoadVideoModel", model="someone/rooms")[2].latent_channels == 16
    assert [path.name for path in hub.owner.iterdir()] == ["rooms"] and not list(tmp_path.iterdir())
    for file in ROOMS.rglob("*.*"):
        assert (hub.owner / "rooms" / file.relative_to(ROOMS)).read_bytes() == file.read_bytes()
    fetched = [path for path in hub.server.asked if "/resolve/" in path]
    assert len(set(fetched)) == len(fetched) == len(list(ROOMS.rglob("*.*")))


def test_a_hubs_own_file_names_do_not_lead_out_either(node, hub):
    hub.server.extra = ["vae/../../../elsewhere.json"]
    with pytest.raises(SteerXError, match="not a diffusers folder"):
        node("SteerXLoadVideoModel", model="someone/rooms")
    assert not hub.owner.exists()


def test_with_no_network_a_hub_id_is_named(node, hub, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    hub.server.on_get = lambda path: 1 / 0  # older clients heed the switch only in a new session
    with pytest.raises(SteerXError, match=r"^SteerX Load Video Model: someone/rooms is not a folder here"):
        node("SteerXLoadVideoModel", model="someone/rooms")
    assert not hub.owner.exists()
