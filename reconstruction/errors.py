"""The errors that are meant for users."""

from collections.abc import Iterator
from contextlib import contextmanager

DISTRIBUTIONS = {"cv2": "opencv-python-headless", "PIL": "pillow"}  # where the name to install is not the module's


class SteerXError(Exception):
    """Something that the user can mend. Its message is one line that names the cause."""


class NoParallaxError(SteerXError):
    """The camera does not travel, so the clip holds no depth to measure."""


class TooDynamicError(SteerXError):
    """So much moves or changes shape that no still scene explains the clip."""


@contextmanager
def explained() -> Iterator[None]:
    """Turn the lack of a package into a message that names it. Packages are imported only by what needs them."""
    try:
        yield
    except ModuleNotFoundError as error:
        module = (error.name or "").partition(".")[0]
        package = DISTRIBUTIONS.get(module, module)
        raise SteerXError(
            f"this needs the package {package}: run pip install -r requirements.txt in the pack's folder"
        ) from error
