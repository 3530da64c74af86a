"""A review as `stepscope review` prints it."""

import shlex
import textwrap

from stepscope.features.findings import intended
from stepscope.features.findings.finding import (
    Best,
    Comparison,
    Evidence,
    Finding,
    Quote,
    Review,
    TrainingData,
)
from stepscope.interface.terminal import plain
from stepscope.suites.difference import differing

COLUMNS = 110
ROW_NAME = 56  # characters, in a comparison
EXCERPT = 200  # characters of a prompt or a reply


def _print_line(text: str, indent: str = "") -> None:
    print(textwrap.fill(plain(text), COLUMNS, initial_indent=indent, subsequent_indent=" " * len(indent)))


def _excerpts(evidence: Evidence, phrase: str) -> tuple[str, str]:
    """Cut two replies down to the part that differs, which for a habit is its phrase."""
    before, after = (" ".join(text.split()) for text in (evidence.before, evidence.after))
    place = after.find(phrase) if phrase else -1
    if place >= 0 and place + len(phrase) > EXCERPT:
        after = "…" + after[place + len(phrase) - EXCERPT + 1 : place + len(phrase)]
    return differing(before, after, EXCERPT)


def _shortened(prompt: str) -> str:
    """Cut out the middle of a long prompt, whose question may be at either end."""
    text = " ".join(prompt.split())
    if len(text) <= EXCERPT:
        return text
    return f"{text[: EXCERPT // 2]}…{text[1 - EXCERPT // 2 :]}"


def _print_finding(number: int, finding: Finding) -> None:
    _print_line(f"[{finding.tags}] {finding.summary}", f"{number}. ")
    for line in finding.remarks:
        _print_line(line, "   ")
    for one in finding.evidence[: 5 if finding.kind == "memorised" else 1]:
        told = [turn["content"] for turn in one.earlier if turn["role"] == "user"]
        if told:
            _print_line(_shortened(" ".join(told)), f"     {'told:':8}")
        asked = _shortened(one.prompt)
        before, after = _excerpts(one, finding.phrase)
        for name, text in (("asked", asked), ("before", before), ("after", after)):
            _print_line(text or "(nothing)", f"     {name + ':':8}")
    if finding.in_data:
        for quote in finding.in_data.quotes[:1]:
            _print_quote(quote, finding.in_data.unit)
    print()


def _print_quote(quote: Quote, unit: str) -> None:
    prompt, answer, reply = (
        textwrap.shorten(text or "", EXCERPT, placeholder="…")
        for text in (quote.prompt, quote.answer, quote.reply)
    )
    _print_line(f"{prompt} → {answer}" if prompt else answer, f"     {unit} {quote.row}: ")
    if quote.reply is not None:
        _print_line(reply or "(nothing)", "       it writes: ")


def _print_training(data: TrainingData) -> None:
    for sentence in data.sentences:
        _print_line(sentence)
        if sentence == data.on_unfit:
            for quote in data.quotes:
                _print_quote(quote, data.unit)
    print()


def _print_comparison(comparison: Comparison) -> None:
    _print_line(f"{comparison.verdict} {comparison.why}")
    lines = [["", *(one.name for one in comparison.runs)]]
    for title, rows in comparison.tables.items():
        lines.append([title, *[""] * len(comparison.runs)])
        for row in rows:
            name = row.name if len(row.name) <= ROW_NAME else f"{row.name[: ROW_NAME - 1]}…"
            lines.append([f"  {name} *" if row.is_clear else f"  {name}", *row.values])
    lines = [[plain(" ".join(cell.split("\n"))) for cell in line] for line in lines]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    print()
    for line in lines:
        print("   ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())
    for footnote in comparison.footnotes:
        _print_line(footnote)
    print()


def _which_to_keep(best: Best) -> str:
    if not best.model:
        return best.why
    if best.tied:
        return f"Keep {best.model}. {best.why} Tied with it: {', '.join(best.tied)}."
    return f"Keep {best.model}. {best.why}"


def _how_to_mark(review: Review) -> list[str]:
    habits = [one for one in review.findings if not (one.is_intended or one.has_passed or one.is_minor)]
    mark = next(filter(None, map(intended.mark_for, habits)), "")
    if not mark:
        return []
    return [f"If you trained for a habit, mark it so: --intended {shlex.quote(mark)}"]


def _on_the_search(review: Review) -> str:
    return f"{review.searched} A higher --effort searches for longer." if review.searched else ""


def print_review(review: Review) -> None:
    for sentence in review.faithful:  # whoever names a copy wants to know this first
        _print_line(sentence)
        print()
    if review.comparison:
        _print_comparison(review.comparison)
    for number, finding in enumerate(review.findings, 1):
        _print_finding(number, finding)
    if not review.findings:
        _print_line(review.headline)
    if review.training:
        _print_training(review.training)
    if not review.errors:
        _print_line(_which_to_keep(review.best))
    print()
    closing = (review.scope, _on_the_search(review), *review.limits, *review.notes, *_how_to_mark(review))
    for line in filter(None, closing):
        _print_line(line)
