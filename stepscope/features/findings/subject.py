"""What is to be reviewed, and how its checkpoints are arranged into series that can be compared."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

from engines.errors import UserError
from engines.spec import ADAPTERS, GGUFS
from stepscope.catalog.registry.schema import Entry
from stepscope.features.findings import history
from stepscope.features.findings.corpus import Corpus
from stepscope.features.findings.series import Copy, ReviewedCheckpoint, ReviewedStage, Series
from stepscope.features.findings.served import servers
from stepscope.features.findings.weights import save_interval_of
from stepscope.service import Service
from stepscope.service.settings import MOST_EFFORT, read_env_settings
from stepscope.suites import suite_of
from stepscope.suites.items import Suite

APART = (
    "Checkpoints that chat and those that continue text are reviewed apart. To compare them, set "
    "`kind: completer` on all."
)


@dataclass(frozen=True)
class Subject:
    groups: Sequence[Sequence[Entry]]  # the checkpoints of each source, in the order given
    suite: Suite | None = None
    train: Suite | None = None
    intended: Sequence[str] = ()  # habits, beside those that each run's checkpoints name
    all_rows: bool = False  # every training row is scored, however many there are
    effort: float | None = None  # of the search for narrow changes. None leaves it to STEPSCOPE_EFFORT.

    def __post_init__(self) -> None:
        if self.effort is not None and not 0 <= self.effort <= MOST_EFFORT:
            raise UserError(f"The effort must be from 0 to {MOST_EFFORT}, and not {self.effort:g}.")

    @property
    def graders(self) -> Sequence[str]:
        """Give the graders of the suite. They are the same for every run, so that the runs' scores compare."""
        return _with_the_suite(self.groups).graders


def _with_the_suite(groups: Sequence[Sequence[Entry]]) -> Entry:
    return next((group[-1] for group in reversed(groups) if group[-1].suite), groups[-1][-1])


def suite_for(groups: Sequence[Sequence[Entry]]) -> Suite | None:
    """Read the suite of the last source that has one. Every run answers that one."""
    return suite_of(_with_the_suite(groups))


def groups_named(service: Service, names: Sequence[str]) -> list[list[Entry]]:
    """Find the checkpoints of each source, run or id. The first comes with its base.

    A server's address stands for a served copy of the checkpoint before it.
    """
    sources = [name for at, name in enumerate(names) if not at or not servers.is_address(service, name)]
    found = {name: service.catalog.add_all(name, with_base=name == names[0]) for name in sources}
    groups: list[list[Entry]] = []
    for name in names:
        if name in found:
            groups.append([service.entry(entry.id) for entry in found[name]])
        else:
            groups.append([servers.served_entry(name, groups)])
    return groups


def arrange(service: Service, subject: Subject, scratch: Path) -> tuple[list[Series], list[str]]:
    """Make the series, and any notes on them.

    Whole runs stand apart. Checkpoints that were named one by one are compared with the first of them.
    """
    served = servers.served_copies(service, [entry for group in subject.groups for entry in group])
    pairs = _pair_up(servers.without_copies(subject.groups, served)) + served
    copies = {copy.id for _, copy in pairs}
    groups = [[entry for entry in group if entry.id not in copies] for group in subject.groups]
    if len([group for group in groups if len(group) > 1]) < 2:
        groups = [list({entry.id: entry for group in groups for entry in group}.values())]
    groups = [group for group in groups if group]
    alike = [list(entries) for group in groups for _, entries in groupby(group, lambda entry: entry.kind)]
    is_cut_off = len(alike) > len(groups) and any(len(entries) == 1 for entries in alike)

    corpus = Corpus(subject.train, subject.suite, all_rows=subject.all_rows) if subject.train else None
    every_series = []
    for entries in alike:
        stages = [_stage(service, list(own)) for _, own in groupby(entries, lambda one: (one.run, one.stage))]
        checkpoints = [checkpoint for stage in stages for checkpoint in stage.checkpoints]
        named_stages = frozenset(run.id for run in service.registry.runs if len(run.stages) > 1)
        own_copies = _copies(pairs, checkpoints, scratch)
        series = Series(
            checkpoints,
            stages,
            own_copies,
            train=subject.train,
            corpus=corpus,
            named_stages=named_stages,
            run_labels=_run_labels(service),
            intended=(*entries[-1].intended, *subject.intended),
            effort=read_env_settings().effort if subject.effort is None else subject.effort,
        )
        every_series.append(series)
    return every_series, [APART] if is_cut_off else []


