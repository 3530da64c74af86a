"""What trainers leave behind, on disk and on the Hub, found with no configuration."""

import json

import pytest

from stepscope.catalog import UnknownModel, load_registry, local_files
from stepscope.catalog.errors import Missing, SourceError
from tests.stepscope.catalog.making import (
    entries,
    fetch,
    gguf_files,
    ids,
    model,
    trainer_checkpoint,
    weights,
    write,
)
from tests.support.commands import stepscope
from tests.support.helpers import DEMO, REFERENCES, until

CSV = "step,loss\n10,5\n1000,2\n"
TRAINER = trainer_checkpoint(1000) | trainer_checkpoint(90) | trainer_checkpoint(500)


@pytest.fixture(params=["folder", "hub"])
def place(request, hub, tmp_path):
    """Put files in a folder or a repository called `out`, and return that source."""

    def put(held):
        if request.param == "hub":
            hub.add("a/out", held)
            return "hf://a/out"
        return str(write(tmp_path / "out", held))

    return put


def outline(catalog):
    """Each stage's log and steps."""
    return [
        (
            stage.log and stage.log.rpartition("out/")[2],
            [e.step for e in run.checkpoints if e.stage == stage.id],
        )
        for run in catalog.registry.runs
        for stage in run.stages
    ]


def test_trainer(catalog, place):
    opened = catalog(place(TRAINER | model(7) | {"training_args.bin": "x"}))
    assert ids(opened) == ["out-90", "out-500", "out-1000", "out"]
    assert outline(opened) == [("checkpoint-1000/trainer_state.json", [90, 500, 1000, None])]
    assert opened.log("out", "train").main_loss.x[-1] == 1000
    assert (opened.get("out-500").loss, opened.get("out-500").lr) == (2, 1e-4)
    assert opened.registry.selection == ("out-90", "out")


def test_a_tokenizer_in_the_parent_comes_along(catalog, place):
    held = {name: data for name, data in TRAINER.items() if "tokenizer" not in name}
    spec = fetch(catalog(place(held | {"tokenizer.json": "{}"})))
    assert (spec.path.parent / "tokenizer.json").exists()


def test_quantisations_are_a_run(catalog, place):
    held = (
        gguf_files("m-Q4_K_M.gguf", 1)
        | gguf_files("m-Q8_0.gguf", 2)
        | gguf_files("F16/m-F16.gguf", 3, shards=2)
    )
    opened = catalog(place(held | gguf_files("mmproj-F16.gguf")))
    assert [sorted(e.id for e in run.checkpoints) for run in opened.registry.runs] == [
        ["m-f16", "m-q4_k_m", "m-q8_0"]
    ]
    with pytest.raises(SourceError, match=r"holds 3 checkpoints.*m-Q8_0\.gguf"):
        opened.add(place(held))


def test_experiments_side_by_side_keep_their_own_logs(catalog, place):
    held = {}
    for name in ("lr-high", "lr-low"):
        held |= (
            model(1, under=f"{name}/step_2k/")
            | model(2, under=f"{name}/step_300/")
            | {f"{name}/loss.csv": CSV}
        )
    assert outline(catalog(place(held))) == [
        ("lr-high/loss.csv", [300, 2000]),
        ("lr-low/loss.csv", [300, 2000]),
    ]


def test_stages_are_one_run(catalog, place):
    held = model(1, under="sft/checkpoint-5/") | model(2, under="pretrain/checkpoint-900/")
    opened = catalog(place(held | {"sft_log.csv": CSV, "pretrain_log.csv": CSV}))
    assert outline(opened) == [("pretrain_log.csv", [900]), ("sft_log.csv", [5])]


def test_a_chat_template_makes_a_chat_model(catalog, place):
    opened = catalog(place(model(**{"tokenizer_config.json": '{"chat_template": "{{ messages }}"}'})))
    assert entries(opened)[0].kind == "chat"


