"""Loads the checkout as `comfyui_steerx`, whatever its folder is called, and finds what tests need from outside."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import settings

ROOT = Path(__file__).resolve().parents[1]

# With the checkout on the path, its `nodes/` would hide ComfyUI's own `nodes`.
sys.path[:] = [entry for entry in sys.path if Path(entry or ".").resolve() != ROOT]
spec = importlib.util.spec_from_file_location(
    "comfyui_steerx", ROOT / "__init__.py", submodule_search_locations=[str(ROOT)]
)
sys.modules[spec.name] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules[spec.name])

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


def missing(reason):
    """Skip a test for want of something from outside. CI has all of it, so there the test fails."""
    if os.environ.get("STEERX_REQUIRE_ALL"):
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def reference():
    """The folder of real clips and reference cameras, which cannot be shipped."""
    folder = Path(os.environ.get("STEERX_REFERENCE", ROOT.parent / "shared"))
    if not (folder / "data").is_dir():
        missing("no reference data: set STEERX_REFERENCE")
    return folder


@pytest.fixture(scope="session")
def checkout():
    return ROOT


@pytest.fixture(scope="session")
def comfyui_path():
    path = os.environ.get("COMFYUI_PATH")
    if not path:
        missing("no ComfyUI: set COMFYUI_PATH")
    return Path(path).resolve()


@pytest.fixture(scope="session")
def chromium():
    return shutil.which("chromium") or missing("no chromium on PATH")


@pytest.fixture(scope="session")
def installs():
    """Leave to make virtual environments, which needs a package index and some minutes."""
    if not os.environ.get("STEERX_TEST_INSTALLS"):
        missing("installing takes minutes: set STEERX_TEST_INSTALLS=1")


@pytest.fixture(scope="session")
def copy_checkout():
    """Copies what a clone would hold."""

    def copy(target):
        command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
        for name in subprocess.check_output(command, cwd=ROOT, text=True).split("\0"):
            if (ROOT / name).is_file():
                (target / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(ROOT / name, target / name)
        return target

    return copy


@pytest.fixture(scope="session")
def traced_scene():
    """A scene made from the ray tracer's own cameras and depth, with a splat for each pixel of the middle view."""
    from comfyui_steerx.demo.tracer import traced_clip
    from comfyui_steerx.reconstruction.frames import as_bytes
    from comfyui_steerx.reconstruction.scene import Gaussians, Scene

    clip = traced_clip("orbit", 0, frames=5, width=96, height=64)
    means, count = clip.cameras[2].unproject(clip.depth[2:3]).flatten(0, 2), 96 * 64
    scales = clip.depth[2].reshape(count, 1) * torch.tensor([0.5, 0.4, 0.3]) / clip.cameras.intrinsics[0, 0, 0]
    wxyz = torch.tensor([0.8, 0.6, 0, 0]).repeat(count, 1)
    gaussians = Gaussians(means, scales, wxyz, torch.full((count,), 0.9), clip.frames[2].flatten(0, 1))
    return Scene(as_bytes(clip.frames), clip.cameras, clip.depth, torch.ones_like(clip.depth), gaussians)


@pytest.fixture(scope="session")
def published(tmp_path_factory):
    """Downloads an entry of the weights table, once a run."""
    from comfyui_steerx.reconstruction.weights.fetching import locate

    folder = tmp_path_factory.mktemp("models")
    return lambda entry: locate(entry, [folder])


@pytest.fixture(scope="session")
def dinov2(published):
    from comfyui_steerx.reconstruction.features import Dinov2Features
    from comfyui_steerx.reconstruction.placement import OnDevice
    from comfyui_steerx.reconstruction.weights.loading import load_dinov2
    from comfyui_steerx.reconstruction.weights.table import DINOV2

    return Dinov2Features(OnDevice(load_dinov2(published(DINOV2), torch.float32)))


@pytest.fixture
def clip(request):
    """Finds a clip by name: a traced move, or a real clip."""
    from comfyui_steerx.reconstruction.clips import read_clip
    from comfyui_steerx.tests.clips import TRACED, traced

    def find(name):
        if name in TRACED:
            return traced(name)
        data = request.getfixturevalue("reference") / "data"
        if name == "smooth_fox":  # later frames jump by up to 44 degrees
            return find("fox")[:23]
        folder = data / "geometry" / name / "images"
        return read_clip(folder if folder.is_dir() else data / "generated" / f"{name}.mp4").frames

    return find