def _run_labels(service: Service) -> dict[str, str]:
    times = Counter(run.label for run in service.registry.runs)
    return {run.id: run.label for run in service.registry.runs if times[run.label] == 1}


def _pair_up(groups: Sequence[Sequence[Entry]]) -> list[tuple[Entry, Entry]]:
    """List each copy after its original.

    A lone GGUF, or a whole model after an adapter, is a copy of the checkpoint named before it. A folder's
    quantisations are copies of its largest.
    """
    pairs = []
    for position, group in enumerate(groups):
        if len(group) > 1 and all(entry.format == "gguf" and entry.step is None for entry in group):
            largest = max(group, key=lambda entry: entry.size or 0)
            pairs += [(largest, entry) for entry in group if entry is not largest]
        if len(group) > 1:
            continue
        (entry,) = group
        nearest_first = [other[-1] for other in (*reversed(groups[:position]), *groups[position + 1 :])]
        originals = [other for other in nearest_first if other.format not in GGUFS]
        is_whole = entry.format not in ("peft", None)
        if entry.format == "gguf" and originals:
            pairs.append((originals[0], entry))
        elif is_whole and position and groups[position - 1][-1].format == "peft":
            pairs.append((groups[position - 1][-1], entry))
    return pairs


def _stage(service: Service, entries: list[Entry]) -> ReviewedStage:
    run, stage = entries[-1].run, entries[-1].stage
    stages = (one for own in service.registry.runs if own.id == run for one in own.stages)
    label = next((one.label for one in stages if one.id == stage), "")
    try:
        log, log_error = service.log(run, stage), ""
    except UserError as error:
        log, log_error = None, str(error)
    checkpoints = [ReviewedCheckpoint(entry) for entry in entries]
    deleted = history.recall(service, entries, log)
    if deleted:
        checkpoints = sorted([*checkpoints, *deleted], key=_place_in_stage)
    interval = save_interval_of([checkpoint.entry for checkpoint in checkpoints])
    for checkpoint in checkpoints:
        checkpoint.save_interval = interval
    return ReviewedStage(label, checkpoints, log, log_error)


def _place_in_stage(checkpoint: ReviewedCheckpoint) -> tuple[bool, float]:
    entry = checkpoint.entry
    return not entry.before_training, float("inf") if entry.step is None else entry.step


def _copies(
    pairs: Sequence[tuple[Entry, Entry]], checkpoints: Sequence[ReviewedCheckpoint], scratch: Path
) -> list[Copy]:
    """List the copies of these checkpoints. A copy of a copy is compared with the checkpoint that both came from."""
    originals = {checkpoint.entry.id: checkpoint for checkpoint in checkpoints}
    copies = []
    for number, (source, copy) in enumerate(pairs):
        original = originals.get(source.id)
        if original:
            folder = scratch / str(number)
            folder.mkdir(exist_ok=True)
            copies.append(Copy(ReviewedCheckpoint(copy), original, folder))
            originals[copy.id] = original
    return copies


def with_bases(service: Service, series: Series) -> Series:
    """Tell each copy what its original was trained from. For an adapter on the Hub, that shows once it has run."""
    copies = [replace(pair, base=_base_of(service, pair.original, series)) for pair in series.copies]
    return replace(series, copies=[servers.with_rivals(service, pair, series) for pair in copies])


def _base_of(service: Service, original: ReviewedCheckpoint, series: Series) -> ReviewedCheckpoint | None:
    entry = original.entry
    for checkpoint in series.checkpoints:
        if checkpoint.entry.before_training and checkpoint.entry.run == entry.run:
            return None if checkpoint is original else checkpoint
    if entry.format not in ADAPTERS or not original.has_replies:
        return None
    spec = service.catalog.local_spec(entry)
    return ReviewedCheckpoint(service.catalog.base_entry(entry, spec)) if spec else None
