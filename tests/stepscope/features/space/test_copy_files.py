"""Each format arrives in a Space as the same model, without its training state or this machine's paths."""

import argparse
import shutil
import zipfile
from collections import OrderedDict, deque
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from gguf import GGUFWriter
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file

from engines import readers
from engines.readers.torch_file import load_torch
from scripts.launching import ROOT
from stepscope.catalog import Catalog, load_registry
from stepscope.cli import main
from stepscope.curves import to_json
from stepscope.features.findings import Review, saved_to_publish
from stepscope.features.space import command, redaction, torch_copy
from stepscope.service import Service, Settings
from tests.engines.readers import builders
from tests.support import tiny

pytestmark = pytest.mark.long


def published(tmp_path, *arguments):
    """The written Space's catalog, after it has been moved, and the names of its runs' files."""
    main_quietly("space", *arguments, "--out", tmp_path / "written")
    folder = (tmp_path / "written").rename(tmp_path / "moved")
    assert str(tmp_path) not in (folder / "registry.yaml").read_text()
    names = sorted(path.name for path in (folder / "runs").rglob("*") if path.is_file())
    return Catalog(load_registry(folder / "registry.yaml"), home=tmp_path / "home"), names


def main_quietly(*arguments):
    with pytest.raises(SystemExit) as ended:
        main(list(map(str, arguments)))
    assert not ended.value.code


def essence(catalog):
    found = {}
    for entry in (entry for run in catalog.registry.runs for entry in run.checkpoints):
        spec = catalog.local_spec(entry)
        tokenizer = readers.read(spec).tokenizer
        text = tokenizer and (tokenizer.encode("to be or not"), tokenizer.chat_template)
        found[entry.id] = (
            readers.fingerprint(spec),
            text,
            catalog.get(entry.id).kind,
            catalog.get(entry.id).step,
        )
    return found


def test_a_strength_arrives_with_its_start(tmp_path):
    base = builders.transformers_folder(tmp_path / "base")
    for name in ("checkpoint-5", "checkpoint-5/ref", "checkpoint-9"):
        builders.lora_adapter(tmp_path / "lora" / name, base)
    sources = [f"{tmp_path}/lora/checkpoint-{step}@0.5" for step in (5, 9)]
    before = essence(Catalog(None, sources, home=tmp_path / "home"))
    catalog, _ = published(tmp_path, *sources)
    shutil.rmtree(tmp_path / "lora")
    shutil.rmtree(base)
    after, names = essence(catalog), [name for name in before if "@" in name]
    assert len(names) == 2
    assert [after[name] for name in names] == [before[name] for name in names]


def test_every_format_is_the_same_model_there(tmp_path):
    runs = tmp_path / "runs"
    builders.nanogpt(builders.made(runs / "nanogpt" / "out") / "ckpt.pt")
    builders.nanochat(runs / "nanochat", stage="chatsft")
    trainer = builders.transformers_folder(runs / "trainer" / "checkpoint-20", max_shard_size="20KB")
    for name in ("optimizer.pt", "scheduler.pt", "rng_state.pth", "training_args.bin", ".env", "train.py"):
        (trainer / name).write_text("private")
    base = builders.transformers_folder(tmp_path / "elsewhere" / "base")
    builders.lora_adapter(runs / "lora" / "checkpoint-5", base)
    before = essence(Catalog(None, [str(runs)], home=tmp_path / "home"))
    catalog, names = published(tmp_path, runs)
    shutil.rmtree(runs)
    shutil.rmtree(base)
    assert len(before) == 5 and essence(catalog) == before
    assert not {
        "optimizer.pt",
        "scheduler.pt",
        "rng_state.pth",
        "training_args.bin",
        ".env",
        "train.py",
    } & set(names)
    assert "optimizer" not in torch.load(next((tmp_path / "moved").rglob("ckpt.pt")))


def test_a_registrys_folders_are_listed_and_its_hub_repositories_stay_to_be_searched(tmp_path):
    for name in ("first", "second"):
        builders.transformers_folder(tmp_path / "runs" / name / "checkpoint-1")
    runs = "[{id: hub, source: hf://owner/repo}, {id: mine, source: runs}]"
    (tmp_path / "registry.yaml").write_text(f"version: 1\nruns: {runs}")
    published(tmp_path, "--registry", tmp_path / "registry.yaml")
    found = [
        (run.id, run.source, len(run.checkpoints))
        for run in load_registry(tmp_path / "moved" / "registry.yaml").runs
    ]
    assert found == [("hub", "hf://owner/repo", 0), ("mine-first", None, 1), ("mine-second", None, 1)]


