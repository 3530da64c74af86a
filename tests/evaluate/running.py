import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing

from scripts.launching import ROOT
from stepscope import suites
from stepscope.features.evaluate.evaluation import Evaluation
from stepscope.features.evaluate.item_request import ItemOptions
from stepscope.service.batch import Batch, MemoryStore, store
from stepscope.suites.items import Suite


def write_suite(folder, every):
    """Every so-many items of the starter suite."""
    lines = suites.shipped()[suites.DEFAULT_SUITE].read_text().splitlines(keepends=True)
    (folder / "suite.jsonl").write_text("".join(lines[::every]))
    return folder / "suite.jsonl"


def start(home, *arguments, as_json=True, mishap=None, **options):
    module = ["tests.evaluate.mishap", mishap] if mishap else ["stepscope"]
    command = [sys.executable, "-m", *module, "eval", "--threads", "1", "--max-tokens", "16"]
    command += map(str, arguments)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    env = os.environ | {"STEPSCOPE_HOME": str(home)}
    return subprocess.Popen(command + ["--json"] * as_json, cwd=ROOT, env=env, **pipes, **options)


def finish(home, *arguments, **options):
    """The exit status, stdout and stderr."""
    process = start(home, *arguments, **options)
    output, said = process.communicate()
    return process.returncode, output, said


def evaluate(home, *arguments):
    status, output, said = finish(home, *arguments)
    assert status == 0, said
    return json.loads(output)


def stored(home):
    if not (home / store.FILE).exists():
        return set()
    with closing(sqlite3.connect(home / store.FILE, timeout=60)) as connection:
        made = connection.execute("PRAGMA user_version").fetchone()[0]
        return set(connection.execute("SELECT * FROM answers")) if made else set()


def measure(service, model, items, max_tokens, *, batched=True):
    """Each item's result, with nothing stored."""
    evaluation = Evaluation(
        Suite("s", tuple(items)), [service.entry(model)], ItemOptions(max_tokens, batched)
    )
    evaluation.run(Batch(service, MemoryStore()))
    (checkpoint,) = evaluation.checkpoints
    assert checkpoint.error is None
    return [checkpoint.results[key] for key in evaluation.keys]
