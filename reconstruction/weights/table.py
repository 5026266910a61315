"""The one table of published weights. Tooltips read it at start, so it imports nothing heavy."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Hub:
    """A file in a Hugging Face repository."""

    repository: str
    path: str = ""  # empty for a model that is a folder, whose files lie at the repository's top


@dataclass(frozen=True)
class Weights:
    title: str
    name: str  # of its file or folder, in a model folder
    source: Hub | str  # or the URL of a file that users fetch themselves
    size: str  # "about" marks one that was worked out or recalled, and not read from the file
    licence: str
    commercial: bool  # whether the licence allows commercial use
    other_names: tuple[str, ...] = ()  # under which it is published too
    contents: tuple[str, ...] = ()  # the files of a model that is a folder

    @property
    def url(self) -> str:
        if isinstance(self.source, str):
            return self.source
        page = f"https://huggingface.co/{self.source.repository}"
        return f"{page}/blob/main/{self.source.path}" if self.source.path else page

    @property
    def terms(self) -> str:
        """A sentence for a tooltip."""
        use = "commercial use allowed" if self.commercial else "non-commercial use only"
        return f"{self.title}: {self.size}, {self.licence}, {use}."


TRANSFORMERS_FILES = ("config.json", "model.safetensors")
MONST3R_NAME = "MonST3R_PO-TA-S-W_ViTLarge_BaseDecoder_512_dpt"

MVDUST3R_S1, MVDUST3R_S2 = (
    Weights(
        title=f"MV-DUSt3R+ {stage} ({views} views)",
        name=f"MVDp_{stage}.pth",
        source=Hub("Zhenggang/MV-DUSt3R", f"checkpoints/MVDp_{stage}.pth"),
        size="about 7.9 GB",
        licence="CC BY-NC 4.0",
        commercial=False,
        other_names=(f"checkpoints/MVDp_{stage}.pth",),
    )
    for stage, views in [("s1", "8"), ("s2", "4 to 12")]
)
MONST3R = Weights(
    title="MonST3R",
    name=f"{MONST3R_NAME}.safetensors",
    source=Hub(f"Junyi42/{MONST3R_NAME}", "model.safetensors"),  # inferred from the way its authors load it
    size="about 2.3 GB",
    licence="CC BY-NC-SA 4.0",
    commercial=False,
    other_names=(f"{MONST3R_NAME}.pth", f"{MONST3R_NAME}/model.safetensors"),
)
FEATUP = Weights(
    title="FeatUp",
    name="dino16_jbu_stack_cocostuff.ckpt",
    source="https://marhamilresearch4.blob.core.windows.net/feature-upsampling-public/pretrained/"
    "dino16_jbu_stack_cocostuff.ckpt",
    size="about 90 MB",
    licence="MIT",
    commercial=True,
)
DINO = Weights(
    title="DINO ViT-S/16",
    name="vit_small_patch16_224.dino.safetensors",
    source=Hub("timm/vit_small_patch16_224.dino", "model.safetensors"),
    size="87 MB",
    licence="Apache-2.0",
    commercial=True,
    other_names=("dino_deitsmall16_pretrain.pth", "vit_small_patch16_224.dino/model.safetensors"),
)
DINOV2 = Weights(
    title="DINOv2-small",
    name="dinov2-small",
    source=Hub("facebook/dinov2-small"),
    size="88 MB",
    licence="Apache-2.0",
    commercial=True,
    contents=TRANSFORMERS_FILES,
)
RAFT = Weights(
    title="RAFT-large",
    name="raft_large_C_T_SKHT_V2-ff5fadd5.safetensors",
    source=Hub("Comfy-Org/void-model", "optical_flow/raft_large_C_T_SKHT_V2-ff5fadd5.safetensors"),
    size="20 MB",
    licence="BSD-3-Clause",
    commercial=True,
    other_names=("raft_large_C_T_SKHT_V2-ff5fadd5.pth", "raft_large.pth"),
)
SAM2 = Weights(
    title="SAM 2.1 large",
    name="sam2.1-hiera-large",
    source=Hub("facebook/sam2.1-hiera-large"),
    size="898 MB",
    licence="Apache-2.0",
    commercial=True,
    contents=TRANSFORMERS_FILES,
)
DEPTH_ANYTHING_BASE, DEPTH_ANYTHING_SMALL = (
    Weights(
        title=f"Depth Anything 3 {variant.title()}",
        name=f"depth_anything_3_{variant}.safetensors",
        source=Hub("Comfy-Org/Depth-Anything-3", f"geometry_estimation/depth_anything_3_{variant}.safetensors"),
        size=size,
        licence="Apache-2.0",
        commercial=True,
    )
    for variant, size in [("base", "542 MB"), ("small", "137 MB")]
)

TABLE = (MVDUST3R_S1, MVDUST3R_S2, MONST3R, FEATUP, DINO, DINOV2, RAFT, SAM2, DEPTH_ANYTHING_BASE, DEPTH_ANYTHING_SMALL)
