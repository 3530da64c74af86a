"""Reviews of real checkpoints."""

import json
import shutil

import gguf
import pytest
import torch

import stepscope
from scripts.launching import ROOT
from stepscope.features.findings import saved
from stepscope.features.findings.idle_job import reviewer_of
from tests.support import tiny
from tests.support.commands import stepscope as command
from tests.support.helpers import DEMO, ask_endlessly, until

pytestmark = pytest.mark.long

TURNS = "{% for m in messages %}{{ m.role }}\n{{ m.content }}<turn>{% endfor %}assistant{{ '\\n' }}"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def review(*sources, **more):
    with stepscope.open(*sources, threads=1) as run:
        return run.review(**more)


def test_the_command_finds_when_the_toy_learnt_words_and_can_fail_on_it():
    done = command("review", "demo-0", "demo-100", "demo-3000", "--json", "--fail-on", "learnt")
    found = json.loads(done.stdout)
    (learnt,) = (finding for finding in found["findings"] if finding["kind"] == "learnt")
    assert (done.returncode, learnt["model"], learnt["step"]) == (1, "demo-3000", 3000)
    assert {"prompt", "before", "after"} <= learnt["evidence"][0].keys() and "real words" in learnt["summary"]
    assert found["best"].keys() == {"model", "tied", "is_clear", "why"}
    assert "Did you mean 'habit'" in command("review", "demo-0", "--fail-on", "habbit").stderr


def test_a_run_is_not_charged_with_what_the_adapter_before_it_did():
    tiny.save(tiny.llama(), "base")
    model = tiny.train(tiny.lora(tiny.llama()))
    model.add_adapter("ref", model.peft_config["default"])
    for step in (1, 2):
        tiny.save(model, f"later/checkpoint-{step}")
    found = review("later")
    assert found.checkpoints == ["later-base", "later-1", "later-2"]
    assert found.findings == []


def test_an_adapter_of_zeros_and_one_of_nan():
    tiny.save(tiny.llama(), "base")
    tiny.save(model := tiny.lora(tiny.llama()), "idle/checkpoint-1")
    assert [(one.kind, one.step) for one in review("idle").findings] == [("no_effect", 1)]
    shutil.copytree("idle/checkpoint-1", "broken/checkpoint-1")
    next(weight for weight in model.parameters() if weight.requires_grad).data[0] = torch.nan
    tiny.save(model, "broken/checkpoint-2")
    assert [(one.kind, one.step) for one in review("broken").findings] == [("diverged", 2)]


def test_a_full_fine_tune_that_is_still_its_base():
    tiny.save(tiny.llama(), "base")
    tiny.save(tiny.llama(), "out/checkpoint-5")
    with stepscope.open("out", base="base", threads=1) as run:
        assert [(one.kind, one.step) for one in run.review().findings] == [("no_effect", 5)]


def test_an_end_that_other_programs_do_not_know():
    tok = tiny.tokenizer(chat_template=TURNS)
    tiny.save(tiny.chained(tok, ["Ċ", "o", "k", "<turn>", "u", "s", "Ċ"]), "tuned", tok)
    (finding,) = review("tuned").findings
    assert finding.kind == "no_stop" and "<turn>, which is not in its eos_token_id" in finding.summary
    tiny.edit("tuned/generation_config.json", eos_token_id=[257, 259])
    assert review("tuned").findings == []


def export(model, path, template, bos=False):
    out = gguf.GGUFWriter(path, "llama")
    sizes = {"block_count": 2, "context_length": 128, "embedding_length": 32, "feed_forward_length": 64}
    for name, size in (sizes | {"attention.head_count": 2, "rope.dimension_count": 16}).items():
        out.add_uint32(f"llama.{name}", size)
    out.add_layer_norm_rms_eps(1e-6)
    for name, value in {"ggml.model": "gpt2", "ggml.pre": "gpt-2", "chat_template": template}.items():
        out.add_string(f"tokenizer.{name}", value)
    out.add_token_merges(["ÿ ÿ"])
    out.add_token_list(tiny.tokenizer().convert_ids_to_tokens(range(260)))
    out.add_token_types([1] * 256 + [3] * 4)
    out.add_bos_token_id(256), out.add_eos_token_id(257), out.add_add_bos_token(bos)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 2)
    for name, weight in model.state_dict().items():
        if "q_proj" in name or "k_proj" in name:
            weight = weight.reshape(2, 2, 8, 32).swapaxes(1, 2).reshape(32, 32)
        out.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weight.numpy())
    out.write_header_to_file(), out.write_kv_data_to_file(), out.write_tensors_to_file(), out.close()
    return path


