import pytest
import torch

from comfyui_steerx.reconstruction.errors import SteerXError
from comfyui_steerx.reconstruction.learned import Monst3rReconstructor
from comfyui_steerx.reconstruction.learned.canvas import Canvas

CPU = torch.device("cpu")


@pytest.mark.parametrize(("width", "height"), [(720, 480), (832, 480), (480, 832), (640, 640), (333, 97)])
def test_pixels_stay_square_and_the_corners_survive(width, height):
    frames = torch.zeros(1, height, width, 3, dtype=torch.uint8)
    for rows in (slice(6), slice(-6, None)):
        frames[:, rows, :6] = frames[:, rows, -6:] = 255
    canvas = Canvas.of(frames, 224, 16)
    pictures = canvas.pictures(frames, [0], CPU)
    shown = canvas.padded(pictures)
    assert abs(canvas.height - 224 * height / max(width, height)) <= 0.5
    assert abs(canvas.width - 224 * width / max(width, height)) <= 0.5
    assert shown.shape[2] % 16 == shown.shape[3] % 16 == 0
    assert pictures[0, 0, [0, 0, -1, -1], [0, -1, 0, -1]].min() > 0.9
    assert torch.equal(canvas.cropped(shown.permute(0, 2, 3, 1)), pictures.permute(0, 2, 3, 1))


def test_fine_stripes_shrink_to_grey():
    frames = (torch.arange(720) % 2).float()[None, None, :, None].expand(1, 480, -1, 3)
    pictures = Canvas.of(frames, 224, 16).pictures(frames, [0], CPU)
    assert (pictures[..., 2:-2] - 0.5).abs().max() < 0.02


@pytest.mark.parametrize(
    ("frame", "seen"), [((480, 832), (295, 512)), ((832, 480), (512, 295)), ((480, 480), (443, 443))]
)
def test_monst3r_sees_frames_at_the_size_it_was_trained_on(frame, seen):
    canvas = Monst3rReconstructor(None).canvas(torch.zeros(1, *frame, 3))
    assert (canvas.height, canvas.width) == seen


@pytest.mark.parametrize("shape", [(4, 64, 64), (4, 64, 64, 4), (0, 64, 64, 3), (4, 8, 900, 3)])
def test_what_is_not_a_clip_is_refused(shape):
    with pytest.raises(SteerXError):
        Canvas.of(torch.zeros(shape), 224, 16)
