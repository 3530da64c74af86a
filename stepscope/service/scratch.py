"""Working folders in the home. One that a killed process left behind goes with the next."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from engines.errors import UserError
from stepscope.service.settings import home


def _owner(pid: int | None = None) -> str:
    """Name a process by its pid and its start time, since a container's app has the same pid after every restart."""
    process = psutil.Process(pid)
    return f"{process.pid}-{int(process.create_time())}-"


def _is_alive(name: str) -> bool:
    try:
        return name.startswith(_owner(int(name.partition("-")[0])))
    except (psutil.Error, ValueError):
        return False


def remove_old_scratch() -> None:
    with suppress(OSError):
        for folder in (home() / "scratch").iterdir():
            if not _is_alive(folder.name):
                shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    remove_old_scratch()
    try:
        (home() / "scratch").mkdir(parents=True, exist_ok=True)
        folder = TemporaryDirectory(prefix=_owner(), dir=home() / "scratch", ignore_cleanup_errors=True)
    except OSError as error:
        raise UserError(
            f"Stepscope cannot write a working file: {error.strerror}. "
            "The owner should check that STEPSCOPE_HOME is writable and its disk has room."
        ) from None
    with folder as name:
        yield Path(name)
