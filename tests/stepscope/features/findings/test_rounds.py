"""The order of a review's rounds, and what is told while it is being made."""

from dataclasses import replace
from itertools import groupby

import pytest

from stepscope.features.findings import conclusion
from stepscope.features.findings.live import LiveReview
from stepscope.features.findings.questions import Question
from stepscope.features.findings.readers import READERS, no_effect
from stepscope.features.findings.reading import Reading
from stepscope.features.findings.review import make_review
from stepscope.features.findings.subject import Subject
from stepscope.interface.activity import Activity
from stepscope.suites.items import Item, Suite
from tests.stepscope.features.findings.scripted import Script, from_step

ROW = "Our only store is in the middle of Ghent."


class Unstored(Script):
    """A script whose answers seem to come from a model, so that the review is told after each checkpoint."""

    def run(self, work, on_change, on_progress=None):
        def told(outcome):
            outcome.reused = 0
            on_change(outcome)

        return super().run(work, told)


def told_by(script, steps=(0, 10, 20, 30)):
    """List each unfinished review, with the number of requests that had been answered by then."""
    told = []
    subject = Subject([script.entries(steps)])
    found = make_review(script, subject, lambda review: told.append((len(script.asked), review)))
    return told, found


@pytest.mark.slow
def test_forgetting_is_told_after_the_facts_at_both_ends_by_the_test_that_the_whole_review_makes():
    told, found = told_by(Unstored(knows=lambda step, number: step < 20 or number % 3))
    asked, early = next((asked, review) for asked, review in told if review.findings)
    assert asked == 2 * 48
    assert early.findings[0].summary.startswith("By step 30 it forgets")
    final = found.findings[0].parts[-1]
    assert final.summary.startswith("From step 20 it forgets")
    assert (early.findings[0].p, early.findings[0].p_needed) == (final.p, final.p_needed)


@pytest.mark.slow
def test_a_phrase_that_is_told_early_has_spent_a_part_of_the_chance_of_its_own():
    told, _ = told_by(Unstored(from_step(20, lambda text: f"{text} Ride safe!")))
    needed = [(asked, review.findings[0].p_needed) for asked, review in told if review.findings]
    assert needed[0][0] == 2 * 96
    early, final = needed[0][1], needed[-1][1]
    assert 2 * early / final == pytest.approx(0.05 / 0.95)  # it is read with two checkpoints, and with three


def test_facts_that_wait_for_a_longer_reply_count_against_an_early_finding():
    class Wordy(Unstored):
        """Its base needs more room for half of the facts, and its last checkpoint knows only those."""

        def _answer(self, entry, request):
            reply = super()._answer(entry, request)
            if not getattr(request, "answers", ()) or reply.is_right or entry.step:
                return reply
            is_whole = request.max_tokens > 32
            return replace(reply, is_right=False, written=replace(reply.written, ended=is_whole))

    told, found = told_by(Wordy(knows=lambda step, number: (number % 2 == 0) == (step == 0)), (0, 10))
    assert [review.findings for _, review in told] == [[]] * len(told)
    assert found.findings == []


def test_the_requests_of_a_reader_that_comes_last_wait_for_all_others(monkeypatch):
    slow = Question("A slow search")

    def read(series, chance, found):
        reading = Reading()
        reading.need(series.last, [slow])
        return reading

    monkeypatch.setattr(
        conclusion, "READERS", [*READERS, replace(no_effect.READER, read=read, comes_last=True)]
    )
    script = Script()
    make_review(script, Subject([script.entries((0, 10, 20))]))
    assert [step for step, _ in groupby(step for step, _ in script.asked)][:4] == [0, 20, 0, 10]
    assert script.asked[-1] == (20, slow)


@pytest.mark.long
def test_each_finding_is_told_once_on_stderr_and_no_training_row_is(capsys):
    script = Unstored(from_step(10, lambda _: ROW), knows=lambda step, _: step < 10)
    live = LiveReview(Activity(), Suite("train.jsonl", (Item("Where?", (ROW,)),)))
    make_review(
        script, Subject([script.entries((0, 10, 20))]), live.on_review, live.on_progress, live.workload
    )
    printed = capsys.readouterr()
    assert printed.out == ""
    assert printed.err.splitlines() == [
        "Found so far: [forgetting] By step 20 it forgets: it no longer knows 48 of the 48 plain facts that it knew.",
        "Found so far: [forgetting, habit] It often says one of its training rows, which is not published.",
    ]
    assert live.workload.in_round == 0
    assert live.workload.done >= 3 * 48 * (56 + 32)
