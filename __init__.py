"""SteerX for ComfyUI: video sampling steered by geometry, and its lift to Gaussian splats."""

if __package__:  # pytest also imports this file bare, where a relative import cannot work
    from .nodes import NODE_CLASS_MAPPINGS, NODE_DISPLAY_NAME_MAPPINGS

    WEB_DIRECTORY = "web"
    __all__ = ["NODE_CLASS_MAPPINGS", "NODE_DISPLAY_NAME_MAPPINGS", "WEB_DIRECTORY"]
