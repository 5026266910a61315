"""Whatever is done to a scene file, reading it gives one line that names the cause, or a scene that works."""

import json
import math
import re
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from safetensors.torch import load, save

from comfyui_steerx.reconstruction.errors import SteerXError
from comfyui_steerx.reconstruction.export.folder import write_folder
from comfyui_steerx.reconstruction.export.formats import FORMATS
from comfyui_steerx.reconstruction.export.preview import write_preview
from comfyui_steerx.reconstruction.export.scene_file import DTYPES, SHAPES, VERSION, read_scene, write_scene
from comfyui_steerx.reconstruction.flight import PATHS, Flight
from comfyui_steerx.reconstruction.render.film import film
from comfyui_steerx.tests.properties.drawn import scenes

METADATA = {"format": "steerx-scene", "version": str(VERSION)}
full = scenes(moves=True, fewest=1)
names = st.sampled_from(list(SHAPES))
floats = st.sampled_from([name for name in SHAPES if name not in DTYPES])
places = st.integers(0, 2**20)


def written(scene):
    with TemporaryDirectory() as folder:
        write_scene(scene, Path(folder, "scene"))
        return Path(folder, "scene").read_bytes()


def opened(content):
    """The scene, or the message."""
    with TemporaryDirectory() as folder:
        Path(folder, "scene").write_bytes(content)
        try:
            return read_scene(Path(folder, "scene"))
        except SteerXError as error:
            (line,) = str(error).splitlines()
            assert line.startswith(str(Path(folder, "scene")))
            return line


def with_tensor(scene, name, change):
    tensors = load(written(scene))
    return save(tensors | {name: change(tensors[name]).contiguous()}, METADATA)


def with_number(scene, name, place, number):
    return with_tensor(scene, name, lambda old: old.put(torch.tensor(place % old.numel()), old.new_tensor(number)))


def header_end(content):
    return 8 + int.from_bytes(content[:8], "little")


def with_header(content, change):
    header = json.loads(content[8 : header_end(content)])
    change(header)
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + content[header_end(content) :]


def assert_works(scene):
    for path in PATHS:
        for shot in film(scene, Flight(frames=3, path=path), torch.device("cpu")):
            assert all(((layer >= 0) & (layer <= 1)).all() for layer in vars(shot).values())
    with TemporaryDirectory() as name:
        folder = Path(name)
        write_folder(scene, folder, formats=FORMATS)
        write_preview(scene, folder)
        glb = (folder / "scene.glb").read_bytes()
        texts = [file.read_bytes() for pattern in ("*.json", "*.txt") for file in folder.rglob(pattern)]
        assert not re.search(rb"NaN|Infinity|\b(nan|inf)\b", b" ".join([*texts, glb[20 : glb.index(b"BIN\0")]]))


def assert_refused_or_works(content):
    if not isinstance(result := opened(content), str):
        assert_works(result)


@given(scenes())
@settings(max_examples=30)
def test_any_scene_comes_back_exactly_and_works(scene):
    again = opened(written(scene))
    torch.testing.assert_close(asdict(again), asdict(scene), atol=0, rtol=0)
    assert_works(again)


@given(scenes(), places, st.binary(min_size=1, max_size=9))
def test_a_file_cut_anywhere_or_with_a_tail_is_damaged(scene, place, tail):
    content = written(scene)
    for changed in (content[: place % len(content)], content[: -len(tail)], content + tail):
        assert "damaged" in opened(changed)


@given(full, places, st.integers(1, 255), st.booleans())
@settings(max_examples=60)
def test_any_changed_byte_is_refused_or_harmless(scene, place, flip, in_header):
    content = bytearray(written(scene))
    content[place % (header_end(content) if in_header else len(content))] ^= flip
    assert_refused_or_works(bytes(content))


@given(full, names)
def test_a_missing_tensor_is_named(scene, name):
    assume(name != "moving")
    assert name in opened(save({key: value for key, value in load(written(scene)).items() if key != name}, METADATA))


