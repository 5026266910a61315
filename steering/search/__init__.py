"""Feynman-Kac steering: one loop, and the plans that it runs. It knows only torch."""
