"""The node that fits a scene's splats to its frames."""

from ..reconstruction.scene import Scene
from . import host
from .base import SCENE, Inputs, Node, integer, socket


class FitSplats(Node):
    TITLE = "Fit Splats"
    DESCRIPTION = (
        "Merges the scene's splats, and optimises them and the cameras against the frames. What moves is left out."
    )
    CATEGORY = "SteerX/Scene"
    RETURN_TYPES = (SCENE,)
    RETURN_NAMES = ("scene",)
    OUTPUT_TOOLTIPS = ("Truer to the frames, with fewer splats. For Render, Preview and Save Scene.",)

    @classmethod
    def INPUT_TYPES(cls) -> Inputs:
        tooltip = "Each step fits one frame; more are sharper and slower. 0 picks a number for the device and the clip."
        return {"required": {"scene": socket(SCENE, "From Reconstruct."), "steps": integer(0, 0, 100_000, tooltip)}}

    def run(self, scene: Scene, steps: int) -> tuple[Scene]:
        from ..reconstruction.fit.splats import fit_splats

        app = host.current()
        return (fit_splats(scene, app.cleared_device(), steps or None, app.progress()),)
