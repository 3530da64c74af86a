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
from tests.support.commands import stepscope


def write_suite(folder, every):
    """Every so-many items of the starter suite."""
    lines = suites.shipped()[suites.DEFAULT_SUITE].read_text().splitlines(keepends=True)
    (folder / "suite.jsonl").write_text("".join(lines[::every]))
    return folder / "suite.jsonl"


EVAL = ("eval", "--threads", "1", "--max-tokens", "16")


def start(home, *arguments, as_json=True, mishap=None):
    """Start `eval` in a process of its own."""
    module = ["tests.stepscope.features.evaluate.mishap", mishap] if mishap else ["stepscope"]
    command = [sys.executable, "-m", *module, *EVAL, *map(str, arguments), *(["--json"] if as_json else [])]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, cwd=ROOT, env=os.environ | {"STEPSCOPE_HOME": str(home)}, **pipes)


def finish_process(home, *arguments, **options):
    """Run `eval` in a process of its own, and give the exit status, stdout and stderr."""
    process = start(home, *arguments, **options)
    output, said = process.communicate()
    return process.returncode, output, said


def finish(home, *arguments, as_json=True):
    """Run `eval` in this process, and give the exit status, stdout and stderr."""
    done = stepscope(*EVAL, *arguments, *(["--json"] if as_json else []), STEPSCOPE_HOME=home)
    return done.returncode, done.stdout, done.stderr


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
