"""From a model's name to its folder, which may have to come from the hub."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate, pairwise
from pathlib import Path

from ...reconstruction.errors import SteerXError
from ...reconstruction.progress import Progress, portion, silent
from ...reconstruction.weights import fetching
from .loading import INDEX, ROOMS, read_index

WANTED = [INDEX, "*/*.json", "*/*.safetensors", "tokenizer*/*"]
VARIANTS = ["*.bf16*", "*.fp16*"]  # second copies of the weights
PATIENCE = 20  # seconds for which the hub may stay silent
HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
HUB_FILE = re.compile(r"(\w[\w -]*/)*\.?\w[\w .()+-]*")  # which cannot lead out of its folder


def locate(name: str, folder: Path | None, downloads: Path | None = None, progress: Progress = silent) -> Path:
    """Rooms; or else `folder`, which is where the caller takes the name to point; or else a download from the hub."""
    if name.lower() == "rooms":
        return ROOMS
    if folder and folder.is_dir():
        return folder
    if not HUB_ID.fullmatch(name):
        raise SteerXError(
            f"no model {name!r}: give rooms, a diffusers folder, or a hub id such as Wan-AI/Wan2.1-T2V-1.3B-Diffusers"
        )
    return download(name, downloads, progress)


def download(hub_id: str, downloads: Path | None, progress: Progress) -> Path:
    """Into `downloads`; or into the hub's own cache, if none is given or the model is there already."""
    from huggingface_hub import hf_hub_download, snapshot_download, try_to_load_from_cache

    with from_hub(hub_id):
        cached = isinstance(try_to_load_from_cache(hub_id, INDEX), str)
    if downloads and not cached:
        return download_into(downloads / hub_id, hub_id, progress)
    with from_hub(hub_id):
        read_index(Path(hf_hub_download(hub_id, INDEX)).parent)  # before gigabytes that could not be used
        return Path(snapshot_download(hub_id, allow_patterns=WANTED, ignore_patterns=VARIANTS))


def download_into(target: Path, hub_id: str, progress: Progress) -> Path:
    """The folder takes its name only when it is whole. It can be cancelled, and the next try continues."""
    from huggingface_hub import HfApi
    from huggingface_hub.utils import filter_repo_objects

    with from_hub(hub_id):
        files = HfApi().model_info(hub_id, files_metadata=True, timeout=PATIENCE).siblings or []
    sizes = {file.rfilename: file.size or 1 for file in files}
    names = [INDEX, *sorted(set(filter_repo_objects(sizes, allow_patterns=WANTED, ignore_patterns=VARIANTS)) - {INDEX})]
    if INDEX not in sizes or not all(map(HUB_FILE.fullmatch, names)):
        raise SteerXError(f"{hub_id} on the hub is not a diffusers folder")
    part, ends = target.with_name(f"{target.name}.part"), list(accumulate((sizes[name] for name in names), initial=0))
    for name, (start, end) in zip(names, pairwise(ends), strict=True):
        try:
            if not (part / name).is_file():
                fetching.download(hub_id, name, part / name, portion(progress, start / ends[-1], end / ends[-1]))
        except fetching.DownloadError as error:
            raise SteerXError(f"cannot download {hub_id} ({error}): try again, and it continues in {part}") from error
        if name == INDEX:
            read_index(part)  # before gigabytes that could not be used
    return part.replace(target)


@contextmanager
def from_hub(hub_id: str) -> Iterator[None]:
    try:
        yield
    except SteerXError:
        raise
    except Exception as error:  # the client raises those of whichever HTTP library its version is built on
        reason = next(line for line in [*str(error).splitlines(), type(error).__name__] if line)
        raise SteerXError(f"{hub_id} is not a folder here, and the hub did not give it: {reason}") from error