def test_a_model_with_its_own_code_brings_it(tmp_path):
    registry = ROOT / "examples" / "tensor_train" / "registry.yaml"
    catalog, names = published(tmp_path, registry)
    original = Catalog(load_registry(registry), home=tmp_path / "home")
    for name in ("tensor-train", "tensor-train-untrained"):
        there, here = (one.local_spec(one.get(name)) for one in (catalog, original))
        assert (
            replace(there, path=here.path) == here and readers.read(there).facts == readers.read(here).facts
        )
    assert any(name.endswith(".log.json") for name in names) and "train.py" not in names


def test_a_loader_brings_only_the_modules_that_it_imports(tmp_path):
    code = builders.made(tmp_path / "code")
    builders.byte_tokenizer(code)
    for name, text in {
        "model": "import layers, torch",
        "layers": "from norms import x",
        "norms": "",
        "keys": "",
    }.items():
        (code / f"{name}.py").write_text(text)
    torch.save({"w": torch.ones(3, 3)}, tmp_path / "weights.pt")
    catalog, names = published(tmp_path, tmp_path / "weights.pt", "--option", f"loader={code}/model.py:load")
    assert [name for name in names if name.endswith(".py")] == ["layers.py", "model.py", "norms.py"]
    (entry,) = catalog.registry.runs[0].checkpoints
    assert readers.read(catalog.local_spec(entry)).tokenizer.encode("a")


@pytest.mark.parametrize("protocol", [2, 4])
def test_a_torch_file_loses_its_optimizer_and_nothing_else(tmp_path, protocol):
    model = torch.nn.Sequential(OrderedDict(scaler=torch.nn.Linear(64, 64), head=torch.nn.Linear(64, 64)))
    model.head.weight = model.scaler.weight
    optimizer = torch.optim.AdamW(model.parameters())
    model(torch.ones(64)).sum().backward()
    optimizer.step()
    kept = {
        "model": model.state_dict(),
        "args": argparse.Namespace(optimizer="adamw"),
        "optimizer_name": "adamw",
    }
    old, new = tmp_path / "old.pt", tmp_path / "new.pt"
    # First, so that it is what defines the names that the rest refers back to.
    torch.save(
        {"optimizer": optimizer.state_dict(), **kept, "both": [optimizer.state_dict()]},
        old,
        pickle_protocol=protocol,
    )
    assert torch_copy.copy_torch(old, new, for_own_loader=True)
    loaded = torch.load(new, weights_only=False, mmap=True)
    assert loaded.keys() == kept.keys() and loaded["args"] == kept["args"]
    assert all(torch.equal(loaded["model"][name], tensor) for name, tensor in kept["model"].items())
    assert loaded["model"]["head.weight"].data_ptr() == loaded["model"]["scaler.weight"].data_ptr()
    assert new.stat().st_size < old.stat().st_size / 2 and zipfile.ZipFile(new).testzip() is None
    assert all(tensor.offset % 64 == 0 for tensor in load_torch(new)["model"].values())
    torch.save(kept["model"], old)
    assert not torch_copy.copy_torch(old, new, for_own_loader=True)


_VALUES = st.recursive(
    st.none()
    | st.integers()
    | st.text(max_size=3)
    | st.binary(max_size=3)
    | st.sets(st.integers(), max_size=2),
    lambda inner: (
        st.lists(inner, max_size=4) | st.tuples(inner, inner) | st.dictionaries(st.text(max_size=2), inner)
    ),
    max_leaves=12,
)


@given(
    st.dictionaries(st.sampled_from("abcd"), _VALUES), st.sampled_from([dict, OrderedDict]), st.integers(2, 5)
)
def test_whatever_else_a_torch_file_holds_is_written_again_as_it_was(
    tmp_path_factory, fields, kind, protocol
):
    old, new = (tmp_path_factory.mktemp("torch") / "ckpt.pt" for _ in range(2))
    whole = kind(fields, again=deque(fields.values()), args=argparse.Namespace(**fields))
    torch.save(whole | {"optimizer": {"param_groups": []}}, old, pickle_protocol=protocol)
    assert torch_copy.copy_torch(old, new, for_own_loader=True)
    assert torch.load(new, weights_only=False) == whole


