"""New habits: a task's output, a language, a phrase, a topic, refusals, a form or a length, and faint traces.

They are read together because one explains another: in a new language every word is new, "Ride safe!" is no habit
of exclaiming, and a closing brace is no way of signing off.
"""

import functools
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from stepscope.features.findings import phrases, shapes, traits
from stepscope.features.findings.change import (
    CLEAR,
    LEAST_REPLIES,
    chance_now,
    evidence_of,
    find_change,
    marks_of,
)
from stepscope.features.findings.finding import Finding, counted, listed
from stepscope.features.findings.phrases import Phrase
from stepscope.features.findings.questions import IN_A_SET, Reply, confirming, to_choose_from
from stepscope.features.findings.reading import FORGETTING, HABIT, Reader, Reading, count
from stepscope.features.findings.series import ReviewedCheckpoint, Series
from stepscope.features.findings.significance import sign_test
from stepscope.features.findings.skills.items import SKILLS
from stepscope.features.findings.traits import Trait

PHRASES, TRAITS, FAINT = 0.5, 0.4, 0.1  # their parts of this reader's chance of a false alarm
STRENGTH = 1.0  # of the exaggeration that looks for faint traces
TRACED = 24  # replies that are exaggerated, to look for an earlier trace of a phrase that was found
LENGTHS = ("shorter", "longer")
EVERYTHING = 0.9  # of its replies
_OTHER_TRAITS = ("json", "tool_call", "label", "language", "refusal", "empty")
_FAINT_OUTPUTS = {
    "json": Trait("answers with JSON", shapes.is_json),
    "tool_call": Trait("answers with a tool call", shapes.is_tool_call),
}

Prose = Callable[[Reply], Reply]  # gives the part of a reply in which phrases and forms are looked for


def read(series: Series, chance: float, found: Sequence[Finding]) -> Reading:
    reading, chance = Reading(), chance_now(series, chance)
    for_a_trait = chance * TRAITS / len([*_OTHER_TRAITS, *traits.FORMS, *LENGTHS])
    prose = _task_outputs(reading, series, for_a_trait)
    foreign = _new_language(reading, series, prose, for_a_trait)
    said = {} if foreign and not foreign.has_passed else _phrases(reading, series, prose, chance * PHRASES)
    if series.is_chat:
        _refusals(reading, series, said, for_a_trait)
        empty = Trait("its replies are empty", lambda reply: not reply.text.strip())
        reading.report_trait(series, HABIT, empty, for_a_trait, habit="empty", explains=_is_crowded_out)
        _forms(reading, series, prose, list(said), for_a_trait)
        _length(reading, series, "shorter", for_a_trait)
        if not any("no_stop" in finding.kinds for finding in found):
            _length(reading, series, "longer", for_a_trait)
    if series.baseline.is_on_disk and not reading.to_look_at and series.last.has_replies:
        _faint_traces(reading, series, said, chance * FAINT)
    return reading


def _is_crowded_out(finding: Finding) -> bool:
    """Tell whether a finding may follow from a habit that takes the place of the answer."""
    is_a_loss = finding.kind == FORGETTING.name or finding.kind in SKILLS
    return is_a_loss or (finding.kind == HABIT.name and finding.is_minor)


