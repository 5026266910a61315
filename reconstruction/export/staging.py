"""Results appear whole or not at all: they are written beside their place, and moved there at the end."""

import errno
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..errors import SteerXError

RESULT_PLACES = ("*", "*/*", "sparse/0/*")  # no deeper, since the folder may be a large one of the user's
FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def staged(folder: Path, is_result: Callable[[Path], bool], overwrite: bool = False) -> Iterator[Path]:
    """An empty folder, whose files move into `folder` if the block ends without an error.

    `is_result` tells earlier results by their path within `folder`. With `overwrite` they all give way to the new
    ones, so that two runs never mix; without, they are refused at once. No other file is touched.
    """

    def earlier() -> list[Path]:
        files = sorted(file for pattern in RESULT_PLACES for file in folder.glob(pattern))
        found = [file for file in files if is_result(file.relative_to(folder))]
        if blocked := [file for file in found if file.is_dir()]:
            raise SteerXError(f"{blocked[0]} is a folder, where a file has to go")
        if found and not overwrite:
            raise SteerXError(f"{found[0]} already exists; choose another place, or pass --overwrite")
        return found

    if folder.exists() and not folder.is_dir():
        raise SteerXError(f"{folder} is a file, not a folder")
    earlier()
    created = [path for path in (folder, *folder.parents) if not path.exists()]
    stage = folder / f".steerx-{uuid.uuid4().hex[:8]}"  # not tempfile's, whose files on Windows only their owner reads
    try:
        try:
            stage.mkdir(parents=True)
            yield stage
            stale = set(earlier())
            moves = {file: folder / file.relative_to(stage) for file in stage.rglob("*") if file.is_file()}
            for parent in {target.parent for target in moves.values()}:
                parent.mkdir(parents=True, exist_ok=True)
            for file in stale:
                file.unlink()
            for file, target in moves.items():
                file.replace(target)
            remove_if_empty({folder / parent for file in stale for parent in file.relative_to(folder).parents[:-1]})
        finally:
            shutil.rmtree(stage, ignore_errors=True)
    except BaseException as error:
        remove_if_empty(created)
        if isinstance(error, OSError):
            ours = any(map(Path(str(error.filename)).is_relative_to, [stage, *created]))
            if ours or error.errno in FULL:  # a failed write names no file
                raise SteerXError(f"cannot write in {folder}: {error.strerror}") from error
        raise


def remove_if_empty(folders: Iterable[Path]) -> None:
    for folder in sorted(folders, reverse=True):  # the inner ones first
        with suppress(OSError):
            folder.rmdir()
