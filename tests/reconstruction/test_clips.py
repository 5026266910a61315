from fractions import Fraction
from itertools import count

import av
import cv2
import numpy as np
import pytest
import torch
from PIL import ExifTags, Image, ImageOps

from comfyui_steerx.checks.measures import psnr
from comfyui_steerx.demo.tracer import traced_clip
from comfyui_steerx.nodes.frames import rgb_of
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


def test_a_tag_that_is_not_utf_8_does_no_harm(frames, tmp_path):
    write_video(frames, 192, 128, 16, path := tmp_path / "tagged.mp4")
    clean, content = read_clip(path).frames, path.read_bytes()
    assert b"VideoHandler" in content
    path.write_bytes(content.replace(b"VideoHandler", "VidéoHandler".encode("latin-1")))
    assert torch.equal(read_clip(path).frames, clean)


def test_a_folder_is_read_in_a_persons_order_whatever_else_it_holds(frames, tmp_path):
    for index, frame in enumerate(frames):
        Image.fromarray(frame.numpy()).convert("RGBA" if index % 2 else "RGB").save(tmp_path / f"Frame_{index}.PNG")
    (tmp_path / "._Frame_0.PNG").write_text("a Mac's resource fork")
    (tmp_path / "notes.txt").write_text("notes")
    assert torch.equal(read_clip(tmp_path).frames, frames)


def test_a_phones_rotation_flag_is_obeyed(frames, tmp_path):
    with av.open(tmp_path / "turned.mp4", "w") as container:
        stream = container.add_stream("libx264", 16, {"crf": "10"})
        stream.codec_context.width, stream.codec_context.height = 128, 192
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
        stream.codec_context.width, stream.codec_context.height = 192, 128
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
        video.codec_context.width, video.codec_context.height = 192, 128
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 24_000), np.int16), "s16", "mono")
        silence.sample_rate, silence.pts = 8000, 0
        container.mux([*audio.encode(silence), *audio.encode()])
        for frame in [*(av.VideoFrame.from_ndarray(frame.numpy(), "rgb24") for frame in frames), None]:
            container.mux(video.encode(frame))
    assert len(read_clip(tmp_path / "sound.mkv").frames) == len(frames)


def encode(path, pictures, prepare=lambda stream: None, codec="libx264", pix_fmt="yuv444p", times=None):
    """A nearly lossless video of RGB pictures [T, H, W, 3], shown at `times` in milliseconds."""
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, 16, {"crf": "4"} if codec == "libx264" else {})
        context = stream.codec_context
        context.height, context.width, context.pix_fmt = *pictures.shape[1:3], pix_fmt
        context.time_base = Fraction(1, 1000)
        prepare(stream)
        for picture, time in zip(np.ascontiguousarray(pictures), times or count(0, 50), strict=False):
            frame = av.VideoFrame.from_ndarray(picture, "rgb24")
            frame.pts, frame.time_base = time, Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
