"""The errors that are meant for users."""


class SteerXError(Exception):
    """Something that the user can mend. Its message is one line that names the cause."""


class NoParallaxError(SteerXError):
    """The camera does not travel, so the clip holds no depth to measure."""
