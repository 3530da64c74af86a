import subprocess
import sys
import time

from scripts.launching import ROOT

DEMO = ROOT / "assets" / "demo"


def stepscope(*arguments, **options):
    """Run the real command."""
    command = [sys.executable, "-m", "stepscope", *map(str, arguments)]
    return subprocess.run(command, **{"cwd": ROOT, "capture_output": True, "text": True} | options)


def until(condition, seconds=120):
    """The condition's first true value. The limit is only there to end a hang."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value
