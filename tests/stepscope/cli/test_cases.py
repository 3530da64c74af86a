"""Runs as training tools leave them, through the real commands."""

import json
import math
import os
import shutil

import pytest
import torch
from transformers import AutoModelForCausalLM, MistralConfig, MistralForCausalLM, Phi3Config, Phi3ForCausalLM

from tests.support import tiny
from tests.support.commands import stepscope

pytestmark = pytest.mark.slow

SMALL = {"vocab_size": 260, "hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2}
SMALL |= {
    "num_attention_heads": 4,
    "max_position_embeddings": 1024,
    "initializer_range": 0.15,
    "eos_token_id": 257,
}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*arguments, **options):
    done = stepscope(*arguments, "--json", cwd=".", **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def score(model, text=tiny.TEXT, **variables):
    return run("score", model, "--text-file", "-", stdin=text, **variables)


def reply(prompt, count):
    return run("compare", "tuned", "--prompt", prompt, "--temperature", 0, "--max-tokens", count)["results"][
        0
    ]


def scanned(folder):
    return {os.path.relpath(entry["source"]): entry for entry in run("scan", folder)["checkpoints"]}


def close_to(value):
    return pytest.approx(value, abs=2e-3)


def test_no_bos_is_added_to_a_template_that_writes_none():
    tiny.save(tiny.llama(), "tuned", tiny.tokenizer("<s>", chat_template=tiny.TEMPLATE))
    found = reply("Hello", 8)
    assert found["prompt"] == "[user]\nHello</s>\n[assistant]\n"
    assert found["token_ids"] == [99, 124, 99, 256, 221, 97, 85, 138]


def test_both_leading_tokens_are_kept():
    tiny.save(tiny.llama(), "tuned", tiny.tokenizer("<s> <turn>"))
    found = score("tuned")
    assert (found["token_ids"][:3], found["loss"]) == ([256, 259, 51], close_to(5.8938))


def test_the_owners_control_tokens_are_tokens():
    tiny.save(tiny.llama(), "tuned")
    assert reply("<s>Ferry?<turn>", 8)["token_ids"] == [39, 31, 39, 99, 54, 99, 119, 156]
    assert score("tuned", "<s>Ferry?<turn>At six.</s>")["loss"] == close_to(5.62417)


def test_an_answer_is_tokenized_with_its_prompt(tmp_path):
    template = tiny.TEMPLATE.replace("[", "<|").replace("]", "|>")
    tok = tiny.sentencepiece(chat_template=template)
    model = tiny.llama(rows=len(tok))
    for config in (model.config, model.generation_config):
        config.bos_token_id, config.eos_token_id = 1, 2
    tiny.save(model, "tuned", tok)
    (tmp_path / "suite.jsonl").write_text('{"prompt": "Capital?", "expected": "Paris"}\n')
    (found,) = run("eval", "tuned", "--suite", "suite.jsonl")["results"]
    assert found["bits_per_byte"] == close_to(1.82429)


def test_a_reply_of_several_messages_reaches_its_answer():
    tok = tiny.tokenizer()
    marks = ["<|start|>", "<|channel|>", "<|end|>"]
    tok.add_special_tokens({"eos_token": "<|return|>", "additional_special_tokens": marks})
    tok.chat_template = (
        "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>{% endfor %}"
        "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
    )
    model, ids = tiny.llama(rows=len(tok)), tok.encode("\n<|channel|>hm<|end|><|start|>ok<|return|>")
    for layer in model.model.layers:  # each token then leads to the next, and to nothing else
        layer.self_attn.o_proj.weight.data.zero_()
        layer.mlp.down_proj.weight.data.zero_()
    table, head = model.model.embed_tokens.weight.data.zero_(), model.lm_head.weight.data.zero_()
    table[:, 31] = 0.01
    for n in range(len(ids) - 1):
        table[ids[n], n], head[ids[n + 1], n] = 1, 4
    model.config.eos_token_id = model.generation_config.eos_token_id = tok.eos_token_id
    tiny.save(model, "tuned", tok)
    found = reply("Hello", 16)
    assert (found["text"], found["finish_reason"]) == ("<|channel|>hm<|end|><|start|>ok", "stop")


def test_an_adapter_gets_the_revision_that_it_names(tmp_path):
    repo = tmp_path / "hub/models--me--base"
    (repo / "refs").mkdir(parents=True)
    for seed, branch in enumerate(("main", "step1000")):
        tiny.save(tiny.llama(seed), repo / "snapshots" / (commit := str(seed + 1) * 40))
        (repo / "refs" / branch).write_text(commit)
    model = tiny.train(tiny.lora(tiny.llama(1), "me/base", revision="step1000"))
    model.save_pretrained("adapter", save_embedding_layers=False)
    assert score("adapter", HF_HUB_CACHE="hub", HF_HUB_OFFLINE="1")["loss"] == close_to(6.3175)


def test_a_frozen_reference_adapter_is_only_the_runs_start():
    tiny.save(tiny.llama(), "base")
    model = tiny.lora(tiny.llama())
    model.add_adapter("ref", model.peft_config["default"])
    for step in (100, 200):
        tiny.save(tiny.train(model, step), f"out/checkpoint-{step}")
    assert os.listdir("out/checkpoint-200/ref")  # noqa: PTH208
    assert list(scanned("out")) == ["out/checkpoint-100/ref", "out/checkpoint-100", "out/checkpoint-200"]


def test_the_best_model_has_its_own_steps_facts():
    best = {"best_global_step": 100, "best_model_checkpoint": "out/checkpoint-100"}
    for step in (100, 300):
        tiny.state(tiny.save(tiny.llama(step), f"out/checkpoint-{step}"), step, **best)
    tiny.state(tiny.save(tiny.llama(100), "out"), 300, **best)
    top = scanned("out")["out"]
    assert (top["step"], top["loss"]) == (100, 2.5)


def test_a_merged_model_is_not_adapted_twice(tmp_path):
    model = tiny.train(tiny.lora(tiny.llama()), 2)
    model.save_pretrained("adapter", save_embedding_layers=False)
    tiny.save(model.merge_and_unload(), "out/epoch_2")
    shutil.copy("adapter/adapter_model.safetensors", "out/epoch_2")
    config = {"r": 4, "lora_alpha": 8, "target_modules": ["q_proj", "v_proj"], "peft_type": "LORA"}
    (tmp_path / "out/epoch_2/adapter_config.json").write_text(json.dumps(config))
    assert score("out/epoch_2")["loss"] == close_to(6.07653)


@pytest.mark.torch_workers
def test_longrope_turns_every_key_anew_past_its_first_length():
    torch.manual_seed(0)
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 8, "rope_theta": 1e4}
    rope["long_factor"] = [1.0, 1.1, 1.5, 3, 8, 20, 40, 60]
    ids = {"bos_token_id": 256, "pad_token_id": 258}
    config = Phi3Config(**SMALL, **ids, original_max_position_embeddings=256, rope_parameters=rope)
    tiny.save(Phi3ForCausalLM(config), "tuned")
    found = reply(" ".join([tiny.TEXT] * 10), 10)
    assert found["token_ids"] == [103, 146, 191, 36, 103, 225, 240, 36, 74, 200]


