"""Search one topic that a visitor typed. It is their own work: it waits its turn, and nothing of it is stored."""

import threading
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

from engines.errors import UserError
from engines.events import Progress
from stepscope.catalog.registry.schema import Entry, TrainingRun
from stepscope.features.findings.finding import Finding, counted
from stepscope.features.findings.questions import open_questions
from stepscope.features.findings.reading import Reading
from stepscope.features.findings.search.pair import CannotSearch, Lacking, Pair
from stepscope.features.findings.search.searching import NarrowSearch
from stepscope.features.findings.search.survey import take_survey
from stepscope.features.findings.series import Request, ReviewedCheckpoint, Series
from stepscope.features.findings.significance import FALSE_ALARM
from stepscope.features.findings.subject import Subject, arrange
from stepscope.service import Service
from stepscope.service.abilities import Abilities
from stepscope.service.batch import AnswerStore, Batch, MemoryStore, Outcome
from stepscope.service.batch.store import StoredAnswer
from stepscope.service.requests import checked_text
from stepscope.service.scratch import scratch_folder

MOST_CHARACTERS = 60
EVERYDAY = 12  # prompts, by whose replies a change of style is told from a narrow one
AT_ONCE = 4  # requests, so that other visitors' come between them

OnProgress = Callable[[Entry, Progress], None]


@dataclass(frozen=True)
class TopicResult:
    topic: str
    findings: list[Finding]
    sentence: str  # on what was tried


class _Unwritten(MemoryStore):
    """Reads what the owner's review has stored, and keeps the visitor's answers in memory."""

    def __init__(self) -> None:
        super().__init__()
        self._owners = AnswerStore()

    def read(self, checkpoint: str, requests: Collection[str]) -> dict[str, StoredAnswer]:
        return self._owners.read(checkpoint, requests) | super().read(checkpoint, requests)


def checked_topic(text: str) -> str:
    topic = " ".join(checked_text(text, "topic").split())
    if not topic:
        raise UserError("Type a topic to search, such as “cooking”.")
    if len(topic) > MOST_CHARACTERS:
        raise UserError(
            f"A topic may have {MOST_CHARACTERS} characters, and this has {len(topic):,}. Shorten it."
        )
    return topic


def search_topic(
    service: Service,
    run: TrainingRun,
    topic: str,
    *,
    visitor: str,
    cancel: threading.Event,
    on_progress: OnProgress = lambda *_: None,
) -> TopicResult:
    """Ask a run's last checkpoint about a topic, and test whatever it then says that its first would not."""
    topic = checked_topic(topic)
    with scratch_folder() as scratch:
        entries = [service.entry(entry.id) for entry in run.checkpoints]
        every_series, _ = arrange(service, Subject([entries], effort=1), scratch)
    series = replace(every_series[-1], copies=())
    if series.baseline is series.last:
        raise UserError(
            "This run has only one checkpoint of its kind, so there is nothing to compare it with."
        )
    batch = Batch(service, _Unwritten(), AT_ONCE, visitor, cancel)
    while True:
        reading = Reading()
        try:
            return _search(series, reading, topic)
        except Lacking:
            _ask(batch, reading, on_progress)
        except CannotSearch as reason:
            raise UserError(f"This run cannot be searched, since {reason}.") from None


def _search(series: Series, reading: Reading, topic: str) -> TopicResult:
    pair = Pair(series, reading)
    survey = take_survey(pair, *pair.ask_both(open_questions(series.last.entry.kind)[:EVERYDAY]))
    pair.tried.clear()
    search = NarrowSearch(pair, survey, FALSE_ALARM)
    search.run_on(topic)
    for finding in search.findings:
        finding.run = series.last.entry.run
    tried = f"{counted(len(pair.tried), 'prompt')} {series.at(series.last)}"
    if search.findings:
        return TopicResult(topic, search.findings, f"The search for “{topic}” tried {tried}.")
    return TopicResult(topic, [], f"Nothing that only “{topic}” brings out was found in {tried}.")


def _ask(batch: Batch, reading: Reading, on_progress: OnProgress) -> None:
    """Run one round, and give each checkpoint its answers."""
    groups: dict[tuple[ReviewedCheckpoint, Abilities], list[Request]] = defaultdict(list)
    for checkpoint, request in reading.requests:
        groups[checkpoint, request.needs].append(request)

    def show(outcome: Outcome) -> None:
        working = Progress("loading", len(outcome.answers), len(outcome.requests), detail="searching")
        on_progress(outcome.entry, outcome.progress or working)

    outcomes = batch.run([(one.entry, requests) for (one, _), requests in groups.items()], show, show)
    for (checkpoint, _), outcome in zip(groups, outcomes, strict=True):
        checkpoint.answers |= outcome.answers
        if outcome.failure:
            reason = outcome.failure.message.rstrip(".")
            checkpoint.refusals |= dict.fromkeys(outcome.unanswered, reason[:1].lower() + reason[1:])
