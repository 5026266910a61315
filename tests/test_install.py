"""Installing the pack, in each way that users do, over hosts with transformers 4 and 5."""

import json
import subprocess
import sys
import venv
from importlib import metadata

import pytest
from packaging.requirements import Requirement

# The old host has the first numpy and PyAV that were built for the Python in .python-version.
HOSTS = {4: ["transformers==4.57.*", "numpy==2.3.*", "av==15.1.*"], 5: ["transformers==5.*", "numpy", "av"]}
GUARDED = ("torch", "numpy", "transformers", "av")
SMALL_RUN = [
    "generate",
    "orbit left",
    "--steps",
    "2",
    "--particles",
    "1",
    "--frames",
    "5",
    "--no-lift",
    "--out",
    "out",
    "--overwrite",
]


def run(*command, cwd=None):
    result = subprocess.run([str(word) for word in command], cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def with_requirements(name, extras=("",)):
    yield metadata.distribution(name)
    for requirement in map(Requirement, metadata.requires(name) or []):
        if not requirement.marker or any(requirement.marker.evaluate({"extra": extra}) for extra in extras):
            yield from with_requirements(requirement.name, ("", *requirement.extras))


@pytest.fixture(scope="module")
def borrowed_torch(installs, tmp_path_factory):
    """This environment's torch, which is too large to install again. pip sees it, and cannot remove it."""
    folder = tmp_path_factory.mktemp("torch")
    for distribution in with_requirements("torch"):
        for name in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            if not (folder / name).exists():
                (folder / name).symlink_to(distribution.locate_file(name))
    return folder


@pytest.fixture(scope="module")
def clone(installs, copy_checkout, tmp_path_factory):
    folder = copy_checkout(tmp_path_factory.mktemp("source") / "ComfyUI-SteerX")
    for command in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=test@example.org", "commit", "-m", "copy"],
    ):
        run("git", *command, cwd=folder)
    return folder


class Host:
    def __init__(self, folder, torch, transformers):
        venv.create(folder, with_pip=True)
        self.python, self.steerx = folder / "bin/python", folder / "bin/steerx"
        (next(folder.glob("lib/*/site-packages")) / "torch.pth").write_text(str(torch))
        self.install(*HOSTS[transformers], "scipy", "pillow", "einops", "psutil")
        self.before = self.versions()

    def install(self, *arguments):
        run(self.python, "-m", "pip", "install", "--no-compile", "--only-binary", ":all:", *arguments)

    def versions(self):
        listed = json.loads(run(self.python, "-m", "pip", "list", "--format", "json"))
        return {entry["name"]: entry["version"] for entry in listed if entry["name"] in GUARDED}

    def check(self):
        assert self.versions() == self.before
        run(self.python, "-c", "from transformers import T5EncoderModel")


@pytest.mark.parametrize(("transformers", "source"), [(4, "wheel"), (5, "git")])
def test_pip_installs_a_working_command(borrowed_torch, clone, tmp_path, transformers, source):
    host = Host(tmp_path / "venv", borrowed_torch, transformers)
    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path, clone)
    host.install(next(tmp_path.glob("*-py3-none-any.whl")) if source == "wheel" else f"git+{clone.as_uri()}")
    host.check()
    run(host.python, "-m", "pip", "check")
    run(host.steerx, "generate", "orbit left", "--particles", "1", "--out", "out", cwd=tmp_path)
    assert (tmp_path / "out/scene.ply").stat().st_size > 100_000
    video = tmp_path / "out/video.mp4"  # with a tag in Latin-1, which each PyAV has to be told of in its own way
    video.write_bytes(video.read_bytes().replace(b"VideoHandler", "VidéoHandler".encode("latin-1")))
    assert json.loads(run(host.steerx, "score", video, "--json"))[0]["verdict"] == "ok"
    assert not list(tmp_path.glob("venv/lib/*/site-packages/nodes"))


@pytest.mark.parametrize(("transformers", "by_line"), [(4, False), (5, False), (4, True)])
def test_the_requirements_leave_the_host_as_it_was(borrowed_torch, clone, tmp_path, transformers, by_line):
    """ComfyUI-Manager installs them one line at a time."""
    host = Host(tmp_path / "venv", borrowed_torch, transformers)
    lines = [[line] for line in (clone / "requirements.txt").read_text().splitlines() if line and line[0] != "#"]
    for arguments in lines if by_line else [["-r", clone / "requirements.txt"]]:
        host.install(*arguments)
    host.check()
    (tmp_path / "comfyui_steerx").symlink_to(clone)
    if by_line:  # pip never saw both packages at once, so the user has to be told how to settle them
        attempt = subprocess.run(
            [host.python, "-m", "comfyui_steerx.cli", *SMALL_RUN], cwd=tmp_path, capture_output=True
        )
        assert attempt.returncode == 0 or b"pip install -r requirements.txt" in attempt.stderr
        host.install("-r", clone / "requirements.txt")
        host.check()
    run(host.python, "-m", "comfyui_steerx.cli", *SMALL_RUN, cwd=tmp_path)
    assert (tmp_path / "out/video.mp4").is_file()
