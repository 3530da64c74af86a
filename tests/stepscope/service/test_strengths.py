"""Names such as `out-40@0.5`, from a source or a visitor to a worker, and to a saved folder."""

import json
import statistics

import pytest
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig

from engines import precision_plan
from engines.errors import UserError
from engines.saving import Folder
from stepscope.catalog import Catalog, UnknownModel, dump_registry, load_registry, strengths
from stepscope.service.batch import Batch, MemoryStore, ReplyRequest
from stepscope.service.batch.backends import on_ray
from stepscope.service.batch.keys import identify, keys_of
from stepscope.service.saving import save_model
from tests.engines.readers.test_blending import blended, trained, weights_of
from tests.support import tiny
from tests.support.commands import stepscope
from tests.support.helpers import Following

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")
REQUEST = ReplyRequest("Hi", seed=1, max_tokens=12)


@pytest.fixture
def app(service, project):
    return service(sources=(str(project / "out"),), threads=1)


def wanted_loss(project, share):
    base = project / "base"
    return tiny.loss(blended(base, weights_of(base), weights_of(base, project / "out/checkpoint-40"), share))


def losses(app, *names):
    """Each model's mean loss on the tiny text."""
    answers = [Following(app.score(name, tiny.TEXT)).wait()[0] for name in names]
    assert [answer.error for answer in answers if answer.error] == []
    return [-statistics.mean(answer.scored.logprobs) for answer in answers]


@pytest.mark.slow
def test_strengths_share_their_base_and_leave_nothing_behind(own_home, app, project):
    listed, version = app.entries, app.catalog.version
    found = losses(app, "out-40@0", "out@0.50", "out-40@1", "out-40@1.5")
    assert found == pytest.approx([wanted_loss(project, share) for share in (0, 0.5, 1, 1.5)], abs=0.005)
    assert len({resident.worker.pid for resident in app.pool.residents()}) == 1
    assert len(list(app.catalog.native_folder.glob("*.gguf"))) == 1
    assert (app.entries, app.catalog.version) == (listed, version)
    entry = app.entry("out@0.50")
    assert (entry.id, entry.label, entry.loss) == ("out-40@0.5", "out, step 40 at strength 0.5", None)


@pytest.mark.long
def test_stored_answers_are_kept_apart(app):
    work = [(app.entry(name), [REQUEST]) for name in ("out-40", "out-40@0.5", "out-40@0.25")]
    batch = Batch(app, MemoryStore())
    first, again = batch.run(work), batch.run(work)
    assert [(outcome.reused, later.reused) for outcome, later in zip(first, again, strict=True)] == [
        (0, 1)
    ] * 3
    assert len({outcome[REQUEST].text for outcome in again}) == 3


@pytest.mark.slow
def test_a_full_fine_tune_is_blended_and_few_of_its_conversions_stay(
    own_home, service, project, tmp_path, monkeypatch
):
    monkeypatch.setitem(precision_plan.KEPT_OF_STRENGTHS, ".gguf", 1)
    base, full = project / "base", tiny.save(tiny.train(tiny.llama()), tmp_path / "full/checkpoint-8")
    app = service(sources=(str(full.parent),), options={"base": str(base)}, threads=1, max_resident=1)
    wanted = [tiny.loss(blended(base, weights_of(base), weights_of(full), share)) for share in (1, 0.25, 0.5)]
    assert losses(app, "full-8", "full-8@0.25", "full-8@0.5") == pytest.approx(wanted, abs=0.005)
    app.catalog.disk.tidy()
    kept = [precision_plan.is_of_a_strength(path) for path in app.catalog.native_folder.glob("*.gguf")]
    assert sorted(kept) == [False, True]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("out-40@3", "from 0 to 2"),
        ("out-40@", "is not a strength"),
        ("out-40@0.5@0.5", "no model called"),
        ("out-base@0.5", "where its run starts"),
        ("out-40@" + "mlp=0," * 50, "at most 8 terms"),
    ],
)
def test_a_bad_name_says_why(app, name, cause):
    with pytest.raises(UnknownModel, match=cause):
        app.entry(name)


@pytest.mark.parametrize(
    ("source", "parts"),
    [
        ("hf://me/run@0.5", ("hf://me/run@0.5", None)),
        ("hf://me/run@1.0@0.5", ("hf://me/run@1.0", "0.5")),
        ("hf://me/run/checkpoint-8@0.5,mlp=0", ("hf://me/run/checkpoint-8", "0.5,mlp=0")),
        ("hf://me/run@0.5/checkpoint-8", ("hf://me/run@0.5/checkpoint-8", None)),
        ("https://me:secret@host", ("https://me:secret@host", None)),
        ("https://host/a.gguf?by=me@1", ("https://host/a.gguf?by=me@1", None)),
        ("lr@0.5", ("lr@0.5", None)),
        ("lr@0.5@0.25", ("lr@0.5", "0.25")),
        ("lr@0.5/@1", ("lr@0.5/", None)),
        ("me@work", ("me@work", None)),
    ],
)
def test_an_at_that_means_something_else_keeps_its_meaning(tmp_path, monkeypatch, source, parts):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lr@0.5").mkdir()
    assert strengths.split(source) == parts


