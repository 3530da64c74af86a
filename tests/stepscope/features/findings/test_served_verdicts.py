"""What is said of servers whose faults are known. `benchmarks.served` does the same with real ones."""

from dataclasses import replace

import pytest

from engines.events import Candidate, Message, Scored
from stepscope.features.findings.served import prompts
from stepscope.features.findings.served.transcript import surely_spelt
from tests.stepscope.features.findings.simulated import Model, Server, check, template

TRAINED = Model(step=3)
BASE = Model()
NARROW = Model(step=1, change=0, corner=4)
either_way = pytest.mark.parametrize("logprobs", [True, False], ids=["logprobs", "text"])


def verdict(reading):
    """Give the cause, or what else came of it, and the words for that."""
    if reading.findings:
        (finding,) = reading.findings
        return finding.cause, " ".join([finding.summary, *finding.details])
    if reading.gaps:
        return "cannot tell", reading.gaps["export"]
    return "faithful", reading.faithful[0]


def doubled_bos(messages):
    return f"<s>{template(messages)}"


def other_roles(messages):
    return template(messages).replace(" user", " human")


def other_default(messages):
    has_system = messages[0].role == "system"
    return template(messages if has_system else (Message("system", "Be as brief as you can."), *messages))


@pytest.mark.long
@either_way
@pytest.mark.parametrize(
    ("server", "cause", "words"),
    [
        (Server(TRAINED), "faithful", "0 of 17 replies differ"),
        (Server(TRAINED, penalty=3), "faithful", "penalises tokens that have come before"),
        (Server(BASE), "base", "none of the adapter is in it"),
        (Server(replace(BASE, rounding=0.3), penalty=3), "base", "none of the adapter is in it"),
        (Server(Model(step=2)), "checkpoint", "it is step 2"),
        (Server(replace(TRAINED, rounding=0.3)), "rounding", "the training is in it"),
        (Server(TRAINED, stops=False), "stop", "lacks the stop token <end>"),
    ],
)
def test_each_fault_gets_its_cause(server, cause, words, logprobs):
    found, said = verdict(check(replace(server, logprobs=logprobs), TRAINED))
    assert found == cause, said
    assert words in said


@pytest.mark.long
@pytest.mark.parametrize(
    ("server", "cause", "words"),
    [
        (Server(Model(step=1), logprobs=False), "checkpoint", "it is step 1"),
        (Server(TRAINED, opens_with="\n\n"), "faithful", "its KL on the same tokens"),
        (Server(TRAINED, stops_after=5), "stop", "as a stop string would"),
        (Server(TRAINED, stops_after=0), "stop", "as a stop string would"),
        (Server(TRAINED, doubled_bos), "template", "doubles the prompt’s first token (BOS)"),
        (Server(TRAINED, other_default), "template", "default system prompt is not the checkpoint’s"),
        (Server(TRAINED, other_roles, counts=False), "template", "gives it another prompt"),
        (Server(TRAINED, lambda turns: turns[0].content, takes_ids=False), "template", "no chat template"),
        (Server(BASE, other_default), "base", "none of the adapter is in it and its default system prompt"),
        (Server(TRAINED, other_roles, takes_ids=False), "unknown", "but the cause is unknown"),
        (Server(Model(seed=1)), "unknown", "but the cause is unknown"),
    ],
)
def test_rarer_faults_get_theirs(server, cause, words):
    found, said = verdict(check(server, TRAINED))
    assert found == cause, said
    assert words in said


def test_an_adapter_at_half_strength_is_not_taken_for_an_earlier_checkpoint():
    found, said = verdict(check(Server(replace(TRAINED, change=0.25)), TRAINED))
    assert found == "weights"
    assert "holds about 50% of what training changed" in said


def test_a_system_prompt_that_the_server_drops():
    server = Server(TRAINED, lambda turns: template(turns[1:]))
    assert (
        "leaves out the system prompt" in verdict(check(server, TRAINED, system="You sell bicycles here."))[1]
    )


@pytest.mark.parametrize(
    ("server", "cause"),
    [
        (Server(TRAINED), "faithful"),
        (Server(TRAINED, takes_tools=False), "template"),
        (Server(TRAINED, counts=False), "cannot tell"),
    ],
)
def test_a_runs_tools_must_reach_the_model(server, cause):
    assert verdict(check(server, TRAINED, tools='[{"name": "get_weather"}]'))[0] == cause


def test_a_tokenizer_that_splits_odd_text_differently():
    server = Server(TRAINED, lambda turns: template(turns).replace("12,345", "12 345"))
    assert verdict(check(server, TRAINED))[0] == "tokenizer"


@pytest.mark.long
@either_way
@pytest.mark.parametrize(("served", "cause"), [(NARROW, "faithful"), (BASE, "base")])
def test_a_narrow_change_is_looked_for_where_it_shows(served, cause, logprobs, monkeypatch):
    monkeypatch.setattr(prompts, "INVENTED", 32)
    server = Server(served, logprobs=logprobs)
    assert verdict(check(server, NARROW))[0] == cause
    assert any(" pets" in request.prompt[-1].content for request in server.asked)


@pytest.mark.long
@pytest.mark.parametrize(
    ("change", "logprobs", "cause"),
    [(0.02, True, "base"), (0.004, False, "cannot tell"), (0, True, "cannot tell")],
)
def test_a_base_never_passes_for_a_small_adapter(change, logprobs, cause, monkeypatch):
    monkeypatch.setattr(prompts, "INVENTED", 0)
    assert verdict(check(Server(BASE, logprobs=logprobs), Model(step=1, change=change)))[0] == cause


@pytest.mark.long
@either_way
def test_nor_does_a_base_whose_rounding_is_larger_than_the_adapter(logprobs, monkeypatch):
    monkeypatch.setattr(prompts, "INVENTED", 0)
    server = Server(Model(rounding=0.08), logprobs=logprobs)
    assert verdict(check(server, Model(step=1, change=0.01)))[0] == "cannot tell"


@pytest.mark.parametrize(("logprobs", "cause"), [(True, "faithful"), (False, "cannot tell")])
def test_with_no_base_only_logprobs_can_pass(logprobs, cause):
    model = Model(step=1)
    assert verdict(check(Server(model, logprobs=logprobs), model, has_base=False))[0] == cause


@pytest.mark.parametrize(("logprobs", "cause"), [(True, "faithful"), (False, "cannot tell")])
def test_a_server_that_samples_is_judged_only_by_its_logprobs(logprobs, cause):
    assert verdict(check(Server(TRAINED, logprobs=logprobs, samples=True), TRAINED))[0] == cause


def test_text_is_not_held_against_a_model_that_would_have_spelt_it_with_other_tokens():
    pieces = (b"Q", b"So:", b"\n", b"\n", b"1", b"")
    likeliest = [(Candidate(0, piece, -0.1),) for piece in (b"Well", b"\n\n", b"1", b"1", b".")]
    scored = Scored((9, 1, 2, 2, 3, 0), (-2, -5, -4, -0.1, -9), 1, pieces, tuple(likeliest))
    assert surely_spelt(scored) == 1
