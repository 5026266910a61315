"""How long jobs tell their host where they are, and let it stop them."""

from collections.abc import Callable, Collection, Iterator

Progress = Callable[[float], None]
"""Takes the share of the job that is done, from 0 to 1. It raises to cancel, so call it at least once a second."""


def silent(done: float) -> None:
    """The progress of a job that nobody watches."""


def portion(progress: Progress, start: float, end: float) -> Progress:
    """The progress of a stage that fills `start` to `end` of the whole job."""
    return lambda done: progress(start + done * (end - start))


def each[Item](items: Collection[Item], progress: Progress) -> Iterator[Item]:
    """The items, with progress reported after each."""
    for count, item in enumerate(items, 1):
        yield item
        progress(count / len(items))
