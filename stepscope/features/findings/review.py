"""Review checkpoints: look at a spread of them, read what they wrote, and narrow down where each change began."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

from engines.errors import UserError
from engines.events import Progress
from stepscope.catalog.checkpoint_files import went_on_from_an_adapter
from stepscope.catalog.registry.schema import Entry
from stepscope.catalog.spread import spread_of
from stepscope.features.evaluate.running import Checkpoint, Evaluation, Manner, Store
from stepscope.features.findings import exports, habits, knowledge, memorising, phrases, training
from stepscope.features.findings.choosing import best_of
from stepscope.features.findings.finding import Best, Finding, Review
from stepscope.features.findings.knowledge import Scores
from stepscope.features.findings.probing import Prober
from stepscope.features.findings.significance import Series
from stepscope.service.database import StorageError
from stepscope.suites.items import Suite

SPREAD = 8  # checkpoints of a long run that are looked at first
MOST = 24  # in all
READERS: tuple[Callable[[Series], list[Finding]], ...] = (habits.read, knowledge.read, training.no_effect)


@dataclass(frozen=True)
class Subject:
    groups: Sequence[Sequence[Entry]]  # the checkpoints of each source, in the order given
    suite: Suite | None = None
    train: Suite | None = None
    known: Collection[str] = ()  # ids that an earlier review looked at, so that a run that grows reuses them


@dataclass
class _Part:
    """One series' share of the review."""

    series: Series
    logged: list[Finding]
    read: list[Finding] = field(default_factory=list)
    later: list[Finding] = field(default_factory=list)  # those that wait until the rest are dated
    scores: Scores | None = None
    tried: set[int] = field(default_factory=set)
    broken: dict[int, int] = field(default_factory=dict)
    best: Best = field(default_factory=Best)


