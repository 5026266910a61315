"""Rooms: a small video model, the ray tracer that it learnt from, and its recipe."""
