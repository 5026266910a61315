import pytest

from comfyui_steerx import NODE_CLASS_MAPPINGS
from comfyui_steerx.nodes import host
from comfyui_steerx.nodes.host.standalone import Standalone


@pytest.fixture(autouse=True)
def without_comfyui(monkeypatch, tmp_path):
    """Other tests may have loaded ComfyUI into this process."""
    monkeypatch.setattr(host, "current", Standalone)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def node():
    """Runs a node as ComfyUI would, with the defaults of the widgets that are not given."""

    def call(name, **inputs):
        kind = NODE_CLASS_MAPPINGS[name]
        widgets = {
            key: spec["default"] for key, (_, spec) in kind.INPUT_TYPES()["required"].items() if "default" in spec
        }
        result = kind().execute(**widgets | inputs)
        outputs = result["result"] if isinstance(result, dict) else result
        assert len(outputs) == len(kind.RETURN_TYPES)
        return outputs

    return call
