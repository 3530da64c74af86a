import math

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from engines.errors import UserError
from engines.events import Done, Ready
from stepscope.features.diff import diff, weight_diff
from stepscope.service import scratch
from stepscope.service.settings import home
from tests.support.helpers import DEMO, until
from tests.support.odd_checkpoints import SPEECH, events_of, run_diff

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("own_home")]


def direct(checkpoint, text):
    """Token ids, and the whole distribution before each but the first, from transformers in float32."""
    ids = AutoTokenizer.from_pretrained((DEMO / checkpoint).parent)(text).input_ids
    model = AutoModelForCausalLM.from_pretrained(DEMO / checkpoint, dtype=torch.float32)
    with torch.no_grad():
        return ids, model(torch.tensor([ids])).logits[0, :-1].double().log_softmax(-1).numpy()


def leftovers():
    return list((home() / "scratch").iterdir())


@pytest.mark.parametrize(("precision", "tolerance"), [("float16", 1e-3), ("float32", 1e-5)])
@pytest.mark.torch_workers
def test_kl_and_perplexity_agree_with_transformers(service, precision, tolerance):
    text = f"{SPEECH}\n{SPEECH}"  # more than one block of rows
    made = service(max_resident=1, options={"precision": precision})
    result = run_diff(made, ["demo-100", "demo-3000"], text)
    (ids, first), (_, second) = (direct(f"pretrain/checkpoint-{step}", text) for step in (100, 3000))
    chosen = [rows[np.arange(len(rows)), ids[1:]] for rows in (first, second)]
    kl = (np.exp(first) * (first - second)).sum(-1)

    size = len(text.encode()) - len(result["opening"].encode())
    for found, logprobs in zip(result["results"], chosen, strict=True):
        assert (found["token_ids"], found["precision"]) == (ids, precision)
        assert found["logprobs"] == pytest.approx(logprobs, abs=30 * tolerance)
        assert found["perplexity"] == pytest.approx(math.exp(-logprobs.mean()), rel=tolerance)
        assert found["bits_per_byte"] == pytest.approx(-logprobs.sum() / math.log(2) / size, rel=tolerance)
    found = result["results"][1]
    assert found["kl"] == pytest.approx(kl, abs=30 * tolerance)
    assert found["mean_kl"] == pytest.approx(kl.mean(), rel=tolerance)
    assert found["top_agreement"] == pytest.approx((first.argmax(-1) == second.argmax(-1)).mean(), abs=0.02)
    change = chosen[1] - chosen[0]
    assert (result["gained"][0], result["lost"][0]) == (change.argmax(), change.argmin())
    assert result["opening"] + "".join(span["text"] for span in result["spans"]) == text
    assert not leftovers()


def test_a_checkpoint_against_itself_has_no_divergence_even_past_its_context(service):
    result = run_diff(service(), ["demo-3000", "demo-3000"], SPEECH * 8)
    second = result["results"][1]
    assert len(second["kl"]) > 256 and set(second["kl"]) == {0} and second["top_agreement"] == 1
    assert result["gained"] == result["lost"] == result["notes"] == []


def test_an_answer_is_scored_after_each_checkpoints_own_form_of_the_prompt(service):
    result = run_diff(service(), ["demo-3000", "demo-chat-400"], "Good morrow", "Hello!", spaced=True)
    texts = {"pretrain/checkpoint-3000": "Hello! Good morrow"}
    texts["chat/checkpoint-400"] = "<|user|>Hello!<|end|><|assistant|>Good morrow"
    for index, (found, (checkpoint, text)) in enumerate(zip(result["results"], texts.items(), strict=True)):
        ids, rows = direct(checkpoint, text)
        assert (
            found["token_ids"] == ids and "".join(found["tokens"][found["start"] :]).strip() == "Good morrow"
        )
        expected = sum(rows[at - 1, ids[at]] for at in range(found["start"], len(ids)))
        assert found["logprob"] == pytest.approx(expected, abs=0.05)
        assert sum(span["logprobs"][index] for span in result["spans"]) == pytest.approx(found["logprob"])
    assert result["results"][1]["kl"] is None and "form of the prompt" in result["notes"][0]


