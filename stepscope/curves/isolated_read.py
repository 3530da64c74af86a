"""Reads a stranger's log in a process of its own, so that no file can take the app's memory or hold it up."""

import os
import pickle
import resource
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from stepscope.curves.read import read_log
from stepscope.curves.series import Log, LogError

MAX_MEMORY = 2_000_000_000
MAX_SECONDS = 60


def read_isolated(path: Path, max_bytes: int) -> Log:
    root = str(Path(__file__).parents[2])
    command = [sys.executable, "-P", "-m", __name__, str(path), str(max_bytes), str(MAX_MEMORY)]
    paths = os.pathsep.join(filter(None, (root, os.environ.get("PYTHONPATH"))))
    environment = os.environ | {"PYTHONPATH": paths, "OPENBLAS_NUM_THREADS": "1", "RUST_BACKTRACE": "0"}
    cure = "Keep every tenth line, or export a CSV of the step and the loss."
    try:
        done = subprocess.run(
            command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, timeout=MAX_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise LogError(f"{path.name} takes over {MAX_SECONDS} seconds to read. {cure}") from None
    if done.returncode:
        raise LogError(f"{path.name} could not be read within {MAX_MEMORY / 1e9:g} GB of memory. {cure}")
    outcome: Log | LogError = pickle.loads(done.stdout)  # written by main(), never by the stranger
    if isinstance(outcome, LogError):
        raise outcome
    return outcome


def main(path: str, max_bytes: str, max_memory: str) -> None:
    os.nice(10)  # replies come first
    limits = {
        resource.RLIMIT_DATA: int(max_memory),
        resource.RLIMIT_CPU: MAX_SECONDS,
        resource.RLIMIT_CORE: 0,
    }
    for kind, limit in limits.items():
        with suppress(ValueError, OSError):  # a lower limit holds already
            resource.setrlimit(kind, (limit, limit))
    outcome: Log | LogError
    try:
        outcome = read_log(Path(path), max_bytes=int(max_bytes))
    except LogError as error:
        outcome = error
    pickle.dump(outcome, sys.stdout.buffer, protocol=5)


if __name__ == "__main__":
    main(*sys.argv[1:])
