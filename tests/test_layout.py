"""The rules that keep the pack importable anywhere."""

import ast
import json
import subprocess
import sys
import tomllib
from importlib.util import resolve_name

import pytest
from packaging.requirements import Requirement

from comfyui_steerx import NODE_CLASS_MAPPINGS
from comfyui_steerx.demo.tracer import traced_clip
from comfyui_steerx.reconstruction.export.pictures import write_video

MAY_USE = {
    "reconstruction": set(),
    "steering": {"reconstruction"},
    "demo": {"reconstruction"},
    "checks": {"demo", "steering", "reconstruction"},
    "nodes": {"checks", "steering", "reconstruction"},
    "cli": {"checks", "steering", "reconstruction"},
}
COMFYUI = {"comfy", "comfy_api", "comfy_extras", "folder_paths", "latent_preview", "nodes", "server"}
SLOW_IMPORTS = {"diffusers", "transformers", "huggingface_hub", "cv2", "pycolmap", "av", "roma", "scipy", "torchvision"}


def imports(checkout, folder):
    """Each file below the folder, with the parts of each module name that it imports."""
    for file in (checkout / folder).rglob("*.py"):
        path = file.relative_to(checkout)
        for statement in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(statement, ast.Import):
                yield from ((path, alias.name.split(".")) for alias in statement.names)
            elif isinstance(statement, ast.ImportFrom):
                name = "." * statement.level + (statement.module or "")
                yield path, resolve_name(name, ".".join(["PACK", *path.parent.parts])).split(".")


def in_a_fresh_python(checkout, folder, script):
    (folder / "comfyui_steerx").symlink_to(checkout)
    return subprocess.check_output([sys.executable, "-c", script], cwd=folder, text=True)


@pytest.mark.parametrize("layer", MAY_USE)
def test_imports_are_relative_and_run_one_way(checkout, layer):
    for path, name in imports(checkout, layer):
        assert name[0] != "comfyui_steerx", path
        assert name[0] != "PACK" or name[1] in {layer, *MAY_USE[layer]}, path
        assert name[0] not in COMFYUI or path.parts[:2] == ("nodes", "host"), path


def test_the_search_knows_only_torch(checkout):
    for path, name in imports(checkout, "steering/search"):
        assert name[0] in {"torch", *sys.stdlib_module_names} or name[:3] == ["PACK", "steering", "search"], path


def test_importing_the_pack_loads_nothing_slow(checkout, tmp_path):
    script = """
import sys, comfyui_steerx
[node.INPUT_TYPES() for node in comfyui_steerx.NODE_CLASS_MAPPINGS.values()]
print(*sys.modules)"""
    assert not set(in_a_fresh_python(checkout, tmp_path, script).split()) & (SLOW_IMPORTS | COMFYUI)


def test_scoring_a_clip_does_not_load_the_compiler_of_torch(checkout, tmp_path):
    write_video(traced_clip("orbit", 0).frames, 192, 128, 16, tmp_path / "clip.mp4")
    script = """
import sys
from comfyui_steerx.cli import main
print(main(["score", "clip.mp4"]), "torch._dynamo" in sys.modules)"""
    assert in_a_fresh_python(checkout, tmp_path, script).splitlines()[-1] == "0 False"


def test_a_missing_package_stops_only_what_needs_it(checkout, tmp_path):
    script = """
import sys
sys.modules["pycolmap"] = sys.modules["diffusers"] = None
from comfyui_steerx import NODE_CLASS_MAPPINGS as nodes
from comfyui_steerx.cli import main
from comfyui_steerx.demo.tracer import traced_clip
sys.stderr = sys.stdout
frames = traced_clip("orbit", 0).frames
print(nodes["SteerXRigidityReward"]().execute()[0](frames).verdict)
try:
    nodes["SteerXReconstruct"]().execute(images=frames)
except Exception as error:
    print(error)
main(["generate", "orbit", "--out", "out", "--no-lift"])"""
    verdict, reconstruct, generate = in_a_fresh_python(checkout, tmp_path, script).splitlines()
    assert verdict == "ok" and "needs the package pycolmap" in reconstruct and "diffusers is missing" in generate


def test_the_metadata_lists_every_package_and_requirement(checkout):
    project = tomllib.loads((checkout / "pyproject.toml").read_text())
    folders = [*MAY_USE, "benchmarks"]
    found = {file.parent.relative_to(checkout).parts for name in folders for file in (checkout / name).rglob("*.py")}
    listed = {tuple(name.split(".")[1:]) for name in project["tool"]["setuptools"]["packages"]}
    assert listed == found | {(), ("example_workflows",)}

    lines = [line for line in (checkout / "requirements.txt").read_text().splitlines() if line and line[0] != "#"]
    declared = {Requirement(line).name for line in project["project"]["dependencies"]}
    assert declared == {Requirement(line).name for line in lines} | {"comfyui-frontend-package"}
    assert not any("comfyui-frontend-package" in line for line in lines)


@pytest.mark.parametrize(
    ("name", "version", "pythons"),
    [("opencv-python-headless", "5.1", ["3.13", "3.14"]), ("accelerate", "1.16", ["3.14"])],
)
def test_what_would_upgrade_an_old_numpy_or_torch_is_allowed_only_where_there_is_none(checkout, name, version, pythons):
    project = tomllib.loads((checkout / "pyproject.toml").read_text())["project"]
    for lines in (project["dependencies"], (checkout / "requirements.txt").read_text().splitlines()):
        needs = [Requirement(line) for line in lines if line.startswith(name)]
        for python in ("3.12", "3.13", "3.14"):
            (need,) = (need for need in needs if need.marker.evaluate({"python_version": python}))
            assert (version in need.specifier) == (python in pythons)


@pytest.mark.parametrize("name", NODE_CLASS_MAPPINGS)
def test_a_node_keeps_its_released_sockets_and_explains_each(checkout, name):
    """Saved workflows depend on these names and their order. New inputs and outputs go at the end."""
    node = NODE_CLASS_MAPPINGS[name]
    inputs = {key: spec for group in node.INPUT_TYPES().values() for key, spec in group.items()}
    released = json.loads((checkout / "tests/released_nodes.json").read_text())[name]
    sockets = [f"{key}:{'COMBO' if isinstance(kind, list) else kind}" for key, (kind, _) in inputs.items()]
    assert sockets[: len(released["inputs"].split())] == released["inputs"].split()
    assert list(node.RETURN_TYPES[: len(released["outputs"].split())]) == released["outputs"].split()
    assert name.startswith("SteerX") and node.CATEGORY.startswith("SteerX/") and node.DESCRIPTION
    assert all(options["tooltip"] for _, options in inputs.values())
    assert len(node.OUTPUT_TOOLTIPS) == len(node.RETURN_TYPES)
