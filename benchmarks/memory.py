"""The memory of a running ComfyUI over many runs of a small whole workflow, each with another seed."""

import argparse
import json
import time
import urllib.request
from typing import Any

import psutil


def workflow(seed: int) -> dict[str, Any]:
    sampler = {
        "model": ["model", 0], "positive": ["prompt", 0], "negative": ["prompt", 0], "vae": ["model", 2],
        "latent_image": ["empty", 0], "seed": seed, "steps": 4, "cfg": 1, "sampler_name": "euler",
        "scheduler": "simple", "denoise": 1, "particles": 2, "strategy": "auto",
    }  # fmt: skip
    nodes = {
        "model": ("SteerXLoadVideoModel", {"model": "rooms"}),
        "prompt": ("CLIPTextEncode", {"clip": ["model", 1], "text": "orbit left"}),
        "empty": ("SteerXEmptyLatent", {"model": ["model", 0], "width": 0, "height": 0, "frames": 9}),
        "sampler": ("SteerXKSampler", sampler),
        "decode": ("VAEDecode", {"samples": ["sampler", 0], "vae": ["model", 2]}),
        "score": ("SteerXScoreClips", {"images": ["decode", 0]}),
        "scene": ("SteerXReconstruct", {"images": ["decode", 0]}),
        "render": ("SteerXRender", {"scene": ["scene", 0], "frames": 2}),
        "curve": ("PreviewImage", {"images": ["score", 3]}),
        "views": ("PreviewImage", {"images": ["render", 0]}),
    }
    return {name: {"class_type": kind, "inputs": inputs} for name, (kind, inputs) in nodes.items()}


def call(url: str, body: Any = None) -> Any:
    request = urllib.request.Request(url, body and json.dumps(body).encode(), {"Content-Type": "application/json"})
    with urllib.request.urlopen(request) as reply:
        return json.load(reply)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", help="of a ComfyUI on this machine")
    parser.add_argument("pid", type=int, help="its process")
    parser.add_argument("--runs", type=int, default=50)
    arguments = parser.parse_args()
    process = psutil.Process(arguments.pid)
    for seed in range(arguments.runs):
        job = call(f"{arguments.url}/prompt", {"prompt": workflow(seed)})["prompt_id"]
        while not (history := call(f"{arguments.url}/history/{job}")):
            time.sleep(0.5)
        megabytes, status = process.memory_info().rss / 1e6, history[job]["status"]["status_str"]
        print(f"run {seed + 1}: {megabytes:.0f} MB, {process.num_threads()} threads, {status}", flush=True)


if __name__ == "__main__":
    main()
