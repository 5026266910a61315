"""The picture that an image-to-video model starts from."""

import torch.nn.functional as F
from torch import Tensor


def first_frame(image: Tensor, width: int, height: int) -> Tensor:
    """[1, height, width, 3] from the middle of a picture [H, W, 3 or 4]. Stretching it would give two focal lengths."""
    scale = min(image.shape[0] / height, image.shape[1] / width)
    rows, columns = max(1, round(scale * height)), max(1, round(scale * width))
    top, left = (image.shape[0] - rows) // 2, (image.shape[1] - columns) // 2
    middle = image[None, top : top + rows, left : left + columns, :3].movedim(-1, 1).float()
    return F.interpolate(middle, (height, width), mode="bicubic", antialias=True).clamp(0, 1).movedim(1, -1)
