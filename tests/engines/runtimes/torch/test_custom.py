"""The owner's own loader, starting with the example in the docs."""

import json
import re
import shlex

import pytest
import torch

from engines.errors import ModelError
from engines.readers import fingerprint, inspect, read
from engines.spec import ModelSpec
from tests.conftest import ROOT
from tests.engines.readers import builders
from tests.engines.runtimes.torch.running import (
    IDS,
    all_logits,
    assert_cache_changes_nothing,
    assert_close,
    opened,
)
from tests.support.commands import stepscope_process

# Each position's logits are the sum of the table's rows so far; that sum is also the cache.
SUMMING = """
import torch
class Model(torch.nn.Module):
    context = 64
    def __init__(self, path):
        super().__init__()
        self.table = torch.load(path)["table.weight"]
    def forward(self, ids{arguments}):
        sums = self.table[ids].cumsum(1)
        {body}
"""
CACHED = "sums = sums if cache is None else sums + cache; return sums, sums[:, -1:]"


@pytest.fixture
def weights(tmp_path):
    torch.manual_seed(0)
    torch.save({"table.weight": torch.randn(257, 257)}, builders.byte_tokenizer(tmp_path) / "weights.pt")
    return tmp_path / "weights.pt"


def loader(weights, code, function="Model"):
    weights.with_name("model.py").write_text(code)
    return f"{weights.with_name('model.py')}:{function}"


@pytest.mark.long
def test_the_example_in_the_docs(tmp_path):
    page = (ROOT / "docs/formats.md").read_text()
    code = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    assert len([line for line in code.splitlines() if line]) <= 10
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Embedding(73, 64), torch.nn.Tanh(), torch.nn.Linear(64, 73))
    torch.save(model.state_dict(), tmp_path / "bigram.pt")
    builders.character_tokenizer(tmp_path / "data")
    (tmp_path / "model.py").write_text(code)
    command = shlex.split(re.search(r"^stepscope (compare bigram.*)", page, re.MULTILINE)[1])
    done = stepscope_process(*command, "--temperature=0", "--json", cwd=tmp_path, PYTHONPATH=ROOT)
    assert done.returncode == 0, done.stderr
    ids = [builders.CHARACTERS.index("e"), *json.loads(done.stdout)["results"][0]["token_ids"]]
    assert len(ids) > 9
    logits = model(torch.tensor(ids[:-1]))[:, : len(builders.CHARACTERS)]  # a row beyond them is padding
    assert logits.argmax(-1).tolist() == ids[1:]


@pytest.mark.parametrize(
    ("arguments", "body"),
    [("", "return sums"), (", targets=None", "return sums[:, -1:], None"), (", cache=None", CACHED)],
)
def test_each_kind_of_module(weights, arguments, body):
    runtime = opened(weights, loader=loader(weights, SUMMING.format(arguments=arguments, body=body)))
    assert runtime.context == 64
    assert_close(all_logits(runtime, IDS[:9]), torch.load(weights)["table.weight"][IDS[:9]].cumsum(0).numpy())
    assert_cache_changes_nothing(runtime)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("\n1 / 0", "model.py, line 2: ZeroDivisionError"),
        ("raise SystemExit(2)", "line 1: SystemExit"),
        ("", "no function or class Model"),
        ("Model = str", "returned a str"),
        (SUMMING.format(arguments="", body="return sums[0, 0]"), "Return logits of shape"),
        (SUMMING.format(arguments="", body="return sums[..., :100]"), "has 257 ids.*vocabulary of 100"),
    ],
)
def test_mistakes_are_named(weights, code, message):
    with pytest.raises(ModelError, match=message):
        opened(weights, loader=loader(weights, code))


def test_a_cache_that_changes_the_logits_is_left_unused(weights):
    code = SUMMING.format(arguments=", cache=None", body="return sums, 1")
    runtime = opened(weights, loader=loader(weights, code))
    assert "other logits" in runtime.notes[0]
    assert_cache_changes_nothing(runtime)


def test_a_file_may_have_any_name_and_import_its_neighbours(weights):
    weights.with_name("my_layers.py").write_text(SUMMING.format(arguments="", body="return sums"))
    weights.with_name("my-model.v2.py").write_text("from my_layers import Model")
    assert opened(weights, loader=f"{weights.with_name('my-model.v2.py')}:Model").context == 64


def test_reading_runs_no_code_and_takes_any_file(weights):
    weights.write_bytes(b"a format of the owner's own")
    spec = ModelSpec(weights, loader=loader(weights, "1 / 0"))
    assert (inspect(spec).format, read(spec).facts.weight_bytes) == ("custom", 27)
    before = fingerprint(spec)
    weights.write_bytes(b"a format of the owner's OWN")
    assert fingerprint(spec) != before
