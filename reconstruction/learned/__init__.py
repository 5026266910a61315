"""The reconstructors that run a network: MV-DUSt3R+, MonST3R and Depth Anything 3."""

from .depth_anything import DepthAnythingReconstructor
from .flow import DisFlow, Flow, RaftFlow
from .monst3r import Monst3rReconstructor
from .mvdust3r import MvDust3rReconstructor

__all__ = ["DepthAnythingReconstructor", "DisFlow", "Flow", "Monst3rReconstructor", "MvDust3rReconstructor", "RaftFlow"]
