"""As much of ComfyUI's VIDEO as the pack's own nodes ask for."""

from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from torch import Tensor

FPS = 16  # of frames that state none


@dataclass(frozen=True, eq=False)
class PlainVideo:
    source: Path | Tensor  # a clip on disk, which is read each time that it is used, or frames [T, H, W, 3]

    def get_components(self) -> Any:
        from ...reconstruction.clips import read_clip

        frames = read_clip(self.source).frames / 255 if isinstance(self.source, Path) else self.source
        return SimpleNamespace(images=frames, audio=None, frame_rate=FPS)
