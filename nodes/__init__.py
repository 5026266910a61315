"""The node list. Saved workflows hold these ids, their socket names and their widget order."""

from .base import Node
from .load import EmptyLatent, LoadVideoModel
from .reconstruct import BuiltinReconstructorNode, Reconstruct
from .reward import RigidityReward
from .sample import KSampler, PaperSettings, ReadReport, SamplerCustom
from .scene import Render, SaveScene, SceneToSplat

NODE_CLASS_MAPPINGS: dict[str, type[Node]] = {
    "SteerXLoadVideoModel": LoadVideoModel,
    "SteerXEmptyLatent": EmptyLatent,
    "SteerXKSampler": KSampler,
    "SteerXSamplerCustom": SamplerCustom,
    "SteerXPaperSettings": PaperSettings,
    "SteerXReport": ReadReport,
    "SteerXRigidityReward": RigidityReward,
    "SteerXBuiltinReconstructor": BuiltinReconstructorNode,
    "SteerXReconstruct": Reconstruct,
    "SteerXRender": Render,
    "SteerXSaveScene": SaveScene,
    "SteerXSceneToSplat": SceneToSplat,
}
NODE_DISPLAY_NAME_MAPPINGS = {name: f"SteerX {node.TITLE}" for name, node in NODE_CLASS_MAPPINGS.items()}
