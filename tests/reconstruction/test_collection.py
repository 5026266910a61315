import pytest

from comfyui_steerx.reconstruction.collection import clips_in

FRAMES = "f_1.png f_2.png f_3.png"


@pytest.mark.parametrize(
    ("files", "clips"),
    [
        ("a.mp4 b.MOV c.flv notes.txt ._a.mp4", "a.mp4 b.MOV c.flv"),
        ("v_1.mp4 v_1.png v_2.mp4 v_2.png v_3.mp4 v_3.png start.png", "v_1.mp4 v_2.mp4 v_3.mp4"),
        ("a.mp4 b.mp4 cat.png dog.jpg img1.png img2.png", "a.mp4 b.mp4"),
        ("a.mp4 first.png last.png", "a.mp4"),
        ("a/1.png a/2.png b/x.png b/y.png c/logo.png cat.png dog.png owl.png", "a b"),
        ("a.mp4 old/b.mp4 old/b.png old/c.mp4 old/c.png", "a.mp4"),
        ("left.png right.png", "."),
        (f"{FRAMES} source.mp4 masks/1.png masks/2.png masks/3.png", "."),
        (" ".join(f"{letter}.jpg" for letter in "abcdefghi") + " thumbs/a.jpg thumbs/b.jpg", "."),
        (f"{FRAMES} a.mp4 b.mp4", ". a.mp4 b.mp4"),
    ],
)
def test_the_clips_of_a_folder_are_told_from_what_lies_about(tmp_path, files, clips):
    for name in files.split():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert clips_in(tmp_path) == [tmp_path / name for name in clips.split()]
