"""Checkpoints made by each upstream project's own code, against that code's own log-probabilities."""

import json
from dataclasses import replace

import pytest
import torch

from engines.readers import inspect, read
from engines.runtimes.base import Chunk
from engines.runtimes.torch.runtime import open_torch
from engines.spec import ModelSpec
from tests.support.commands import stepscope
from tests.support.helpers import REFERENCES

FORMATS = {
    "nanogpt-bpe": "nanogpt",
    "nanogpt-char": "nanogpt",
    "build-nanogpt": "build-nanogpt",
    "llmc": "llmc",
    "small-finest-web": "small-finest-web",
    **{f"nanochat-gen{n}": "nanochat" for n in range(1, 6)},
}


def test_every_reference_is_listed():
    assert {path.parent.name for path in REFERENCES.glob("*/expected.json")} == set(FORMATS)


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("float16", 3e-2)])
@pytest.mark.parametrize("name", FORMATS)
def test_upstream_log_probabilities(hub_model, name, precision, tolerance):
    folder = REFERENCES / name
    expected = json.loads((folder / "expected.json").read_text())
    spec = ModelSpec(folder / expected["checkpoint"], precision=precision)
    facts = inspect(spec)
    assert facts.format == FORMATS[name]
    if facts.needs_tokenizer:
        spec = replace(spec, tokenizer=hub_model(facts.needs_tokenizer))
    spec = replace(spec, **expected.get("options", {}))

    checkpoint = read(spec)
    tokenizer = checkpoint.tokenizer
    ids = list(tokenizer.leading) + tokenizer.encode(expected["text"])
    assert ids == expected["token_ids"]
    [logits] = open_torch(checkpoint, spec).forward([Chunk(0, ids[:-1], len(ids) - 1)])
    logprobs = torch.from_numpy(logits)[:, : tokenizer.size].log_softmax(-1)[range(len(ids) - 1), ids[1:]]
    assert logprobs.tolist() == pytest.approx(expected["logprobs"], abs=tolerance)


@pytest.mark.parametrize("name", ["small-finest-web", "nanochat-gen5"])
@pytest.mark.slow
@pytest.mark.torch_workers
def test_through_the_command(tmp_path, name):
    folder = REFERENCES / name
    expected = json.loads((folder / "expected.json").read_text())
    (tmp_path / "text.txt").write_text(expected["text"])
    options = [f"--option={key}={value}" for key, value in expected.get("options", {}).items()]
    arguments = ["--text-file", tmp_path / "text.txt", "--precision", "float32", "--json", *options]
    done = stepscope("score", folder / expected["checkpoint"], *arguments)
    assert done.returncode == 0, done.stderr
    scored = json.loads(done.stdout)
    assert scored["token_ids"] == expected["token_ids"]
    assert scored["logprobs"] == pytest.approx(expected["logprobs"], abs=1e-4)
