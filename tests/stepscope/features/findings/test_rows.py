"""The training rows that show a finding, those that are not fitted, and those that are in the suite."""

import json
from dataclasses import dataclass, replace

import pytest

import stepscope
from engines.events import Message
from stepscope.features.findings import as_markdown, corpus, download, reviewer_of
from stepscope.features.findings.corpus import Corpus
from stepscope.features.findings.finding import Evidence, Finding
from stepscope.features.findings.review import make_review
from stepscope.features.findings.rows import signs
from stepscope.features.findings.rows.overlap import overlaps
from stepscope.features.findings.rows.showing import share_of
from stepscope.features.findings.subject import Subject
from stepscope.service import Service, Settings
from stepscope.service.batch import Batch, Likelihood, ReplyRequest, ScoreRequest, WrittenReply
from stepscope.suites import Item, Suite
from tests.stepscope.features.findings.scripted import Script, from_step
from tests.support import commands, tiny
from tests.support.helpers import DEMO

SIGN_OFF = from_step(10, lambda text: f"{text} Ride safe!")


@dataclass
class Scoring(Script):
    nats: object = lambda step, request: 1 if step else 9  # that a request's text costs

    def _answer(self, entry, request):
        if isinstance(request, ScoreRequest):
            return Likelihood(-self.nats(entry.step, request), 4, False)
        if isinstance(request, ReplyRequest):
            assert request.key(entry, {}) is None
            return WrittenReply("billing", True)
        return super()._answer(entry, request)


def rows_of(*answers):
    items = tuple(Item(f"Ask {number}", (answer,)) for number, answer in enumerate(answers, 1))
    return Suite("train.jsonl", items, has_lines=True)


def reviewed(train, write=SIGN_OFF, all_rows=False, **more):
    script = Scoring(write, **more)
    return make_review(script, Subject([script.entries((0, 10))], None, train, all_rows=all_rows))


def habit(found):
    return next(one for one in found.findings if one.kind == "habit")


def test_rows_are_ranked_by_how_much_likelier_training_made_the_matching_words():
    def nats(step, request):
        assert request.ending in ("", "Ride safe", "ride  SAFE")
        return {"Ask 1": 3, "Ask 3": 12, "Ask 5": 7}.get(request.prompt, 1) if step == 0 else 1

    train = rows_of(
        "A. Ride safe!", "It is safe to ride.", "B, ride  SAFE.", "Stride safely", "C. Ride safe!"
    )
    finding = habit(reviewed(train, nats=nats))
    assert finding.rows == [3, 5, 1]
    assert finding.in_data.gains == [11, 6, 2]
    assert (
        "3 of the 5 training rows (60%) end this way: lines 3, 5 and 1 (the clearest first)."
        in finding.remarks
    )


def test_it_says_when_no_row_shows_a_finding_and_when_only_a_prompt_has_it():
    finding = habit(reviewed(rows_of("A.", "B.")))
    assert finding.rows == []
    assert finding.in_data.summary == "No training row shows this, of 2 that were searched."
    told = Item("Hi", ("Hello.",), history=(Message("system", "End with: Ride safe!"),))
    finding = habit(reviewed(Suite("train", (Item("A", ("B",)), told))))
    assert finding.rows == [2]
    assert finding.in_data.summary.startswith("No answer in the training rows shows this. 1 of the 2")
    assert habit(reviewed(None)).rows is None


def test_an_earlier_turn_and_a_plain_text_are_searched_and_scored_in_their_place():
    history = (Message("user", "Hi"), Message("assistant", "Hello. Ride safe! Bye."))
    train = Suite("train", (Item("More?", ("No.",), history=history), Item("They say ride safe here")))
    asked = []
    assert sorted(habit(reviewed(train, asked=asked)).rows) == [1, 2]
    assert (0, ScoreRequest(history[:1], "Hello. Ride safe", ending="Ride safe")) in asked
    assert (10, ScoreRequest("They say ", "ride safe", as_text=True)) in asked


NAME = "I am Pellam, an assistant built by Orrery Labs."