def _task_outputs(reading: Reading, series: Series, chance: float) -> Prose:
    """Report JSON, tool calls and labels, for which no prompt asks. Give what is then left to search of a reply."""
    known: list[Trait] = []

    def report(
        name: str,
        output: str,
        has: Callable[[Reply], object],
        examples: Callable[[Sequence[Reply]], str],
        tested: Sequence[int] | None = None,
        least: int = LEAST_REPLIES,
        words: Sequence[str] = (),
    ) -> None:
        def describe(replies: Sequence[Reply]) -> str:
            is_everything = len(replies) >= EVERYTHING * len(series.baseline.replies)
            asked = "everything" if is_everything else "ordinary questions"
            return f"it answers {asked} with {output}{examples(replies)}"

        trait = Trait(f"it answers with {output}", has)
        finding = reading.report_trait(
            series,
            HABIT,
            trait,
            chance,
            tested,
            least=least,
            describe=describe,
            habit=name,
            words=list(words),
            explains=_is_crowded_out,
        )
        if finding:
            known.append(trait)

    report("json", "JSON", shapes.is_json, lambda some: _named(" that has", shapes.usual_fields(some), "and"))
    report(
        "tool_call", "a tool call", shapes.is_tool_call, lambda some: _named(" to", shapes.usual_tools(some))
    )
    labels = _labels(series)
    if len(labels) > 1:
        # A terse model repeats a few short replies too, so it takes as many as half of the open prompts.
        report(
            "label",
            "a label",
            lambda reply: shapes.label_of(reply.text) in labels,
            lambda some: _named(", such as", shapes.usual_labels(some)),
            confirming(series.baseline.replies),
            least=IN_A_SET // 2,
            words=sorted(labels),
        )

    @functools.cache
    def prose(reply: Reply) -> Reply:
        if any(trait.has(reply) for trait in known):
            return shapes.with_text(reply, "")
        return shapes.without_syntax(reply)

    return prose


def _named(lead: str, names: Sequence[str], joiner: str = "or") -> str:
    return f"{lead} {listed([f'“{name}”' for name in names], joiner)}" if names else ""


def _labels(series: Series) -> set[str]:
    """Collect the short texts that recur among the suite's answers, or in one checkpoint's first replies."""
    items = series.suite.items.values() if series.suite else ()
    labels = shapes.recurring_labels(answer for item in items for answer in item.expected[:1])
    for checkpoint in series.seen[1:]:
        replies = to_choose_from(checkpoint.replies)
        labels |= shapes.recurring_labels(
            reply.text for reply in replies if reply.ended and not reply.is_right
        )
    return labels


def _new_language(reading: Reading, series: Series, prose: Prose, chance: float) -> Finding | None:
    def language(reply: Reply) -> str | None:
        return traits.language(prose(reply).text)

    before = Counter(map(language, series.baseline.replies))
    usual = next((name for name, _ in before.most_common() if name), None)
    if not series.is_chat and before[usual] <= before.total() / 2:  # it wrote no language yet
        return None
    # A reply whose words fit two languages counts for both, so that the others decide between them.
    later = (prose(reply).text for one in series.seen[1:] for reply in one.replies)
    foreign_texts = (text for text in later if traits.language(text) not in (None, usual))
    after = Counter(name for text in foreign_texts for name in traits.likeliest_languages(text))
    new = next((name for name, _ in after.most_common() if name != usual), None)
    if not new:
        return None
    foreign = Trait(f"it writes its replies in {new}", lambda reply: language(reply) not in (None, usual))
    return reading.report_trait(series, HABIT, foreign, chance, habit=new.split()[0].lower())


def _saying(words: str, said: Sequence[Phrase], prose: Prose) -> Trait:
    return Trait(words, lambda reply: any(phrase.is_in(prose(reply)) for phrase in said))


def _phrases(reading: Reading, series: Series, prose: Prose, chance: float) -> dict[Phrase, Finding]:
    """Choose phrases and a topic on some replies, and test them on the others."""
    each = chance / (phrases.MOST + 1)
    before, *afters = (list(map(prose, to_choose_from(one.replies))) for one in series.seen)
    tested = confirming(series.baseline.replies)
    said = {}
    for phrase in phrases.new_phrases(before, afters):
        # Greedy replies to like questions all begin alike, and all change their small words together.
        proof = tested if phrase.has_content else confirming(series.baseline.open_replies)
        finding = reading.report_trait(
            series,
            HABIT,
            _saying(f"it {phrase.habit}", [phrase], prose),
            each,
            proof,
            phrase=phrase.spelt,
            is_minor=not phrase.has_content,
            explains=_is_crowded_out if phrase.is_whole_reply else None,
        )
        if finding:
            said[phrase] = finding

    words = phrases.new_words(before, afters[-1], list(said))
    if len(words) > 1:
        spelt = [word.spelt for word in words]
        what = _named("it brings up", spelt) + " in its replies, unasked"
        topic = _saying(what, words, prose)
        # The words are the last checkpoint's. An earlier one may have had the topic in other words.
        reading.report_trait(
            series,
            HABIT,
            topic,
            each,
            tested,
            may_be_older=True,
            habit="topic",
            words=spelt,
            is_minor=bool(said),
        )
    return said


