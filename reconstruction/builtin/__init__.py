"""The reconstructor that needs no weights: tracked corners give the cameras, and a plane sweep gives the depth."""

from .reconstructor import BuiltinReconstructor

__all__ = ["BuiltinReconstructor"]
