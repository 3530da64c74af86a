import json
import os
import resource
import subprocess
import sys
from contextlib import suppress

import pytest

from scripts.launching import ROOT
from tests.support.commands import stepscope, stepscope_process
from tests.support.helpers import DEMO, until

pytestmark = pytest.mark.slow


def test_compare_prints_json_and_shares_its_noise():
    folder = DEMO / "pretrain/checkpoint-3000"
    done = stepscope(
        "compare", "demo-3000", folder, "demo-0", "--prompt", "ROMEO:", "--max-tokens", 8, "--json"
    )
    named, by_path, untrained = json.loads(done.stdout)["results"]
    assert {
        "model",
        "text",
        "token_ids",
        "finish_reason",
        "tokens_per_second",
        "runtime",
        "precision",
    } <= set(named)
    assert named["seed"] == untrained["seed"]
    assert named["token_ids"] == by_path["token_ids"] != untrained["token_ids"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_score_reads_text_as_editors_save_it(tmp_path, encoding):
    def score(data):
        (tmp_path / "text.txt").write_bytes(data)
        return json.loads(
            stepscope("score", "demo-3000", "--text-file", tmp_path / "text.txt", "--json").stdout
        )

    clean = score(b"ROMEO:\nGood morrow.")
    assert len(clean["logprobs"]) == len(clean["token_ids"]) - 1
    assert score("ROMEO:\r\nGood morrow.".encode(encoding)) == clean


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("compare", "deno-3000", "--prompt", "a"), "demo-3000"),
        (("compare", "demo-0", "--prompt", "a", "--temperature", "-1"), "temperature"),
        (("compare", "demo-0", "--prompt", "a", "--option", "nhead=2"), "n_head"),
        (("compare", "demo-0", "--prompt", "a", "--ram", "1MB"), "too large"),
        (("compare", "demo-0", "--prompt", "a", "--precision", "half"), "float16"),
        (("compare", "demo-0"), "--prompt"),
        (("score", "demo-0", "--text-file", "nowhere.txt"), "nowhere.txt"),
    ],
)
def test_a_mistake_is_one_line_and_exit_2(arguments, words):
    done = stepscope(*arguments)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 2 and words in line


def is_begun(path):
    with suppress(FileNotFoundError):
        return path.stat().st_size > 1e6


def test_a_kill_in_mid_conversion_leaves_nothing_trusted(hub_model, tmp_path):
    arguments = [
        "compare",
        hub_model("openai-community/gpt2"),
        "--prompt",
        "One, two,",
        "--temperature",
        "0",
        "--max-tokens",
        "3",
        "--json",
    ]
    env = os.environ | {"STEPSCOPE_HOME": str(tmp_path)}

    def killed_midway():
        with subprocess.Popen([sys.executable, "-m", "stepscope", *arguments], cwd=ROOT, env=env) as run:
            until(lambda: run.poll() is not None or any(map(is_begun, tmp_path.rglob("*.partial"))))
            run.kill()
        if any(map(is_begun, tmp_path.rglob("*.partial"))):
            return True
        for finished in tmp_path.rglob("*.gguf"):  # the kill came too late
            finished.unlink()
        return False

    until(killed_midway)
    assert not list(tmp_path.rglob("*.gguf"))
    (result,) = json.loads(stepscope(*arguments, STEPSCOPE_HOME=tmp_path).stdout)["results"]
    assert (result["runtime"], result["text"]) == ("llama.cpp", " three, four")
    assert not list(tmp_path.rglob("*.partial"))
    next(tmp_path.rglob("*.gguf")).unlink()


def test_a_disk_that_fills_in_mid_conversion_falls_back_and_says_so(tmp_path):
    done = stepscope_process(
        *("compare", "demo-3000", "--prompt", "ROMEO:", "--max-tokens", 4, "--json"),
        STEPSCOPE_HOME=tmp_path,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000)),
    )
    (result,) = json.loads(done.stdout)["results"]
    assert result["runtime"] == "torch" and "could not be written" in result["notes"][0]
    assert not [*tmp_path.rglob("*.gguf"), *tmp_path.rglob("*.partial")]