def test_a_source_at_a_strength_is_a_run_with_the_same_start(project, tmp_path):
    catalog = Catalog(None, [f"{project}/out@0.5"], home=tmp_path)
    run = catalog.registry.runs[0]
    assert [(entry.step, entry.strength) for entry in run.checkpoints] == [
        (0, None),
        *((step, "0.5") for step in (10, 20, 30, 40)),
    ]
    assert catalog.given() == {entry.id for entry in run.checkpoints}
    assert catalog.registry.default_model == "out-40@0.5"
    assert {entry.val_loss for entry in run.checkpoints[1:]} == {None}
    catalog.find_duplicates()
    assert catalog.duplicates(run.checkpoints[-1]) == ()

    (tmp_path / "registry.yaml").write_text(dump_registry(catalog.registry))  # as Ray and a Space get it
    again = Catalog(load_registry(tmp_path / "registry.yaml"), home=tmp_path)
    assert again.local_spec(again.get("out-40@0.5")) == catalog.local_spec(run.checkpoints[-1])


@pytest.mark.long
def test_a_node_of_a_cluster_finds_the_same_keys(app):
    entry, partner = app.entry("out-40@0.5,mlp=0..1"), app.entry("out-40@0.25")
    node = on_ray._Actor(entry, [partner], app.settings)
    there = [node.call("keys", one.id, "content") for one in (entry, partner)]
    node.close()
    assert there == [keys_of(app, one, identify(app, one)) for one in (entry, partner)]


def test_a_checkpoint_of_preference_training_is_counted_from_its_reference(project, tmp_path):
    last = trained(tmp_path / "dpo/checkpoint-6", project / "base", 2)
    trained(last / "ref", project / "base")
    by_run, alone = Catalog(None, [str(last.parent)], home=tmp_path), Catalog(None, home=tmp_path)
    assert by_run.local_spec(by_run.get(f"{by_run.registry.default_model}@0.5")).start == last / "ref"
    assert alone.local_spec(alone.add(f"{last}@0.5")).start == last / "ref"


@pytest.mark.long
def test_the_saved_adapter_loads_with_nothing_of_ours(project, tmp_path):
    out = tmp_path / "new" / "weaker"
    done = stepscope("save", "out/checkpoint-40@0.5", "--out", out, cwd=project)
    assert "as a PEFT adapter" in done.stdout, done.stderr
    base = json.loads((out / "adapter_config.json").read_text())["base_model_name_or_path"]
    model = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base), out)
    tokenizer = AutoTokenizer.from_pretrained(out)
    assert tiny.loss(model, tokenizer) == pytest.approx(wanted_loss(project, 0.5), abs=1e-5)
    assert tokenizer.chat_template == tiny.TEMPLATE
    assert GenerationConfig.from_pretrained(out).eos_token_id == 257
    assert "strength `0.5`" in (out / "README.md").read_text()


def test_the_owners_template_and_card_are_saved(service, project, tmp_path):
    app = service(sources=(str(project / "out"),), options={"template": "chatml"})
    save_model(app, app.entry("out-40"), tmp_path / "out", card="Ours.", extra={"figures.json": "{}"})
    chat = AutoTokenizer.from_pretrained(tmp_path / "out").apply_chat_template(
        [{"role": "user", "content": "Hi"}], tokenize=False
    )
    assert chat == "<|im_start|>user\nHi<|im_end|>\n"
    assert (tmp_path / "out/README.md").read_text() == "Ours."
    assert (tmp_path / "out/figures.json").read_text() == "{}"


def test_nothing_is_overwritten_or_put_in_the_run_or_left_half_written(app, project, tmp_path, monkeypatch):
    entry = app.entry("out-40@0.5")
    (tmp_path / "link").symlink_to(project / "out")
    for out, cause in [
        (tmp_path, "exists already"),
        (project / "out/weaker", "never changed"),
        (project / "base/weaker", "never changed"),
        (tmp_path / "link/weaker", "never changed"),
    ]:
        with pytest.raises(UserError, match=cause):
            save_model(app, entry, out)
    write = Folder.write

    def fill_the_disk(self, folder):
        write(self, folder)
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Folder, "write", fill_the_disk)
    with pytest.raises(UserError, match="No space left"):
        save_model(app, entry, tmp_path / "weaker")
    assert [path.name for path in tmp_path.iterdir()] == ["link"]
