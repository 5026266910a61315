"""Measurements of the pack, which anyone can repeat."""
