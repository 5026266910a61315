"""From frames to cameras, depth and Gaussians, and from those to pictures and files."""
