"""`steerx check`: this install, and the user's weights, against the ray tracer's ground truth."""

from argparse import Namespace
from functools import cache, partial
from typing import Any

from tqdm import tqdm

from ..checks.findings import Check, findings, line, summary
from ..checks.versions import versions
from ..reconstruction.errors import SteerXError
from ..reconstruction.progress import silent
from ..reconstruction.shelf import FEATURES
from . import choices
from .console import bar, choose_device, quiet_libraries

USUAL_FEATURES = next(iter(FEATURES))


def check(arguments: Namespace) -> None:
    print(versions(choose_device(arguments.device)), end="\n\n", flush=True)
    checks, found = chosen_checks(arguments), []
    with bar("Checking") as progress:
        for title, finding in findings(checks, progress):
            tqdm.write(line(title, finding))
            found.append(finding)
    if any(finding.status == "FAIL" for finding in found):
        raise SteerXError(summary(found))
    print(summary(found))


def chosen_checks(arguments: Namespace) -> dict[str, Check]:
    from ..checks import suite  # after the versions are out, since a broken package fails here

    learned, met3r = arguments.reconstructor != "built-in", arguments.reward != "rigidity"
    name = arguments.features or USUAL_FEATURES
    reconstructor = cache(partial(choices.reconstructor, arguments))

    def features() -> Any:
        quiet_libraries()
        with bar("Loading") as progress:
            return choices.shelf(arguments, progress).features(name)

    checks = suite.basic_checks(choose_device(arguments.device), choices.shelf(arguments, silent).dtype)
    if learned:
        checks[arguments.reconstructor] = suite.reconstructor_check(reconstructor)
    if met3r or arguments.features:
        checks[name] = suite.features_check(features)
    if met3r:
        asked = Namespace(**vars(arguments) | {"features": name, "camera": "moving"})
        confirmed = not learned and name == USUAL_FEATURES
        checks[arguments.reward] = suite.reward_check(
            lambda: choices.reward(asked, reconstructor()), learned, confirmed
        )
    return checks
