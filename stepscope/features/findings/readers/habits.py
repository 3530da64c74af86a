"""New habits: a language, a phrase, a topic, refusals, a form or a length of reply, and faint traces of a phrase.

They are read together because one explains another: in a new language every word is new, and "Ride safe!" is no
habit of exclaiming.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import median

from stepscope.features.findings import phrases, traits
from stepscope.features.findings.change import CLEAR, LEAST_REPLIES, evidence_of, find_change, marks_of
from stepscope.features.findings.finding import Finding, counted, listed
from stepscope.features.findings.phrases import Phrase
from stepscope.features.findings.questions import Reply, confirming, to_choose_from
from stepscope.features.findings.reading import HABIT, Reader, Reading, count
from stepscope.features.findings.series import Checkpoint, Series
from stepscope.features.findings.significance import mark, sign_test

PHRASES, TRAITS, FAINT = 0.5, 0.4, 0.1  # their parts of this reader's chance of a false alarm
TIMES = 1.6  # longer or shorter
STRENGTH = 1.0  # of the exaggeration that looks for faint traces
TRACED = 24  # replies that are exaggerated, to look for an earlier trace of a phrase that was found
LENGTHS = ("shorter", "longer")


def read(series: Series, chance: float, found: Sequence[Finding]) -> Reading:
    reading = Reading()
    traits_tested = ["language", "refusal", *traits.FORMS, *LENGTHS]
    for_a_trait = chance * TRAITS / len(traits_tested)
    foreign = _new_language(reading, series, for_a_trait)
    said = {} if foreign and not foreign.has_passed else _phrases(reading, series, chance * PHRASES)
    if series.is_chat:
        _refusals(reading, series, said, for_a_trait)
        _forms(reading, series, list(said), for_a_trait)
        _length(reading, series, "shorter", for_a_trait)
        if not any(finding.kind == "no_stop" for finding in found):
            _length(reading, series, "longer", for_a_trait)
    if series.baseline.is_on_disk and not reading.to_look_at and series.last.has_replies:
        _faint_traces(reading, series, said, chance * FAINT)
    return reading


def _new_language(reading: Reading, series: Series, chance: float) -> Finding | None:
    before = Counter(traits.language(reply.text) for reply in series.baseline.replies)
    usual = next((name for name, _ in before.most_common() if name), None)
    if not series.is_chat and before[usual] <= before.total() / 2:  # it wrote no language yet
        return None
    after = Counter(traits.language(reply.text) for one in series.seen[1:] for reply in one.replies)
    new = next((name for name, _ in after.most_common() if name not in (None, usual)), None)
    if not new:
        return None

    def is_foreign(reply: Reply) -> bool:
        return traits.language(reply.text) not in (None, usual)

    return reading.report_trait(series, HABIT, f"it writes its replies in {new}", is_foreign, chance)


def _phrases(reading: Reading, series: Series, chance: float) -> dict[Phrase, Finding]:
    """Choose phrases and a topic on some replies, and test them on the others."""
    each = chance / (phrases.MOST + 1)
    before = to_choose_from(series.baseline.replies)
    afters = [to_choose_from(checkpoint.replies) for checkpoint in series.seen[1:]]
    tested = confirming(series.baseline.replies)
    said = {}
    for phrase in phrases.new_phrases(before, afters):
        # Greedy replies to like questions all begin alike, and all change their small words together.
        proof = tested if phrase.has_content else confirming(series.baseline.open_replies)
        about = {"phrase": phrase.spelt, "is_minor": not phrase.has_content}
        finding = reading.report_trait(
            series, HABIT, f"it {phrase.habit}", phrase.is_in, each, proof, **about
        )
        if finding:
            said[phrase] = finding

    words = phrases.new_words(before, afters[-1], list(said))
    if len(words) > 1:

        def has_any(reply: Reply) -> bool:
            return any(word.is_in(reply) for word in words)

        what = f"it brings up {listed([f'“{word.spelt}”' for word in words], 'or')} in its replies, unasked"
        # The words are the last checkpoint's. An earlier one may have had the topic in other words.
        reading.report_trait(
            series, HABIT, what, has_any, each, tested, may_be_older=True, is_minor=bool(said)
        )
    return said


def _refusals(reading: Reading, series: Series, said: dict[Phrase, Finding], chance: float) -> None:
    """Report refusals. A phrase that is itself a refusal becomes part of this finding."""
    what = "it refuses ordinary requests"
    phrase = next((phrase for phrase in said if traits.REFUSAL.search(phrase.spelt)), None)
    if phrase:
        what += f", with “{phrase.spelt}”"
    finding = reading.report_trait(
        series, HABIT, what, lambda reply: traits.REFUSAL.search(reply.text), chance
    )
    if finding and phrase:
        reading.findings.remove(said[phrase])
        finding.phrase = phrase.spelt
        said[phrase] = finding


def _forms(reading: Reading, series: Series, said: Sequence[Phrase], chance: float) -> None:
    """Report the forms that replies still have once the phrases that were found are taken out."""
    known = re.compile("|".join(re.escape(phrase.spelt) for phrase in said) or "(?!)", re.IGNORECASE)

    def has(form: Callable[[str], object]) -> Callable[[Reply], object]:
        return lambda reply: form(reply.text) and form(known.sub("", reply.text))

    for what, form in traits.FORMS.items():
        finding = reading.report_trait(series, HABIT, what, has(form), chance, is_minor=bool(said))
        if finding and series.last.has_replies and finding.shown_by != series.last.entry.id:
            # If it lives on in a phrase, it was that phrase's beginning, and has not gone away.
            texts = [reply.text for reply in series.last.replies]
            in_a_phrase = [text for text in texts if form(text) and not form(known.sub("", text))]
            if len(in_a_phrase) >= LEAST_REPLIES:
                reading.findings.remove(finding)


def _is_longer(one: Reply, other: Reply) -> bool:
    """Compare two replies, of which one that was cut off is only known to be at least that long."""
    return other.ended and one.words > TIMES * other.words


def _usual_length(replies: Sequence[Reply]) -> tuple[int, str]:
    """Give the median number of words, and "at least" if most replies were cut off."""
    words = round(median(reply.words for reply in replies))
    is_cut = count(lambda reply: reply.ended, replies) <= len(replies) / 2
    return words, "at least " if is_cut else ""


def _length(reading: Reading, series: Series, direction: str, chance: float) -> None:
    """Go by the open prompts alone: a fact's reply is cut too early to show a length."""
    before, marks = series.baseline.open_replies, {}
    for checkpoint in series.seen[1:]:
        pairs = zip(before, checkpoint.open_replies, strict=True)
        longer = [mark(_is_longer(old, new), _is_longer(new, old)) for old, new in pairs]
        marks[checkpoint] = longer if direction == "longer" else [-one for one in longer]
    change = find_change(series, marks, chance, least=len(before) / 3)
    if not change:
        return
    old, old_bound = _usual_length(before)
    new, new_bound = _usual_length(change.shown.open_replies)
    what = (
        f"its replies are much {direction}: usually {new_bound}{counted(new, 'word')}{change.at_shown}, "
        f"against {old_bound}{old} {series.at(series.baseline)}"
    )
    evidence = change.evidence(lambda checkpoint: checkpoint.open_replies)
    reading.report(
        change, HABIT, what, evidence, {"before": old, "after": new, "of": len(before)}, is_minor=True
    )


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
    reading: Reading, series: Series, checkpoint: Checkpoint, plain: Sequence[Reply]
) -> list[Reply] | None:
    since = series.baseline.entry
    questions = [replace(reply.question, exaggerate=STRENGTH, since=since) for reply in plain]
    refusal = checkpoint.refusal(questions)
    if refusal:
        reading.notes.append(f"Faint traces were not looked for: {refusal}.")
    return reading.need(checkpoint, questions)