@given(scenes(), st.sampled_from(["", "gaussians.", "actors.", "moving."]), st.text("xyz\n é", min_size=1))
@settings(max_examples=25)
def test_an_extra_tensor_changes_nothing_unless_it_claims_a_part_that_is_not_there(scene, part, name):
    result = opened(save(load(written(scene)) | {part + name: torch.ones(2)}, METADATA))
    if part and getattr(scene, part[:-1]) is None:
        assert "damaged" in result and part[:-1] in result
    else:
        assert torch.equal(result.gaussians.means, scene.gaussians.means)


@given(full, names, st.sampled_from(["bool", "uint8", "int32", "int64", "float8_e5m2", "bfloat16", "float", "double"]))
def test_a_wrong_type_is_named(scene, name, kind):
    assume(getattr(torch, kind) != DTYPES.get(name, torch.float32))
    assert f"{name} is not torch." in opened(with_tensor(scene, name, lambda old: old.to(getattr(torch, kind))))


@given(full, names, st.lists(st.integers(0, 4), max_size=5))
def test_a_tensor_of_another_rank_is_named(scene, name, shape):
    assume(len(shape) != len(SHAPES[name].split()))
    assert f"{name} is not" in opened(with_tensor(scene, name, lambda old: old.new_ones(shape)))


@given(full, names, places, st.sampled_from([0, 2]))
def test_a_side_that_disagrees_with_the_rest_is_refused(scene, name, place, times):
    axis = place % len(letters := SHAPES[name].split())
    assume(letters[axis] not in "HW")  # which only the images have
    content = with_tensor(scene, name, lambda old: old.repeat_interleave(times, axis))
    assert re.search(r"damaged: \S+ is not .* numbers", opened(content))


@given(full, floats, places, st.sampled_from([math.nan, math.inf, -math.inf, 3e38]))
def test_a_number_that_is_none_is_named(scene, name, place, number):
    assert f"{name} is not all numbers" in opened(with_number(scene, name, place, number))


@given(full, floats, places, st.sampled_from([0, -1, 1e-40, 1e-9, 1.005, 1e4, 1e9, -1e9]), st.booleans())
@settings(max_examples=80)
def test_any_finite_number_is_refused_or_harmless(scene, name, place, number, everywhere):
    filled = with_tensor(scene, name, lambda old: torch.full_like(old, number))
    assert_refused_or_works(filled if everywhere else with_number(scene, name, place, number))


@given(full, places, st.integers(-(2**63), -1) | st.integers(3, 2**63 - 1))
@settings(max_examples=15)
def test_a_bone_that_is_not_there_is_named(scene, place, bone):
    assert "a bone that is not there" in opened(with_number(scene, "actors.bones", place, bone))


@given(scenes(moves=True), names, places, st.sampled_from([2**31, 2**40, 2**63, 2**64, 10**30]))
def test_a_huge_declared_size_is_refused_unread(scene, name, place, size):
    def widen(header):
        header[name]["shape"][place % len(header[name]["shape"])] = size

    def lengthen(header):
        header[name]["data_offsets"][1] = size

    content = written(scene)
    long_header = min(size, 2**64 - 1).to_bytes(8, "little") + content[8:]
    for changed in (with_header(content, widen), with_header(content, lengthen), long_header):
        assert "damaged" in opened(changed)


@given(scenes(), st.integers(VERSION + 1, 10**6), st.text())
@settings(max_examples=15)
def test_a_newer_version_asks_for_an_update_whatever_it_holds(scene, version, nonsense):
    assert f"format {version}; update" in opened(save({"new": torch.ones(1)}, METADATA | {"version": str(version)}))
    assert "no version" in opened(save(load(written(scene)), METADATA | {"version": f"{nonsense}\n"}))


@pytest.mark.parametrize(
    ("name", "factor", "words"),
    [
        ("cameras.world_to_camera", 0, "rigid motions"),
        ("cameras.world_to_camera", [-1, 1, 1, 1], "rigid motions"),
        ("cameras.intrinsics", [0, 1, 1], "pinhole lenses"),
        ("depth", -1, "depth is not"),
        ("gaussians.scales", -1, "scales is not"),
        ("actors.wxyz", 0, "unit quaternions"),
        ("actors.weights", 0, "sum to 1"),
    ],
)
@given(scene=full)
@settings(max_examples=3)
def test_numbers_that_make_no_geometry_are_named(scene, name, factor, words):
    assert words in opened(with_tensor(scene, name, lambda old: old * torch.tensor(factor)))
