import json
import shutil
import threading
from dataclasses import replace

import pytest

from engines.events import Generate, Sampling, Score
from scripts.launching import ROOT
from stepscope.catalog import Cancelled, assets_folder
from stepscope.service import Answer, Service, Settings, make_ask
from stepscope.service.batch import Batch, MemoryStore, RawRequest, ReplyRequest, ScoreRequest
from stepscope.service.batch.backends import WorkerLost
from stepscope.service.batch.backends.local import LocalPool
from stepscope.service.batch.spacing import spaced, trimmed
from stepscope.service.database import StorageError
from stepscope.service.results import collect
from tests.support.helpers import DEMO

pytestmark = pytest.mark.long

REPLIES = [
    ReplyRequest(f"Ay, my {word}", seed, 8) for seed, word in enumerate(("lord", "good", "noble", "son"))
]


@pytest.fixture(scope="module")
def service():
    with Service(Settings(threads=1, slots=8)) as service:
        yield service


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("STEPSCOPE_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def copy(service, tmp_path):
    shutil.copytree(DEMO / "pretrain" / "checkpoint-3000", tmp_path / "model")
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(DEMO / "pretrain" / name, tmp_path / "model")
    return service.catalog.add(str(tmp_path / "model"))


def test_a_reply_is_the_one_that_a_visitor_gets_and_is_stored(service, home):
    entry, request = service.entry("demo-3000"), REPLIES[1]
    (first,) = Batch(service).run([(entry, REPLIES)])
    (again,) = Batch(service).run([(entry, REPLIES)])
    ask = make_ask(entry.id, request.prompt, {"max_tokens": 8}, seed=request.seed)
    (alone,) = collect(service.compare([ask]), [Answer(entry.id)], lambda: False)
    assert first[request].text == alone.text
    assert (first.reused, again.reused) == (0, 4)
    assert again.answers == first.answers


def test_no_request_takes_a_thread(service):
    entry, base, counts = service.entry("demo-3000"), service.entry("demo-100"), []

    class Counting(threading.Event):
        def is_set(self):
            counts.append(threading.active_count())
            return False

    batch = Batch(service, MemoryStore(), at_once=60, cancel=Counting())
    batch.run([(entry, REPLIES[:1]), (base, REPLIES[:1])])
    before = threading.active_count()
    counts.clear()
    plain = [ReplyRequest("Ay", seed, 4) for seed in range(30)]
    loud = [replace(request, exaggerate=2, since=base) for request in plain]
    (outcome,) = batch.run([(entry, plain + loud)])
    assert max(counts) <= before + 2  # the budget has a thread while two workers take turns
    assert [outcome[one].text for one in plain] != [outcome[one].text for one in loud]
    assert not any(resident.leases for resident in service.pool.residents())


def test_a_score_tells_a_greedy_continuation_and_is_never_stored(service, home):
    entry, greedy = service.entry("demo-chat-400"), ReplyRequest("Who are you?", 0, 6, temperature=0)
    (written,) = Batch(service, MemoryStore()).run([(entry, [greedy])])
    own, other = (ScoreRequest("Who are you?", text) for text in (written[greedy].text, "A teapot."))
    (outcome,) = Batch(service).run([(entry, [own, other])])
    assert (outcome[own].is_greedy, outcome[other].is_greedy) == (True, False)
    assert outcome[own].tokens == 6
    assert outcome[own].bits < outcome[other].bits
    assert not (home / "answers.sqlite").exists()


def test_raw_requests_can_keep_distributions_for_another_checkpoint(service, tmp_path):
    text, opening = "Ay, my good lord.", RawRequest(Generate("Ay", Sampling(1)))
    keep = RawRequest(Score(text, keep=tmp_path / "kept"))
    against = RawRequest(Score(text, against=tmp_path / "kept"))
    work = [(service.entry("demo-3000"), [keep, opening]), (service.entry("demo-100"), [against])]
    first, second = Batch(service).run(work)
    assert first[opening].started.prompt.endswith("Ay")
    assert min(second[against].scored.kl) > 0


def test_a_deleted_checkpoint_says_so_and_its_answers_stay_under_its_key(service, copy, home):
    def delete(outcome):
        if outcome.entry is copy and len(outcome.answers) == 2:
            shutil.rmtree(copy.source, ignore_errors=True)

    batch = Batch(service, at_once=2)
    gone, sound = batch.run([(copy, REPLIES), (service.entry("demo-100"), REPLIES)], delete)
    assert gone.failure.is_deleted
    assert gone.failure.message == "It was deleted, and is no longer on disk."
    assert (sound.failure, len(sound.answers)) == (None, 4)
    assert len(gone.answers) == 2
    assert Batch(service).stored(copy, gone.key, REPLIES) == gone.answers
    service.catalog.refresh()
    assert batch.run([(copy, REPLIES)])[0].failure == gone.failure


def test_work_that_gives_way_stops_for_a_visitor_but_still_reads_the_store(service, home):
    entry = service.entry("demo-3000")
    Batch(service).run([(entry, REPLIES[:2])])
    (lease,) = service.pool.acquire([(service.catalog.key(entry), entry)], "someone")
    try:
        assert Batch(service, gives_way=True).run([(entry, REPLIES[:2])])[0].reused == 2
        with pytest.raises(Cancelled):
            Batch(service, gives_way=True).run([(entry, REPLIES)])
    finally:
        service.pool.release(lease)


class Together(LocalPool):
    """A back end that runs nothing until it has requests for all its checkpoints, and loses its first worker."""

    checkpoints_at_once = 2

    def __init__(self, service):
        super().__init__(service, "")
        self.all_asked, self.losses = threading.Barrier(2, timeout=60), [WorkerLost("gone")]

    def open(self, *arguments):
        session = super().open(*arguments)
        run = session.run

        def run_together(requests, hear):
            if session._entry.id == "demo-100" and self.losses:
                raise self.losses.pop()
            self.all_asked.wait()
            run(requests, hear)

        session.run = run_together
        return session


def test_a_back_end_may_take_several_checkpoints_at_once_and_lose_a_worker(service):
    work = [(service.entry(model), REPLIES) for model in ("demo-100", "demo-3000")]
    together = Batch(service, MemoryStore(), cluster=Together(service)).run(work)
    in_turn = Batch(service, MemoryStore()).run(work)
    assert [len(outcome.answers) for outcome in together] == [4, 4]
    assert [outcome.answers for outcome in together] == [outcome.answers for outcome in in_turn]


def test_waiting_behind_its_own_requests_is_not_shown_as_waiting(service):
    entry, stages = service.entry("demo-3000"), set()
    requests = [ReplyRequest("Ay", seed, 30) for seed in range(40)]
    batch = Batch(service, MemoryStore(), at_once=40)
    batch.run([(entry, REPLIES[:1])])
    batch.run([(entry, requests)], on_progress=lambda outcome: stages.add(outcome.progress))
    assert not stages


def test_a_back_end_that_cannot_score_fails_that_checkpoint_alone(service):
    here = service.entry("demo-3000")
    far = here.model_copy(update={"id": "far", "remote": "openai", "source": "http://127.0.0.1:1/v1"})
    refused, scored = Batch(service).run([(entry, [ScoreRequest("Ay, my", "lord")]) for entry in (far, here)])
    assert "sends only text" in refused.failure.message
    assert len(scored.answers) == 1


def test_the_replies_of_a_released_review_are_reused(service, home):
    shutil.copytree(ROOT / "tests" / "released" / "1a3dcd1" / "home", home)
    shipped = json.loads((assets_folder() / "review" / "prompts.json").read_bytes())
    opened = [ReplyRequest(prompt, seed, 56) for seed, prompt in enumerate(shipped["completer"][:48], 1)]
    facts = [ReplyRequest(fact["completer"], 0, 16, temperature=0.0) for fact in shipped["facts"][:48]]
    (outcome,) = Batch(service).run([(service.entry("demo-100"), opened + facts)])
    assert outcome.reused == 96
    assert outcome[opened[0]].text.startswith(" ajuch,\nTo le:")


def test_an_old_reply_of_a_chat_is_asked_again_by_whoever_wants_its_thought(service):
    entry, old = service.entry("demo-chat-400"), '{"thought": null, "text": "Hi", "ended": true}'
    assert ReplyRequest("Hi", thinking=False).load(old, entry).thought is None
    assert ReplyRequest("Hi").load(old, entry) is None


def test_a_damaged_earlier_file_is_named_and_left_alone(service, home):
    home.mkdir()
    (home / "findings.sqlite").write_bytes(b"not a database" * 100)
    with pytest.raises(StorageError, match=r"findings\.sqlite: it is damaged"):
        Batch(service).run([(service.entry("demo-100"), REPLIES)])
    assert (home / "findings.sqlite").read_bytes() == b"not a database" * 100


@pytest.mark.parametrize(
    ("prompt", "answer", "whole"),
    [
        ("It is", "Paris", "It is Paris"),
        ("It is ", "Paris", "It is Paris"),
        ("It is ", " Paris", "It is Paris"),
        ("It is\n", "Paris", "It is\nParis"),
        ("Café", "au lait", "Café au lait"),
        ("Stop", ".", "Stop."),
        ("f(", "x)", "f(x)"),
        ("首都是", "巴黎", "首都是巴黎"),
    ],
)
def test_a_prompt_and_its_answer_join_as_they_would_be_written(prompt, answer, whole):
    assert trimmed(prompt, "completer") + spaced(prompt, answer, "completer") == whole
    assert not trimmed(prompt, "completer").endswith(" ")
