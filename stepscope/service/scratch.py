"""Files that last as long as one request. Those of a process that was killed are removed by the next."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from engines.errors import UserError
from stepscope.service.settings import home


def _owner(pid: int | None = None) -> str:
    """With its start time, since a container's app has the same pid after every restart."""
    process = psutil.Process(pid)
    return f"{process.pid}-{int(process.create_time())}-"


def _is_alive(name: str) -> bool:
    try:
        return name.startswith(_owner(int(name.partition("-")[0])))
    except (psutil.Error, ValueError):
        return False


def sweep() -> None:
    with suppress(OSError):
        for folder in (home() / "scratch").iterdir():
            if not _is_alive(folder.name):
                shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    sweep()
    try:
        (home() / "scratch").mkdir(parents=True, exist_ok=True)
        folder = tempfile.mkdtemp(prefix=_owner(), dir=home() / "scratch")
    except OSError as error:
        raise UserError(
            f"The server cannot write a working file: {error.strerror}. Tell its owner."
        ) from None
    try:
        yield Path(folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