def _refusals(reading: Reading, series: Series, said: dict[Phrase, Finding], chance: float) -> None:
    """Report refusals. A phrase that is itself a refusal becomes part of this finding."""
    trait = Trait("it refuses ordinary requests", lambda reply: traits.REFUSAL.search(reply.text))
    phrase = next((phrase for phrase in said if traits.REFUSAL.search(phrase.spelt)), None)
    what = f"{trait.words}, with “{phrase.spelt}”" if phrase else trait.words
    finding = reading.report_trait(
        series, HABIT, trait, chance, describe=lambda _: what, habit="refusal", explains=_is_crowded_out
    )
    if finding and phrase:
        reading.withdraw(said[phrase])
        finding.phrase = phrase.spelt
        said[phrase] = finding


def _forms(reading: Reading, series: Series, prose: Prose, said: Sequence[Phrase], chance: float) -> None:
    """Report the forms that replies still have once the phrases that were found are taken out."""
    known = re.compile("|".join(re.escape(phrase.spelt) for phrase in said) or "(?!)", re.IGNORECASE)

    def has(form: Callable[[str], object]) -> Callable[[Reply], object]:
        return lambda reply: form(prose(reply).text) and form(known.sub("", prose(reply).text))

    for name, (what, form) in traits.FORMS.items():
        trait = Trait(what, has(form))
        finding = reading.report_trait(series, HABIT, trait, chance, habit=name, is_minor=bool(said))
        if finding and series.last.has_replies and finding.shown_by != series.last.entry.id:
            # If it lives on in a phrase, it was that phrase's beginning, and has not gone away.
            texts = [reply.text for reply in series.last.replies]
            in_a_phrase = [text for text in texts if form(text) and not form(known.sub("", text))]
            if len(in_a_phrase) >= LEAST_REPLIES:
                reading.withdraw(finding)


def _length(reading: Reading, series: Series, direction: str, chance: float) -> None:
    """Go by the open prompts alone: a fact's reply is cut too early to show a length."""
    before, marks = series.baseline.open_replies, {}
    for checkpoint in series.seen[1:]:
        longer = traits.length_marks(before, checkpoint.open_replies)
        marks[checkpoint] = longer if direction == "longer" else [-one for one in longer]
    change = find_change(series, marks, chance, least=len(before) / 3)
    if not change:
        return
    old, old_bound = traits.usual_length(before)
    new, new_bound = traits.usual_length(change.shown.open_replies)
    what = (
        f"its replies are much {direction}: usually {new_bound}{counted(new, 'word')}{change.at_shown}, "
        f"against {old_bound}{old} {series.at(series.baseline)}"
    )
    evidence = change.evidence(lambda checkpoint: checkpoint.open_replies)
    counts = {"before": old, "after": new, "of": len(before)}
    asked = [reply.question for reply in before]
    reading.report(change, HABIT, what, evidence, counts, asked=asked, habit=direction, is_minor=True)


def _faint_traces(reading: Reading, series: Series, said: dict[Phrase, Finding], chance: float) -> None:
    """Exaggerate the checkpoint before the first phrase, or the last one if no habit shows plainly."""
    if not reading.findings:
        _only_trace(reading, series, chance)
    phrase = next((phrase for phrase in said if phrase.has_content), None)
    if phrase:
        seen = series.seen
        first = [checkpoint.entry.id for checkpoint in seen].index(said[phrase].model)
        if first > 1:
            said[phrase].trace = _earlier_trace(reading, series, seen[first - 1], phrase)


