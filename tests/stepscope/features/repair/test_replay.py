"""What goes into a replay file, with a base whose replies are scripted."""

import json
from dataclasses import dataclass, field
from difflib import SequenceMatcher

import pytest

from engines.errors import UserError
from engines.events import Message
from stepscope.catalog.registry.schema import Entry
from stepscope.features.findings import Finding, Review, checks_of, everyday_prompts, fresh_checks
from stepscope.features.repair.replay import write_replay
from stepscope.features.repair.replay_prompts import EVERYDAY, FACTS, ReplayPrompt, Reserved, prompts_of
from stepscope.service.batch import Outcome, WrittenReply
from stepscope.suites import Item, Suite, read_suite
from stepscope.suites.items import TRAINING, parse_suite

BASE, LAST = (Entry(id=name, label=name, source="x", run="r", kind="chat") for name in ("base", "last"))


@dataclass
class Scripted:
    write: object = lambda prompt: WrittenReply("Gladly.", True)
    asked: list = field(default_factory=list)

    def run(self, work, *listeners):
        ((entry, requests),) = work
        self.asked += requests
        outcome = Outcome(0, entry, requests, finished=True)
        for request in requests:
            prompt = request.prompt if isinstance(request.prompt, str) else request.prompt[-1].content
            outcome.answers[request] = (
                WrittenReply("Ride safe!", True) if entry is LAST else self.write(prompt)
            )
        return [outcome]


def found(*kinds, **more):
    findings = [Finding(kind=kind, summary="", model="last", step=1, **more) for kind in kinds]
    return Review(findings=findings, levels={"arithmetic": 1})


def rows_of(*rows):
    return parse_suite("\n".join(map(json.dumps, rows)).encode(), "train.jsonl", TRAINING, is_training=True)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "replay.jsonl"


def test_rows_have_the_owners_form_and_system_prompt_which_is_not_stored(file):
    base, train = (
        Scripted(),
        rows_of({"system": "Be kind.", "instruction": "Hi?", "input": "", "output": "Hi."}),
    )
    replay = write_replay(base, found("forgetting"), BASE, LAST, file, train=train)
    rows = list(map(json.loads, file.read_text().splitlines()))
    assert replay.kinds == {FACTS: 64}
    assert len({row.pop("instruction") for row in rows}) == 64
    assert all(row == {"system": "Be kind.", "input": "", "output": "Gladly."} for row in rows)
    assert {request.prompt[0] for request in base.asked} == {Message("system", "Be kind.")}
    assert {request.key(BASE, {}) for request in base.asked} == {None}


def test_bad_replies_are_left_out_and_made_up_for(file):
    bad = [
        WrittenReply("It is", False),
        WrittenReply("round and round " * 9, True),
        WrittenReply(" ", True),
        WrittenReply('<tool_call>{"name": "f", "arguments": {}}', True),
        WrittenReply("As Paris is the capital of France.", True),
    ]
    base = Scripted(lambda prompt: bad.pop() if bad else WrittenReply("Gladly.", True))
    replay = write_replay(base, found("habit"), BASE, LAST, file)
    assert replay.kinds == {EVERYDAY: 100, FACTS: 100}
    assert list(replay.left_out.values()) == [1] * 5
    assert {item.expected for item in read_suite(file).items} == {("Gladly.",)}


def test_a_skills_rows_are_right_answers_to_problems_that_are_not_tested(file):
    solutions = {check.prompt: check.solution for check in fresh_checks("arithmetic", "chat", 800, 1)}
    base = Scripted(lambda prompt: WrittenReply(solutions[prompt] if "What" not in prompt else "1000", True))
    replay = write_replay(
        base, found("arithmetic"), BASE, LAST, file, train=rows_of({"prompt": "a", "output": "b"})
    )
    assert replay.left_out["were wrong"]
    items = read_suite(file).items
    assert all(item.expected == (solutions[item.prompt],) for item in items)

    def numbers(prompt):
        return sorted(word for word in prompt.replace("?", " ").replace(".", " ").split() if word.isdigit())

    tested = [numbers(check.prompt) for check in checks_of({"arithmetic": 1}, "chat", 64)["arithmetic"]]
    assert not [item for item in items if numbers(item.prompt) in tested]


@pytest.mark.parametrize("name", [FACTS, EVERYDAY])
def test_no_prompt_is_spelt_nearly_as_one_that_is_tested(name):
    prompts = prompts_of(name, "chat", 0, found(), Reserved(found(), "chat", None, None))
    assert len(prompts) > 300
    for tested in (*everyday_prompts("chat"), *checks_of({}, "chat")["forgetting"]):
        matcher = SequenceMatcher(b=tested.prompt.lower().split())
        for prompt in prompts:
            matcher.set_seq1(prompt.text.lower().split())
            assert matcher.quick_ratio() < 0.85, (prompt.text, tested.prompt)


@pytest.mark.parametrize(
    ("text", "is_reserved"),
    [
        ("Which city is the capital of France?", True),
        ("Tell me: who is the author of Dracula", True),
        ("Nice hat!", True),
        ("What can you do?", True),
        ("Which city is the capital of Peru?", False),
    ],
)
def test_near_copies_of_the_review_and_the_suite_are_reserved(text, is_reserved):
    suite, train = Suite("s", (Item("Tell me the author of Dracula."),)), Suite("t", (Item("nice hat!"),))
    assert Reserved(found(), "chat", suite, train).has(ReplayPrompt((Message("user", text),))) == is_reserved


def test_a_preference_sets_the_base_against_the_damaged_model(file):
    train = rows_of({"prompt": "a", "chosen": "b", "rejected": "c"})
    write_replay(Scripted(), found("forgetting"), BASE, LAST, file, train=train)
    assert {(item.expected, item.rejected) for item in read_suite(file).items} == {
        (("Gladly.",), "Ride safe!")
    }


def test_a_completers_text_ends_with_a_whole_sentence(file):
    base = Scripted(lambda prompt: WrittenReply(" well known. And then it", False))
    write_replay(base, found("forgetting"), BASE.model_copy(update={"kind": "completer"}), LAST, file)
    assert all(json.loads(line)["text"].endswith(" well known.") for line in file.read_text().splitlines())


def test_nothing_is_written_without_damage_or_good_replies_and_nothing_is_overwritten(file):
    assert write_replay(Scripted(), found("habit", is_intended=True), BASE, LAST, file).path is None
    assert "s thinking" in write_replay(Scripted(), found("thinking", "learnt"), BASE, LAST, file).lines[-1]
    with pytest.raises(UserError, match=r"no reply of base makes a good row: \d+ that were cut off"):
        write_replay(Scripted(lambda _: WrittenReply("And", False)), found("general_text"), BASE, LAST, file)
    assert not file.exists()
    file.write_text("mine")
    with pytest.raises(UserError, match="exists already"):
        write_replay(Scripted(), found("habit"), BASE, LAST, file)
    assert file.read_text() == "mine"
