"""`stepscope serve FOLDER` as a newcomer starts it. The other tests turn the check and the review off, to save time."""

import json
import shutil

import httpx
import pytest

from scripts.launching import App
from tests.support.helpers import DEMO, until
from tests.support.visiting import client

pytestmark = [pytest.mark.slow, pytest.mark.spawned_workers]


def test_with_every_default_it_checks_and_reviews_a_run_unasked_and_answers(tmp_path, monkeypatch):
    for name in ("STEPSCOPE_CHECK", "STEPSCOPE_REVIEW"):
        monkeypatch.delenv(name)
    others = shutil.ignore_patterns("*-30", "*-100", "*-300", "*-1000")
    out = shutil.copytree(DEMO / "pretrain", tmp_path / "out", ignore=others)
    with App(out, env={"STEPSCOPE_HOME": tmp_path / "home"}, reviews=True) as app:
        findings = client(app, "findings")
        until(lambda: findings.send() or "works offline" in findings.words, 300, pause=0.5)
        assert "real words" in findings.words

        # The review has had both checkpoints checked, so not even a first reply is "being checked".
        for model in ("out-0", "out-3000"):
            asked = {"model": model, "prompt": "ROMEO:", "max_tokens": 8}
            reply = httpx.post(f"{app.url}/v1/completions", json=asked, timeout=120).json()
            assert (reply["telemetry"]["check"], reply["usage"]["completion_tokens"]) == ("checked", 8)
    assert app.process.returncode == 0
    assert {json.loads(line)["level"] for line in app.output.splitlines()} == {"info"}
