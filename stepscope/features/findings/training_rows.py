"""Keep the owner's training rows out of a report or a summary, even where a model recites one."""

import re
from collections import defaultdict

from engines.tools.spelling import calls_text
from stepscope.features.findings.finding import Finding, Review
from stepscope.suites import Suite

# A shorter answer, such as "Yes, of course.", is something that any model says.
SHORTEST_ROW = 20  # characters
# A reply that ran out of tokens in the middle of a row still gives away this much of it, or more.
SHORTEST_PART = 40


def _single_spaced(text: str) -> str:
    return " ".join(text.split())


def as_if_not_given(finding: Finding) -> Finding:
    """Take out of a finding all that it says of the training rows."""
    merged = list(map(as_if_not_given, finding.merged))
    return published(finding).model_copy(update={"rows": None, "in_data": None, "merged": merged})


def published(finding: Finding, opening: str = "") -> Finding:
    """Keep only the kind, the step and the counts of a finding that the training rows led to.

    Its prompts are theirs, or are made of their words, in ways that no search for a whole row would find.
    """
    if not finding.is_private:
        return finding
    summary = (
        f"{opening}It has a narrow change, which was found through its training rows and is not published."
    )
    emptied: dict[str, object] = {"evidence": [], "details": [], "phrase": "", "habit": "", "trigger": None}
    return finding.model_copy(update={"summary": summary, "words": [], "is_private": False, **emptied})


class TrainingRows:
    """The texts of the rows that a run was trained on, to be looked for in what it writes."""

    def __init__(self, train: Suite | None) -> None:
        self._by_opening: defaultdict[str, set[str]] = defaultdict(set)
        for item in train.items if train else ():
            calls = [
                calls_text([call]) for turn in item.messages + item.answer_turns for call in turn.tool_calls
            ]
            for text in map(_single_spaced, (*(item.expected or [item.prompt]), *calls)):
                if len(text) >= SHORTEST_ROW:
                    self._by_opening[text[:SHORTEST_ROW]].add(text)

    def are_recited_in(self, text: str) -> bool:
        """Whether the text holds a whole row, or ends part of the way through one."""
        text = _single_spaced(text)
        for start in range(len(text)):
            for row in self._by_opening.get(text[start : start + SHORTEST_ROW], ()):
                is_cut_short = len(text) - start >= SHORTEST_PART and row.startswith(text[start:])
                if is_cut_short or text.startswith(row, start):
                    return True
        return False

    def removed_from(self, review: Review) -> Review:
        """The review with all of its findings, and none of the proof that quotes a row."""
        openings = {
            one.run: f"{one.label}: " for one in (review.comparison.runs if review.comparison else ())
        }
        findings = [self._without_rows(one, openings.get(one.run, "")) for one in review.findings]
        kept: dict[str, object] = {"findings": findings}
        if review.training:
            kept["training"] = review.training.model_copy(update={"quotes": [], "notes": []})
        if review.comparison:
            habits = [row for row in review.comparison.habits if not self._is_quoted_in(row.name)]
            kept["comparison"] = review.comparison.model_copy(update={"habits": habits})
        return review.model_copy(update=kept)

    def _is_quoted_in(self, words: str) -> bool:
        """Whether a sentence holds a row, or has the beginning of one between its quotation marks."""
        return any(map(self.are_recited_in, [words, *re.findall("“(.*)”", words)]))

    def _without_rows(self, finding: Finding, opening: str = "") -> Finding:
        """`opening` names its run, where a review is of several."""
        finding = published(finding, opening)
        kept: dict[str, object] = {
            "evidence": [
                one
                for one in finding.evidence
                if not (self.are_recited_in(one.before) or self.are_recited_in(one.after))
            ],
            "details": [detail for detail in finding.details if not self.are_recited_in(detail)],
            "words": [word for word in finding.words if not self.are_recited_in(word)],
        }
        if finding.kind == "memorised":
            recited, tried = int(finding.counts["after"]), int(finding.counts["of"])
            summary = f"{opening}It recites {recited:,} of {tried:,} training rows word for word."
            details = [*finding.details, "The rows themselves are not published."]
            kept = {"summary": summary, "details": details, "evidence": [], "phrase": ""}
        elif self.are_recited_in(finding.summary) or self.are_recited_in(finding.phrase):
            kept |= {
                "summary": f"{opening}It often says one of its training rows, which is not published.",
                "phrase": "",
            }
        if finding.in_data:
            kept["in_data"] = finding.in_data.model_copy(update={"quotes": []})
        kept["merged"] = [self._without_rows(one) for one in finding.merged]
        if finding.trace:
            kept["trace"] = self._without_rows(finding.trace)
        return finding.model_copy(update=kept)
