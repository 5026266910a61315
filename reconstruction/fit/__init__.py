"""Fitting splats, and the cameras with them, to the frames of a scene."""
