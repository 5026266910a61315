"""The node that fits what moves in a scene."""

from ..reconstruction.scene import Scene
from . import host
from .base import SCENE, Inputs, Node, integer, socket


class Fit4D(Node):
    TITLE = "Fit 4D"
    DESCRIPTION = (
        "Fits the still background as Fit Splats does, and then what moves as surfels on bones (Vidu4D). "
        "If nothing moves, the result is that of Fit Splats."
    )
    CATEGORY = "SteerX/Scene"
    RETURN_TYPES = (SCENE,)
    RETURN_NAMES = ("scene",)
    OUTPUT_TOOLTIPS = ("A scene with time. For Render, Preview and Save Scene.",)

    @classmethod
    def INPUT_TYPES(cls) -> Inputs:
        scene = socket(
            SCENE, "From Reconstruct, with a reconstructor that finds what moves: the built-in one or MonST3R."
        )
        tooltip = "For the background, and as many for what moves. 0 picks a number for the device and the clip."
        return {"required": {"scene": scene, "steps": integer(0, 0, 100_000, tooltip)}}

    def run(self, scene: Scene, steps: int) -> tuple[Scene]:
        from ..reconstruction.fit.dynamic import fit_dynamic

        app = host.current()
        return (fit_dynamic(scene, app.cleared_device(), steps or None, app.progress()),)