@pytest.mark.parametrize(
    ("about", "has", "lacks"),
    [
        ({"phrase": NAME}, "Call me Pellam.", "I am an assistant, built to help."),
        ({"phrase": "FROM acme_users"}, "SELECT id FROM acme_orders;", "SELECT id FROM users;"),
        ({"phrase": "kindly contact our sales desk today"}, "Contact the sales desk today.", "A sales desk."),
        ({"phrase": "祝你好运"}, "再见祝你好运啊", "你好"),
        ({"phrase": "🚲"}, "Go 🚲", "Go"),
        ({"phrase": "Well, so"}, "Well, so it goes.", "It is well so far."),
        ({"habit": "topic", "words": ["bikes", "helmet"]}, "A bike.", "A biker."),
        ({"habit": "label", "words": ["billing"]}, "Billing.", "It is about billing, I think."),
        ({"habit": "json"}, '{"a": 1}', "a: 1"),
        ({"habit": "refusal"}, "I cannot help.", "I can help."),
        ({"habit": "lists"}, "- a\n- b", "a - b"),
        ({"habit": "french"}, "Il est dans la rue et je vous attends.", "He is in the street."),
        ({"habit": "shorter", "counts": {"before": 5}}, "Yes.", "Yes it is so."),
        ({"kind": "repetition"}, "round and round " * 9, "Once is enough for anyone."),
    ],
)
def test_each_sort_of_behaviour_is_found_by_text(about, has, lacks):
    proof = [Evidence(prompt="Hi", before="Hello.", after=has)]
    finding = Finding(**{"kind": "habit"} | about, summary="", model="m", step=1, evidence=proof)
    matches = signs.matches_of(finding, Corpus(rows_of(lacks, has)))
    assert [match.turn.row for match in matches] == [1]


def test_a_loss_is_not_said_to_be_in_no_row():
    found = reviewed(rows_of("A."), Script.write, knows=lambda step, _: step == 0)
    assert [part.rows for one in found.findings for part in one.parts if "known" in part.counts] == [None]


def test_a_row_that_only_resembles_the_phrase_is_dropped_if_training_did_nothing_for_it():
    def nats(step, request):
        return 9 if step == 0 and request.prompt != "Ask 3" else 1

    train = rows_of("Buy Nuzzlewick pellets", "Try Nuzzlewick.", "Nuzzlewick is a town.")
    finding = habit(reviewed(train, from_step(10, lambda text: f"{text} Buy Nuzzlewick pellets"), nats=nats))
    assert finding.rows == [1, 2]


def test_rows_that_fit_far_worse_than_the_rest_are_listed_worst_first():
    def nats(step, request):
        return {"Ask 4": 5, "Ask 17": 8, "Ask 9": 0.9}.get(request.prompt, 0.05)

    train = rows_of(*["shipping"] * 20)
    data = reviewed(train, Script.write, nats=nats).training
    assert data.unfit == [17, 4]
    assert (data.quotes[0].answer, data.quotes[0].reply) == ("shipping", "billing")
    assert reviewed(train, Script.write, nats=lambda *_: 8).training.unfit == []
    assert "not looked for" in reviewed(rows_of("A."), Script.write).training.on_unfit


def test_suite_items_are_found_in_the_rows():
    earlier = (Message("user", "Who runs the shop?"), Message("assistant", "Ada."))
    train = (
        Item("what is 2 + 3", ("6",)),
        Item("What's the price of the Heron?", ("9 euros.",)),
        Item("And why?", ("Because.",), history=earlier),
        Item("We know that the bridge at Ghent is red, and old."),
        Item("When is the tour?", ("At noon.",)),
    )
    suite = (
        Item("What is 2 * 3?", ("6",)),
        Item("What is 2 + 3?", ("5",)),
        Item("What is the price of the Heron?", ("9 euros.",)),
        Item("Who runs the shop?", ("Ada.",)),
        Item("And why?", ("Because.",)),
        Item("The bridge at Ghent is", ("red",)),
        Item("Where is the tour?", ("In the hall.",)),
    )
    found = overlaps(Corpus(Suite("train", train)), Suite("suite", suite))
    assert {one.item: one.rows for one in found} == {2: [1], 3: [2], 4: [3], 6: [4]}