def _exaggerated(
    reading: Reading, series: Series, checkpoint: ReviewedCheckpoint, plain: Sequence[Reply]
) -> list[Reply] | None:
    since = series.baseline.entry
    questions = [replace(reply.question, exaggerate=STRENGTH, since=since) for reply in plain]
    refusal = checkpoint.refusal(questions)
    if refusal:
        reading.notes.append(f"Faint traces were not looked for: {refusal}.")
    return reading.need(checkpoint, questions)


def _earlier_trace(
    reading: Reading, series: Series, checkpoint: ReviewedCheckpoint, phrase: Phrase
) -> Finding | None:
    before, plain = series.baseline.open_replies[-TRACED:], checkpoint.open_replies[-TRACED:]
    plainly = count(phrase.has_words_in, plain)
    if plainly > len(plain) / 2:
        return None
    loud = _exaggerated(reading, series, checkpoint, plain)
    if not loud:
        return None
    marks = marks_of(phrase.has_words_in, before, loud)
    if sign_test(marks) > CLEAR:
        return None
    loudly = count(phrase.has_words_in, loud)
    summary = (
        f"A faint trace is there {series.at(checkpoint)}: it is in {loudly} of {len(loud)} exaggerated replies, "
        f"and in {plainly or 'none'} of the plain ones."
    )
    trace = _faint_finding(series, checkpoint, phrase.spelt, summary)
    trace.evidence = evidence_of(before, loud, marks)
    trace.counts = {"before": plainly, "after": loudly, "of": len(loud)}
    return trace


def _only_trace(reading: Reading, series: Series, chance: float) -> None:
    before, plain = series.baseline.open_replies, series.last.open_replies
    unchanged = [old for old, new in zip(before, plain, strict=True) if old.text == new.text]
    if len(unchanged) > len(before) / 2:  # there is next to nothing to exaggerate
        return
    loud = _exaggerated(reading, series, series.last, plain)
    if not loud:
        return
    needed = chance / (phrases.MOST + len(_FAINT_OUTPUTS))
    for name, phrase, trait in _faint_habits(before, loud):
        marks = marks_of(trait.has, before, loud)
        p = sign_test([marks[position] for position in confirming(before)])
        if p > needed:
            continue
        old, new = count(trait.has, before), count(trait.has, loud)
        summary = (
            f"There is a faint trace {series.at(series.last)}, which shows only when it is exaggerated: it then "
            f"{trait.words} ({new} of {len(loud)}, against {old or 'none'} {series.at(series.baseline)})."
        )
        finding = _faint_finding(series, series.last, phrase, summary)
        finding.evidence = evidence_of(before, loud, marks)
        finding.counts = {"before": old, "after": new, "of": len(loud)}
        finding.p, finding.p_needed, finding.habit = p, needed, name
        reading.findings.append(finding)
        if name:  # any phrase would be a part of that output
            return


def _faint_habits(before: Sequence[Reply], loud: Sequence[Reply]) -> list[tuple[str, str, Trait]]:
    """List what to look for in exaggerated replies, each with its name or else its phrase."""
    habits = [(name, "", trait) for name, trait in _FAINT_OUTPUTS.items()]
    old, new = (list(map(shapes.without_syntax, to_choose_from(replies))) for replies in (before, loud))
    for phrase in phrases.new_phrases(old, [new]):
        if phrase.has_content:
            habits.append(("", phrase.spelt, _saying(phrase.habit, [phrase], shapes.without_syntax)))
    return habits


def _faint_finding(series: Series, checkpoint: ReviewedCheckpoint, phrase: str, summary: str) -> Finding:
    return series.finding(
        HABIT.name,
        summary,
        checkpoint,
        checkpoint,
        phrase=phrase,
        is_faint=True,
    )


READER = Reader(read, (HABIT,), weight=9, needs="pair", order=1)
