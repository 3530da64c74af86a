"""A check that takes turns with the model that it checks."""

import gc
import itertools
from dataclasses import replace
from functools import partial

import pytest
import torch

from engines import loading
from engines.events import Failed, Generate, Sampling, Score, Token
from engines.reference import stepped_check
from engines.reference.measuring import Reference
from engines.reference.stepped_check import SteppedCheck
from engines.spec import ModelSpec
from stepscope.pool.loading.fidelity_check import TEXT
from tests.support.helpers import until

pytestmark = pytest.mark.long


@pytest.fixture
def scored(project, tmp_path):
    """A base on torch with an adapter on it, and the measurement that checks that adapter."""
    base = ModelSpec(project / "base", precision="bfloat16", runtime="torch")
    spec = replace(base, path=project / "out/checkpoint-10", base=base.path, shares_base=True)
    batcher, _ = loading.load(base)
    adapter, _ = loading.attach(batcher, spec)
    *_, text = batcher.run(Score(TEXT, Generate(""), cut=True, keep=tmp_path / "kept"), adapter)
    return batcher, adapter, partial(Reference().measure, spec, text.token_ids, text.start, tmp_path / "kept")


def test_a_check_and_replies_that_take_turns_change_nothing_in_each_other(scored, monkeypatch):
    batcher, adapter, measure = scored
    request = Generate("Once upon", Sampling(8, temperature=0))

    def reply():
        return [event.id for event in batcher.run(request, adapter) if isinstance(event, Token)]

    alone, measured_alone = reply(), measure()
    monkeypatch.setattr(stepped_check, "STEP_SECONDS", 0)
    check = SteppedCheck(measure, Failed.of)
    for steps in itertools.count():
        outcome = check.step(torch.get_num_threads())
        if outcome:
            break
        assert torch.get_default_dtype() == torch.float32 and torch.is_grad_enabled()
        if steps % 10 == 0 and steps < 60:  # within its passes; the later steps only compare logits
            assert reply() == alone
    assert steps > 60 and outcome == measured_alone


def test_a_check_leaves_none_of_its_models_behind(scored):
    def models():
        return len([one for one in gc.get_objects() if type(one).__name__ == "LlamaForCausalLM"])

    _, _, measure = scored
    gc.collect()
    before, check = models(), SteppedCheck(measure, Failed.of)
    until(lambda: check.step(torch.get_num_threads()))
    assert models() == before


def test_an_error_in_a_check_is_its_outcome(scored, tmp_path):
    _, _, measure = scored
    (tmp_path / "kept").unlink()
    check = SteppedCheck(measure, Failed.of)
    outcome = until(lambda: check.step(torch.get_num_threads()))
    assert "no longer there to compare with" in outcome.message
