"""A finished review as a file, which a Space or the demo ships. It holds only for the weights that it was made of."""

from collections.abc import Sequence
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from engines import readers
from engines.errors import UserError
from engines.identity import Identity, digest
from engines.spec import ADAPTERS
from stepscope.catalog.facts import spec_for
from stepscope.catalog.local_files import checkpoint_path
from stepscope.catalog.registry.schema import Entry
from stepscope.catalog.sources import parse_source
from stepscope.features.findings.finding import Review
from stepscope.service import Service

MAX_BYTES = 4_000_000


class _Saved(BaseModel):
    stepscope_findings: Literal[1]  # its format
    weights: dict[str, str]  # by checkpoint
    review: Review


def _own_weights(service: Service, entry: Entry) -> str:
    """Without its base's, so that nothing need be downloaded to tell. On the Hub it goes by its address."""
    source = None if entry.remote else parse_source(entry.source)
    if not isinstance(source, Path) or entry.init or entry.loader:
        return digest(entry.source * (not isinstance(source, Path)), entry.system)[:32]
    spec = replace(spec_for(checkpoint_path(source), dict(entry)), base=None, deeper=())
    if (headers := readers.headers(spec)).facts.format in ADAPTERS:
        weights = digest(
            *sorted((name, sha256(t.stored().tobytes()).hexdigest()) for name, t in headers.tensors.items())
        )
    else:
        weights = Identity(spec, service.catalog.native_folder).weights()
    return digest(weights, entry.kind, entry.system)[:32]


def dump(service: Service, entries: Sequence[Entry], review: Review) -> str:
    """Training rows stay behind."""
    kept = review.model_copy(update={"findings": [one for one in review.findings if one.kind != "memorised"]})
    weights = {entry.id: _own_weights(service, entry) for entry in entries}
    return _Saved(stepscope_findings=1, weights=weights, review=kept).model_dump_json(indent=1) + "\n"


def load(service: Service, entries: Sequence[Entry]) -> Review | None:
    """What their `findings` names, if it is of these very checkpoints."""
    if not (file := entries[-1].findings):
        return None
    try:
        with Path(file).open("rb") as opened:
            saved = _Saved.model_validate_json(opened.read(MAX_BYTES))
    except (OSError, ValidationError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not of format 1"
        raise UserError(
            f"Cannot read the findings in {file}: {cause}. Write it with `stepscope review --save`."
        ) from None
    if saved.weights.keys() != {entry.id for entry in entries}:
        return None
    return saved.review if all(saved.weights[e.id] == _own_weights(service, e) for e in entries) else None
