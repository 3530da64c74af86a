"""The owner's own loader, starting with the example in the docs."""

import re

import pytest
import torch

from engines.errors import ModelError
from engines.readers import fingerprint, inspect, read
from engines.spec import ModelSpec
from tests.conftest import ROOT
from tests.readers import builders
from tests.torch_runtime.running import IDS, all_logits, assert_cache_changes_nothing, assert_close, opened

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


def test_the_example_in_the_docs(tmp_path):
    code = re.search(r"```python\n(.*?)```", (ROOT / "docs/formats.md").read_text(), re.DOTALL)[1]
    assert len([line for line in code.splitlines() if line]) <= 10
    model = torch.nn.Sequential(torch.nn.Embedding(73, 64), torch.nn.Tanh(), torch.nn.Linear(64, 73))
    torch.save(model.state_dict(), tmp_path / "bigram.pt")
    tokenizer = builders.character_tokenizer(tmp_path / "data")
    runtime = opened(
        tmp_path / "bigram.pt", loader=loader(tmp_path / "bigram.pt", code, "load"), tokenizer=tokenizer
    )
    assert_close(all_logits(runtime, IDS[:9]), model(torch.tensor(IDS[:9])).detach().numpy())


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


def test_reading_runs_no_code_and_takes_any_file(weights):
    weights.write_bytes(b"a format of the owner's own")
    spec = ModelSpec(weights, loader=loader(weights, "1 / 0"))
    assert (inspect(spec).format, read(spec).facts.weight_bytes) == ("custom", 27)
    before = fingerprint(spec)
    weights.write_bytes(b"a format of the owner's OWN")
    assert fingerprint(spec) != before
