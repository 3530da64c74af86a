"""Chat suites on a LoRA run, with PEFT as the judge."""

import json
import math
import shutil

import pytest
import torch
from peft import PeftModel

from stepscope import features
from stepscope.suites.items import read_suite
from tests.stepscope.features.evaluate.running import evaluate, measure
from tests.support import tiny
from tests.support.commands import stepscope
from tests.support.helpers import ask, until

pytestmark = pytest.mark.long

SYSTEM = {"role": "system", "content": "You sell tickets for the ferry."}
CHATS = [[SYSTEM, {"role": "user", "content": f"Seat {n}{'?' * n}"}] for n in range(9)]
TOKENIZER = tiny.tokenizer(chat_template=tiny.TEMPLATE)


def said(text):
    return [{"role": "assistant", "content": text}]


def write(path, rows):
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


def ids_of(chat):
    return TOKENIZER.apply_chat_template(chat, add_generation_prompt=True, return_dict=True).input_ids


@torch.no_grad()
def bits(model, chat, answer):
    ids, count = torch.tensor(ids_of(chat) + TOKENIZER.encode(answer)), len(TOKENIZER.encode(answer))
    logits = model(input_ids=ids[None]).logits[0, -count - 1 : -1]
    return torch.nn.functional.cross_entropy(logits, ids[-count:], reduction="sum").item() / math.log(2)


@pytest.mark.parametrize("batched", [False, True])
def test_scores_replies_and_preferences_are_pefts(service, project, tmp_path, batched):
    model = PeftModel.from_pretrained(tiny.llama(), project / "out/checkpoint-20")
    rows = [{"messages": chat + said("Gone")} for chat in CHATS]
    rows += [{"prompt": chat, "chosen": said("Aft"), "rejected": said("Bow")} for chat in CHATS]
    app = service(sources=(str(project / "out"),))
    items = read_suite(write(tmp_path / "s.jsonl", rows)).items
    results = measure(app, "out-20", items, 5, batched=batched)
    for chat, written, pair in zip(CHATS, results, results[len(CHATS) :], strict=False):
        assert written.bits == pytest.approx(bits(model, chat, "Gone"), rel=3e-3)
        ids = tiny.greedy(model, ids_of(chat), max(5, written.length))  # more, on the way to its answer
        assert written.reply == TOKENIZER.decode([n for n in ids if n != 257])
        assert (written.ended, written.length) == (257 in ids, len(ids) - (257 in ids))
        assert pair.preferred == (bits(model, chat, "Aft") < bits(model, chat, "Bow"))


def test_a_server_scores_each_new_checkpoint_and_gives_chats_the_runs_system_prompt(
    service, project, tmp_path
):
    copy = shutil.copytree(project, tmp_path / "project", ignore=shutil.ignore_patterns("*-[234]0"))
    for file in (copy / "out").glob("*.*"):
        file.unlink()
    suite = write(tmp_path / "s.jsonl", [{"prompt": "Hi", "chosen": "Aft", "rejected": "Bow"}])
    app = service(sources=(str(copy / "out"),), options={"suite": str(suite), "system": "Be brief."})
    app.start()
    features.start_idle_jobs(app)
    until(lambda: len(app.scores) == 2)
    shutil.copytree(project / "out/checkpoint-20", copy / "out/checkpoint-20")
    model = PeftModel.from_pretrained(tiny.llama(), project / "out/checkpoint-20")
    chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]
    share = 100 * (bits(model, chat, "Aft") < bits(model, chat, "Bow"))
    assert until(lambda: app.scores.get("out-20")) == {"Prefers the chosen (%)": share}
    assert ask(app, "out-20", prompt="Hi").wait()[0].started.prompt == TOKENIZER.decode(ids_of(chat))


@pytest.mark.parametrize("is_named", [False, True])
def test_a_space_holds_a_suite_only_when_it_is_named_for_that(project, tmp_path, is_named):
    suite = write(tmp_path / "s.jsonl", [{"prompt": "A held-out secret", "expected": "ok"}])
    given = ["--suite", suite] if is_named else ["--option", f"suite={suite}"]
    done = stepscope("space", project / "out", "--out", tmp_path / "space", "--system", "Be brief.", *given)
    assert done.returncode == 0, done.stderr
    files = [path for path in (tmp_path / "space").rglob("*") if path.is_file()]
    assert any(b"A held-out secret" in path.read_bytes() for path in files) == is_named
    assert "Be brief." in (tmp_path / "space/registry.yaml").read_text()


@pytest.mark.slow
def test_a_real_trl_run_gets_pefts_figures(shared, tmp_path):
    run = shared / "finetune"
    arguments = (run / "sft/checkpoint-48", "--suite", run / "data/heldout.jsonl", "--max-tokens", 64)
    scores = evaluate(tmp_path, *arguments)["checkpoints"][0]["scores"]
    expected = json.loads((run / "expected.json").read_text())["steps"]["48"]
    assert scores["bits_per_byte"]["value"] == pytest.approx(expected["bits_per_byte"], abs=5e-4)
    assert scores["exact_match"]["value"] * 18 == pytest.approx(expected["exact"])