def test_other_tokenizers_are_lined_up_by_characters_and_a_broken_checkpoint_is_left_out(
    service, lab_registry
):
    text = "the king’s café, and 世界 with them"
    result = run_diff(service(registry=lab_registry), ["broken", "bare-3000", "short-tokens"], text)
    long, short = result["results"]
    assert len(long["token_ids"]) < len(short["token_ids"])
    assert (short["kl"], short["top_agreement"]) == (None, None) and "no KL" in result["notes"][0]
    assert result["opening"] + "".join(span["text"] for span in result["spans"]) == text
    skipped = len(result["opening"].encode())
    for found in (long, short):
        sizes = np.cumsum(
            [1 if piece.startswith("\\x") else len(piece.encode()) for piece in found["tokens"]]
        )
        nats = -sum(value for value, end in zip(found["logprobs"], sizes[1:], strict=True) if end > skipped)
        assert found["bits_per_byte"] == pytest.approx(nats / math.log(2) / (len(text.encode()) - skipped))
    (failed,) = result["failed"]
    assert failed["model"] == "broken" and str(lab_registry.parent) not in failed["error"]


def test_kl_gives_way_when_its_file_would_be_too_large(service, monkeypatch):
    monkeypatch.setattr(diff, "MAX_SCRATCH", 100_000)
    result = run_diff(service(), ["demo-0", "demo-3000"], SPEECH * 100)
    second = result["results"][1]
    assert second["kl"] is None and second["top_agreement"] < 0.5 and "KL is left out" in result["notes"][0]
    assert not leftovers()


def test_leaving_removes_the_file_and_frees_the_model(service):
    made = service()
    stream = diff.start(made, diff.plan(made, ["demo-0", "demo-3000"], SPEECH * 500), "someone")
    until(lambda: list(home().glob("scratch/*/reference")))
    stream.cancel()
    events = events_of(stream)
    assert events[-2:] == [(0, Done("cancelled")), (1, Done("cancelled"))]
    assert not any(channel == 1 and isinstance(event, Ready) for channel, event in events)
    assert not leftovers() and all(resident.idle for resident in made.pool.residents())


def test_only_a_dead_processes_files_are_swept(service):
    with scratch.scratch_folder() as ours:
        (ours.parent / f"{ours.name.partition('-')[0]}-1-earlier").mkdir()  # the same pid, before a restart
        scratch.remove_old_scratch()
        assert leftovers() == [ours]


@pytest.mark.parametrize(
    ("models", "text", "words"),
    [
        (["bare-0", "far"], "Hello", "far runs on another server"),
        (["bare-0"], "a" * 50_001, "the limit is 50,000"),
        (["bare-0"], "", "nothing to score"),
        (["bare-0"] * 25, "Hello", "between 1 and 24"),
        ([""], "Hello", "list of checkpoint ids"),
        (["assets/demo/pretrain/checkpoint-0"], "Hello", "no model called"),
    ],
    ids=range(6),
)
def test_what_cannot_be_scored_is_refused_at_once(service, lab_registry, models, text, words):
    with pytest.raises(UserError, match=words):
        diff.plan(service(registry=lab_registry), models, text)


def test_weights_are_compared_without_loading_a_model(service):
    made = service()

    def moved(before, after):
        events = events_of(weight_diff.start(made, before, after))
        return next(event.result for _, event in events if isinstance(event, weight_diff.Moved))

    assert moved("demo-100", "demo-100")["moved"] == 0
    near, far = moved("demo-3000", "demo-chat-10"), moved("demo-3000", "demo-chat-400")
    assert 0 < near["moved"] < far["moved"] and [layer["layer"] for layer in far["layers"]] == [0, 1, 2, 3]
    assert not made.pool.residents()
