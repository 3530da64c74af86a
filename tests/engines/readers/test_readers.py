"""What each reader reports, and what it refuses."""

import json
import re
from dataclasses import replace

import pytest
import torch

from engines import readers
from engines.errors import ModelError
from engines.readers import fingerprint, inspect, read
from engines.spec import ModelSpec
from tests.conftest import ROOT
from tests.engines.readers import builders
from tests.engines.runtimes.torch.running import IDS, all_logits, assert_close, logits_of, opened


def gpt2(**settings):
    return builders.tiny_model("gpt2", **settings)


FILES = {
    "nanogpt": lambda folder: builders.nanogpt(folder / "out/ckpt.pt"),
    "nanogpt legacy": lambda folder: builders.nanogpt(
        folder / "out/c.pt", _use_new_zipfile_serialization=False
    ),
    "build-nanogpt": lambda folder: builders.build_nanogpt(folder / "model_05000.pt", gpt2()),
    "llmc": lambda folder: builders.llmc(folder / "model_00000020.bin", gpt2()),
    "small-finest-web": lambda folder: builders.small_finest_web(folder / "ckpt.pt", gpt2()),
    "nanochat": builders.nanochat,
    "transformers": lambda folder: builders.transformers_folder(folder) / "model.safetensors",
    "gguf": lambda folder: builders.gguf_file(folder / "a.gguf")[0],
}


@pytest.mark.parametrize(
    ("name", "step", "loss", "context", "kv"),
    [
        ("nanogpt", 250, 1.5, 96, 128),
        ("nanogpt legacy", 250, 1.5, 96, 128),
        ("build-nanogpt", 5000, 3.25, 96, 128),
        ("llmc", 20, None, 96, 128),
        ("small-finest-web", 750, 4.5, 96, 128),
        ("nanochat", 1000, None, 160, 96),
        ("transformers", None, None, 96, 64),
        ("gguf", None, None, 96, 64),
    ],
)
def test_facts(tmp_path, name, step, loss, context, kv):
    path = FILES[name](tmp_path)
    facts = inspect(ModelSpec(path))
    assert (facts.format, facts.step, facts.loss) == (name.split()[0], step, loss)
    assert (facts.context, facts.kv_values_per_token) == (context, kv)
    assert inspect(ModelSpec(path.parent)) == facts


@pytest.mark.parametrize("name", FILES)
def test_a_half_written_file_is_refused(tmp_path, name):
    path = FILES[name](tmp_path)
    data = path.read_bytes()
    for length in (0, 3, 40, 2000, len(data) // 2, len(data) - 40):
        path.write_bytes(data[:length])
        with pytest.raises(ModelError, match=rf"{path.name} is (empty|truncated|corrupt|not a checkpoint)"):
            inspect(ModelSpec(path))


def test_things_that_are_no_checkpoint(tmp_path):
    (tmp_path / "notes.txt").write_text("hello")
    (tmp_path / "big.pt").write_text("version https://git-lfs.github.com/spec/v1\n")
    torch.save({"state": {0: {"exp_avg": torch.ones(3)}}}, tmp_path / "optim.pt")
    torch.save({"layer.weight": torch.ones(3)}, tmp_path / "own.pt")
    messages = {
        "absent.pt": "does not exist",
        "notes.txt": "not a checkpoint",
        "optim.pt": "not a checkpoint",
    }
    messages |= {"big.pt": "git lfs pull", "own.pt": "layer.weight.*loader", ".": "several.*big.pt, own.pt"}
    for name, message in messages.items():
        with pytest.raises(ModelError, match=message):
            inspect(ModelSpec(tmp_path / name))


@pytest.mark.parametrize(
    "build", [lambda root, edit: builders.nanogpt(root / "out/ckpt.pt", edit=edit), builders.nanochat]
)
@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (
            lambda state: state.pop("transformer.h.1.mlp.c_fc.weight"),
            "missing: transformer.h.1.mlp.c_fc.weight",
        ),
        (lambda state: state.pop("transformer.wte.weight"), "missing: transformer.wte.weight"),
        (lambda state: state.pop("lm_head.weight"), "missing: lm_head.weight"),
        (lambda state: state.update(gate=torch.ones(2)), "left over: gate"),
        (
            lambda state: state.update({"lm_head.weight": torch.ones(2, 3)}),
            r"lm_head.weight is \(2, 3\), not",
        ),
    ],
)
def test_a_wrong_tensor_is_named(tmp_path, build, edit, message):
    with pytest.raises(ModelError, match=message):
        inspect(ModelSpec(build(tmp_path, edit=edit)))


