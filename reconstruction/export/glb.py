"""A coloured point cloud and its cameras as binary glTF, where y is up, cameras look along -z, and colour is linear."""

import json
import struct
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..cameras import Cameras
from .y_up import FLIP, poses, vertical_fov

POINTS, LINES, FLOAT, VERTEX_BUFFER = 0, 1, 5126, 34962  # glTF's codes
OUTLINE = [0, 1, 0, 2, 0, 3, 0, 4, 1, 2, 2, 4, 4, 3, 3, 1]  # pairs of a camera's centre and its four corners
FIRST, LAST = (0.1, 0.4, 1.0), (1.0, 0.4, 0.1)  # the outlines run from blue to orange


def write_glb(points: Tensor, colours: Tensor, cameras: Cameras, reach: float, path: Path) -> None:
    """Points [P, 3] with sRGB colours [P, 3]. Each view is a glTF camera, and a pyramid `reach` long."""
    corners = cameras.unproject(torch.full((len(cameras), 2, 2), reach)).flatten(1, 2)  # halfway to the image's corners
    corners = 2 * corners - corners.mean(1, keepdim=True)
    outlines = torch.cat([cameras.centres[:, None], corners], 1)[:, OUTLINE]  # [N, 16, 3]
    tints = torch.tensor(FIRST).lerp(torch.tensor(LAST), torch.linspace(0, 1, len(cameras))[:, None, None])
    shapes = [("outlines", LINES, outlines, tints.expand_as(outlines)), ("points", POINTS, points, colours)]

    arrays: list[np.ndarray] = []
    meshes = []
    for name, mode, vertices, paint in shapes:
        if len(vertices):  # glTF has no empty mesh
            attributes = {"POSITION": len(arrays), "COLOR_0": len(arrays) + 1}
            meshes.append({"name": name, "primitives": [{"mode": mode, "attributes": attributes, "material": 0}]})
            arrays += [values.reshape(-1, 3).numpy().astype("<f4") for values in (vertices * FLIP, linear(paint))]

    aspects = cameras.width / cameras.height * cameras.intrinsics[:, 1, 1] / cameras.intrinsics[:, 0, 0]
    nodes: list[dict[str, Any]] = [{"name": mesh["name"], "mesh": index} for index, mesh in enumerate(meshes)]
    for index, (position, xyzw) in enumerate(zip(*(part.tolist() for part in poses(cameras)), strict=True)):
        nodes.append({"name": f"camera_{index:05d}", "camera": index, "translation": position, "rotation": xyzw})
    document = {
        "scene": 0,
        "scenes": [{"nodes": list(range(len(nodes)))}],
        "nodes": nodes,
        "meshes": meshes,
        "cameras": [
            {"type": "perspective", "perspective": {"yfov": fov, "aspectRatio": aspect, "znear": reach / 10}}
            for fov, aspect in zip(vertical_fov(cameras, cameras.height).tolist(), aspects.tolist(), strict=True)
        ],
        "materials": [{"pbrMetallicRoughness": {"metallicFactor": 0}, "extensions": {"KHR_materials_unlit": {}}}],
        "extensionsUsed": ["KHR_materials_unlit"],
    }
    path.write_bytes(packed(document, arrays))


def linear(srgb: Tensor) -> Tensor:
    srgb = srgb.clamp(0, 1)
    return torch.where(srgb <= 0.04045, srgb / 12.92, ((srgb + 0.055) / 1.055) ** 2.4).clamp_max(1)


def packed(document: dict[str, Any], arrays: list[np.ndarray]) -> bytes:
    """The GLB container, with an accessor for each float32 array [V, 3]."""
    data, views, accessors = b"", [], []
    for index, array in enumerate(arrays):
        views.append({"buffer": 0, "byteOffset": len(data), "byteLength": array.nbytes, "target": VERTEX_BUFFER})
        bounds = {"min": array.min(0).tolist(), "max": array.max(0).tolist()}
        accessors.append({"bufferView": index, "componentType": FLOAT, "type": "VEC3", "count": len(array), **bounds})
        data += array.tobytes()
    storage = {"accessors": accessors, "bufferViews": views, "buffers": [{"byteLength": len(data)}]}
    text = json.dumps({"asset": {"version": "2.0", "generator": "SteerX"}, **document, **storage}).encode()
    text += b" " * (-len(text) % 4)
    chunks = struct.pack("<I4s", len(text), b"JSON") + text + struct.pack("<I4s", len(data), b"BIN") + data
    return struct.pack("<4sII", b"glTF", 2, 12 + len(chunks)) + chunks
