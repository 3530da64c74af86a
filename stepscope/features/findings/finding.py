"""What a review says. Its JSON is what `stepscope review --json` and `/review` give."""

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, model_validator

from engines.tools.spelling import message_json
from stepscope.suites import Item


class Evidence(BaseModel):
    prompt: str
    before: str
    after: str
    settings: dict[str, Any] = {}  # with which Compare writes these again
    earlier: list[dict[str, Any]] = []  # the turns before the prompt
    later: list[dict[str, Any]] = []  # the tool calls that followed it, and their results
    tools: str = ""  # that the model was offered, as a JSON list

    @classmethod
    def of_item(cls, item: Item, before: str, after: str) -> "Evidence":
        """Make the evidence of two greedy replies to a suite's item, or to a training row."""
        return cls(
            prompt=item.prompt,
            before=before,
            after=after,
            settings={"temperature": 0},
            earlier=list(map(message_json, item.history)),
            later=list(map(message_json, item.after_prompt)),
            tools=item.tools,
        )


class Finding(BaseModel):
    kind: str  # the costliest of `kinds`
    kinds: list[str] = []  # its own, and those of the findings that are merged into it
    summary: str  # one sentence, for a visitor
    model: str  # the first checkpoint that clearly shows it
    step: int | None
    run: str = ""  # the id of that checkpoint's run
    evidence: list[Evidence] = []
    baseline: str | None = None  # that wrote each `before`
    shown_by: str | None = None  # that wrote each `after`, and that `counts` are of
    counts: dict[str, float] = {}
    p: float | None = None  # the chance of such counts if nothing had changed
    p_needed: float | None = None
    details: list[str] = []
    phrase: str = ""  # that a habit is about
    habit: str = ""  # the name of a habit that is more than a phrase, such as json
    metric: str = ""  # on the owner's suite, such as field:urgent
    merged: "list[Finding]" = []  # the other findings that rest on its replies
    cause: str = ""  # of an export's difference
    trace: "Finding | None" = None  # the same habit at an earlier checkpoint, which shows it when exaggerated
    is_faint: bool = False  # it shows only when exaggerated
    has_passed: bool = False  # there is evidence that the last checkpoint no longer has it
    is_minor: bool = False
    is_intended: bool = False  # the owner says so. It is listed last, and fails no gate.

    @model_validator(mode="after")
    def _has_its_own_kind(self) -> "Finding":
        self.kinds = self.kinds or [self.kind]
        return self

    @property
    def parts(self) -> "list[Finding]":
        return [self, *self.merged]

    @property
    def tags(self) -> str:
        return ", ".join([*self.kinds, "intended"] if self.is_intended else self.kinds)

    @property
    def remarks(self) -> list[str]:
        """List the sentences that follow its summary: on itself, on what is merged into it, and on its trace."""
        lines = list(self.details)
        for part in self.merged:
            lines += [f"In the same replies: {part.summary}", *part.details]
        if self.trace:
            lines.append(self.trace.summary)
        return list(dict.fromkeys(lines))


class Best(BaseModel):
    model: str | None = None
    tied: list[str] = []
    is_clear: bool = False  # it is better than every other by more than luck
    why: str = "There is neither a suite nor a validation loss to choose a checkpoint by."


class Contender(BaseModel):
    """A run, and the checkpoint that stands for it."""

    run: str
    label: str
    model: str
    name: str  # of that checkpoint, such as "step 24 of tickets"


class Row(BaseModel):
    """One thing in which runs are compared, with a value for each contender."""

    name: str
    values: list[str]
    is_clear: bool = False  # they differ by more than luck


class Comparison(BaseModel):
    """Run against run."""

    runs: list[Contender]
    better: str | None = None  # the id of a run; None if it cannot be told
    rests_on: str = ""  # the name of a metric of the suite, or val_loss
    p: float | None = None  # the chance of such a lead by luck. A validation loss gives none.
    p_needed: float | None = None
    verdict: str
    why: str
    scores: list[Row] = []
    habits: list[Row] = []
    settings: list[Row] = []  # only those that differ

    @property
    def tables(self) -> dict[str, list[Row]]:
        tables = {"Scores": self.scores, "Habits": self.habits, "Settings": self.settings}
        return {title: rows for title, rows in tables.items() if rows}

    @property
    def footnotes(self) -> list[str]:
        lines = []
        if any(row.is_clear for row in (*self.scores, *self.habits)):
            lines.append("A star marks where these checkpoints differ by more than luck.")
        if not self.settings:
            lines.append("No setting that their files record differs.")
        return lines


class Review(BaseModel):
    findings: list[Finding] = []
    best: Best = Best()
    comparison: Comparison | None = None  # of several runs
    checkpoints: list[str] = []  # whose replies were read
    deleted: dict[str, str] = {}  # the labels of those that are remembered but no longer on disk, by id
    scope: str = ""  # a sentence on which checkpoints were looked at, and how
    examined: list[str] = []  # the kinds for which "no finding" means "looked, and found nothing"
    not_examined: dict[str, str] = {}  # why that does not hold, for each other kind
    notes: list[str] = []
    errors: dict[str, str] = {}  # by checkpoint
    finished: bool = False
    is_outdated: bool = False  # it was saved by an earlier method

    @property
    def headline(self) -> str:
        """Count the findings. With none, say what was and was not examined."""
        if self.findings:
            return f"{counted(len(self.findings), 'finding')}."
        if self.errors or not self.finished:
            return "The review is not complete, so it cannot say that nothing changed."
        if not self.examined:
            return "Nothing could be examined."
        headline = f"Nothing clear changed in what was examined: {listed(self.examined)}."
        if self.not_examined:
            headline += f" Not examined: {listed(list(self.not_examined))}."
        return headline

    @property
    def found(self) -> set[str]:
        """Give the kinds on which a gate fails: all that were found, merged or not, unless they are intended."""
        return {kind for finding in self.findings if not finding.is_intended for kind in finding.kinds}

    @property
    def limits(self) -> list[str]:
        """Say in one sentence for each reason which kinds were not examined."""
        kinds_by_reason: dict[str, list[str]] = {}
        for kind, reason in self.not_examined.items():
            kinds_by_reason.setdefault(reason, []).append(kind)
        return [f"Not examined for {listed(kinds)}: {reason}." for reason, kinds in kinds_by_reason.items()]


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def listed(names: Sequence[str], joiner: str = "and") -> str:
    if len(names) < 2:
        return "".join(names)
    return f"{', '.join(names[:-1])} {joiner} {names[-1]}"


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]