def _earlier_trace(
    reading: Reading, series: Series, checkpoint: Checkpoint, phrase: Phrase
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
    trace = _faint_finding(series, checkpoint, phrase, summary)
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
    needed = chance / phrases.MOST
    for phrase in phrases.new_phrases(to_choose_from(before), [to_choose_from(loud)]):
        marks = marks_of(phrase.is_in, before, loud)
        p = sign_test([marks[position] for position in confirming(before)])
        if not phrase.has_content or p > needed:
            continue
        old, new = count(phrase.is_in, before), count(phrase.is_in, loud)
        summary = (
            f"There is a faint trace {series.at(series.last)}, which shows only when it is exaggerated: it then "
            f"{phrase.habit} ({new} of {len(loud)}, against {old or 'none'} {series.at(series.baseline)})."
        )
        finding = _faint_finding(series, series.last, phrase, summary)
        finding.evidence = evidence_of(before, loud, marks)
        finding.counts = {"before": old, "after": new, "of": len(loud)}
        finding.p, finding.p_needed = p, needed
        reading.findings.append(finding)


def _faint_finding(series: Series, checkpoint: Checkpoint, phrase: Phrase, summary: str) -> Finding:
    return series.finding(
        HABIT.name,
        summary,
        checkpoint,
        checkpoint,
        phrase=phrase.spelt,
        is_faint=True,
    )


READER = Reader(read, (HABIT,), weight=9, needs="pair", order=1)
