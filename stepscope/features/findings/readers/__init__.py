"""The readers of findings. Each module here has a `READER` (see `../reading.py`), and nothing else lists them."""

import importlib
import pkgutil

from stepscope.features.findings.finding import Finding, Review
from stepscope.features.findings.reading import Kind, Reader
from stepscope.features.findings.skills.items import SKILL_KINDS

_MODULES = [importlib.import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__)]
READERS: list[Reader] = sorted((module.READER for module in _MODULES), key=lambda reader: reader.order)
KINDS: dict[str, Kind] = {
    kind.name: kind
    for kind in sorted((kind for reader in READERS for kind in reader.kinds), key=lambda kind: kind.rank)
}


def title_of(finding: Finding) -> str:
    if finding.is_intended:
        return "As intended"
    if finding.is_faint:
        return "Faint trace"
    titles = [KINDS[kind].title for kind in finding.kinds if kind not in SKILL_KINDS]
    skills = [KINDS[kind].title for kind in finding.kinds if kind in SKILL_KINDS]
    return " · ".join(titles + (skills if len(skills) < 2 else [f"Worse at {len(skills)} skills"]))


def titled(review: Review) -> Review:
    """Name the kinds that were and were not examined by their titles, for a reader who sees no JSON."""
    titles = {name: f"“{kind.title}”" for name, kind in KINDS.items()}
    examined = [titles[name] for name in review.examined]
    not_examined = {titles[name]: reason for name, reason in review.not_examined.items()}
    return review.model_copy(update={"examined": examined, "not_examined": not_examined})
