"""Finding and downloading, against a hub of our own on the loopback address."""

import hashlib
import os
import socket
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub
import pytest

from comfyui_steerx.reconstruction.errors import SteerXError
from comfyui_steerx.reconstruction.weights.fetching import find, locate
from comfyui_steerx.reconstruction.weights.table import DINOV2, FEATUP, MONST3R, MVDUST3R_S1, TABLE

CONTENT = os.urandom(50_000)


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(self.server.status)
        self.send_header("ETag", f'"{hashlib.sha256(self.server.content).hexdigest()}"')
        self.send_header("X-Repo-Commit", "0" * 40)
        self.send_header("Content-Length", str(len(self.server.content)))
        self.end_headers()

    def do_GET(self):
        start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").partition("-")[0])
        self.server.asked.append((self.path, start))
        body = self.server.spoil(self.server.content)[start:]
        self.send_response(206 if start else 200)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


def point_at(monkeypatch, port):
    hub_url = partial(huggingface_hub.hf_hub_url, endpoint=f"http://127.0.0.1:{port}")
    assert hub_url("owner/model", "file").startswith(f"http://127.0.0.1:{port}/")
    monkeypatch.setattr(huggingface_hub, "hf_hub_url", hub_url)


@pytest.fixture(autouse=True)
def hub(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.content, server.status, server.spoil, server.asked = CONTENT, 200, bytes, []
        point_at(monkeypatch, server.server_port)
        monkeypatch.setattr(huggingface_hub.constants, "DOWNLOAD_CHUNK_SIZE", 10_000)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def files(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def cancel_midway(done):
    if done > 0.3:
        raise InterruptedError


@pytest.mark.parametrize("entry", TABLE, ids=lambda entry: entry.title)
def test_a_users_file_is_used_as_it_is_under_any_name(hub, tmp_path, entry):
    for index, name in enumerate([entry.name, *entry.other_names]):
        root = tmp_path / str(index)
        path = root / "second" / name
        for file in [path / part for part in entry.contents] or [path]:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(b"mine")
        before = files(root)
        assert locate(entry, [root / "first", root / "second"]) == path
        assert files(root) == before and not hub.asked


def test_a_missing_file_is_downloaded_once_into_the_first_folder(hub, tmp_path):
    folders, done = [tmp_path / "first", tmp_path / "second"], []
    assert locate(MVDUST3R_S1, folders, done.append) == locate(MVDUST3R_S1, folders) == folders[0] / "MVDp_s1.pth"
    assert files(tmp_path) == {"first/MVDp_s1.pth": CONTENT}
    assert hub.asked == [("/Zhenggang/MV-DUSt3R/resolve/main/checkpoints/MVDp_s1.pth", 0)]
    assert len(done) >= 5 and done == sorted(done) and done[-1] == 1


def test_only_what_a_folder_lacks_is_downloaded(tmp_path):
    (tmp_path / DINOV2.name).mkdir()
    (tmp_path / DINOV2.name / "config.json").write_bytes(b"mine")
    assert files(locate(DINOV2, [tmp_path])) == {"config.json": b"mine", "model.safetensors": CONTENT}


@pytest.mark.parametrize("entry", [MONST3R, DINOV2], ids=["file", "folder"])
def test_a_cancelled_download_is_not_found_and_is_continued(hub, tmp_path, entry):
    with pytest.raises(InterruptedError):
        locate(entry, [tmp_path], cancel_midway)
    assert find(entry, [tmp_path]) is None
    locate(entry, [tmp_path])
    assert hub.asked[-1][1] == 20_000
    assert set(files(tmp_path).values()) == {CONTENT}


def test_a_part_of_an_older_version_is_not_continued(hub, tmp_path):
    with pytest.raises(InterruptedError):
        locate(MONST3R, [tmp_path], cancel_midway)
    hub.content = CONTENT[::-1]
    assert locate(MONST3R, [tmp_path]).read_bytes() == hub.content


@pytest.mark.parametrize(
    "spoil", [lambda x: x[:25_000], lambda x: x[::-1], lambda x: x * 2], ids=["cut", "bad", "long"]
)
def test_a_spoilt_download_is_never_taken_for_a_whole_one(hub, tmp_path, spoil):
    hub.spoil = spoil
    with pytest.raises(SteerXError, match="cannot download MonST3R"):
        locate(MONST3R, [tmp_path])
    assert find(MONST3R, [tmp_path]) is None
    hub.spoil = bytes
    assert locate(MONST3R, [tmp_path]).read_bytes() == CONTENT


def assert_one_line_says_what_goes_where(entry, folder):
    with pytest.raises(SteerXError) as raised:
        locate(entry, [folder])
    (line,) = str(raised.value).splitlines()
    assert entry.url in line and str(folder) in line
    assert not files(folder)


def test_a_file_that_the_hub_refuses(hub, tmp_path):
    hub.status = 404
    assert_one_line_says_what_goes_where(MONST3R, tmp_path)


def test_no_network(monkeypatch, tmp_path):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        point_at(monkeypatch, deaf.getsockname()[1])
        assert_one_line_says_what_goes_where(MONST3R, tmp_path)


def test_a_file_that_is_not_on_the_hub(hub, tmp_path):
    assert_one_line_says_what_goes_where(FEATUP, tmp_path)
    assert not hub.asked


def test_a_timeout_longer_than_a_socket_can_wait_does_no_harm(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
    assert locate(MONST3R, [tmp_path]).read_bytes() == CONTENT
