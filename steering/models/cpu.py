"""Fast 3D convolutions on a CPU.

For one clip with few channels torch passes over oneDNN, and takes a path that is several times slower.
"""

import torch
from torch import Tensor, nn


class DirectConv3d(nn.Conv3d):
    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if not (input.is_cpu and input.dtype == torch.float32):
            return super()._conv_forward(input, weight, bias)
        input = input.contiguous(memory_format=torch.channels_last_3d)
        return torch.mkldnn_convolution(input, weight, bias, self.padding, self.stride, self.dilation, self.groups)  # type: ignore[arg-type]


def speed_up_on_cpu(network: nn.Module) -> None:
    """Send the network's float32 3D convolutions to oneDNN, where this torch has it."""
    if not torch.backends.mkldnn.is_available():
        return
    convolutions = [module for module in network.modules() if isinstance(module, nn.Conv3d)]
    direct = {
        kind: type(kind.__name__, (kind, DirectConv3d), {}) for kind in map(type, convolutions) if kind is not nn.Conv3d
    }
    for module in convolutions:
        module.__class__ = direct.get(type(module), DirectConv3d)
