"""Where a name in a workflow leads. A workflow may be a stranger's, so it reaches only into ComfyUI's folders."""

import os
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath


def places(name: str, roots: Sequence[Path]) -> list[Path]:
    """The name under each of the roots that it stays inside. Either kind of slash parts its folders.

    No file system is asked about the name: on Windows, a mere look at a network path logs in to its server.
    """
    text = name.replace("\\", "/")
    if "\0" in text or PureWindowsPath(text).drive != Path(text).drive:
        return []
    tops = [Path(os.path.normpath(root.absolute())) for root in roots]
    found = (Path(os.path.normpath(top / text)) for top in tops)
    return [place for place in found if any(map(place.is_relative_to, tops))]
