"""A finished review as a file, which a Space or the demo ships. It holds only for what it was drawn from."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from engines.errors import UserError
from stepscope.catalog import assets_folder
from stepscope.catalog.registry.schema import Entry
from stepscope.features.findings import inputs
from stepscope.features.findings.finding import Review
from stepscope.features.findings.readers.memorised import MEMORISED
from stepscope.features.findings.review import refuse_errors, review_now
from stepscope.features.findings.served.servers import served_copies
from stepscope.features.findings.subject import Subject, suite_for
from stepscope.features.findings.training_rows import as_if_not_given
from stepscope.service import Service
from stepscope.suites import suite_of
from stepscope.suites.items import Suite

MAX_BYTES = 4_000_000
OUTDATED = (
    "These findings were saved by an earlier version of Stepscope, whose method has changed since, so they may be "
    "out of date. Review the run again."
)


class _Saved(BaseModel):
    stepscope_findings: Literal[1, 2]  # its format. Format 1 has only `weights` and `review`.
    method: str = ""
    weights: dict[str, str]  # these two are by checkpoint
    settings: dict[str, str] | None = None
    logs: str | None = None
    suite: str | None = None  # empty if it was made with none
    review: Review


def dump(service: Service, entries: Sequence[Entry], review: Review, suite: Suite | None) -> str:
    """Spell the file of a review that was made with this suite. Training rows stay behind."""
    kept = review.model_copy(
        update={
            "findings": [as_if_not_given(one) for one in review.findings if one.kind != MEMORISED.name],
            "training": None,
            "examined": [kind for kind in review.examined if kind != MEMORISED.name],
            "not_examined": review.not_examined | {MEMORISED.name: "the training rows were not given"},
        }
    )
    saved = _Saved(
        stepscope_findings=2,
        method=inputs.method_digest(),
        weights={entry.id: inputs.weights_digest(service, entry) for entry in entries},
        settings={entry.id: inputs.settings_digest(entry) for entry in entries},
        logs=inputs.logs_digest(service, entries),
        suite=inputs.suite_digest(suite, entries[-1].graders),
        review=kept,
    )
    return saved.model_dump_json(indent=1) + "\n"


def _read(service: Service, entries: Sequence[Entry]) -> _Saved | None:
    """Read the file that their `findings` names, if it is of these very checkpoints and logs."""
    file = entries[-1].findings
    if not file:
        return None
    try:
        with Path(file).open("rb") as opened:
            saved = _Saved.model_validate_json(opened.read(MAX_BYTES))
    except (OSError, ValidationError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not of format 1 or 2"
        raise UserError(
            f"Cannot read the findings in {file}: {cause}. Write it with `stepscope review --save`."
        ) from None
    if saved.weights.keys() != {entry.id for entry in entries}:
        return None
    if saved.weights != {entry.id: inputs.weights_digest(service, entry) for entry in entries}:
        return None
    if saved.settings not in (None, {entry.id: inputs.settings_digest(entry) for entry in entries}):
        return None
    return saved if saved.logs in (None, inputs.logs_digest(service, entries)) else None


def _is_of_their_suite(service: Service, entries: Sequence[Entry], saved: _Saved) -> bool:
    """Tell whether it quotes no suite but the one that these checkpoints have, or one that we ship."""
    suite = suite_of(entries[-1])
    if saved.suite is None:  # format 1 does not tell, so it is shown to nobody but the owner
        return not service.settings.is_public
    is_a_demos = Path(entries[-1].findings or "").parent in assets_folder().glob("demo*")
    return saved.suite == inputs.suite_digest(suite, entries[-1].graders) or (is_a_demos and not suite)


def load(service: Service, entries: Sequence[Entry]) -> Review | None:
    """Give the saved review, if it still holds. One of an earlier method is whole, but not finished."""
    saved = _read(service, entries)
    if not saved or not _is_of_their_suite(service, entries, saved):
        return None
    if served_copies(service, entries):  # no file can say what a server is running now
        return None
    if saved.method == inputs.method_digest():
        return saved.review
    notes = [OUTDATED, *saved.review.notes]
    return saved.review.model_copy(update={"finished": False, "is_outdated": True, "notes": notes})


def saved_to_publish(service: Service, entries: Sequence[Entry]) -> Review | None:
    """Give the saved review, unless it is out of date. `entries` are as `privacy.published` gives them."""
    review = load(service, entries)
    return review if review and review.finished else None


def review_to_publish(service: Service, entries: Sequence[Entry], train: Suite | None = None) -> Review:
    """Give a review for a report or a Space. `entries` are as `privacy.published` gives them."""
    review = None if train else saved_to_publish(service, entries)
    if review:
        return review
    groups = [list(run) for _, run in groupby(entries, lambda entry: entry.run)]
    review = review_now(service, Subject(groups, suite_for(groups), train))
    refuse_errors(review)
    return review
