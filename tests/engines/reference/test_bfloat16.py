"""What faithful means for bfloat16: right ways of running an adapter pass, and wrong ones fail."""

import numpy as np
import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM, DynamicCache

from engines.reference.measuring import Reference
from engines.spec import ModelSpec
from engines.verdict import Effect, Measured, judged
from tests.support import families, tiny

pytestmark = pytest.mark.filterwarnings("ignore")
IDS = tuple(np.random.default_rng(0).integers(0, 250, 111).tolist())
STEPWISE = 8
NARROW = ModelSpec("model", precision="bfloat16")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A base, an adapter, its next checkpoint, another run's adapter, and one that has hardly begun."""
    folder = tmp_path_factory.mktemp("run")
    base = tiny.save(families.model("llama").bfloat16(), folder / "base")

    def adapter(name, seed, strength=0.1, further=0.0):
        model = tiny.train(tiny.lora(families.model("llama"), base), seed)
        for key, weight in model.named_parameters():
            if "lora_B" in key:
                weight.data = strength * (weight.data + further * torch.randn_like(weight))
        model.save_pretrained(folder / name)

    adapter("a", seed=1)
    adapter("next", seed=1, further=0.02)
    adapter("other", seed=2)
    adapter("faint", seed=1, strength=1e-4)
    return folder


@torch.no_grad()
def verdict(run, tmp_path, claimed="a", applied="a", scale=1, attention="sdpa", cached_from=0):
    """Check `claimed`, where PEFT in bfloat16 ran `applied` with a cache, as an engine would."""
    model = AutoModelForCausalLM.from_pretrained(run / "base", attn_implementation=attention)
    model = PeftModel.from_pretrained(model, run / applied, autocast_adapter_dtype=False)
    for layer in model.modules():
        if hasattr(layer, "set_scale"):
            layer.set_scale("default", scale)
    ids, cache, rows = torch.tensor([IDS[:-1]]), DynamicCache(), []
    for chunk in ids.split([64, 46 - STEPWISE, *[1] * STEPWISE], dim=1):
        if cached_from and chunk.shape[1] == 1:
            cache.layers[0].values[:, :, :cached_from] = 0
        rows.append(model(input_ids=chunk, past_key_values=cache).logits[0].float().log_softmax(-1))
    (tmp_path / "kept").write_bytes(bytes(32) + torch.cat(rows).numpy().tobytes())
    spec = ModelSpec(run / claimed, base=run / "base", precision="bfloat16")
    return judged(spec, Reference().measure(spec, IDS, 1, tmp_path / "kept"), STEPWISE)


@pytest.mark.long
@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_a_right_run_passes(run, tmp_path, attention):
    found = verdict(run, tmp_path, attention=attention)
    assert (found.failure, found.is_faint) == (None, False)


@pytest.mark.long
@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        ({"scale": 0}, "0% of the change"),
        ({"scale": 0.5}, "% of the change"),
        ({"applied": "other"}, "% of the change"),
        ({"applied": "next"}, "than transformers' own do in bfloat16"),
        ({"cached_from": 4}, "than transformers' own do in bfloat16"),
    ],
    ids=["dropped", "halved", "another run's", "the next checkpoint", "a cache that loses its start"],
)
def test_a_wrong_run_fails(run, tmp_path, mistake, words):
    assert words in verdict(run, tmp_path, **mistake).failure


def test_an_adapter_that_the_rounding_drowns_is_said_to_be_so(run, tmp_path):
    found = verdict(run, tmp_path, claimed="faint", applied="faint")
    assert (found.failure, found.is_faint) == (None, True)


def measured(kl, share=None, peer=None):
    return Measured(tuple(kl), (1.0,) * len(kl), None if share is None else Effect(share, 0.01), peer)


def test_a_fault_at_one_position_fails():
    peer = measured([1e-3] * 100)
    assert judged(NARROW, measured([2e-3] * 100, peer=peer)).failure is None
    assert "strayed" in judged(NARROW, measured([1e-3] * 99 + [0.5], peer=peer)).failure


def test_a_model_that_bfloat16_ruins_fails_though_the_peer_is_no_better():
    assert "the limit is 5e-02" in judged(NARROW, measured([1.6] * 9, peer=measured([1.6] * 9))).failure


def test_what_peft_loses_of_an_adapter_may_be_lost():
    assert judged(NARROW, measured([0.0], 0.8, measured([0.0], 0.8))).failure is None
    assert "80%" in judged(NARROW, measured([0.0], 0.8, measured([0.0], 1.0))).failure
