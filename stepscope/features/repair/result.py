"""What a repair says. Its JSON is what `stepscope repair --json` prints."""

from typing import Any

from pydantic import BaseModel

from stepscope.features.evaluate import Interval


class DamagePart(BaseModel):
    """One sort of damage: of the checks that the base passed, how many a model fails."""

    failed: int
    of: int


class ExamplePrompt(BaseModel):
    """One of the review's own prompts, on which two models differ."""

    against: str  # the other model
    prompt: str
    settings: dict[str, Any]  # with which Compare writes the two replies again


class Point(BaseModel):
    """A model, with its figures on the items that are reported."""

    model: str
    name: str  # for a sentence, such as "step 48 at strength 0.5"
    step: int | None
    strength: str | None  # None for a real checkpoint
    task: Interval
    damage: Interval
    parts: dict[str, DamagePart]  # by name: facts, habits, skills
    example: ExamplePrompt | None = None


class Replay(BaseModel):
    """The file of rows to mix into the next run."""

    path: str | None = None  # None if there was nothing to write
    rows: int = 0
    kinds: dict[str, int] = {}  # rows, by the kind of their prompts
    left_out: dict[str, int] = {}  # replies, by the reason
    lines: list[str] = []  # all of this in sentences


class Repair(BaseModel):
    verdict: str  # one sentence
    why: str = ""
    repaired: str | None = None  # the model to ship, if one clearly beats the real checkpoints
    best_real: str | None = None  # the checkpoint that it beats, or else the one to keep
    damage_change: Interval | None = None  # from that checkpoint to the repaired model, on the same prompts
    points: list[Point] = []  # the real checkpoints in training order, and then the best weakened models
    tried: list[str] = []  # every model that the search measured
    metric: str = ""  # the name of the task's
    metric_label: str = ""
    is_share: bool = True  # the task's score is a share of the items, and not a surprise in bits per byte
    is_held_out: bool = False  # the task's scores are of items that had no part in the choice
    scope: str = ""  # what was chosen on, and what is reported on
    notes: list[str] = []
    out: str | None = None  # the folder that was written
    replay: Replay | None = None  # if one was asked for

    def point(self, model: str) -> Point:
        return next(point for point in self.points if point.model == model)
