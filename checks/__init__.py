"""Checks of an install against the ray tracer's ground truth. See docs/checking.md."""
