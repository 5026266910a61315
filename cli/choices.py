"""The reward and the reconstructor that the arguments name."""

from argparse import Namespace
from functools import partial

import torch

from ..reconstruction.errors import SteerXError
from ..reconstruction.placement import OnDevice
from ..reconstruction.progress import Progress
from ..reconstruction.scene import Reconstructor
from ..reconstruction.shelf import Shelf
from ..steering.rewards.score import Reward
from .console import bar, choose_device, quiet_libraries


def shelf(arguments: Namespace, progress: Progress) -> Shelf:
    device = choose_device(arguments.device)
    dtype = torch.float32 if device.type == "cpu" else torch.float16
    return Shelf([arguments.weights.expanduser()], dtype, partial(OnDevice, device=device), progress)


def reconstructor(arguments: Namespace) -> Reconstructor:
    if arguments.reconstructor == "built-in":
        from ..reconstruction.builtin import BuiltinReconstructor

        return BuiltinReconstructor()
    with bar("Loading") as progress:
        models = shelf(arguments, progress)
        return models.monst3r() if arguments.reconstructor == "monst3r" else models.mvdust3r()


def reward(arguments: Namespace, geometry: Reconstructor | None = None) -> Reward:
    """`geometry` is the chosen reconstructor, where it is loaded already."""
    if arguments.reward == "rigidity":
        from ..steering.rewards.rigidity import Rigidity

        return Rigidity(arguments.camera)
    from ..steering.rewards.met3r import DynMet3r, GsMet3r

    if arguments.reward == "gs-met3r" and arguments.camera == "still":
        raise SteerXError("gs-met3r needs a camera that travels: use rigidity or dyn-met3r with --camera still")
    quiet_libraries()
    with bar("Loading") as progress:
        features = shelf(arguments, progress).features(arguments.features)
    geometry = geometry or reconstructor(arguments)
    if arguments.reward == "gs-met3r":
        return GsMet3r(geometry, features)
    return DynMet3r(geometry, features, camera=arguments.camera)
