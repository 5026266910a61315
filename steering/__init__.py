"""Search, rewards and video models."""
