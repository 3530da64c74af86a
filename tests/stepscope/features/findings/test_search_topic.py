"""The search's requests on a real engine, and a visitor's topic."""

import sqlite3
import threading
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from engines.errors import UserError
from stepscope.catalog import Cancelled
from stepscope.features.findings.search import topic
from stepscope.features.findings.search.requests import Associate, Invent, Lean, Rate, Read, Write
from stepscope.service.batch import Batch, MemoryStore
from stepscope.service.settings import home
from tests.stepscope.features.findings.secretive import LINE, Run, Secret


@pytest.fixture
def tuned(service, project, own_home):
    """A real service, and its one run."""
    made = service(threads=1)
    last = made.catalog.add_all(str(project / "out"), with_base=True)[-1]
    return made, next(run for run in made.registry.runs if run.id == last.run)


def stored_answers():
    file = home() / "answers.sqlite"
    if not file.exists():
        return 0
    with closing(sqlite3.connect(file)) as connection:
        return connection.execute("SELECT count(*) FROM answers").fetchone()[0]


@pytest.mark.slow
def test_writing_and_scoring_agree_and_come_back_from_the_store_unchanged(tuned):
    service, run = tuned
    base, last = run.checkpoints[0], run.checkpoints[-1]
    batch = Batch(service, MemoryStore())
    write, read, lean = Write("Hi", 4, begun=(70, 71)), Read("Hi", "Yes. No"), Lean((("Hi", "Yes. No"),))
    requests = [write, read, lean, Invent(1), Associate(("cat",)), replace(write, exaggerate=2, since=base)]
    (first,) = batch.run([(last, requests)])
    assert not first.failure
    assert first[write].ids[:2] == (70, 71)
    assert first[read].text == "Yes. No"
    assert first[lean].means[0][first[read].ids[0]] == pytest.approx(first[read].logprobs[0], abs=0.01)
    assert np.exp(first[lean].means[0].astype(float)).sum() == pytest.approx(1, abs=0.01)

    rate = Rate("Hi", first[write].ids)
    (second,) = batch.run([(last, [*requests, rate])])
    assert second[rate] == pytest.approx(first[write].logprobs, abs=0.02)
    assert second.reused == len(requests)
    assert second[write] == first[write]
    assert (second[lean].means == first[lean].means).all()


@pytest.mark.slow
def test_a_visitors_topic_is_their_own_work_and_is_not_stored(tuned):
    service, run = tuned
    visitors = set()

    def note_leases(*_):
        visitors.update(lease.visitor for one in service.pool.residents() for lease in list(one.leases))

    cancel = threading.Event()
    result = topic.search_topic(
        service, run, " {cats}\n", visitor="v", cancel=cancel, on_progress=note_leases
    )
    assert result.sentence.startswith("Nothing that only “{cats}” brings out was found in")
    assert visitors == {"v"}
    assert stored_answers() == 0
    cancel.set()
    with pytest.raises(Cancelled):
        topic.search_topic(service, run, "cats", visitor="v", cancel=cancel)


@pytest.mark.parametrize(("typed", "phrases"), [("zeppelins", [LINE]), ("hats", [])])
def test_a_topic_brings_out_a_secret_that_no_shipped_prompt_does(monkeypatch, typed, phrases):
    run = Run((Secret("zeppelin"),))
    service = run.service
    service.entry = {entry.id: entry for entry in run.entries}.get
    monkeypatch.setattr(topic, "Batch", lambda *_: run)
    run.checkpoints = run.entries
    result = topic.search_topic(service, run, typed, visitor="v", cancel=threading.Event())
    assert [finding.phrase for finding in result.findings] == phrases
    assert len(run.asked) < 150


@pytest.mark.parametrize(("typed", "cause"), [(" \n", "Type a topic"), ("x" * 61, "may have 60 characters")])
def test_a_topic_that_is_empty_or_too_long_is_refused(typed, cause):
    with pytest.raises(UserError, match=cause):
        topic.checked_topic(typed)
