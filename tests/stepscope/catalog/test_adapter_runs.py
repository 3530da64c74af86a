"""A LoRA run as people have it: its base as step 0, its final save, its ids and its settings."""

import shutil

import numpy as np
import pytest
import torch
import transformers
from peft import PeftModel

from engines import readers
from engines.errors import ModelError
from engines.identity import Identity
from engines.spec import ModelSpec
from stepscope.catalog import Catalog, dump_registry, load_registry
from stepscope.catalog.sources import Hub, parse_companion
from stepscope.catalog.training_settings import differences
from stepscope.components import curve
from stepscope.features.diff import weight_diff
from stepscope.features.space.copy_files import FileCopier
from stepscope.features.space.selection import of_sources
from tests.stepscope.catalog.conftest import hub  # noqa: F401
from tests.stepscope.catalog.making import entries, fetch, ids, model, write
from tests.support import families, tiny
from tests.support.helpers import Following

RUN = ["out-base", "out-10", "out-20", "out-30", "out-40"]


@pytest.fixture
def catalog(tmp_path):
    return lambda *sources, registry=None, **options: Catalog(
        registry, list(map(str, sources)), home=tmp_path / "home", options=options
    )


@pytest.fixture
def copy(project, tmp_path):
    return shutil.copytree(project, tmp_path / "project")


def loss_of(app, name):
    (answer,) = Following(app.score(name, tiny.TEXT)).wait()
    assert answer.scored, vars(answer)
    return -np.mean(answer.scored.logprobs)


def test_the_base_is_step_0_and_the_final_save_is_the_last_step(catalog, project, tmp_path):
    found = catalog(project / "out")
    assert ids(found) == RUN
    start, last = found.get("out-base"), found.get("out")
    assert (start.label, start.step, start.kind, start.source) == (
        "Before training",
        0,
        "chat",
        str(project / "base"),
    )
    assert (last.id, last.step, last.loss, last.val_loss) == ("out-40", 40, 1, 2.2)
    assert (found.registry.selection, found.registry.default_model) == (("out-base", "out-40"), "out-40")

    (tmp_path / "registry.yaml").write_text(dump_registry(found.registry))
    assert entries(catalog(registry=load_registry(tmp_path / "registry.yaml"))) == entries(found)


def test_a_final_save_that_differs_stays_itself(catalog, copy):
    (copy / "out/chat_template.jinja").write_text("{{ messages }}")
    assert ids(catalog(copy / "out")) == [*RUN, "out"]
    shutil.copy(copy / "out/checkpoint-40/chat_template.jinja", copy / "out")
    shutil.copy(copy / "out/checkpoint-30/adapter_model.safetensors", copy / "out")
    assert ids(catalog(copy / "out")) == [*RUN, "out"]


def test_checkpoints_that_are_named_one_by_one_gain_no_base(catalog, project):
    two = [project / "out/checkpoint-10", project / "out/checkpoint-30"]
    assert [entry.step for entry in entries(catalog(*two))] == [10, 30]
    assert [entry.step for entry in entries(catalog(two[0]))] == [0, 10]
    assert [entry.step for entry in catalog().add_all(str(two[0]))] == [10]
    assert [entry.id for entry in catalog().add_all(str(project / "out"))] == RUN


def test_a_run_on_the_hub_gains_its_base_before_any_weights_come(catalog, copy, hub):  # noqa: F811
    for config in copy.rglob("adapter_config.json"):
        tiny.edit(config, base_model_name_or_path="a/base")
    hub.add("a/out", copy / "out"), hub.add("a/base", copy / "base")
    found = catalog("hf://a/out")
    assert (ids(found), found.get("out-base").source) == (RUN, "hf://a/base")
    assert not any("safetensors" in name for name in hub.downloaded())
    assert readers.read(fetch(found, "out-base")).tokenizer.chat_template == tiny.TEMPLATE


def test_a_strength_on_the_hub_brings_its_frozen_start(catalog, copy, hub):  # noqa: F811
    for config in copy.rglob("adapter_config.json"):
        tiny.edit(config, base_model_name_or_path="a/base")
    shutil.copytree(copy / "out/checkpoint-10", copy / "out/checkpoint-40/ref")
    hub.add("a/out", copy / "out/checkpoint-40", revision="1.0"), hub.add("a/base", copy / "base")
    found = catalog()
    weaker = fetch(found, found.add("hf://a/out@1.0@0.5").id)
    assert (weaker.strength, weaker.start) == ("0.5", weaker.path / "ref")
    assert readers.read(weaker).architecture.config["r"] == 8
    assert fetch(found, found.add("hf://a/out@1.0").id) == weaker.as_trained()


