"""Start the real app in a process of its own, for tests and benchmarks."""

import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import httpx

ROOT = Path(__file__).parent.parent


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def peak_rss(pid: int | str | None = "self") -> int:
    """Return a process's peak memory since it began, so its load is included. Linux only."""
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    assert found
    return int(found[1]) * 1024


def spawn_server(
    root: Path, arguments: list[str], variables: Mapping[str, str], output: IO[bytes]
) -> subprocess.Popen[bytes]:
    command = [sys.executable, str(root / "app.py"), *arguments]
    return subprocess.Popen(
        command, cwd=root, env=os.environ | dict(variables), stdout=output, stderr=subprocess.STDOUT
    )


class App:
    """`stepscope serve` with these arguments, on a free loopback port. It answers once this returns.

    Unless `reviews` is set, it reviews nothing unasked, which would take the cores from what is being measured.
    """

    def __init__(
        self,
        *arguments: object,
        env: Mapping[str, object] | None = None,
        port: int = 0,
        root: Path = ROOT,
        reviews: bool = False,
    ) -> None:
        self.port = port = port or free_port()
        self.url = f"http://127.0.0.1:{port}"
        variables = {name: str(value) for name, value in (env or {}).items()}
        if not reviews:
            variables.setdefault("STEPSCOPE_REVIEW", "0")
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = spawn_server(
            root, [*map(str, arguments), "--port", str(port)], variables, self._output
        )
        deadline = time.monotonic() + 180
        while "is running at" not in self.output:
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.close()
                raise RuntimeError(f"The app did not start:\n{self.output}")
            time.sleep(0.05)

    def __enter__(self) -> "App":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def output(self) -> str:
        """All that it has printed."""
        descriptor = self._output.fileno()
        return os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace")

    def status(self) -> dict[str, Any]:
        return dict(httpx.get(f"{self.url}/status", timeout=60).json())

    def close(self) -> None:
        self.process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(15)
        self.process.kill()
        self.process.wait()