@pytest.mark.parametrize("name", ["results.csv", "logs/a.tsv", "train.log", "slurm-1.out"])
def test_a_log_of_any_name(catalog, tmp_path, name):
    held = model(under="step-10/") | {name: CSV, "data.jsonl": '{"text": "a"}\n', "a.log": "step,acc\n1,1\n"}
    assert outline(catalog(write(tmp_path / "out", held))) == [(name, [10])]


def test_the_layouts_of_single_files(catalog, hub, tmp_path):
    from tests.engines.readers import builders

    gpt2 = builders.tiny_model("gpt2")
    for step in (1000, 250):
        builders.nanogpt(tmp_path / f"nano/out/ckpt_{step}.pt", step=step)
        builders.build_nanogpt(tmp_path / f"build/log/model_{step:05}.pt", gpt2, step)
        builders.llmc(tmp_path / f"llmc/model_{step:08}.bin", gpt2)
        builders.small_finest_web(
            tmp_path / f"web/trainingCheckpoints/ckpt_pre_step{step}.pt", gpt2, step=step
        )
        builders.nanochat(tmp_path / "chat", step=step)
    builders.nanochat(tmp_path / "chat", stage="chatsft", step=7)
    builders.small_finest_web(tmp_path / "web/sftCheckpoints/ckpt_sft_step7.pt", gpt2, step=7)
    clutter = (
        "llmc/state_00000250_00000.bin",
        "nano/data/train.bin",
        "chat/base_checkpoints/d3/optim_000250.pt",
    )
    write(tmp_path, dict.fromkeys(clutter, "x"))
    for name in ("nano", "build", "llmc", "web", "chat"):
        hub.add(f"a/{name}", tmp_path / name)
        expected = [(250, "completer"), (1000, "completer"), *[(7, "chat")] * (name in ("web", "chat"))]
        for source in (tmp_path / name, f"hf://a/{name}"):
            opened = catalog(source)
            assert [(e.step, e.kind) for e in entries(opened)] == expected, source
            assert (len(opened.registry.runs), [p for p in opened.problems if "branches" not in p]) == (1, [])
    assert not hub.downloaded()
    fetch(opened)
    assert sorted(name.rpartition("/")[2] for name in hub.downloaded()) == [
        "meta_000250.json",
        "model_000250.pt",
        "tokenizer.pkl",
    ]


def test_the_reference_checkpoints(catalog):
    for folder in REFERENCES.glob("*/"):
        opened = catalog(folder)
        assert ([e.format.split("-")[0] for e in entries(opened)], opened.problems) == (
            [folder.name.split("-")[0]],
            [],
        )


def test_150_branches_cost_three_requests(catalog, hub):
    steps = [0, 1, 2, 512, *range(1000, 147_000, 1000)]
    for branch in [*sorted(f"step{step}" for step in steps), "main", "fix-readme"]:
        hub.add("a/pythia", model(len(branch)), revision=branch)
    opened = catalog("hf://a/pythia")
    assert [entry.step for entry in entries(opened)] == [*steps, None]
    assert (len(hub.requests), hub.downloaded()) == (3, [])
    assert (fetch(opened, "pythia-step512").path / "model.safetensors").read_bytes() == weights(7)


def test_branches_in_stages(catalog, hub):
    for branch in (
        "stage2-step10-tokens1B",
        "stage1-step9000-tokens38B",
        "stage1-step10000-tokens42B",
        "main",
    ):
        hub.add("a/olmo", model(), revision=branch)
    found = [(e.stage, e.step, e.tokens_seen) for e in entries(catalog("hf://a/olmo"))]
    assert found == [
        ("stage1", 9000, 38e9),
        ("stage1", 10000, 42e9),
        ("stage2", 10, 1e9),
        ("stage2", None, None),
    ]
    assert len(entries(catalog("hf://a/olmo@stage2-step10-tokens1B"))) == 1
    hub.has_refs_api = False
    opened = catalog("hf://a/olmo")
    assert ids(opened) == ["olmo"]
    assert "Only the main branch" in opened.problems[0]