def test_base_on_a_full_fine_tune_is_its_start_and_nothing_else(catalog, tmp_path, hub):  # noqa: F811
    tiny.save(tiny.llama(), tmp_path / "base", tiny.tokenizer(chat_template="{{ 'the base' }}"))
    for step in (5, 9):
        tiny.save(
            tiny.llama(step), tmp_path / f"out/checkpoint-{step}", tiny.tokenizer(chat_template=tiny.TEMPLATE)
        )
    (tmp_path / "r.yaml").write_text("version: 1\nruns:\n- {id: mine, source: out, base: base}")
    found = catalog(registry=load_registry(tmp_path / "r.yaml"))
    assert ids(found) == ["mine-base", "mine-5", "mine-9"]
    assert readers.read(fetch(found, "mine-base")).tokenizer.chat_template == tiny.TEMPLATE
    assert fetch(catalog(tmp_path / "out", base="a/never-fetched"), "out-9").base is None


@pytest.mark.filterwarnings("ignore")
def test_a_base_that_lacks_the_runs_added_tokens_keeps_its_own_tokenizer(catalog, tmp_path):
    tiny.save(tiny.llama(), tmp_path / "base")
    tok, grown = tiny.tokenizer(chat_template=tiny.TEMPLATE), tiny.llama()
    grown.resize_token_embeddings(260 + tok.add_tokens(["ferry"]), mean_resizing=False)
    tiny.save(
        tiny.lora(grown, tmp_path / "base", modules_to_save=["embed_tokens", "lm_head"]),
        tmp_path / "out/checkpoint-1",
        tok,
    )
    start = readers.read(fetch(catalog(tmp_path / "out"), "out-base"))
    assert (start.tokenizer.size, start.tokenizer.chat_template) == (260, tiny.TEMPLATE)
    assert "Training added tokens" in start.notes[0]


@pytest.mark.parametrize(
    ("elder", "sibling"),
    [
        ("sft/checkpoint-1", "chat/checkpoint-1"),
        ("b/merged", "a/merged"),
        ("ckpt/step-1", "checkpoints/step-1"),
    ],
)
def test_an_id_stays_when_a_sibling_appears(catalog, tmp_path, elder, sibling):
    def named():
        return {entry.source: entry.id for entry in entries(catalog(tmp_path / "out"))}

    write(tmp_path / "out", model(1, under=f"{elder}/"))
    before = named()
    write(tmp_path / "out", model(2, under=f"{sibling}/"))
    assert before.items() < named().items() and len(set(named().values())) == 2


def test_stages_given_as_two_sources_keep_their_ids_and_their_numbered_ones(catalog, tmp_path):
    write(tmp_path / "out", model(1, under="sft/checkpoint-1/") | model(2, under="dpo/checkpoint-1/"))
    found = catalog(tmp_path / "out/dpo", tmp_path / "out/sft")
    assert ids(found) == ["out-dpo-1", "out-sft-1"] and found.get("out-2-sft-1").id == "out-sft-1"
    assert [run.label for run in found.registry.runs] == ["out", "out (sft)"]


def test_two_runs_show_the_settings_that_differ(catalog, copy):
    shutil.copytree(copy / "out", copy / "other")
    for name, rate, rank in (("out", 2e-4, 4), ("other", 1e-5, 64)):
        tiny.edit(copy / name / "checkpoint-30/adapter_config.json", r=rank)
        arguments = transformers.TrainingArguments(str(copy), learning_rate=rate)
        torch.save(arguments, copy / name / "checkpoint-30/training_args.bin")
    tiny.edit(copy / "other/checkpoint-30/adapter_config.json", base_model_name_or_path="/secret/place/big")
    found = catalog(copy / "out", copy / "other")
    assert differences(found, [found.get(name) for name in RUN]) is None
    told = differences(found, [found.get("out-30"), found.get("other-30")])
    assert (told.names, told.rows) == (
        ("out", "other"),
        {"Base": ("base", "big"), "Learning rate": ("0.0002", "1e-05"), "Rank": ("4", "64")},
    )


def test_the_curve_pins_the_base_and_marks_the_lowest_validation_loss(service, project):
    plots, _ = curve.logged(service(sources=(str(project / "out"),)), ["out"])
    assert [marker.x for marker in plots[0].markers] == [0, 10, 20, 30, 40]
    (figure,), _ = curve.figures(plots, [], curve.CurveOptions())
    assert [(t["x"], t["y"]) for t in figure["data"] if t.get("name") == "lowest"] == [([20], [2])]


@pytest.mark.long
def test_diff_shows_how_far_an_adapter_moved_each_layer(service, project):
    app = service(sources=(str(project / "out"),))
    events = Following(weight_diff.start(app, "out-base", "out-20"))
    events.wait()
    (moved,) = (event.result for event in events.events if isinstance(event, weight_diff.Moved))
    before = tiny.llama().state_dict()
    after = (
        PeftModel.from_pretrained(tiny.llama(), project / "out/checkpoint-20").merge_and_unload().state_dict()
    )
    for layer in moved["layers"]:
        old, new = (
            torch.cat([v.flatten() for k, v in state.items() if f".{layer['layer']}.mlp" in k])
            for state in (before, after)
        )
        assert layer["parts"]["mlp"] == pytest.approx(((new - old).norm() / old.norm()).item(), rel=1e-4)
    assert len(moved["layers"]) == 2 and moved["outside"] == {"embedding": 0, "norm": 0, "output": 0}


