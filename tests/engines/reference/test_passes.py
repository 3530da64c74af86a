"""The reference, with its weights left in their files, against transformers and PEFT with theirs in memory."""

import json
import weakref

import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM

from engines import readers
from engines.errors import DiskError
from engines.reference import deferred
from engines.reference.passes import Passes, Text
from engines.spec import ModelSpec
from tests.engines.runtimes.torch.running import IDS
from tests.engines.runtimes.torch.test_lora_options import OPTIONS, TABLES
from tests.support import families, tiny
from tests.support.helpers import REFERENCES

pytestmark = pytest.mark.filterwarnings("ignore")
TEXT = Text(tuple(IDS[:30]), 20)


@pytest.fixture(autouse=True)
def _small_pieces(monkeypatch):
    monkeypatch.setitem(deferred.PIECE, "cpu", 2048)


@pytest.fixture
def most_held(monkeypatch):
    """A function that gives the most values of matrices that were in memory at once."""
    load, counts = deferred.load, {"now": 0, "most": 0}

    def count(values):
        counts["now"] += values
        counts["most"] = max(counts.values())

    def counted(tensor, *how):
        values = load(tensor, *how)
        if values.ndim > 1:
            count(values.numel())
            weakref.finalize(values.untyped_storage(), count, -values.numel())
        return values

    monkeypatch.setattr(deferred, "load", counted)
    return lambda: counts["most"]


@torch.no_grad()
def ours(spec, scratch, dtype=torch.float32, text=TEXT):
    return Passes(readers.headers(spec), spec.path, "cpu", scratch).whole(text, dtype).whole()


@torch.no_grad()
def theirs(model, text=TEXT):
    return model(input_ids=torch.tensor([text.ids])).logits[0, -text.rows :]


def assert_close(found, wanted):
    torch.testing.assert_close(found, wanted, atol=1e-4, rtol=0)


@pytest.mark.long
@pytest.mark.parametrize("kind", families.FAMILIES)
def test_each_family_is_run_a_piece_at_a_time(tmp_path, kind, most_held):
    model = families.model(kind)
    assert_close(ours(ModelSpec(tiny.save(model, tmp_path / "model")), tmp_path), theirs(model))
    one_expert = 2 * 64 * 128  # its gate and its up, which are one matrix
    assert 0 < most_held() <= (one_expert if "num_experts_per_tok" in families.FAMILIES[kind][0] else 2048)


@pytest.mark.long
@pytest.mark.parametrize("name", OPTIONS)
def test_each_option_of_an_adapter(tmp_path, name, most_held):
    base = tiny.save(tiny.llama(tied=True), tmp_path / "base")
    tiny.train(tiny.lora(tiny.llama(tied=True), base, **OPTIONS[name])).save_pretrained(tmp_path / "a")
    wanted = theirs(PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base), tmp_path / "a"))
    assert_close(ours(ModelSpec(tmp_path / "a", base=base), tmp_path), wanted)
    assert most_held() <= 260 * 32  # the embedding, where PEFT itself reads it whole


def test_added_tokens(tmp_path):
    base, model = tiny.save(tiny.llama(), tmp_path / "base"), tiny.llama()
    model.resize_token_embeddings(262, mean_resizing=False)
    model = tiny.train(tiny.lora(model, base, modules_to_save=TABLES))
    model.save_pretrained(tmp_path / "a")
    text = Text((3, 261, 60, 260), 4)
    assert_close(ours(ModelSpec(tmp_path / "a", base=base), tmp_path, text=text), theirs(model, text))


@pytest.fixture
def stack(tmp_path):
    base = tiny.save(tiny.llama(), tmp_path / "base")
    lower = tiny.train(tiny.lora(tiny.llama(), base, target_modules="all-linear"))
    lower.save_pretrained(tmp_path / "sft")
    merged = lower.merge_and_unload()
    vars(merged).pop("peft_config", None)
    upper = tiny.train(tiny.lora(merged, base), seed=2)
    upper.save_pretrained(tmp_path / "dpo")
    return ModelSpec(tmp_path / "dpo", base=tmp_path / "sft", deeper=(base,)), upper


@pytest.mark.long
def test_a_merged_weight_goes_to_a_file_that_has_no_name(stack, tmp_path, most_held):
    (spec, model), scratch = stack, tmp_path / "scratch"
    scratch.mkdir()
    assert_close(ours(spec, scratch), theirs(model))
    assert most_held() <= 2048
    assert not list(scratch.iterdir())
    with pytest.raises(DiskError, match="scratch file"):
        ours(spec, tmp_path / "missing")


def test_in_bfloat16_it_is_peft_in_bfloat16(tmp_path):
    base = tiny.save(tiny.llama().bfloat16(), tmp_path / "base")
    tiny.train(tiny.lora(tiny.llama(), base)).save_pretrained(tmp_path / "a")
    narrow = AutoModelForCausalLM.from_pretrained(base, dtype=torch.bfloat16)
    found = ours(ModelSpec(tmp_path / "a", base=base), tmp_path, torch.bfloat16)
    adapted = PeftModel.from_pretrained(narrow, tmp_path / "a", autocast_adapter_dtype=False)
    torch.testing.assert_close(found, theirs(adapted))


@pytest.mark.parametrize("name", ["nanogpt-char", "nanochat-gen5"])
def test_our_own_decoders_give_their_makers_figures(tmp_path, name):
    expected = json.loads((REFERENCES / name / "expected.json").read_text())
    spec = ModelSpec(REFERENCES / name / expected["checkpoint"], **expected.get("options", {}))
    ids = expected["token_ids"]
    logits = ours(spec, tmp_path, text=Text(tuple(ids[:-1]), len(ids) - 1))
    logprobs = logits[:, : readers.read(spec).tokenizer.size].log_softmax(-1)[range(len(ids) - 1), ids[1:]]
    assert logprobs.tolist() == pytest.approx(expected["logprobs"], abs=1e-4)


def test_a_write_that_would_be_lost_is_refused(tmp_path):
    weight = deferred.ScratchFile(tmp_path).put(torch.ones(4, 3))
    copy = weight.clone()
    weight.data.mul_(2)
    assert (weight.sum().item(), copy.sum().item()) == (24, 12)
    with pytest.raises(NotImplementedError, match="a part of a weight"):
        weight[1].zero_()
