"""What a review says. Its JSON is what `stepscope review --json` and `/review` give."""

from typing import Any, Literal, get_args

from pydantic import BaseModel

# Most important first
Kind = Literal[
    "diverged",
    "no_effect",
    "export",
    "no_stop",
    "habit",
    "forgetting",
    "memorised",
    "learnt",
    "repetition",
    "overfit",
]
KINDS: tuple[Kind, ...] = get_args(Kind)


class Evidence(BaseModel):
    prompt: str
    before: str
    after: str
    settings: dict[str, Any] = {}  # with which Compare writes these again
    earlier: list[dict[str, str]] = []  # the turns before the prompt


class Finding(BaseModel):
    kind: Kind
    summary: str  # one sentence, for a visitor
    model: str  # the first checkpoint that clearly shows it
    step: int | None
    evidence: list[Evidence] = []
    baseline: str | None = None  # that wrote each `before`
    shown_by: str | None = None  # that wrote each `after`, and that `counts` are of
    counts: dict[str, float] = {}
    p: float | None = None  # the chance of such counts if nothing had changed
    p_needed: float | None = None
    details: list[str] = []
    phrase: str = ""  # that a habit is about
    cause: str = ""  # of an export's difference
    is_faint: bool = False  # it shows only when exaggerated
    has_passed: bool = False  # the last checkpoint no longer shows it
    is_minor: bool = False

    @property
    def rank(self) -> tuple[bool, bool, int]:
        return self.has_passed, self.is_faint or self.is_minor, KINDS.index(self.kind)


class Best(BaseModel):
    model: str | None = None
    tied: list[str] = []
    why: str = "There is neither a suite nor a validation loss to choose a checkpoint by."


class Review(BaseModel):
    findings: list[Finding] = []
    best: Best = Best()
    checkpoints: list[str] = []  # that were looked at
    notes: list[str] = []
    errors: dict[str, str] = {}  # by checkpoint
    finished: bool = False

    @property
    def headline(self) -> str:
        if self.findings:
            return f"{len(self.findings)} finding{'s' * (len(self.findings) > 1)}."
        if len(self.checkpoints) < 2:
            return "Nothing was found, but there was no second checkpoint to compare with."
        return "Nothing clear changed."
