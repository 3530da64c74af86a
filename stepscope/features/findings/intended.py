"""Which habits the owner meant a run to have. They name one by its `habit`, or by the words of its phrase."""

from collections.abc import Sequence

from stepscope.features.findings import phrases
from stepscope.features.findings.finding import Finding, listed


def _names(mark: str, finding: Finding) -> bool:
    if finding.habit and mark.strip().casefold() == finding.habit:
        return True
    return bool(finding.phrase) and phrases.is_within(finding.phrase, mark)


def is_intended(finding: Finding, marks: Sequence[str]) -> bool:
    return any(_names(mark, finding) for mark in marks)


def notes_on_unused(findings: Sequence[Finding], marks: Sequence[str]) -> list[str]:
    """Say which marks name no finding: the run may not have learnt that, or the mark may be misspelt."""
    unused = [mark for mark in dict.fromkeys(marks) if not any(_names(mark, one) for one in findings)]
    if not unused:
        return []
    return [f"Marked as intended, but not among the habits found: {listed([f'“{one}”' for one in unused])}."]


def mark_for(finding: Finding) -> str:
    """Give the narrowest mark that names a habit."""
    return finding.habit or finding.phrase
