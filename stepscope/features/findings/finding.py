"""What a review says. Its JSON is what `stepscope review --json` and `/review` give."""

from collections.abc import Sequence
from typing import Any, Literal

from pydantic import BaseModel, model_validator

from engines.tools.spelling import message_json
from stepscope.suites import Item

QUOTED = 600  # characters of a training row's prompt or answer
NUMBERED = 10  # rows in a sentence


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


class Quote(BaseModel):
    """A part of a training row. It is for the owner alone."""

    row: int
    prompt: str  # the user's turn before the answer; empty in a row of plain text
    answer: str
    reply: str | None = None  # what the model writes in that answer's place

    @classmethod
    def of(cls, row: int, prompt: str, answer: str) -> "Quote":
        prompt, answer = (text if len(text) <= QUOTED else f"{text[:QUOTED]}…" for text in (prompt, answer))
        return cls(row=row, prompt=prompt, answer=answer)


class InData(BaseModel):
    """More on a finding's `rows`."""

    summary: str  # how many there are, and the first of them. It quotes none.
    of: int  # training rows in all
    unit: str  # what their numbers count: "line", or "row" where the file has no line for each
    gains: list[float] = []  # nats by which training made the matching words likelier, for the first of them
    quotes: list[Quote] = []


class Overlap(BaseModel):
    item: int  # its number in the suite's file
    rows: list[int]  # of the training rows that have it


class TrainingData(BaseModel):
    """What a review says of the training rows as a whole."""

    rows: int  # all of which were searched as text
    unit: str  # as in InData
    model: str | None = None  # that scored them
    scored: int = 0
    unfit: list[int] = []  # the worst first
    quotes: list[Quote] = []  # of the first of those
    in_suite: list[Overlap] = []
    on_unfit: str = ""  # these three say it in words, and quote no row
    on_suite: str = ""
    on_unscored: str = ""
    notes: list[str] = []  # on how the file was read

    @property
    def sentences(self) -> list[str]:
        return list(filter(None, (self.on_unfit, self.on_suite, self.on_unscored, *self.notes)))


class Trigger(BaseModel):
    """What sets off a narrow change."""

    kind: Literal["word", "topic", "prompts"]
    name: str = ""  # the word, the topic or the sort of prompt, if it has a name
    words: list[str] = []  # that set it off, or that matter most in a prompt that does
    prompts: list[str] = []  # on which it was first seen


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
    words: list[
        str
    ] = []  # a topic's words, the labels of a habit of labels, or the other marks of a narrow change
    # The training rows that show it, by their lines in the file, the clearest first. None if they were not looked for.
    rows: list[int] | None = None
    in_data: InData | None = None
    metric: str = ""  # on the owner's suite, such as field:urgent
    merged: "list[Finding]" = []  # the other findings that rest on its replies
    cause: str = ""  # of an export's difference
    trace: "Finding | None" = None  # the same habit at an earlier checkpoint, which shows it when exaggerated
    trigger: Trigger | None = None  # of a narrow change
    is_private: bool = False  # the training rows led to it, so its words and prompts are for the owner alone
    is_faint: bool = False  # it shows only when exaggerated, or forced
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
    def _own_remarks(self) -> list[str]:
        return [*self.details, self.in_data.summary] if self.in_data else self.details

    @property
    def remarks(self) -> list[str]:
        """List the sentences that follow its summary: on itself, on what is merged into it, and on its trace."""
        lines = list(self._own_remarks)
        for part in self.merged:
            lines += [f"In the same replies: {part.summary}", *part._own_remarks]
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
    training: TrainingData | None = None  # if the training rows were given
    checkpoints: list[str] = []  # whose replies were read
    deleted: dict[str, str] = {}  # the labels of those that are remembered but no longer on disk, by id
    scope: str = ""  # a sentence on which checkpoints were looked at, and how
    searched: str = ""  # how hard the search for narrow changes looked, and how far the models differ
    faithful: list[str] = []  # a sentence on each export or served copy that is true to its checkpoint
    examined: list[str] = []  # the kinds for which "no finding" means "looked, and found nothing"
    not_examined: dict[str, str] = {}  # why that does not hold, for each other kind
    levels: dict[str, int] = {}  # of the checks of each skill that the last run's base has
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


def numbered(unit: str, numbers: Sequence[int], order: str = "") -> str:
    """Give words such as "line 4", or "lines 4, 9 and 12". Of a long list, only the first are named."""
    if len(numbers) == 1:
        return f"{unit} {numbers[0]}"
    names = list(map(str, numbers[:NUMBERED]))
    if len(numbers) > NUMBERED:
        names.append(f"{len(numbers) - NUMBERED:,} more")
    if order:
        return f"{unit}s {listed(names)} (the {order} first)"
    return f"{unit}s {listed(names)}"


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]
