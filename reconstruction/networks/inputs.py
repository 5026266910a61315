"""Images on their way into a network."""

import torch
from torch import Tensor

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_DEVIATION = (0.229, 0.224, 0.225)


def standardised(images: Tensor) -> Tensor:
    """Images [N, 3, H, W] from 0 to 1, by ImageNet's mean and deviation."""
    channels = zip(images.unbind(1), IMAGENET_MEAN, IMAGENET_DEVIATION, strict=True)
    return torch.stack([(channel - mean) / deviation for channel, mean, deviation in channels], 1)


def chunks(count: int, pixels: int, limit: int) -> list[slice]:
    """`count` images of so many pixels each, in runs of at most `limit` pixels and at least one image."""
    step = max(1, limit // pixels)
    return [slice(start, start + step) for start in range(0, count, step)]
