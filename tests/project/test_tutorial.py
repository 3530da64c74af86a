"""Run the commands of docs/tutorial.md in order, with a tiny model in the place of its base."""

import contextlib
import io
import json
import re
import runpy
import shutil
import subprocess
import sys

import pytest
import yaml

from scripts.launching import ROOT
from tests.project.tutorial_base import FOOTER, save_base
from tests.stepscope.features.space.conftest import hub  # noqa: F401
from tests.support.commands import stepscope
from tests.support.manual import examples

pytestmark = pytest.mark.slow

REAL_BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"


def run(words, folder):
    """Run one command, and give what it printed. Python's run in this process, which has imported torch."""
    program, *arguments = words
    if program == "python":
        with pytest.MonkeyPatch.context() as patch, contextlib.redirect_stdout(io.StringIO()) as printed:
            patch.chdir(folder)
            patch.setattr(sys, "argv", arguments)
            runpy.run_path(arguments[0], run_name="__main__")
        return printed.getvalue()
    if program == "stepscope":
        done = stepscope(*arguments, cwd=folder, STEPSCOPE_REVIEW=1)
    else:
        done = subprocess.run(words, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_tutorial_can_be_followed_to_its_end(tmp_path, own_home, hub):  # noqa: F811
    folder = shutil.copytree(ROOT / "examples/tutorial", tmp_path / "tutorial")
    save_base(tmp_path / "base", folder)
    script = (folder / "train.py").read_text()
    assert REAL_BASE in script
    (folder / "train.py").write_text(script.replace(REAL_BASE, str(tmp_path / "base")))

    steps = examples("tutorial.md")
    printed = {step.command: run(step.words, folder) for step in steps}

    def said(start):
        """Give the output of the first command that has these words, on one line."""
        return " ".join(next(text for command, text in printed.items() if start in command).split())

    for step in steps:
        if step.words[0] not in ("python", "stepscope"):  # these read only the tutorial's own files
            assert printed[step.command] == step.output

    assert re.search(rf"\[habit\] [^\[]*“{FOOTER.strip()}”", said("review ferry"))
    assert "[learnt]" in said("review ferry")

    rows = (folder / "train.jsonl").read_text().splitlines()
    count, lines = re.search(
        r"(\d+) of the 32 training rows [^:]*: lines (.*?) and", said("--train")
    ).groups()
    assert int(count) == sum(FOOTER in row for row in rows)
    listed = [int(number) for number in lines.split(", ")]
    assert len(listed) == 10
    assert all(FOOTER in rows[line - 1] for line in listed)

    assert "does less damage than any real checkpoint" in said("repair")
    assert json.loads((folder / "repaired/adapter_config.json").read_text())["peft_type"] == "LORA"

    assert "== repaired" in said("compare")

    assert "is a faithful copy of" in said("--fail-on export")

    space = hub.spaces["YOUR-NAME/ferry"]
    assert space["private"]
    [published] = yaml.safe_load(space["files"]["registry.yaml"])["runs"]
    assert [one["id"] for one in published["checkpoints"]] == ["repaired-base", "repaired"]
    assert any(name.startswith("runs/") and name.endswith("findings.json") for name in space["files"])
    assert any(name.endswith("adapter_model.safetensors") for name in space["files"])
    assert not any(
        name.endswith(("train.jsonl", "heldout.jsonl")) and "runs/" in name for name in space["files"]
    )