class Reviewing:
    def __init__(self, prober: Prober, subject: Subject) -> None:
        self._prober, self._subject, self._service = prober, subject, prober.service
        self._notes: list[str] = []
        self._errors: dict[str, str] = {}
        self._exported: list[Finding] = []
        self._parts: list[_Part] = []
        self._pairs = exports.pair_up(subject.groups)

    def steps(self) -> Iterator[Review]:
        """The review so far, whenever it has grown. The last is finished."""
        self._parts = [_Part(series, training.read_logs(series)) for series in self._all_series()]
        yield self._so_far()
        for original, copy in self._pairs:
            self._compare(original, copy)
            yield self._so_far()
        for part in reversed(self._parts):  # the latest stage is what its owner came for
            for _ in self._work(part):
                yield self._so_far()
        yield self._so_far().model_copy(update={"finished": True})

    def _all_series(self) -> list[Series]:
        """Whole runs stand apart. Checkpoints that were named one by one are compared with the first of them."""
        copies = {copy.id for _, copy in self._pairs}
        groups = [[entry for entry in group if entry.id not in copies] for group in self._subject.groups]
        for entry in [e for group in groups for e in group if e.remote or e.expert_cache]:
            self._notes.append(f"{entry.label} is left out: its weights are not here.")
        groups = [[e for e in group if not (e.remote or e.expert_cache)] for group in groups]
        groups = [self._from_its_start(group) for group in groups]
        if sum(len(group) > 1 for group in groups) < 2:
            groups = [list({entry.id: entry for group in groups for entry in group}.values())]
        stages = {
            (run.id, stage.id): stage.label for run in self._service.registry.runs for stage in run.stages
        }
        alike = [list(entries) for group in groups for _, entries in groupby(group, lambda entry: entry.kind)]
        if len(alike) > len(groups) and any(len(one) == 1 for one in alike):
            self._notes.append(
                "Checkpoints that chat and those that continue text are reviewed apart. To compare them, set "
                "`kind: completer` on all."
            )
        originals = {original.id for original, _ in self._pairs}
        return [
            Series(one, self._prober, stages) for one in alike if len(one) > 1 or one[0].id not in originals
        ]

    def _from_its_start(self, group: list[Entry]) -> list[Entry]:
        """Against its base, a run that went on from another adapter would be charged with all that one did."""
        if len(group) > 1 and group[0].before_training and went_on_from_an_adapter(Path(group[1].source)):
            self._notes.append(
                f"This run went on from an earlier adapter, so it is compared with {group[1].label}, and not with "
                "the base. Review the folder that holds both runs to see what came before."
            )
            return group[1:]
        return group

    def _compare(self, original: Entry, copy: Entry) -> None:
        try:
            compared = exports.compare(self._prober, original, copy)
            self._exported += compared.findings
            self._notes += compared.notes
        except StorageError:
            raise
        except UserError as error:
            self._errors[copy.id] = str(error)

    def _work(self, part: _Part) -> Iterator[None]:
        series, entries = part.series, part.series.entries
        ids, last = [entry.id for entry in entries], len(entries) - 1
        known = [entry for entry in entries if entry.id in self._subject.known][-MOST // 2 :]
        first = known if len(known) >= SPREAD else spread_of(entries, SPREAD)
        planned = list(dict.fromkeys([0, last, *(ids.index(entry.id) for entry in first)]))
        series.planned = len(planned)
        while planned:
            for at in planned:
                self._look(part, at)
                if series.seen[:1] != [0]:
                    return
                self._read(part)
                yield
            if self._subject.suite:
                self._sit(part, self._subject.suite)
                self._read(part)
                yield
            planned = sorted(series.wanted - part.tried)[: MOST - len(part.tried)]
        part.later = phrases.faint_traces(series, sorted(part.read, key=lambda one: one.rank), self._notes)
        if self._subject.train:
            yield
            part.later += memorising.read(series, self._subject.train, self._notes)

    def _look(self, part: _Part, at: int) -> None:
        series, entry = part.series, part.series.entries[at]
        part.tried.add(at)
        try:
            if not (count := training.not_numbers(self._service, entry, adapters_only=True)):
                series.replies(at)
                if len(series.entries) > 1:
                    series.facts(at)
                series.seen = sorted([*series.seen, at])
        except StorageError:
            raise
        except UserError as error:
            if not (count := training.not_numbers(self._service, entry, adapters_only=False)):
                self._errors[entry.id] = str(error)
        if count:
            part.broken[at] = count

    def _read(self, part: _Part) -> None:
        series = part.series
        series.wanted = set()
        part.read = [finding for reader in READERS for finding in reader(series)]
        scores = part.scores if part.scores and list(part.scores.results) == series.seen else None
        part.read += knowledge.read_suite(series, scores) if scores else []
        if scores or not self._subject.suite:
            part.best = best_of(series, scores)
        training.broken_weights(series, part.broken)  # for the checkpoints that it wants

    def _sit(self, part: _Part, suite: Suite) -> None:
        entries = [part.series.entries[at] for at in part.series.seen]
        manner = Manner(at_once=self._prober.at_once)
        evaluation = Evaluation(
            self._service, suite, entries, Store(), manner=manner, graded_by=entries[-1].graders
        )

        def on_change(checkpoint: Checkpoint) -> None:
            testing = Progress(
                "loading", len(checkpoint.results), len(evaluation.items), detail="sitting the suite"
            )
            self._prober.on_progress(checkpoint.entry, checkpoint.progress or testing)

        evaluation.run(on_change, cancel=self._prober.cancel)
        self._errors |= {one.entry.id: one.error for one in evaluation.checkpoints if one.error}
        if len(evaluation.complete) == len(entries):
            results = (checkpoint.results for checkpoint in evaluation.checkpoints)
            part.scores = Scores(evaluation, dict(zip(part.series.seen, results, strict=True)))

    def _so_far(self) -> Review:
        findings, looked = list(self._exported), [entry.id for pair in self._pairs for entry in pair]
        for part in self._parts:
            findings += [
                *part.read,
                *part.later,
                *training.broken_weights(part.series, part.broken),
                *part.logged,
            ]
            looked += [part.series.entries[at].id for at in sorted([*part.series.seen, *part.broken])]
        bests = [part.best for part in self._parts]
        return Review(
            findings=sorted(findings, key=lambda finding: finding.rank),
            best=next((best for best in reversed(bests) if best.model), bests[-1] if bests else Best()),
            checkpoints=list(dict.fromkeys(looked)),
            notes=list(self._notes),
            errors=dict(self._errors),
        )