def test_the_head_count_is_asked_for(tmp_path):
    path = builders.small_finest_web(builders.byte_tokenizer(tmp_path) / "ckpt_sft_final.pt", gpt2())
    assert inspect(ModelSpec(path)).kind == "chat"
    assert read(ModelSpec(path, n_head=2)).tokenizer.chat_template == "alpaca"
    with pytest.raises(ModelError, match="--option n_head="):
        read(ModelSpec(path))
    with pytest.raises(ModelError, match="5 heads cannot share"):
        read(ModelSpec(path, n_head=5))
    with pytest.raises(ModelError, match="records 4 heads"):
        read(ModelSpec(builders.nanogpt(tmp_path / "out/ckpt.pt"), n_head=2))


@pytest.mark.parametrize(("rows", "assumed"), [(50257, True), (50304, True), (50000, False), (65536, False)])
def test_gpt2s_tokenizer_is_assumed_only_by_size(tmp_path, hub_model, rows, assumed):
    spec = ModelSpec(builders.nanogpt(tmp_path / "out/ckpt.pt", gpt2(vocab_size=rows, hidden_size=4)))
    assert inspect(spec).needs_tokenizer == ("openai-community/gpt2" if assumed else None)
    with pytest.raises(ModelError, match="has no tokenizer"):
        read(spec)
    spec = replace(spec, tokenizer=hub_model("openai-community/gpt2"))
    if assumed:
        assert read(spec).tokenizer.size == 50257
    else:
        with pytest.raises(ModelError, match=f"50,257 ids.*{rows:,}"):
            read(spec)


def test_a_padded_size_says_nothing_of_other_architectures(tmp_path):
    builders.tiny_model("gpt_neox", vocab_size=50304).save_pretrained(tmp_path / "model")
    assert inspect(ModelSpec(tmp_path / "model")).needs_tokenizer is None


def test_a_trainer_checkpoint(tmp_path):
    builders.byte_tokenizer(tmp_path, builders.CHAT_TEMPLATE)
    model, folder = builders.tiny_model(), tmp_path / "checkpoint-30"
    model.save_pretrained(folder, max_shard_size="40KB")
    state = {"global_step": 30, "log_history": [{"loss": 2.0}, {"eval_loss": 9.0}]}
    (folder / "trainer_state.json").write_text(json.dumps(state))
    shards = sorted(folder.glob("*.safetensors"))
    checkpoint = read(ModelSpec(shards[1]))
    facts = checkpoint.facts
    assert (facts.step, facts.loss, facts.kind, facts.parameters) == (30, 2.0, "chat", model.num_parameters())
    assert checkpoint.tokenizer.chat_template == builders.CHAT_TEMPLATE
    assert {*shards, folder / "config.json"} < set(checkpoint.files)
    shards[0].unlink()
    with pytest.raises(ModelError, match=f"{shards[0].name} is missing"):
        inspect(ModelSpec(folder))


@pytest.mark.parametrize("name", ["transformers", "nanochat"])
def test_links_as_in_the_hub_cache(tmp_path, name):
    path = FILES[name](builders.made(tmp_path / "snapshot"))
    before = fingerprint(ModelSpec(path))
    for n, file in enumerate([file for file in tmp_path.rglob("*") if file.is_file()]):
        file.symlink_to(file.rename(builders.made(tmp_path / "blobs") / str(n)))
    assert read(ModelSpec(path)).tokenizer.encode("a")
    assert fingerprint(ModelSpec(path)) == before


def test_a_split_gguf(tmp_path):
    shards = builders.gguf_file(tmp_path / "a.gguf", 1, **{"tokenizer.chat_template": "{{ messages }}"})
    checkpoint = read(ModelSpec(shards[2]))
    assert (checkpoint.architecture.path, checkpoint.files) == (shards[0], tuple(shards))
    assert (checkpoint.tokenizer, checkpoint.facts.kind, checkpoint.facts.parameters) == (
        None,
        "chat",
        128032,
    )
    assert fingerprint(ModelSpec(tmp_path)) == fingerprint(
        ModelSpec(builders.gguf_file(tmp_path / "b.gguf")[0])
    )
    with pytest.raises(ModelError, match="in 3 parts"):
        inspect(ModelSpec(shards[1].rename(tmp_path / "renamed.gguf")))
    with pytest.raises(ModelError, match=f"{shards[1].name} is missing"):
        inspect(ModelSpec(shards[0]))


@pytest.mark.parametrize(
    ("stage", "meta", "kind"),
    [
        ("base", None, "completer"),
        ("mid", None, "chat"),
        ("chatsft", None, "chat"),
        (None, None, None),
        (None, {"step": 1000, "val_loss": 1.0}, "chat"),
        (None, {}, "chat"),
    ],
)
def test_nanochats_stages(tmp_path, stage, meta, kind):
    checkpoint = read(ModelSpec(builders.nanochat(tmp_path, stage=stage, meta=meta)))
    assert (checkpoint.facts.kind, checkpoint.facts.step, checkpoint.tokenizer.leading) == (
        kind,
        1000,
        (258,),
    )