@pytest.mark.parametrize("mirrored", [False, True])
def test_every_turn_and_mirror_flag_is_obeyed(frames, tmp_path, degrees, mirrored):
    """A player turns the picture anticlockwise, and then mirrors it."""
    stored = np.rot90(frames[:2].flip(2) if mirrored else frames[:2], -degrees // 90, (1, 2))
    path = encode(tmp_path / "a.mov", stored, lambda stream: stream.set_display_rotation(degrees, hflip=mirrored))
    assert psnr(read_clip(path).frames, frames[:2]) > 40


@pytest.mark.parametrize(
    ("name", "codec", "pix_fmt"),
    [("a.mp4", "libx264", "yuv444p10le"), ("a.mkv", "ffv1", "yuv444p12le"), ("a.apng", "apng", "rgba")],
)
def test_deep_colour_and_alpha_give_the_plain_picture(frames, tmp_path, name, codec, pix_fmt):
    read = read_clip(encode(tmp_path / name, frames, codec=codec, pix_fmt=pix_fmt)).frames
    assert psnr(read, frames) > 44 and (read.float() - frames).mean().abs() < 0.5


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_variable_frame_rate_gives_each_frame_once(frames, tmp_path, name):
    times = [0, 20, 40, 300, 310, 500, 1500, 1520, 1540, 1600, 2000, 2900]
    assert psnr(read_clip(encode(tmp_path / name, frames, times=times)).frames, frames) > 40


@pytest.mark.parametrize("degrees", [0, 90])
def test_pixels_that_are_not_square_are_made_so(frames, tmp_path, degrees):
    def prepare(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)
        stream.set_display_rotation(degrees)

    narrow = np.stack([cv2.resize(frame, (144, 128), interpolation=cv2.INTER_AREA) for frame in frames.numpy()])
    assert psnr(read_clip(encode(tmp_path / "a.mp4", narrow, prepare)).frames, frames.rot90(degrees // 90, (1, 2))) > 33


def test_a_gif_is_read(frames, tmp_path):
    pictures = [Image.fromarray(frame.numpy()).quantize() for frame in frames]
    pictures[0].save(tmp_path / "a.GIF", save_all=True, append_images=pictures[1:], duration=[40, 200] * 6)
    assert np.array_equal(read_clip(tmp_path / "a.GIF").frames, [picture.convert("RGB") for picture in pictures])


@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGBA", "I;16"])
@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_an_image_of_any_mode_is_rgb(frames, tmp_path, mode, suffix):
    picture = Image.fromarray(frames[0].numpy()).convert("L" if mode == "I;16" else mode)
    deep = Image.fromarray(np.asarray(picture).astype(np.uint16) * 257) if mode == "I;16" else picture
    deep.save(tmp_path / f"1{suffix}")
    assert np.array_equal(read_clip(tmp_path).frames[0], picture.convert("RGB"))


@pytest.mark.parametrize("suffix", [".JPG", ".png", ".webp"])
@pytest.mark.parametrize("orientation", [2, 6, 7])
def test_exif_orientation_is_obeyed(frames, tmp_path, suffix, orientation):
    exif, path = Image.Exif(), tmp_path / f"1{suffix}"
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(frames[0].numpy()).save(path, exif=exif, quality=98)
    assert psnr(read_clip(tmp_path).frames[0], torch.tensor(np.array(ImageOps.exif_transpose(Image.open(path))))) > 40


def test_stray_images_are_left_out_and_two_sets_are_refused(frames, tmp_path):
    folder = tmp_path / "Mes vidéos [1]"
    (folder / "old.png").mkdir(parents=True)
    for index, frame in enumerate(frames):
        Image.fromarray(frame.numpy()).save(folder / (f"vue ({index + 1}).png" if index else "vue.png"))
    Image.new("RGB", (40, 40)).save(folder / "cover.jpg")
    assert torch.equal(read_clip(folder).frames, frames)
    Image.fromarray(frames[3].numpy()).save(folder / "vue (4).jpg")
    with pytest.raises(SteerXError, match=r"vue \(4\) in more than one format"):
        read_clip(folder)


def test_a_part_may_be_read_of_a_video_that_is_too_long(frames, tmp_path, monkeypatch):
    path = encode(tmp_path / "a.mp4", frames)
    whole = read_clip(path).frames
    monkeypatch.setattr("comfyui_steerx.reconstruction.frames.MOST_FRAMES", 5)
    with pytest.raises(SteerXError, match="the limit is 5 frames"):
        read_clip(path)
    assert torch.equal(read_clip(path, slice(3, 8)).frames, whole[3:8])
    assert torch.equal(read_clip(path, slice(9, None)).frames, whole[9:])
    with pytest.raises(SteerXError, match="no frame 12: the clip has the frames 0 to 11"):
        read_clip(path, slice(12, None))


def test_a_frame_that_is_too_large_is_refused(tmp_path):
    Image.new("L", (8193, 2)).save(tmp_path / "1.png")
    with pytest.raises(SteerXError, match="the limit is 8192 pixels a side"):
        read_clip(tmp_path)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_an_image_batch_with_any_channels_is_rgb(channels):
    images = torch.rand(2, 8, 8, channels, generator=torch.Generator().manual_seed(0))
    assert torch.equal(rgb_of(images), images[..., [0, 1, 2] if channels > 2 else [0, 0, 0]])
