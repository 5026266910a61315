import math
from pathlib import Path

import pytest
import torch
from PIL import Image

from comfyui_steerx.benchmarks.twins import room, spliced
from comfyui_steerx.checks.warps import frozen
from comfyui_steerx.nodes.clip_files import LoadClips
from comfyui_steerx.nodes.frames import frames_of
from comfyui_steerx.reconstruction.errors import SteerXError
from comfyui_steerx.reconstruction.export.pictures import write_frames, write_video
from comfyui_steerx.steering.rewards.rigidity import Rigidity


@pytest.fixture
def folder():
    (path := Path("input/clips")).mkdir(parents=True)
    return path


def test_a_folder_is_ranked_in_spite_of_a_bad_clip_and_its_best_range_is_passed_on(node, folder):
    cut = spliced([room("orbit", 200), room("orbit", 201)], (6,))
    write_frames(frozen(cut), folder / "a still")
    write_video(cut, 192, 128, 16, folder / "b cut é.MP4")
    (folder / "c.mp4").write_text("not a video")
    (folder / "notes.txt").write_text("no clip")
    Image.new("RGB", (8, 8)).save(folder / "poster.png")
    (clips,) = node("SteerXLoadClips")
    scores, verdicts, maps, curves, best, first, last, ranking = node("SteerXScoreClips", video=clips)
    assert verdicts == ["no_parallax", "cut", "unreadable"] and scores[1] > scores[0] > scores[2] == -math.inf
    assert best is clips[1] and (first, last) == (6, 24)
    assert maps[1].shape == (25, 128, 192, 3) and not torch.equal(*curves[:2])
    assert ranking.index("b cut é.MP4") < ranking.index("a still") < ranking.index("c.mp4")
    assert "c.mp4 is not a readable video" in ranking
    (scene,) = node("SteerXReconstruct", video=best, first_frame=first, last_frame=last)
    assert len(scene.cameras) == 19 and scene.depth_measured


def test_lists_of_grey_and_rgba_images_are_ranked(node):
    orbit = room("orbit", 200) / 255
    rgba, grey = torch.cat([orbit, torch.ones_like(orbit[..., :1])], 3), orbit.mean(3, keepdim=True)
    scores, verdicts, maps, _, best, first, last, _ = node("SteerXScoreClips", images=[frozen(grey), rgba, grey])
    assert verdicts == ["no_parallax", "ok", "ok"] and maps[2].shape == orbit.shape
    assert scores[1] == Rigidity()(orbit).value == pytest.approx(scores[2], abs=0.15)
    assert (frames_of(best).mean(3) - grey[..., 0]).abs().max() < 1e-5 and (first, last) == (0, 24)


def test_a_list_of_rewards_judges_one_clip_by_each(node):
    frames, rewards = room("orbit", 200) / 255, [Rigidity(), Rigidity("still")]
    assert node("SteerXScoreClips", images=[frames], reward=rewards)[0] == [reward(frames).value for reward in rewards]


def test_nothing_to_judge_is_refused(node):
    with pytest.raises(SteerXError, match="connect images or video"):
        node("SteerXScoreClips")
    with pytest.raises(SteerXError, match=r"clip 1: .*2 frames"):
        node("SteerXScoreClips", images=[torch.zeros(1, 64, 64, 3)])
    with pytest.raises(SteerXError, match=r"clip 3: [^;]*; and 78 more$"):
        node("SteerXScoreClips", images=[torch.zeros(1, 64, 64, 3)] * 81)


def test_the_error_maps_of_many_videos_share_their_memory(node, folder, monkeypatch):
    monkeypatch.setattr("comfyui_steerx.nodes.score.ALL_MAP_FRAMES", 12)
    write_video(room("orbit", 200)[:9], 192, 128, 16, folder / "take.mp4")
    (clips,) = node("SteerXLoadClips")
    (whole,), many = (node("SteerXScoreClips", video=clips * count)[2] for count in (1, 4))
    assert len(whole) == 9 and len(many) == 4 and all(torch.equal(part, whole[::4]) for part in many)


def test_a_folder_of_images_is_one_clip_and_a_change_to_it_is_noticed(node, folder):
    frames = room("orbit", 200)[:4]
    write_frames(frames[:3], folder)
    before = LoadClips.IS_CHANGED("clips")
    write_frames(frames, folder)
    ((clip,),) = node("SteerXLoadClips")
    assert torch.equal(frames_of(clip), frames) and LoadClips.IS_CHANGED("clips") != before


def test_an_empty_or_missing_folder_says_where_clips_go(node, folder):
    for path in ("clips", "other"):
        with pytest.raises(SteerXError, match=rf"put your clips in .*input.{path}"):
            node("SteerXLoadClips", path=path)


@pytest.mark.parametrize("link", ["linked.mp4", "frames/frame_00009.png"])
def test_a_link_may_not_lead_out_of_the_input_folder(node, folder, link):
    write_frames(room("orbit", 200)[:3], folder / "frames")
    Path("private").write_text("not for a workflow")
    (folder / link).symlink_to(Path("private").resolve())
    with pytest.raises(SteerXError, match="outside the input folder"):
        node("SteerXLoadClips")
