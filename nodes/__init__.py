"""The node list. Saved workflows hold these ids, their socket names and their widget order."""

from .base import Node
from .learned import DepthAnything, Monst3r, MvDust3r
from .load import EmptyLatent, LoadFeatures, LoadVideoModel
from .reconstruct import BuiltinReconstructorNode, Reconstruct
from .reward import CameraMotionReward, CombineRewards, DynMet3rReward, GsMet3rReward, RigidityReward
from .sample import KSampler, PaperSettings, ReadReport, SamplerCustom
from .scene import Render, SaveScene, SceneToSplat
from .score import ScoreClips

NODE_CLASS_MAPPINGS: dict[str, type[Node]] = {
    "SteerXLoadVideoModel": LoadVideoModel,
    "SteerXEmptyLatent": EmptyLatent,
    "SteerXKSampler": KSampler,
    "SteerXSamplerCustom": SamplerCustom,
    "SteerXPaperSettings": PaperSettings,
    "SteerXReport": ReadReport,
    "SteerXRigidityReward": RigidityReward,
    "SteerXGSMEt3RReward": GsMet3rReward,
    "SteerXDynMEt3RReward": DynMet3rReward,
    "SteerXCameraMotionReward": CameraMotionReward,
    "SteerXCombineRewards": CombineRewards,
    "SteerXLoadFeatures": LoadFeatures,
    "SteerXScoreClips": ScoreClips,
    "SteerXBuiltinReconstructor": BuiltinReconstructorNode,
    "SteerXMVDUSt3RReconstructor": MvDust3r,
    "SteerXMonST3RReconstructor": Monst3r,
    "SteerXDepthAnything3Reconstructor": DepthAnything,
    "SteerXReconstruct": Reconstruct,
    "SteerXRender": Render,
    "SteerXSaveScene": SaveScene,
    "SteerXSceneToSplat": SceneToSplat,
}
NODE_DISPLAY_NAME_MAPPINGS = {name: f"SteerX {node.TITLE}" for name, node in NODE_CLASS_MAPPINGS.items()}
