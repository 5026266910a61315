import resource
from contextlib import contextmanager
from pathlib import Path

import pytest

from comfyui_steerx.tests.nodes.conftest import node, without_comfyui  # noqa: F401


@contextmanager
def full_disk(room):
    """No file of this process can grow past `room` bytes."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.fixture
def left():
    """Everything in the test's own folder."""
    return lambda: sorted(path.as_posix() for path in Path().rglob("*"))
