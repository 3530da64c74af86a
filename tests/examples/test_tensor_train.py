"""The tensor-train example: its controller, and its entries in the docs."""

import re
import statistics

import pytest
import yaml

from engines import loading
from engines.events import Generate, Sampling, Score, Token
from engines.spec import ModelSpec
from scripts.launching import ROOT
from stepscope.catalog import load_registry

pytestmark = pytest.mark.slow

EXAMPLE = ROOT / "examples/tensor_train"
PROBES = yaml.safe_load((EXAMPLE / "registry.yaml").read_text())["runs"][0]["probes"]
STORY = r"A \w+ \w+ walked to the \w+, found an? \w+, and [\w ]+\."
ASK = Generate("Tell me a story.", Sampling(max_tokens=90, temperature=0), "chat", "roles")


def example(folder=EXAMPLE / "model", **options):
    return loading.load(ModelSpec(folder, trust_remote_code=True, probes=tuple(PROBES.items()), **options))


def tokens(batcher):
    return [event for event in batcher.run(ASK) if isinstance(event, Token)]


def test_it_was_trained_and_its_rank_moves():
    batcher, ready = example()
    reply = tokens(batcher)
    assert (ready.notes, batcher.runtime.notes) == ((), ())
    assert re.fullmatch(STORY, "".join(token.text for token in reply))
    assert len({token.probes["active_tt_rank"] for token in reply}) >= 3
    assert tokens(batcher) == reply


def test_the_controller_holds_the_budget_and_the_rank_changes_the_logits():
    batcher, _ = example()
    scores = set()
    for budget in (0.2, 0.4, 0.7):
        batcher.runtime.model.module.model.pid_controller.target_budget = budget
        ranks = [token.probes["active_tt_rank"] for token in tokens(batcher)]
        assert statistics.mean(ranks) / 16 == pytest.approx(budget, abs=0.05)
        scores.add(list(batcher.run(Score("User: Hello!\n")))[-1].logprobs)
    assert len(scores) == 3


def test_the_entries_in_the_docs(tmp_path):
    """The real model cannot be had, so its entry is checked as far as the example can stand in for it."""
    blocks = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/research-models.md").read_text(), re.DOTALL)
    (tmp_path / "registry.yaml").write_text(blocks[-1].replace("COMMIT", "0123456789" * 4))
    [entry] = load_registry(tmp_path / "registry.yaml").runs[0].checkpoints
    assert (entry.id, entry.template, entry.init, entry.trust_remote_code) == (
        "qtensorformer",
        "roles",
        "random",
        True,
    )
    assert dict(entry.probes) == PROBES == yaml.safe_load(blocks[0])["probes"]
