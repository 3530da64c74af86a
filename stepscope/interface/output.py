"""The files that a command is asked to write. A path of "-" is stdout."""

import os
import sys
from pathlib import Path

from engines.errors import UserError
from engines.io.files import write_whole

STDOUT = Path("-")


def check_output(path: Path, *inputs: Path) -> None:
    """Refuse a place that cannot take the results, before the work and not after it. `inputs` are suites."""
    if path == STDOUT:
        return
    if path.is_dir() or not os.access(path.parent, os.W_OK) or not path.parent.is_dir():
        raise UserError(f"Cannot write {path}. Name a file in a folder that exists and is writable.")
    if path.exists() and any(one.exists() and path.samefile(one) for one in inputs):
        raise UserError(f"{path} is the suite itself. Name another file for the results.")


def write_output(path: Path, data: bytes) -> None:
    try:
        if path == STDOUT:
            sys.stdout.write(data.decode("utf-8-sig"))
        elif path.exists() and not path.is_file():  # a pipe or a device
            path.write_bytes(data)
        else:
            write_whole(path, data)
    except OSError as error:
        raise UserError(
            f"Cannot write {path}: {error.strerror}. The results are stored; run again."
        ) from None