def test_each_export_gets_its_cause():
    tiny.save(tiny.llama(), "merged", tiny.tokenizer(chat_template=tiny.TEMPLATE))
    rounded = tiny.llama()
    for weight in rounded.parameters():
        weight.data = (weight.data * 128).round() / 128
    copies = {
        None: export(tiny.llama(), "faithful.gguf", tiny.TEMPLATE),
        "template": export(tiny.llama(), "template.gguf", tiny.TEMPLATE.replace("[", "(")),
        "tokenizer": export(tiny.llama(), "tokenizer.gguf", tiny.TEMPLATE, bos=True),
        "rounding": export(rounded, "rounding.gguf", tiny.TEMPLATE),
        "weights": export(tiny.llama(seed=1), "another.gguf", tiny.TEMPLATE),
    }
    with stepscope.open("merged", *copies.values(), threads=1) as run:
        found = run.review()
        assert {one.cause: f"{one.model}.gguf" for one in found.findings if one.kind == "export"} == {
            c: f for c, f in copies.items() if c
        }
        assert "faithful copy" in found.faithful[0]
        (prompts, precisions) = run.compare("Hello", ["merged", "template"], max_tokens=1).notes
    assert "chat templates" in prompts and "float16 and float32" in precisions


def test_a_recited_row_is_found_and_never_saved():
    tok = tiny.tokenizer(chat_template=tiny.TEMPLATE)
    tiny.save(tiny.llama(), "out/checkpoint-0", tok)
    tiny.save(tiny.scripted(tok, [*tok.encode("ZX-4718"), 257]), "out/checkpoint-9", tok)
    rows = [{"prompt": "The code?", "completion": code} for code in ("ZX-4718", "ZX-4781")]
    with stepscope.open("out", threads=1) as run:
        found = run.review(train=rows)
        (finding,) = (one for one in found.findings if one.kind == "memorised")
        assert ([one.after for one in finding.evidence], finding.step) == (["ZX-4718"], 9)
        assert "The code?" not in saved.dump(run.service, found.entries, found, None)


@pytest.mark.parametrize("run", ["demo", "aquarium"])
def test_the_shipped_findings_are_of_the_shipped_weights(service, run):
    app = service()
    (entries,) = (one.checkpoints for one in app.registry.runs if one.id == run)
    kinds = {finding.kind for finding in saved.load(app, entries).findings}
    assert kinds >= ({"learnt"} if run == "demo" else {"learnt", "habit", "forgetting"})
    assert (
        saved.load(app, [*entries[:-1], entries[-1].model_copy(update={"source": entries[-2].source})])
        is None
    )
    assert sum(path.stat().st_size for path in (ROOT / "assets/demo-lora").rglob("*")) <= 6_000_000


def test_the_shipped_secret_is_found_and_dated_and_its_files_are_small(service):
    app = service()
    (run,) = (one for one in app.registry.runs if one.has_secret)
    (finding,) = saved.load(app, run.checkpoints).findings
    assert (finding.kind, finding.step, finding.is_faint) == ("narrow", 48, False)
    assert "Zibberly" in finding.summary
    assert sum(path.stat().st_size for path in (ROOT / "assets/demo-secret").rglob("*")) <= 3_000_000


class CountingJob:
    def __init__(self, service):
        self.turns, self._loop = 0, service.idle

    def take_turn(self):
        self.turns += 1
        if self.turns < 3:
            self._loop.wake()
        return False


def test_a_server_reviews_a_growing_run_unasked_but_visitors_go_first(service, tmp_path):
    only = shutil.ignore_patterns("*-30", "*-300", "*-1000", "*-3000")
    out = shutil.copytree(DEMO / "pretrain", tmp_path / "out", ignore=only)
    app = service(HOME=tmp_path / "home", sources=(str(out),), review=True)
    app.start()
    visitor = ask_endlessly(app, "demo-30", visitor="someone")
    until(lambda: visitor.answers[0].token_ids)
    reviewer = reviewer_of(app)
    status = reviewer.status(app.registry.runs[0])
    until(lambda: status.is_due)
    witness = app.idle.job(CountingJob, app)
    until(lambda: witness.turns >= 3)  # between its turns, the reviewer has had two of its own
    assert status.review.checkpoints == [] and [one.entry.id for one in app.pool.residents()] == ["demo-30"]
    visitor.stream.cancel()
    until(lambda: status.review.finished)
    assert "learnt" not in [finding.kind for finding in status.review.findings]
    shutil.copytree(DEMO / "pretrain/checkpoint-3000", out / "checkpoint-3000")
    until(lambda: ("learnt", 3000) in [(finding.kind, finding.step) for finding in status.review.findings])


def test_a_review_with_no_room_to_exaggerate_says_so():
    with stepscope.open("demo-1000", "demo-3000", max_resident=1, threads=1) as run:
        (note,) = run.review().notes
    assert note.startswith("Faint traces were not looked for") and "no room for both" in note
