"""Rewards: frames in, a score and its evidence out."""
