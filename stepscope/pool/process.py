"""Start a worker process, and say why one ended."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import IO

import engines
from engines.runtimes import huge_pages

Process = subprocess.Popen[bytes]
# OpenMP's threads otherwise spin for milliseconds at each barrier, which is ruinous beside any other program.
SPIN_COUNT = "40000"
_SECRET = re.compile(r"TOKEN|SECRET|PASSW|CREDENTIAL|KEY$|_AUTH|PROXY$", re.IGNORECASE)
# The owner's own code gets only these. A secret can have any name, so a list of the forbidden would not do.
_HARMLESS = re.compile(
    r"PATH|HOME|USER|LANG|TZ|TMPDIR|VIRTUAL_ENV|SSL_CERT_(FILE|DIR)|HF_HOME|HF_HUB_CACHE|"
    r"(LC|LD|GLIBC|DYLD|XDG|OMP|GOMP|MKL|CUDA|NVIDIA|GGML|TORCH|PYTORCH)_.*|PYTHON.*"
)


def environment(*, network: bool) -> dict[str, str]:
    """No secrets, and no thread pools that the budget does not know about."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if _HARMLESS.fullmatch(name) and not _SECRET.search(name)
    }
    if network:  # only to fetch experts, which runs nobody's code
        kept |= {name: value for name, value in os.environ.items() if name.upper().endswith("_PROXY")}
    paths = [str(Path(engines.__file__).parent.parent), os.environ.get("PYTHONPATH")]
    kept.setdefault("GOMP_SPINCOUNT", SPIN_COUNT)
    return kept | {
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
        "HF_HUB_OFFLINE": "1",
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
        "HF_DEACTIVATE_ASYNC_LOAD": "1",
        "OPENBLAS_NUM_THREADS": "1",
        "TOKENIZERS_PARALLELISM": "false",
    }


def spawn(descriptor: int, output: IO[bytes], *, network: bool, spare: bool) -> Process:
    """Linux ties the parent-death signal to the calling thread, so that thread must outlive the process."""
    variables = environment(network=network) | (huge_pages.TUNABLES if spare else {})
    return subprocess.Popen(
        # -P keeps the working directory, which may be a checkpoint's folder, off the import path.
        [sys.executable, "-P", "-m", "stepscope.pool.child", str(descriptor)],
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        pass_fds=[descriptor],
        env=variables,
        process_group=0,  # Ctrl-C is for the app, which then stops its workers
    )


def reap(process: Process, output: IO[bytes]) -> tuple[str, str]:
    """How the process ended, and the last that it printed."""
    with suppress(subprocess.TimeoutExpired):
        process.wait(1)
    process.kill()
    status = process.wait()
    output.seek(max(0, output.seek(0, os.SEEK_END) - 4000))
    said = output.read().decode(errors="replace").strip()
    if status == -signal.SIGKILL:
        return "it was killed, perhaps for want of memory", said
    if status < 0:
        return f"it crashed with {signal.Signals(-status).name}", said
    return f"it exited with status {status}", said
