"""Finding weights in the user's model folders, and downloading those that are missing."""

import hashlib
import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..errors import SteerXError
from ..progress import Progress, portion, silent
from .table import Hub, Weights

SHA256 = re.compile(r"[0-9a-f]{64}")  # the hub's tag for a large file is its hash
BLOCK = 2**24
LONGEST_WAIT = 3600  # seconds; users of a slow mirror set HF_HUB_ETAG_TIMEOUT to more than a socket can wait


def find(entry: Weights, folders: Sequence[Path]) -> Path | None:
    """The file or whole folder, under any of its names, in the first of the model folders that has it."""
    for path in (folder / name for folder in folders for name in (entry.name, *entry.other_names)):
        if all(file.is_file() for file in files_of(entry, path)):
            return path
    return None


def locate(entry: Weights, folders: Sequence[Path], progress: Progress = silent) -> Path:
    """What `find` finds, as it is; or else a download into the first folder."""
    if found := find(entry, folders):
        return found
    if not isinstance(entry.source, Hub):
        raise SteerXError(f"{entry.title} is missing: download {entry.url} ({entry.size}) into {folders[0]}")
    target = folders[0] / entry.name
    missing = [file for file in files_of(entry, target) if not file.is_file()]
    for file in missing:
        share = progress if file == missing[-1] else portion(progress, 0, 0)  # the last outweighs the rest
        try:
            download(entry.source.repository, entry.source.path or file.name, file, share)
        except DownloadError as error:
            advice = f"try again, or save {entry.url} as {target}"
            raise SteerXError(f"cannot download {entry.title} ({error}): {advice}") from error
    return target


def files_of(entry: Weights, path: Path) -> list[Path]:
    return [path / name for name in entry.contents] or [path]


class DownloadError(Exception):
    """Why a file did not arrive, in a few words."""


class Cancelled(BaseException):
    """Carries what `progress` raised past the handlers of network errors, the hub client's and ours."""

    def __init__(self, reason: Exception) -> None:
        self.reason = reason


class PartFile(io.BufferedWriter):
    """A file that is appended to, and reports how full it is."""

    def __init__(self, path: Path, size: int, progress: Progress) -> None:
        super().__init__(io.FileIO(path, "a"))
        self.size, self.progress = size, progress

    def write(self, data: Any) -> int:
        written = super().write(data)
        try:
            self.progress(min(self.tell() / self.size, 1))
        except Exception as reason:
            raise Cancelled(reason) from None
        return written


def download(repository: str, path: str, target: Path, progress: Progress) -> None:
    """The file takes its name only when it is whole. Until then it is a `.part`, which the next try continues.

    `hf_hub_download` has no way to report progress or be cancelled in the versions that transformers 4 allows.
    """
    from huggingface_hub import constants, get_hf_file_metadata, hf_hub_url
    from huggingface_hub.file_download import http_get
    from huggingface_hub.utils import build_hf_headers

    url = hf_hub_url(repository, path)
    try:
        remote = get_hf_file_metadata(url, timeout=min(constants.HF_HUB_ETAG_TIMEOUT, LONGEST_WAIT))
        if not (remote.etag and remote.size):
            raise DownloadError("the answer did not come from a model hub")
        version = hashlib.sha256(remote.etag.encode()).hexdigest()[:8]
        part = target.with_name(f"{target.name}.{version}.part")
        part.parent.mkdir(parents=True, exist_ok=True)
        if part.exists() and part.stat().st_size > remote.size:
            part.unlink()
        with PartFile(part, remote.size, portion(progress, 0, 0.95)) as file:
            if file.tell() < remote.size:
                http_get(url, file, resume_size=file.tell(), headers=build_hf_headers(), expected_size=remote.size)
    except Cancelled as cancelled:
        raise cancelled.reason from None
    except Exception as error:  # the client raises those of whichever HTTP library its version is built on
        raise DownloadError(str(error).strip().partition("\n")[0] or type(error).__name__) from error

    hashed = SHA256.fullmatch(remote.etag)
    if part.stat().st_size != remote.size or (hashed and sha256(part, portion(progress, 0.95, 1)) != remote.etag):
        part.unlink()
        raise DownloadError("it arrived damaged")
    part.replace(target)


def sha256(path: Path, progress: Progress) -> str:
    digest, size = hashlib.sha256(), path.stat().st_size
    with path.open("rb") as file:
        while block := file.read(BLOCK):
            digest.update(block)
            progress(file.tell() / size)
    return digest.hexdigest()
