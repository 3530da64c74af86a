"""How findings look, on the page and in a report, and where each one's proof opens."""

import json
import re

from markupsafe import Markup, escape

from engines.identity import digest
from stepscope.components.curve import Pin
from stepscope.components.sync import Link
from stepscope.components.wording import visible
from stepscope.features.findings.finding import Finding, Review
from stepscope.features.findings.readers import KINDS

COLOURS = {"new": "var(--pane-A)", "good": "var(--good)", "bad": "var(--bad)", "watch": "var(--pane-B)"}


def key(finding: Finding) -> str:
    """A card may move while the visitor reaches for it."""
    return digest(finding.kind, finding.summary)[:12]


def colour(finding: Finding) -> str:
    return COLOURS[KINDS[finding.kind].tone]


def pins(review: Review) -> tuple[Pin, ...]:
    """One for each checkpoint, with the number of its first finding."""
    models = [finding.model for finding in review.findings]
    return tuple(
        Pin(finding.model, f"{at + 1}{'+' * (models.count(finding.model) > 1)}", colour(finding))
        for at, finding in enumerate(review.findings)
        if finding.model not in models[:at]
    )


def marked(text: str, finding: Finding) -> Markup:
    """With the finding's phrase picked out."""
    pattern = r"\s+".join(map(re.escape, finding.phrase.split())) or "(?!)"
    parts = re.split(f"({pattern})", visible(text.strip()), maxsplit=finding.is_minor, flags=re.IGNORECASE)
    return Markup().join(
        Markup("<mark>{}</mark>").format(p) if at % 2 else escape(p) for at, p in enumerate(parts)
    )


def proof(finding: Finding, index: int) -> tuple[str, Link]:
    """The tab, and its link. Compare writes the replies again; an answer after earlier turns goes to Diff."""
    one, models = (
        finding.evidence[index],
        [finding.baseline or finding.model, finding.shown_by or finding.model],
    )
    link = {"model": models, "prompt": [one.prompt]}
    if any(turn["role"] != "system" for turn in one.earlier):
        return "diff", link | {"text": [one.after], "earlier": [json.dumps(one.earlier)]}
    settings = {
        "B.exaggerate" if name == "exaggerate" else name: value for name, value in one.settings.items()
    }
    settings |= {"system": "\n".join(turn["content"] for turn in one.earlier), "think": 0}
    return "compare", link | {name: [str(value)] for name, value in settings.items()}
