"""How findings look, on the page and in a report, and where each one's proof opens."""

import json
import re
import sys
from collections.abc import Sequence
from dataclasses import replace

from markupsafe import Markup, escape

from engines.identity import digest
from stepscope.components.curve import Pin
from stepscope.components.sync import Link
from stepscope.components.wording import visible
from stepscope.features.findings.finding import Evidence, Finding, Review
from stepscope.features.findings.readers import KINDS, title_of, titled
from stepscope.suites.difference import differing

# The templates know these as `look`.
__all__ = [
    "colour",
    "key",
    "marked",
    "marked_prompt",
    "pins",
    "proof",
    "replies",
    "title_of",
    "titled",
]

COLOURS = {"new": "var(--pane-A)", "good": "var(--good)", "bad": "var(--bad)", "watch": "var(--pane-B)"}


def key(finding: Finding) -> str:
    """Name a card by its words, since it may move while the visitor reaches for it."""
    return digest(finding.kind, finding.summary)[:12]


def colour(finding: Finding) -> str:
    return "var(--muted)" if finding.is_intended else COLOURS[KINDS[finding.kind].tone]


def pins(review: Review) -> tuple[Pin, ...]:
    """Pin each checkpoint that has findings with the number of its first, and a "+" if it has more."""
    found: dict[str, Pin] = {}
    for number, finding in enumerate(review.findings, start=1):
        first = found.get(finding.model)
        if first is None:
            found[finding.model] = Pin(finding.model, str(number), colour(finding))
        elif not first.mark.endswith("+"):
            found[finding.model] = replace(first, mark=f"{first.mark}+")
    return tuple(found.values())


def replies(evidence: Evidence, finding: Finding) -> tuple[str, str]:
    """Give the reply before and the reply after. Of two JSON answers to the suite, only the fields that differ stay."""
    if not finding.metric:
        return evidence.before, evidence.after
    return differing(evidence.before, evidence.after, width=sys.maxsize)


def marked(text: str, finding: Finding) -> Markup:
    """Pick out the finding's phrase in a reply: everywhere, or for a minor one only once."""
    text = visible(text.strip())
    if not finding.phrase.strip():
        return escape(text)
    return _highlighted(text, finding.phrase, most=1 if finding.is_minor else 0)


def marked_prompt(text: str, finding: Finding) -> Markup:
    """Pick out the word that sets a finding off, if a single word does."""
    text = visible(text.strip())
    if not finding.trigger or finding.trigger.kind != "word":
        return escape(text)
    return _highlighted(text, finding.trigger.name)


def _highlighted(text: str, phrase: str, most: int = 0) -> Markup:
    pattern = r"\s+".join(map(re.escape, phrase.split()))
    parts = re.split(f"({pattern})", text, maxsplit=most, flags=re.IGNORECASE)
    return Markup().join(
        Markup("<mark>{}</mark>").format(part) if at % 2 else escape(part) for at, part in enumerate(parts)
    )


def clicked_proof(findings: Sequence[Finding], clicked: dict[str, str]) -> tuple[str, Link]:
    """Give the tab and the link that a card's button stands for. It raises `KeyError` if that card has gone."""
    parts = [part for finding in findings for part in finding.parts]
    traces = [part.trace for part in parts if part.trace]
    by_key = {key(finding): finding for finding in (*parts, *traces)}
    tab, link = proof(by_key[clicked["of"]], int(clicked["index"]))
    return tab, link | {"start": ["1"]}


def proof(finding: Finding, index: int) -> tuple[str, Link]:
    """Name the tab that shows a piece of evidence, and its link.

    Compare writes the replies again. An answer after earlier turns goes to Diff.
    """
    evidence = finding.evidence[index]
    models = [finding.baseline or finding.model, finding.shown_by or finding.model]
    link = {"model": models, "prompt": [evidence.prompt]}
    if evidence.later or any(turn["role"] != "system" for turn in evidence.earlier):
        around: object = evidence.earlier
        if evidence.later or evidence.tools:
            around = {"earlier": evidence.earlier, "later": evidence.later, "tools": evidence.tools or None}
        return "diff", link | {"text": [evidence.after], "earlier": [json.dumps(around)]}
    if evidence.tools:
        link["tools"] = [evidence.tools]
    link |= {"system": ["\n".join(turn["content"] for turn in evidence.earlier)], "think": ["0"]}
    for name, value in evidence.settings.items():
        link["B.exaggerate" if name == "exaggerate" else name] = [str(value)]
    return "compare", link
