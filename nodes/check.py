"""The node that checks an install. ComfyUI has no `steerx` command, and only it can run Depth Anything 3."""

import logging
from typing import Any

from ..reconstruction.errors import SteerXError
from ..reconstruction.scene import Reconstructor
from . import host
from .base import FEATURES, RECONSTRUCTOR, Inputs, Node, socket


class CheckInstall(Node):
    TITLE = "Check Install"
    DESCRIPTION = "Checks the pack, and any weights that you connect, against the known geometry of a traced room."
    CATEGORY = "SteerX/Load"
    OUTPUT_NODE = True
    RETURN_TYPES = ("STRING",)
    RETURN_NAMES = ("text",)
    OUTPUT_TOOLTIPS = ("The versions, and a line for each check. For Preview Any. It is in the log too.",)

    @classmethod
    def INPUT_TYPES(cls) -> Inputs:
        return {
            "required": {},
            "optional": {
                "reconstructor": socket(RECONSTRUCTOR, "Its cameras and depth are checked too."),
                "features": socket(FEATURES, "From Load Features. They are checked too."),
            },
        }

    def run(self, reconstructor: Reconstructor | None = None, features: Any = None) -> tuple[str]:
        from ..checks import suite
        from ..checks.findings import findings, line, summary
        from ..checks.versions import versions

        app = host.current()
        checks = suite.basic_checks(app.device(), app.shelf().dtype)
        if reconstructor is not None:
            checks["Connected reconstructor"] = suite.reconstructor_check(lambda: reconstructor)
        if features is not None:
            checks["Connected features"] = suite.features_check(lambda: features)
        found = list(findings(checks, app.progress(), app.cancels()))
        lines = [versions(app.device()), "", *(line(*pair) for pair in found), summary(each for _, each in found)]
        logging.getLogger(__name__).info("\n".join(lines))
        if failed := [line(title, finding) for title, finding in found if finding.status == "FAIL"]:
            raise SteerXError(f"{lines[-1]}; ComfyUI's log has them all. {failed[0]}")
        return ("\n".join(lines),)