def test_a_listing_of_several_pages(catalog, hub):
    hub.page_size = 2
    hub.add("a/out", TRAINER)
    assert len(entries(catalog("hf://a/out"))) == 3


def test_a_registrys_hub_run_is_listed_in_the_background(catalog, hub):
    hub.add("a/out", TRAINER)
    opened = catalog(yaml="selection: [mine-90]\nruns: [{id: mine, source: hf://a/out, note: Mine.}]")
    assert (hub.requests, opened.problems) == ([], [])
    opened.start()
    until(lambda: ids(opened) == ["mine-90", "mine-500", "mine-1000"])
    assert (opened.registry.selection, opened.get("mine-90").note) == (("mine-90",), "Mine.")


def test_a_log_at_a_url_is_renewed_at_each_start_and_kept_for_offline(catalog, hub):
    text = f"runs: [{{id: r, log: '{hub.file_url('a/logs', 'loss.csv')}', checkpoints: [hf://a/m]}}]"
    for log, last in ((CSV, 1000), (CSV + "2000,1\n", 2000), (None, 2000)):
        hub.add("a/logs", {"loss.csv": log} if log else {})
        assert catalog(yaml=text).log("r", "train").main_loss.x[-1] == last


def test_sources_come_first_and_keep_their_ids_apart(catalog, tmp_path):
    first, second = (write(tmp_path / name / "out", trainer_checkpoint(10)) for name in "ab")
    opened = catalog(first, second, first, yaml="runs: [{id: r, checkpoints: [hf://a/m]}]")
    assert ids(opened) == ["out-10", "out-2-10", "m"]
    assert [entry.id for entry in opened.add_all("out-2")] == ["out-2-10"]
    with pytest.raises(UnknownModel):
        opened.get(str(first))  # a visitor's name is never a path


def test_links_neither_loop_nor_double(catalog, tmp_path):
    folder = write(tmp_path / "out", trainer_checkpoint(10))
    (folder / "a-latest").symlink_to("checkpoint-10")
    (folder / "loop").symlink_to(folder)
    assert ids(catalog(folder)) == ["out-10"]


def test_nothing_to_find(catalog, tmp_path, monkeypatch):
    with pytest.raises(Missing, match="does not exist"):
        catalog(tmp_path / "absent")
    with pytest.raises(Missing, match="No checkpoint was found"):
        catalog(write(tmp_path / "notes", {"a.md": "", "b.md": ""}))
    with pytest.raises(Missing, match=r"can be read.*ckpt\.pt"):
        catalog(write(tmp_path / "broken", {"ckpt.pt": "no pickle"}))
    monkeypatch.setattr(local_files, "MAX_FILES", 1)
    with pytest.raises(SourceError, match="Name the training run's own folder"):
        catalog(tmp_path / "notes")


@pytest.mark.long
def test_scan_prints_a_registry_that_means_the_same(catalog, tmp_path):
    (tmp_path / "scanned.yaml").write_text(stepscope("scan", DEMO).stdout)
    assert load_registry(tmp_path / "scanned.yaml").model_dump() == catalog(DEMO).registry.model_dump()


def test_scan_as_json_and_its_mistakes(tmp_path):
    folder = write(tmp_path / "out", TRAINER | model(1000))
    found = json.loads(stepscope("scan", folder, "--json", "--option", "kind=chat").stdout)["checkpoints"]
    assert [(e["step"], e["kind"], e["format"], e["aliases"]) for e in found[1:]] == [
        (500, "chat", "transformers", []),
        (1000, "chat", "transformers", ["out"]),  # the final save
    ]
    failed = stepscope("scan", write(tmp_path / "early", {"loss.csv": CSV}))
    assert (failed.returncode, failed.stdout, failed.stderr.count("\n")) == (2, "", 1)
