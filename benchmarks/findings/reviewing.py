"""Run `stepscope review` as an owner would, and keep what it said and what it cost, so that a benchmark can resume."""

import json
import os
import resource
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Json = dict[str, Any]


def _cpu_seconds_of_children() -> float:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


@dataclass(frozen=True)
class Reviews:
    home: Path  # which holds conversions and stored answers
    results: Path
    threads: int | None = None
    is_lean: bool = False  # see lean.py

    def of(self, run: Path, label: str = "default", *flags: str | Path) -> Json:
        """Give a run's review, with its `cpu_seconds`. It is made only if none is kept under this label."""
        kept = self.results / f"{run.name}.{label}{'-lean' if self.is_lean else ''}.json"
        if not kept.exists():
            review = self._make(run, flags)
            self.results.mkdir(parents=True, exist_ok=True)
            kept.write_text(json.dumps(review, indent=1))
        return dict(json.loads(kept.read_text()))

    def _make(self, run: Path, flags: tuple[str | Path, ...]) -> Json:
        program = "benchmarks.findings.lean" if self.is_lean else "stepscope"
        command = [sys.executable, "-m", program, "review", run, "--json", *flags]
        if self.threads:
            command += ["--threads", str(self.threads)]
        env = os.environ | {"STEPSCOPE_HOME": str(self.home), "STEPSCOPE_CHECK": "0"}
        before = _cpu_seconds_of_children()
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"The review of {run} failed:\n{done.stderr[-3000:]}")
        return dict(json.loads(done.stdout), cpu_seconds=round(_cpu_seconds_of_children() - before, 1))
