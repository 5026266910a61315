import av
import numpy as np
import pytest
import torch
from PIL import Image

from comfyui_steerx.checks.measures import psnr
from comfyui_steerx.demo.tracer import traced_clip
from comfyui_steerx.reconstruction.clips import read_clip
from comfyui_steerx.reconstruction.errors import SteerXError
from comfyui_steerx.reconstruction.export.pictures import write_video
from comfyui_steerx.reconstruction.frames import as_bytes


@pytest.fixture(scope="module")
def frames():
    return as_bytes(traced_clip("orbit", 1, frames=12).frames)


@pytest.mark.parametrize(("width", "height"), [(192, 128), (191, 127)])
def test_a_video_comes_back_with_its_size_rate_and_colours(frames, tmp_path, width, height):
    frames, path = frames[:, :height, :width], tmp_path / "clip: 100% é.MP4"
    write_video(frames, width, height, 29.97, path)
    clip = read_clip(path)
    luma = torch.tensor([0.2126, 0.7152, 0.0722])
    assert clip.fps == pytest.approx(29.97) and psnr(clip.frames / 255 @ luma, frames / 255 @ luma) > 45
    assert psnr(clip.frames, frames) > 36  # 4:2:0 halves the resolution of the colours, and these have hard edges
    assert (clip.frames.float() - frames).mean((0, 1, 2)).abs().max() < 0.5


def test_a_folder_is_read_in_a_persons_order_whatever_else_it_holds(frames, tmp_path):
    for index, frame in enumerate(frames):
        Image.fromarray(frame.numpy()).convert("RGBA" if index % 2 else "RGB").save(tmp_path / f"Frame_{index}.PNG")
    (tmp_path / "._Frame_0.PNG").write_text("a Mac's resource fork")
    (tmp_path / "notes.txt").write_text("notes")
    assert torch.equal(read_clip(tmp_path).frames, frames)


def test_a_phones_rotation_flag_is_obeyed(frames, tmp_path):
    with av.open(tmp_path / "turned.mp4", "w") as container:
        stream = container.add_stream("libx264", 16, {"crf": "10"})
        stream.width, stream.height = 128, 192
        stream.set_display_rotation(90)  # players turn it anticlockwise
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.rot90(frame.numpy(), -1).copy(), "rgb24")))
        container.mux(stream.encode())
    assert psnr(read_clip(tmp_path / "turned.mp4").frames, frames) > 33


@pytest.mark.parametrize("share", [0, 0.3, 0.8])
@pytest.mark.parametrize(
    ("name", "options"), [("cut.mp4", {}), ("cut.mp4", {"movflags": "faststart"}), ("cut.mkv", {})]
)
def test_a_video_that_is_cut_short_is_refused(frames, tmp_path, share, name, options):
    path = tmp_path / name
    with av.open(path, "w", options=options) as container:
        stream = container.add_stream("libx264", 16)
        stream.width, stream.height = 192, 128
        for frame in [*(av.VideoFrame.from_ndarray(frame.numpy(), "rgb24") for frame in frames), None]:
            container.mux(stream.encode(frame))
    assert len(read_clip(path).frames) == len(frames)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(SteerXError, match=r"cut\.m.. is (not a readable video|cut short)"):
        read_clip(path)


def test_a_folders_faults_are_named(frames, tmp_path, monkeypatch):
    def refused(message):
        with pytest.raises(SteerXError, match=message):
            read_clip(tmp_path)

    refused("holds no frames")
    Image.fromarray(frames[0].numpy()).save(tmp_path / "1.png")
    Image.fromarray(frames[0, :64].numpy()).save(tmp_path / "2.png")
    refused(r"2\.png is 192 x 64, but 1\.png is 192 x 128")
    (tmp_path / "2.png").write_text("")
    refused(r"2\.png is not a readable image")
    monkeypatch.setattr("comfyui_steerx.reconstruction.frames.MOST_PIXELS", 192 * 128)
    refused("the limit is 1 frames")


def test_an_animated_webp_is_read(frames, tmp_path):
    first, *rest = (Image.fromarray(frame.numpy()) for frame in frames)
    first.save(tmp_path / "a.webp", save_all=True, append_images=rest, lossless=True)
    assert torch.equal(read_clip(tmp_path / "a.webp").frames, frames)


def test_a_text_file_is_no_video(tmp_path):
    (tmp_path / "notes.txt").write_text("orbit left\n" * 500)
    with pytest.raises(SteerXError, match="holds no video"):
        read_clip(tmp_path / "notes.txt")


def test_sound_that_outlasts_the_picture_is_ignored(frames, tmp_path):
    with av.open(tmp_path / "sound.mkv", "w") as container:
        video, audio = container.add_stream("libx264", 16), container.add_stream("flac", 8000, layout="mono")
        video.width, video.height = 192, 128
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 24_000), np.int16), "s16", "mono")
        silence.sample_rate, silence.pts = 8000, 0
        container.mux([*audio.encode(silence), *audio.encode()])
        for frame in [*(av.VideoFrame.from_ndarray(frame.numpy(), "rgb24") for frame in frames), None]:
            container.mux(video.encode(frame))
    assert len(read_clip(tmp_path / "sound.mkv").frames) == len(frames)
