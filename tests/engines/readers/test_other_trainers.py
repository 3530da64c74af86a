"""State dicts under other names, which open, and layouts that do not, which are named with their converter."""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from engines import readers
from engines.errors import UserError
from engines.spec import ModelSpec
from stepscope.catalog import Catalog
from tests.support import tiny

STATE = tiny.llama().state_dict()
HEAD = {"v_head.summary.weight": torch.ones(1, 32), "v_head.summary.bias": torch.zeros(1)}


def prefixed(prefix):
    return {prefix + name: tensor for name, tensor in STATE.items()}


@pytest.fixture
def folder(tmp_path):
    """With a configuration and a tokenizer, and no weights."""
    (tiny.save(tiny.llama(), tmp_path / "out/checkpoint-5") / "model.safetensors").unlink()
    return tmp_path / "out/checkpoint-5"


@pytest.mark.parametrize(
    ("name", "saved", "note"),
    [
        ("model.pth", STATE, None),
        ("last.ckpt", {"state_dict": prefixed("net."), "epoch": 3}, None),
        ("weights.pt", {"ema": prefixed("module._orig_mod."), "step": 5}, None),
        ("pytorch_model.bin", prefixed("pretrained_model.") | HEAD, "value head"),
        ("consolidated.safetensors", STATE | HEAD, "value head"),
    ],
)
def test_a_state_dict_opens_beside_its_config(folder, name, saved, note):
    (save_file if name.endswith("safetensors") else torch.save)(saved, folder / name)
    for path in (folder, folder / name):
        headers = readers.headers(ModelSpec(path))
        assert headers.tensors.keys() == STATE.keys()
        assert np.array_equal(headers.tensors["lm_head.weight"].stored(), STATE["lm_head.weight"])
        assert [note in one for one in headers.notes] == [True] * bool(note)


def test_the_language_model_of_a_multimodal_folder(folder):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps({"model_type": "llava", "text_config": config}))
    seeing = prefixed("language_model.") | {"vision_tower.patch.weight": torch.ones(2, 2)}
    save_file(seeing, folder / "model.safetensors")
    headers = readers.headers(ModelSpec(folder))
    assert headers.tensors.keys() == STATE.keys() and "text alone" in headers.notes[0]


@pytest.mark.parametrize(
    ("name", "tensors", "advice"),
    [
        ("global_step5/zero_pp_rank_0_mp_rank_00_model_states.pt", {}, "zero_to_fp32.py"),
        ("pytorch_model_fsdp_0/__0_0.distcp", {}, "accelerate merge-weights"),
        ("model_world_size_2_rank_0.pt", {}, "verl.model_merger"),
        ("lit_model.pth", {"transformer.h.0.norm_1.weight": torch.ones(2)}, "litgpt convert_from_litgpt"),
        ("ckpt.pt", {"layers.0.attention.wq.weight": torch.ones(2, 2)}, "export.py"),
        ("adapters.safetensors", {"model.layers.1.q_proj.lora_a": torch.ones(2, 2)}, "mlx_lm.fuse"),
        ("model.safetensors", dict.fromkeys(["model.embed_tokens.weight"], torch.ones(0)), "saved empty"),
    ],
)
def test_what_cannot_be_opened_is_named_once_with_its_converter(folder, tmp_path, name, tensors, advice):
    for place in (folder, folder.with_name("checkpoint-9")):
        (place / name).parent.mkdir(parents=True, exist_ok=True)
        (place / "config.json").write_bytes((folder / "config.json").read_bytes())
        (save_file if name.endswith("safetensors") else torch.save)(tensors, place / name)
    with pytest.raises(UserError) as refusal:
        Catalog(None, [str(folder.parent)], home=tmp_path / "home")
    assert str(refusal.value).count(advice) == 1 and "Put its config.json" not in str(refusal.value)


@pytest.mark.parametrize(("task", "evidence"), [("SEQ_CLS", "task_type SEQ_CLS"), (None, "ForSequenceClass")])
def test_a_classifiers_adapter_is_refused_as_one(tmp_path, task, evidence):
    from transformers import LlamaForSequenceClassification

    base = tiny.save(tiny.llama(), tmp_path / "base")
    classifier = LlamaForSequenceClassification.from_pretrained(base, num_labels=3)
    tiny.lora(classifier, base, task_type=task).save_pretrained(tmp_path / "out")
    with pytest.raises(UserError, match=f"is a classifier .*{evidence}.* gives labels and writes no text"):
        readers.headers(ModelSpec(tmp_path / "out"))
