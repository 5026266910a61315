import pytest

from comfyui_steerx.reconstruction.weights.fetching import locate


@pytest.fixture(scope="session")
def published(tmp_path_factory):
    """Downloads an entry of the table, once a run."""
    folder = tmp_path_factory.mktemp("models")
    return lambda entry: locate(entry, [folder])