def test_an_adapters_hash_does_not_read_its_base_again(project, tmp_path, monkeypatch):
    spec, read = ModelSpec(project / "out/checkpoint-10", base=project / "base"), set()
    whole, hash_ = readers.fingerprint(spec), readers.hash_of
    Identity(spec.of_base(), tmp_path).weights()
    monkeypatch.setattr(readers, "hash_of", lambda tensor: read.add(tensor.file.path.name) or hash_(tensor))
    assert (Identity(spec, tmp_path).weights(), read) == (whole, {"adapter_model.safetensors"})


def test_an_adapter_of_a_gptq_base_runs_on_the_unquantised_one_that_the_owner_names(catalog, copy):
    tiny.edit(shutil.copytree(copy / "base", copy / "small") / "config.json", quantization_config={"bits": 4})
    for name in ("small", "owner/llama-3-8b-GPTQ"):  # the second must not be downloaded first
        tiny.edit(copy / "out/checkpoint-10/adapter_config.json", base_model_name_or_path=name)
        with pytest.raises(ModelError, match="set `base` to the unquantised model"):
            readers.read(fetch(catalog(copy / "out"), "out-10"))
        found = catalog(copy / "out", base=str(copy / "base"))
        assert "trained on a quantised base" in readers.read(fetch(found, "out-10")).notes[0]
        assert found.get("out-base").source == str(copy / "base")


@pytest.mark.long
def test_a_stacked_run_starts_from_the_adapter_under_it_also_in_a_space(service, copy, tmp_path):
    lower = copy / "out/checkpoint-10"
    merged = PeftModel.from_pretrained(tiny.llama(), lower).merge_and_unload()
    vars(merged).pop("peft_config", None)
    wanted = [tiny.loss(merged), tiny.loss(upper := tiny.train(tiny.lora(merged), 2))]
    upper.save_pretrained(copy / "second/checkpoint-5", save_embedding_layers=False)
    app = service(options={"base": str(lower)}, sources=(str(copy / "second"),))
    assert [loss_of(app, name) for name in ("second-base", "second-5")] == pytest.approx(wanted, abs=2e-3)
    assert len({resident.worker.pid for resident in app.pool.residents()}) == 1

    registry = FileCopier(space := tmp_path / "space", {}, (), link=False).registry(
        of_sources(app, [str(copy / "second")])
    )
    (space / "registry.yaml").write_text(dump_registry(registry))
    shutil.rmtree(copy)
    there = service(registry=space / "registry.yaml")
    assert [loss_of(there, entry.id) for entry in there.entries] == pytest.approx(wanted, abs=2e-3)


def test_an_adapter_on_itself_is_refused(catalog, copy):
    for one, other in ((10, 20), (20, 10)):
        tiny.edit(
            copy / f"out/checkpoint-{one}/adapter_config.json", base_model_name_or_path=f"checkpoint-{other}"
        )
    with pytest.raises(ModelError, match="or on itself"):
        fetch(catalog(copy / "out"), "out-10")


def test_a_base_from_before_the_hub_had_owners():
    assert parse_companion("distilgpt2") == Hub("distilbert/distilgpt2")


@pytest.mark.long
@pytest.mark.torch_workers
@pytest.mark.filterwarnings("ignore")
def test_a_default_unsloth_run_opens_on_its_four_bit_base_in_llama_cpp(service, tmp_path, hub):  # noqa: F811
    name = "unsloth/tiny-unsloth-bnb-4bit"
    model = families.in_four_bits(tiny.save(tiny.llama(), tmp_path / "plain"), torch.float32)
    hub.add(name, tiny.save(model, tmp_path / "packed"))
    wanted = [tiny.loss(families.unrounded(model))]
    adapted = families.unrounded(tiny.train(tiny.lora(model, name, revision="unsloth")))
    wanted.append(tiny.loss(adapted))
    adapted.save_pretrained(tmp_path / "out/checkpoint-5", save_embedding_layers=False)
    assert abs(wanted[0] - tiny.loss(tiny.llama())) > 0.01

    app = service(sources=(str(tmp_path / "out"),))
    assert [loss_of(app, name) for name in ("out-base", "out-5")] == pytest.approx(wanted, abs=2e-3)
    assert {resident.ready.runtime for resident in app.pool.residents()} == {"llama.cpp"}
    assert len({resident.worker.pid for resident in app.pool.residents()}) == 1
