"""Judging clips that already exist, under any reward. See docs/scoring.md."""

from .clip import Assessment, assess, best_range, camera_movement

__all__ = ["Assessment", "assess", "best_range", "camera_movement"]
