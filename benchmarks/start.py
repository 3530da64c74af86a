"""python -m benchmarks.start: how soon the page is up on a first start, beside an empty Gradio app."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress

import httpx

from benchmarks.speed.table import in_turns, judge, ratios, show, spread
from scripts.launching import ROOT, free_port

EMPTY = "import gradio, sys\nwith gradio.Blocks() as app: pass\napp.launch(server_port=int(sys.argv[-1]))"
QUIET = {"GRADIO_ANALYTICS_ENABLED": "False", "GRADIO_SSR_MODE": "false"}


def seconds_until_up(*arguments: str, then_ask: bool = False) -> float:
    port = free_port()
    with tempfile.TemporaryDirectory() as home, httpx.Client(base_url=f"http://127.0.0.1:{port}") as http:
        began = time.perf_counter()
        with subprocess.Popen(
            [sys.executable, *arguments, "--port", str(port)],
            cwd=ROOT,
            env=os.environ | QUIET | {"STEPSCOPE_HOME": home},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        ) as app:
            try:
                while app.poll() is None and time.perf_counter() - began < 60:
                    with suppress(httpx.ConnectError):
                        http.get("/").raise_for_status()
                        if then_ask:
                            ask = {"model": "demo-3000", "prompt": "ROMEO:", "max_tokens": 1}
                            http.post("/generate", json=ask, timeout=60).raise_for_status()
                        return time.perf_counter() - began
                    time.sleep(0.02)
                raise RuntimeError(f"{arguments} did not start")
            finally:
                app.terminate()


def main() -> None:
    waits = in_turns(
        {
            "an empty Gradio app": lambda: seconds_until_up("-c", EMPTY),
            "the page": lambda: seconds_until_up("app.py"),
            "the demo's first token": lambda: seconds_until_up("app.py", then_ask=True),
        },
        rounds=5,
    )
    show(waits, "seconds")
    print(f"  the page, against the empty app: {spread(ratios(waits, 'the page', 'an empty Gradio app'))}")
    judge("seconds until the page is up", waits["the page"], most=5)


if __name__ == "__main__":
    main()
