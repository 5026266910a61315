"""Scenes and clips as files."""