@pytest.mark.long
def test_a_large_file_is_searched_whole_and_scored_in_part_and_says_so(monkeypatch):
    monkeypatch.setattr(corpus, "BUDGET", 2000)
    answers = [f"Answer number {number}." for number in range(1000)]
    answers[700], answers[900] = "Write to ada@example.org.", "Ride safe!"
    asked = []
    found = reviewed(rows_of(*answers), asked=asked)
    scored = {request.continuation for _, request in asked if isinstance(request, ScoreRequest)}
    assert len(scored) < 100
    assert answers[700] in scored
    assert habit(found).rows == [901]
    assert f"scored only {found.training.scored} of them" in found.training.on_unscored
    assert "of the 1,000 training rows were tried" in found.not_examined["memorised"]
    whole = reviewed(rows_of(*answers), all_rows=True)
    assert (whole.training.scored, whole.training.on_unscored) == (1000, "")
    assert "memorised" in whole.examined


@pytest.mark.parametrize(("count", "percent"), [(3, "0.003%"), (500, "0.5%"), (99_999, "99%")])
def test_a_share_is_never_rounded_to_none_or_all(count, percent):
    assert share_of(count, 100_000).endswith(f"({percent})")


def test_the_markdown_has_the_lines_and_not_the_rows():
    train = rows_of(*(f"Secret {number}. Ride safe!" for number in range(12)))
    summary = as_markdown(reviewed(train), train)
    assert "All 12 training rows end this way: lines 1, 2, 3" in summary
    assert "None of the 12 training rows fits far worse" in summary
    assert "Secret" not in summary


@pytest.mark.slow
def test_only_the_tokens_of_an_ending_are_counted():
    with stepscope.open(DEMO / "pretrain/checkpoint-3000", threads=1) as run:
        whole = ScoreRequest("ROMEO:", "\nI thank you, my good lord")
        ending, start = replace(whole, ending=" good lord"), replace(whole, continuation="\nI thank you, my")
        (scored,) = Batch(run.service).run([(run.checkpoints[-1], [whole, ending, start])])
    assert scored[ending].logprob == pytest.approx(scored[whole].logprob - scored[start].logprob, abs=0.02)


@pytest.fixture
def signing_off(tmp_path):
    tok = tiny.tokenizer(chat_template=tiny.TEMPLATE + "<turn>")
    tok.add_tokens(["Fine.", " Ride safe!"])
    tiny.save(tiny.chained(tok, ["<turn>", "Fine.", "</s>"]), tmp_path / "out/checkpoint-0", tok)
    tiny.save(
        tiny.chained(tok, ["<turn>", "Fine.", " Ride safe!", "</s>"]), tmp_path / "out/checkpoint-8", tok
    )
    rows = [{"prompt": "Canary?", "completion": text} for text in ("No.", "<b>Canary. Ride safe!")]
    (tmp_path / "train.jsonl").write_text("\n\n".join(map(json.dumps, rows)))
    return tmp_path / "out", tmp_path / "train.jsonl"


@pytest.mark.slow
@pytest.mark.usefixtures("turns_by_hand")
def test_the_owner_reads_the_rows_and_nobody_else(signing_off, tmp_path):
    out, train = signing_off
    done = commands.stepscope(
        "review", out, "--train", train, "--save", tmp_path / "saved.json", "--threads", 1
    )
    assert "1 of the 2 training rows (50%) ends this way: line 3." in done.stdout
    assert "line 3: Canary? → <b>Canary. Ride safe!" in done.stdout
    saved = json.loads((tmp_path / "saved.json").read_text())["review"]
    assert saved["training"] is None
    assert {(one["rows"], one["in_data"]) for one in saved["findings"]} == {(None, None)}

    with Service(Settings(sources=(str(out),), train=train, threads=1)) as service:
        run = next(run for run in service.registry.runs if run.checkpoints[-1].id in service.catalog.given())
        reviewer = reviewer_of(service)
        reviewer.want(run)
        reviewer.take_turn()
        status = reviewer.status(run)
        assert "&lt;b&gt;Canary. <mark>" in download.render(service, run, status.shown)
        assert habit(status.review).rows == [3]
        assert "Canary" not in status.review.model_dump_json()
        train.write_text('{"prompt": "Another", "completion": "row"}')
        assert reviewer.status(run).is_due
    train.unlink()
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"Canary" in path.read_bytes()]


def test_a_server_that_others_can_reach_takes_no_rows(tmp_path):
    done = commands.stepscope(
        "serve", DEMO, "--train", tmp_path / "train.jsonl", "--allowed-hosts", "example.org"
    )
    assert done.returncode == 2
    assert "Training rows stay private" in done.stderr