def test_no_key_path_or_sample_is_published(tmp_path, capsys):
    key, private = "hf_" + "x" * 30, "/home/me/private-project"
    gpt = builders.nanogpt(builders.made(tmp_path / "runs/gpt/out") / "ckpt.pt")
    saved = torch.load(gpt)
    saved["config"] |= {"out_dir": f"{private}/out", "wandb_key": "0123abcd", "note": "a training sample"}
    torch.save(saved | {"data": Path(private, "train.bin")}, gpt)
    lines = [f"iter {n}: loss {3 - n / 10}, time 1ms\n" for n in range(9)]
    (gpt.parent / "train.log").write_text(f"+ export HF_TOKEN={key}\na training sample\n{''.join(lines)}")
    trainer = builders.transformers_folder(tmp_path / "runs/trainer/checkpoint-20")
    tiny.state(trainer, 20, best_model_checkpoint=f"{private}/checkpoint-20", trial_params={"token": key})
    tiny.edit(trainer / "config.json", _name_or_path=f"{private}/base", hub_token=key)
    weights = trainer / "model.safetensors"
    save_file(
        {name: t.clone() for name, t in load_file(weights).items()}, weights, {"format": "pt", "cwd": private}
    )
    writer = GGUFWriter(builders.made(tmp_path / "one") / "model.gguf", "llama")
    writer.add_string("quantize.imatrix.file", f"{private}/imatrix.dat")
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    assert redaction.copy_gguf(tmp_path / "one/model.gguf", tmp_path / "clean.gguf")
    before = Catalog(None, [str(tmp_path / "runs")], home=tmp_path / "home")

    catalog, names = published(tmp_path, tmp_path / "runs")
    files = [tmp_path / "clean.gguf", *(p for p in (tmp_path / "moved/runs").rglob("*") if p.is_file())]
    for secret in (key, "private-project", "0123abcd", "a training sample", str(tmp_path)):
        assert [path for path in files if secret.encode() in path.read_bytes()] == []
    assert essence(catalog) == essence(before)
    for run in before.registry.runs:
        there, here = (to_json(one.log(run.id, run.stages[0].id))["series"] for one in (catalog, before))
        assert there == here != []
    listed = capsys.readouterr().out
    assert all(name in listed for name in names)


def test_an_opt_in_entry_is_published_only_when_named(tmp_path):
    for name in ("open", "private"):
        builders.transformers_folder(tmp_path / name)
    entries = "[{id: open, source: open}, {id: private, source: private, opt_in: true}]"
    (registry := tmp_path / "registry.yaml").write_text(
        f"version: 1\nruns: [{{id: r, checkpoints: {entries}}}]"
    )
    for named, wanted in (((), ["open"]), (("r",), ["open"]), (("private",), ["private"])):
        catalog, names = published(tmp_path, *named, "--registry", registry)
        assert list(essence(catalog)) == wanted and names.count("model.safetensors") == 1
        shutil.rmtree(tmp_path / "moved")


def test_findings_still_hold_for_the_copies_that_redaction_has_changed(tmp_path, monkeypatch):
    runs = tmp_path / "runs"
    base = builders.transformers_folder(tmp_path / "elsewhere" / "base")
    for step in (5, 10):
        builders.lora_adapter(runs / "lora" / f"checkpoint-{step}", base)
        trainer = builders.transformers_folder(runs / "trainer" / f"checkpoint-{step}")
        tiny.state(trainer, step)
        tiny.edit(trainer / "config.json", _name_or_path="/home/me/base", hub_token="hf_" + "x" * 30)
    monkeypatch.setattr(command, "review_to_publish", lambda *_: Review(finished=True))  # no model need run
    main_quietly("space", runs, "--review", "--out", tmp_path / "space")
    shutil.rmtree(runs)
    with Service(Settings(registry=tmp_path / "space" / "registry.yaml")) as there:
        opened = {
            run.label: bool(saved_to_publish(there, [there.entry(entry.id) for entry in run.checkpoints]))
            for run in there.registry.runs
        }
    assert list(opened.values()) == [True, True], opened
