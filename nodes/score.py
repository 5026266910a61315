"""The node that judges clips which already exist."""

import math
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..reconstruction.errors import SteerXError
from ..reconstruction.frames import WHOLE, evenly
from ..reconstruction.progress import Progress, each
from ..steering.rewards.score import Reward
from . import host
from .base import REWARD, Inputs, Node, as_image, socket
from .frames import frames_of, rgb_of

MAP_SIDE, MAP_FRAMES = 320, 121  # of a VIDEO's error map. At full size, ten of them would fill the memory
ALL_MAP_FRAMES = 10 * MAP_FRAMES  # which more clips share: 1.5 GB at most


class ScoreClips(Node):
    TITLE = "Score Clips"
    DESCRIPTION = "Ranks clips under any reward, shows when and where their geometry breaks, and says what to try next."
    CATEGORY = "SteerX/Reward"
    INPUT_IS_LIST = True
    OUTPUT_NODE = True
    RETURN_TYPES = ("FLOAT", "STRING", "IMAGE", "IMAGE", "VIDEO", "INT", "INT", "STRING")
    RETURN_NAMES = ("score", "verdict", "error_map", "curve", "best_clip", "first_frame", "last_frame", "ranking")
    OUTPUT_IS_LIST = (True,) * 4 + (False,) * 4
    OUTPUT_TOOLTIPS = (
        "For each clip. Higher is better, and a clip with a fault is 10 or 20 lower.",
        "For each clip: ok, no_parallax, cut, too_dynamic or low_texture; or unreadable.",
        f"For each clip, its frames in grey, and red where the geometry breaks. Those of a VIDEO are shrunk to "
        f"{MAP_SIDE} pixels and {MAP_FRAMES} frames, or fewer if there are over ten clips.",
        "For each clip, the score by frame, as a picture.",
        "The clip that ranks first, whole. For Reconstruct, with the next two outputs.",
        "The first frame of its best range, counted from 0.",
        "The last frame of that range.",
        "As text, with each camera's movement and the advice.",
    )

    @classmethod
    def INPUT_TYPES(cls) -> Inputs:
        optional = {
            "images": socket("IMAGE", "The frames of a clip, in order, or a list of such clips."),
            "reward": socket(REWARD, "Rigidity with a moving camera, if nothing is connected."),
            "video": socket("VIDEO", "A clip, or a list of them as from Load Clips. They come after those of images."),
            "mask": socket("MASK", "What to ignore: one mask for every frame, or one for all; or a list, by clip."),
        }
        return {"required": {}, "optional": optional}

    def run(
        self,
        images: list[Tensor] | None = None,
        reward: list[Reward] | None = None,
        video: list[Any] | None = None,
        mask: list[Tensor] | None = None,
    ) -> dict[str, Any]:
        from ..reconstruction.tracking import fitted_size
        from ..steering.assessment import Assessment
        from ..steering.assessment.pictures import curve_picture, overlay, ranking_picture
        from ..steering.assessment.ranking import Submission, as_text, judged, ranked

        app, given = host.current(), [*(images or []), *(video or [])]
        if not given:
            raise SteerXError("connect images or video")
        clips, rewards, masks = alongside(given, reward, mask)
        submissions = [
            Submission(name_of(clip, number), partial(read, clip), its_reward, its_mask)
            for number, (clip, its_reward, its_mask) in enumerate(zip(clips, rewards, masks, strict=True), 1)
        ]
        overlays = {}

        def draw(index: int, frames: Tensor, assessment: Assessment, progress: Progress) -> None:
            count, height, width, _ = frames.shape
            if not isinstance(clips[index], Tensor):
                count = min(count, MAP_FRAMES, max(1, ALL_MAP_FRAMES // len(clips)))
                width, height = (side + side % 2 for side in fitted_size(width, height, MAP_SIDE))  # as H.264 needs
            overlays[index] = torch.empty(count, height, width, 3)
            for place, frame in enumerate(each(evenly(len(frames), count), progress)):
                overlays[index][place] = overlay(frames[frame], assessment, frame, (height, width))

        entries = judged(submissions, app.progress(), draw)
        found, curves = [entry.assessment for entry in entries], [as_image(curve_picture(entry)) for entry in entries]
        first = ranked(entries)[0]
        best, winner = clips[first], found[first]
        assert winner is not None
        result = (
            [assessment.score if assessment else -math.inf for assessment in found],
            [assessment.verdict if assessment else "unreadable" for assessment in found],
            [overlays.get(index, curve) for index, curve in enumerate(curves)],
            curves,
            app.video(rgb_of(best)) if isinstance(best, Tensor) else best,
            winner.best.start,
            winner.best[-1],
            as_text(entries),
        )
        return {"ui": app.show(ranking_picture(entries)), "result": result}


def alongside(*lists: list[Any] | None) -> list[list[Any]]:
    """The lists as ComfyUI maps a node over them: a short one repeats its last item, and a missing one is None."""
    count = max(len(items or []) for items in lists)
    return [[items[min(index, len(items) - 1)] if items else None for index in range(count)] for items in lists]


def read(clip: Any, progress: Progress) -> Tensor:
    return rgb_of(clip) if isinstance(clip, Tensor) else frames_of(clip, WHOLE, progress)


def name_of(clip: Any, number: int) -> str:
    source = clip.get_stream_source() if type(clip).__name__ == "VideoFromFile" else getattr(clip, "source", None)
    return Path(source).name if isinstance(source, str | Path) else f"clip {number}"
