"""The node list. Saved workflows hold these ids, their socket names and their widget order."""

from .base import Node
from .check import CheckInstall
from .clip_files import LoadClips
from .condition import DynamicCfg, ImageToVideo, LoadLora
from .fit import FitSplats
from .fit_4d import Fit4D
from .learned import DepthAnything, Monst3r, MvDust3r
from .load import EmptyLatent, LoadFeatures, LoadVideoModel
from .reconstruct import BuiltinReconstructorNode, Reconstruct
from .reward import CameraMotionReward, CombineRewards, DynMet3rReward, GsMet3rReward, RigidityReward
from .sample import KSampler, PaperSettings, PickCandidate, ReadReport, SamplerCustom
from .scene import Preview, Render, SceneToSplat
from .scene_files import LoadScene, SaveScene
from .score import ScoreClips
from .stages import StageCustom, StageNode

NODE_CLASS_MAPPINGS: dict[str, type[Node]] = {
    "SteerXLoadVideoModel": LoadVideoModel,
    "SteerXEmptyLatent": EmptyLatent,
    "SteerXImageToVideo": ImageToVideo,
    "SteerXLoadLora": LoadLora,
    "SteerXDynamicCFG": DynamicCfg,
    "SteerXKSampler": KSampler,
    "SteerXSamplerCustom": SamplerCustom,
    "SteerXStage": StageNode,
    "SteerXStageCustom": StageCustom,
    "SteerXPaperSettings": PaperSettings,
    "SteerXReport": ReadReport,
    "SteerXPickCandidate": PickCandidate,
    "SteerXRigidityReward": RigidityReward,
    "SteerXGSMEt3RReward": GsMet3rReward,
    "SteerXDynMEt3RReward": DynMet3rReward,
    "SteerXCameraMotionReward": CameraMotionReward,
    "SteerXCombineRewards": CombineRewards,
    "SteerXLoadFeatures": LoadFeatures,
    "SteerXLoadClips": LoadClips,
    "SteerXScoreClips": ScoreClips,
    "SteerXBuiltinReconstructor": BuiltinReconstructorNode,
    "SteerXMVDUSt3RReconstructor": MvDust3r,
    "SteerXMonST3RReconstructor": Monst3r,
    "SteerXDepthAnything3Reconstructor": DepthAnything,
    "SteerXReconstruct": Reconstruct,
    "SteerXFitSplats": FitSplats,
    "SteerXFit4D": Fit4D,
    "SteerXRender": Render,
    "SteerXPreview": Preview,
    "SteerXSaveScene": SaveScene,
    "SteerXLoadScene": LoadScene,
    "SteerXSceneToSplat": SceneToSplat,
    "SteerXCheckInstall": CheckInstall,
}
NODE_DISPLAY_NAME_MAPPINGS = {name: f"SteerX {node.TITLE}" for name, node in NODE_CLASS_MAPPINGS.items()}
