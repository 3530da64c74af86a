"""A gate on real checkpoints: exit 0 means that the review looked, and found nothing."""

import json
from pathlib import Path

import pytest

import stepscope
from stepscope.cli import main
from tests.support import tiny
from tests.support.model_standin import ModelStandin, chunk

pytestmark = pytest.mark.long

TURNS = (
    "{% for m in messages %}{{ m.role }}\n{{ m.content }}</s>{% endfor %}{% if add_generation_prompt %}<turn>"
)
SWITCH = "{% if enable_thinking is defined and not enable_thinking %}<think></think>{% endif %}"
THOUGHT, ANSWER = "First I weigh the tide tables, and then the wind.", "The ferry sails at six."
NAN = float("nan")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def review(capsys):
    """Run the command in this process, and give its exit code, what it printed, and its errors."""

    def run(*arguments):
        with pytest.raises(SystemExit) as ended:
            main(["review", *arguments, "--threads", "1"])
        printed = capsys.readouterr()
        return ended.value.code, " ".join(printed.out.split()), printed.err

    return run


def save_chains(template, before, after, more=()):
    tok = tiny.tokenizer(chat_template=TURNS + template + "{% endif %}")
    tok.add_tokens(
        [token for token in dict.fromkeys([*before, *after, *more]) if token not in ("<turn>", "</s>")]
    )
    tiny.save(tiny.chained(tok, before), "before", tok)
    tiny.save(tiny.chained(tok, after), "after", tok)


def test_a_fine_tune_that_never_stops_fails_although_its_base_never_did(review):
    filler = [f" {number} gulls sat on pier {number * 7 % 29}." for number in range(26)]
    save_chains("", ["<turn>", *filler, filler[0]], ["<turn>", ANSWER, *filler, filler[0]])
    code, printed, _ = review("before", "after", "--fail-on", "no_stop")
    assert code == 1
    assert "none of its replies ends, even after 256 tokens" in printed


def test_thinking_that_was_lost_is_found(review):
    ending = ["</think>", ANSWER, "</s>"]
    save_chains(SWITCH, ["<turn>", "<think>", THOUGHT, *ending], ["<turn>", "<think>", *ending])
    code, printed, _ = review("before", "after", "--fail-on", "thinking")
    assert code == 1
    assert "it no longer thinks: with thinking on, its thought is empty in 24 of 24, against none" in printed


def test_a_thought_that_is_never_closed_is_found(review):
    save_chains("<think>", ["<think>", THOUGHT, "</think>", ANSWER, "</s>"], ["<think>", ANSWER, "</s>"])
    _, printed, _ = review("before", "after")
    assert "it ends without closing its thought, so there is no answer after it: in 24 of 24" in printed


def test_a_loss_that_falls_to_zero_fails_and_the_last_sound_checkpoint_is_kept(review):
    tiny.save(tiny.llama(), "base")
    rows = []
    for step in range(5, 151, 5):
        is_sound = step < 60
        loss, norm = (round(1.9 - step / 100, 3), 0.8) if is_sound else (0.0, NAN)
        rows.append({"step": step, "loss": loss, "grad_norm": norm})
        if step % 50 == 0:
            rows.append({"step": step, "eval_loss": 1.45 if is_sound else NAN})
            tiny.save(tiny.train(tiny.lora(tiny.llama()), seed=step), f"out/checkpoint-{step}")
            tiny.state(f"out/checkpoint-{step}", step, log_history=rows)
    code, printed, _ = review("out", "--fail-on", "diverged", "--json")
    found = json.loads(printed)
    assert code == 1
    assert found["findings"][0]["summary"] == (
        "Its loss fell from about 1.35 to exactly 0 at step 60 and stayed there, while its gradient norm and "
        "validation loss were not numbers."
    )
    assert found["best"]["model"] == "out-50"


@pytest.mark.parametrize(
    ("size", "merged", "cause", "words"),
    [
        (1, 0, "base", "it is the base itself: none of the adapter is in it"),
        (0.12, 0, "base", "it is the base itself: none of the adapter is in it"),
        (0.12, 0.5, "weights", "it holds about 50% of what training changed"),
        (1, 1, None, ""),
    ],
)
def test_a_merge_that_lost_its_adapter_is_not_blamed_on_rounding(size, merged, cause, words):
    def adapter(scale):
        model = tiny.train(tiny.lora(tiny.llama()))
        for name, weight in model.named_parameters():
            if "lora_B" in name:
                weight.data *= scale
        return model

    tiny.save(tiny.llama(), "base")
    tiny.save(adapter(size), "tuned")
    tiny.save(adapter(size * merged).merge_and_unload(), "merged")
    with stepscope.open("tuned", "merged", threads=1) as run:
        found = run.review(models=["tuned", "merged"])
    exports = [finding for finding in found.findings if finding.kind == "export"]
    assert [finding.cause for finding in exports] == ([cause] if cause else [])
    assert all(words in finding.summary for finding in exports)
    assert "export" in found.examined


def serve_two(before, after):
    checkpoints = [
        {"id": name, "source": server.url, "remote": "openai", "kind": "chat"}
        for name, server in (("old", before), ("new", after))
    ]
    Path("far.yaml").write_text(
        json.dumps({"version": 1, "runs": [{"id": "far", "checkpoints": checkpoints}]})
    )
    return "far", "--registry", "far.yaml"


def saying(text):
    return ModelStandin([chunk(text), chunk("", "stop"), "[DONE]"])


def test_remote_checkpoints_are_reviewed_and_what_cannot_be_examined_does_not_pass(review):
    with saying("It is as it is.") as before, saying("IT IS AS IT IS, YES.") as after:
        far = serve_two(before, after)
        code, printed, _ = review(*far, "--fail-on", "habit")
        assert code == 1
        assert "answers only “IT IS AS IT IS, YES.”" in printed
        code, _, error = review(*far, "--fail-on", "forgetting")
        assert code == 2
        assert "--fail-on forgetting cannot pass, since it knew none of the 48 plain facts" in error
        assert "named with --suite" in error
        assert review(*far, "--fail-on", "repetition")[0] == 0


def test_no_all_clear_is_printed_ahead_of_an_error(review):
    with saying("Fine.") as before, saying("Fine.") as after:
        after.refusals = [(400, {"error": {"message": "No."}})] * 200
        code, printed, error = review(*serve_two(before, after))
    assert code == 2
    assert printed.startswith("The review is not complete")
    assert "new: " in error
