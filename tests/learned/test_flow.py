import pytest
import torch
from torch.nn.functional import interpolate
from torchvision.models.optical_flow import raft_large

from comfyui_steerx.reconstruction.learned import DisFlow, RaftFlow
from comfyui_steerx.reconstruction.placement import OnDevice


def shifted(height, width):
    """Two pictures; in the second everything lies 3 pixels to the right and 1 up."""
    coarse = torch.rand(1, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    texture = interpolate(coarse, scale_factor=5, mode="bilinear")
    return torch.cat([texture[..., :height, 3 : width + 3], texture[..., 1 : height + 1, :width]])


@pytest.mark.parametrize("size", [(96, 130), (16, 256), (256, 20)])
def test_dis_finds_a_shift_both_ways(size):
    fields = DisFlow()(shifted(*size), [(0, 1), (1, 0)])
    assert torch.allclose(fields.flatten(1, 2).median(1).values, torch.tensor([[3.0, -1], [-3, 1]]), atol=0.25)


def test_raft_gets_the_range_and_the_sizes_that_it_needs():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        network = raft_large().eval()
    pictures = shifted(50, 131)
    fields = RaftFlow(OnDevice(network), updates=2)(pictures, [(0, 1), (1, 0)])
    whole = 2 * pictures[:, :, torch.arange(128).clamp_max(49)][..., torch.arange(136).clamp_max(130)] - 1
    with torch.no_grad():
        expected = network(whole, whole.flip(0), num_flow_updates=2)[-1]
    assert torch.allclose(fields, expected[:, :, :50, :131].permute(0, 2, 3, 1), atol=1e-3)
