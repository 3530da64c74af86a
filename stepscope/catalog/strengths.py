"""Names such as `checkpoint-48@0.5`, and the entries that they stand for. The weights are the readers' business."""

import os
import re
from collections.abc import Collection

from engines.strength import Strength
from stepscope.catalog.errors import UnknownModel, quoted
from stepscope.catalog.registry.schema import Entry, TrainingRun

# Before a strength, a Hub source needs a revision or a path: in hf://owner/repo@0.5, the 0.5 is a revision.
_BARE_REPO = re.compile(r"hf://(models/)?[^/@]+/[^/@]+")
_MEANT_AS_ONE = re.compile(r"[-+]?[0-9.,]+%?|[^/?&]*=[^/?&]*")
# These were measured on the checkpoint itself, so they hold for no strength.
MEASURED_IN_TRAINING = (
    "loss",
    "val_loss",
    "reward",
)


def split(source: str) -> tuple[str, str | None]:
    """Split the owner's source into the checkpoints and their strength, in its usual spelling.

    A file or a folder with an @ in its name is itself. A strength of 1 is none.
    """
    before, at, after = source.rpartition("@")
    if not (before and at) or "/" in after or os.path.exists(source):  # noqa: PTH110
        return source, None
    is_remote = "://" in before
    if is_remote and (_BARE_REPO.fullmatch(before) or "?" in before or not _MEANT_AS_ONE.fullmatch(after)):
        return source, None
    if not (_MEANT_AS_ONE.fullmatch(after) or os.path.exists(before)):  # noqa: PTH110
        return source, None
    return before, spelt(after)


def spelt(text: str) -> str | None:
    """Return a strength's usual spelling, or None if it leaves the checkpoint as it is."""
    try:
        strength = Strength.parse(text)
    except ValueError as error:
        raise UnknownModel(str(error)) from None
    return None if strength.number == 1 else str(strength)


def name_at(name: str, strength: str | None) -> str:
    return f"{name}@{strength}" if strength else name


def start_of(entry: Entry, run: TrainingRun) -> Entry | None:
    """Return the checkpoint with which an entry's stage of training began, if its run has that."""
    in_stage = (other for other in run.checkpoints if other.stage == entry.stage)
    return next((other for other in in_stage if other.before_training or other.step == 0), None)


def obstacle(entry: Entry, run: TrainingRun) -> str | None:
    """Say why an entry has no strengths, as far as that shows without reading its files."""
    start = start_of(entry, run)
    if entry.strength:
        return "it has one already"
    if entry.remote:
        return "it runs on another server"
    if start and start.id == entry.id:
        return "it is where its run starts, so it has learnt nothing yet"
    if entry.format not in ("peft", "transformers", None) or entry.loader or entry.init or entry.expert_cache:
        return "only a PEFT adapter or a transformers model can"
    if entry.format == "transformers" and not (start or entry.base):
        return "nothing says which model its run began with. Set `base` to that model"
    return None


def can_vary(entry: Entry, run: TrainingRun) -> bool:
    return obstacle(entry, run) is None


def at_strength(entry: Entry, run: TrainingRun, strength: str) -> Entry:
    """Make the entry of a checkpoint at a strength. It is listed nowhere, so a visitor may ask for any number."""
    start = start_of(entry, run)
    fields = {
        "id": name_at(entry.id, strength),
        "label": f"{entry.label} at strength {strength}",
        "aliases": tuple(name_at(alias, strength) for alias in entry.aliases),
        "strength": strength,
        "start": start.source if start else None,
    }
    return entry.model_copy(update=fields | dict.fromkeys((*MEASURED_IN_TRAINING, "findings")))


def trained_id(entry: Entry) -> str:
    """Return the id of the checkpoint that an entry is a strength of, or else its own."""
    return entry.id.removesuffix(f"@{entry.strength}") if entry.strength else entry.id


def run_at_strength(run: TrainingRun, chosen: Collection[str], strength: str) -> TrainingRun:
    """Make a run of these checkpoints at a strength. It has the same start, so it can be reviewed as any other."""
    name, entries = name_at(run.id, strength), []
    for entry in run.checkpoints:
        if entry is start_of(entry, run):
            own = {"id": name_at(entry.id, strength), "aliases": (), "findings": None}
            entries.append(entry.model_copy(update=own | {"run": name}))
        elif entry.id in chosen:
            entries.append(at_strength(entry, run, strength).model_copy(update={"run": name}))
    label = f"{run.label} at strength {strength}"
    return run.model_copy(update={"id": name, "label": label, "checkpoints": tuple(entries)})


def refuse_obstacle(entry: Entry, run: TrainingRun, strength: str, taken: Collection[str]) -> None:
    """Raise if an entry cannot run at a strength, or if its name is `taken` by another checkpoint."""
    reason = obstacle(entry, run)
    if name_at(entry.id, strength) in taken:
        reason = f"another checkpoint has the id {name_at(entry.id, strength)}"
    if reason:
        raise UnknownModel(f"{quoted(entry.id)} cannot run at a strength: {reason}.")