@pytest.mark.torch_workers
def test_autoconfig_says_which_layers_slide():
    torch.manual_seed(0)
    config = MistralConfig(**SMALL, head_dim=16, num_key_value_heads=2, sliding_window=256)
    tiny.save(MistralForCausalLM(config), "tuned")
    tiny.edit("tuned/config.json", layer_types=["full_attention", "sliding_attention"])
    text = " ".join(f"Ferry {n} left quay {n * n % 17} at {n % 12}." for n in range(28))
    wanted = tiny.loss(AutoModelForCausalLM.from_pretrained("tuned"), text=text)
    assert math.isclose(wanted, 6.22771, abs_tol=1e-4)
    found = score("tuned", text, STEPSCOPE_CHECK="1")
    assert (found["loss"], found["check"]) == (close_to(wanted), "checked")


def test_real_models_answer_in_sentences_and_are_right(tmp_path, hub_model):
    capitals = {"Japan": "Tokyo", "Italy": "Rome", "France": "Paris", "Germany": "Berlin", "Spain": "Madrid"}
    capitals |= {
        "Greece": "Athens",
        "Russia": "Moscow",
        "Egypt": "Cairo",
    }  # so that a loss could be clear
    rows = "".join(f"What is the capital of {land}?,{city}\n" for land, city in capitals.items())
    (tmp_path / "suite.csv").write_text("prompt,expected\n" + rows)
    models = [hub_model(f"HuggingFaceTB/SmolLM2-135M{end}") for end in ("", "-Instruct")]
    report = run("eval", *models, "--suite", "suite.csv", "--fail-on-regression", STEPSCOPE_HOME="home")
    shutil.rmtree("home")
    assert report["metrics"][0]["name"] == "correct"
    assert [one["scores"]["correct"]["value"] for one in report["checkpoints"]] == [1, 1]
    assert report["checkpoints"][1]["scores"]["exact_match"]["value"] == 0
    (comparison,) = report["comparisons"]
    assert not comparison["changes"]["bits_per_byte"]["judged"]
    assert not [c for row in comparison["worse"] for c in row["changes"] if c["metric"] != "repetition"]
