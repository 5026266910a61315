"""Video models in diffusers folders: one small adapter a family, for the loader node and the command alike."""
