"""The words that Rooms knows. Its text encoder is a bag of words: one fixed vector for each."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..scenes import MOVES, Shots

PAD, END, UNKNOWN = range(3)
WORDS = ("<pad>", "</s>", "<unk>", *MOVES, "left", "right", "ball")
SIDED_MOVES = ("orbit", "slide", "pan")
SYNONYMS = {
    "orbit": "orbits orbiting circles circling",
    "slide": "slides sliding trucks",
    "forward": "forwards",
    "backward": "backwards",
    "pan": "pans panning",
    "static": "still fixed",
    "ball": "balls",
}
TEXT_WIDTH, TEXT_LENGTH = 4096, 512


def word_vectors() -> Tensor:  # [len(WORDS), TEXT_WIDTH]
    """One vector of unit RMS for each word, the same on every call."""
    vectors = torch.randn(len(WORDS), TEXT_WIDTH, generator=torch.Generator().manual_seed(0))
    return F.rms_norm(vectors, (TEXT_WIDTH,))


def word_table() -> Tensor:  # [len(WORDS), TEXT_WIDTH]
    """The vectors as the transformer gets them: the pipeline pads with zeros."""
    return F.pad(word_vectors()[1:], (0, 0, 1, 0))


def prompts(shots: Shots) -> Tensor:
    """Word ids [N, 3]: the move, its side where it has one, and "ball" where one flies. PAD is no word."""
    sided = torch.isin(shots.move, shots.move.new_tensor([MOVES.index(move) for move in SIDED_MOVES]))
    side = WORDS.index("left") + (shots.side > 0).long()
    return torch.stack([WORDS.index(MOVES[0]) + shots.move, side * sided, WORDS.index("ball") * shots.ball], 1)
