"""The errors that are meant for users."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

DISTRIBUTIONS = {"cv2": "opencv-python-headless", "PIL": "pillow"}  # where the name to install is not the module's
NO_MEMORY = ("out of memory", "allocate memory", "not enough memory", "Insufficient memory")


class SteerXError(Exception):
    """Something that the user can mend. Its message is one line that names the cause."""


class NoParallaxError(SteerXError):
    """The camera does not travel, so the clip holds no depth to measure."""


class TooDynamicError(SteerXError):
    """So much moves or changes shape that no still scene explains the clip."""


def is_out_of_memory(error: BaseException) -> bool:
    """Only CUDA has an error of its own for it. On a CPU, on Apple's GPUs and in OpenCV the words tell."""
    told = not isinstance(error, SteerXError) and any(words in str(error) for words in NO_MEMORY)
    return told or isinstance(error, MemoryError)


def within_memory[Result](work: Callable[[], Result], leaner: Callable[[], Result]) -> Result:
    """The result of `work`, or of `leaner` if that runs out of memory."""
    try:
        return work()
    except Exception as error:
        if not is_out_of_memory(error):
            raise
    return leaner()  # outside the handler, whose traceback keeps the first try's tensors alive


@contextmanager
def explained(subject: object = None, passing: tuple[type[BaseException], ...] = ()) -> Iterator[None]:
    """Turn what the user can mend into a `SteerXError` that begins with `subject`. Errors in `passing` are left."""
    try:
        yield
    except passing:
        raise
    except Exception as error:
        if (cause := cause_of(error)) is None:
            raise
        message = cause if subject is None else f"{subject}: {cause}"
        if isinstance(error, SteerXError):
            error.args = (message,)
            raise
        raise SteerXError(message) from error


def cause_of(error: Exception) -> str | None:
    """In one line. None for a fault of the program's own, which needs its traceback."""
    if isinstance(error, ModuleNotFoundError):  # packages are imported only by what needs them
        module = (error.name or "").partition(".")[0]
        package = DISTRIBUTIONS.get(module, module)
        return f"this needs the package {package}: run pip install -r requirements.txt in the pack's folder"
    if is_out_of_memory(error):
        return "out of memory: try a smaller size or fewer frames"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return " ".join(str(error).splitlines()) if isinstance(error, SteerXError | OSError) else None
