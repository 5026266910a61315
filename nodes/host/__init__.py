"""Every import of ComfyUI lies in this package. Without ComfyUI the nodes run on a plain stand-in."""

import sys

from .standalone import Standalone


def current() -> Standalone:
    if "comfy.model_management" in sys.modules:
        from .comfyui import ComfyUI

        return ComfyUI()
    return Standalone()
