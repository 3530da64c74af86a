"""Whatever LoRA option PEFT loads, we load, and get PEFT's logits."""

import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM

from engines.errors import ModelError
from tests.engines.runtimes.torch.running import IDS, all_logits, assert_close, logits_of, opened
from tests.support import tiny

TABLES = ["embed_tokens", "lm_head"]
OPTIONS = {
    "patterns": {"use_rslora": True, "rank_pattern": {"q_proj": 2}, "alpha_pattern": {"v_proj": 3}},
    "dora": {"use_dora": True},
    "dora on the tables": {"use_dora": True, "target_modules": TABLES},
    "all linear": {"target_modules": "all-linear", "exclude_modules": ["up_proj"]},
    "one layer": {"layers_to_transform": [1], "layers_pattern": "layers"},
    "tables adapted": {"target_modules": TABLES},
    "tables saved": {"modules_to_save": [*TABLES, "norm"]},
    "head saved": {"modules_to_save": ["lm_head"]},
    "tables saved and tied": {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True},
    "tables adapted and tied": {"target_modules": ["embed_tokens"], "ensure_weight_tying": True},
    "tokens": {"trainable_token_indices": [3, 60]},
    "tokens by layer": {"trainable_token_indices": {"embed_tokens": [3], "lm_head": [60]}},
    "bias": {"lora_bias": True},
    "replicated layers": {"layer_replication": [[0, 2], [1, 2]]},
    "activated": {"alora_invocation_tokens": IDS[10:12]},
    "parameters": {"target_modules": [], "target_parameters": ["mlp.up_proj.weight"]},
    **{start: {"init_lora_weights": start} for start in ("pissa", "olora", "orthogonal", "gaussian")},
}


@pytest.mark.long
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("tied", [False, True], ids=["untied", "tied"])
@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
def test_an_adapter_is_what_peft_loads(tmp_path, options, tied):
    base = tiny.save(tiny.llama(tied=tied), tmp_path / "base")
    tiny.train(tiny.lora(tiny.llama(tied=tied), base, **options)).save_pretrained(tmp_path / "adapter")
    theirs = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base), tmp_path / "adapter")
    wanted = logits_of(theirs, IDS[:30])
    assert abs(wanted - logits_of(tiny.llama(tied=tied), IDS[:30])).max() > 0.1
    for precision, tolerance in (("float32", 2e-4), ("float16", 0.05)):
        runtime = opened(tmp_path / "adapter", base=base, precision=precision)
        runtime.announce(0, IDS[:30])
        assert_close(all_logits(runtime, IDS[:30]), wanted, tolerance)


def test_added_tokens_come_with_their_saved_tables(tmp_path):
    base, tok, model = tiny.save(tiny.llama(), tmp_path / "base"), tiny.tokenizer(), tiny.llama()
    tok.add_tokens(["ferry", "quay"])
    model.resize_token_embeddings(len(tok), mean_resizing=False)
    model = tiny.train(tiny.lora(model, base, modules_to_save=TABLES))
    ids = tok(tiny.TEXT).input_ids
    logits = all_logits(opened(tiny.save(model, tmp_path / "adapter", tok), base=base), ids)
    loss = torch.nn.functional.cross_entropy(torch.tensor(logits[:-1]), torch.tensor(ids[1:]))
    assert [loss.item(), tiny.loss(model, tok)] == pytest.approx([6.74727] * 2, abs=1e-4)


def test_a_start_that_cannot_be_rebuilt_is_refused_with_its_cure(tmp_path):
    base = tiny.save(tiny.llama(), tmp_path / "base")
    tiny.lora(tiny.llama(), base, init_lora_weights="pissa_niter_4").save_pretrained(tmp_path / "adapter")
    with pytest.raises(ModelError, match="path_initial_model_for_weight_conversion"):
        opened(tmp_path / "adapter", base=base)