@pytest.mark.parametrize(("generation", "short"), [(1, 2048), (2, 1024), (3, 1024), (4, 768), (5, 512)])
def test_nanochats_windows(tmp_path, generation, short):
    model = read(
        ModelSpec(builders.nanochat(tmp_path, generation, sequence_len=2048, n_layer=6))
    ).architecture
    assert (model.generation, model.windows) == (generation, (short, short, short, 2048, short, 2048))


def test_what_nanochat_refuses(tmp_path):
    with pytest.raises(ModelError, match="bigram_lambdas"):
        inspect(
            ModelSpec(builders.nanochat(tmp_path, 3, edit=lambda s: s.update(bigram_lambdas=torch.ones(3))))
        )
    path = builders.nanochat(tmp_path, vocab_size=270)
    with pytest.raises(ModelError, match=r"267 ids.*270"):
        read(ModelSpec(path, tokenizer=builders.nanochat_tokenizer(tmp_path / "other")))
    path.with_name("meta_001000.json").unlink()
    with pytest.raises(ModelError, match=r"meta_001000\.json is missing"):
        inspect(ModelSpec(path))


def test_a_fingerprint_is_of_the_weights_alone(tmp_path, monkeypatch):
    monkeypatch.setattr("engines.readers.tensors.BLOCK_BYTES", 1000)
    model = gpt2()

    def copy_the_head(state):
        state["lm_head.weight"] = state["lm_head.weight"].clone()

    same = [
        builders.nanogpt(tmp_path / "a.pt", model, step=1),
        builders.nanogpt(tmp_path / "b.pt", model, step=2, prefix="", edit=copy_the_head),
        builders.llmc(tmp_path / "c.bin", model),
    ]
    [wanted] = {fingerprint(ModelSpec(path)) for path in same}
    model.transformer.h[1].mlp.c_proj.weight[-1, -1] += 1e-6
    assert fingerprint(ModelSpec(builders.nanogpt(tmp_path / "a.pt", model, step=1))) != wanted


def test_nanochat_pads_each_table_or_not(tmp_path):
    def unpad(state):
        state["value_embeds.0.weight"] = state["value_embeds.0.weight"][:267].clone()

    tensors = read(ModelSpec(builders.nanochat(tmp_path, 3, edit=unpad))).tensors
    assert {tensors[f"{name}.weight"].shape[0] for name in ("wte", "value_embeds.0", "value_embeds.2")} == {
        267
    }


def test_nanochat_keeps_its_bos_whatever_the_tokenizers_form(tmp_path):
    path = builders.nanochat(tmp_path, stage=None, vocab_size=267)
    builders.byte_tokenizer(tmp_path)  # as in a repository that also holds a conversion
    assert read(ModelSpec(path)).tokenizer.leading == (258,)
    (tmp_path / "tokenizer.pkl").unlink()
    with pytest.raises(ModelError, match="lacks nanochat's"):
        read(ModelSpec(path))
    added = {n: {"content": text, "special": True} for n, text in enumerate(["<|bos|>", *"αβγδεζηθι"], 257)}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"added_tokens_decoder": added}))
    tokenizer = read(ModelSpec(path)).tokenizer
    assert (tokenizer.leading, tokenizer.end_ids, tokenizer.chat_template) == ((257,), {257}, "nanochat")


def test_another_runs_characters_are_refused(tmp_path):
    model = gpt2(vocab_size=len(builders.CHARACTERS) + 1)
    builders.character_tokenizer(tmp_path)
    with pytest.raises(ModelError, match=r"72 ids.*vocabulary of 73"):
        read(ModelSpec(builders.nanogpt(tmp_path / "ckpt.pt", model)))


def test_a_new_format_is_one_file(tmp_path, monkeypatch):
    """The reader in the docs, put where the package's own are."""
    code = re.findall(r"```python\n(.*?)```", (ROOT / "docs/formats.md").read_text(), re.DOTALL)[-1]
    (builders.made(tmp_path / "readers") / "my_gpt.py").write_text(code)
    monkeypatch.setattr(readers, "__path__", [*readers.__path__, str(tmp_path / "readers")])
    monkeypatch.setattr(readers, "_readers", readers._readers.__wrapped__)
    model, path = gpt2(), builders.byte_tokenizer(tmp_path) / "run.pt"
    torch.save({"net": builders.karpathy_state(model), "heads": 4, "updates": 70}, path)
    assert (inspect(ModelSpec(path)).format, inspect(ModelSpec(path)).step) == ("my-gpt", 70)
    assert_close(all_logits(opened(path), IDS[:9]), logits_of(model, IDS[:9]))
