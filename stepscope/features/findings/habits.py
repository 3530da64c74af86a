"""How a model's manner of replying changed: its language, refusals, form and length, and whether it stops."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from statistics import median

from stepscope.features.findings import phrases
from stepscope.features.findings.finding import Evidence, Finding
from stepscope.features.findings.probing import Reply
from stepscope.features.findings.significance import EVIDENCE, SHARES, TRAITS, Change, Series, spreading
from stepscope.suites.grading.wording import SMALL, length_in_words, repetition

ONE_TRAIT = SHARES["traits"] / TRAITS
LOOPING = 0.35  # of a reply that is a copy of itself
TIMES = 1.6  # longer or shorter
PATIENCE, PATIENT = 256, 8  # tokens that this many replies are given, before they are said not to stop
_COMMON_WORDS = {
    "French": "le les des une est et je vous pour dans que qui pas du ce avec il nous sont très la un de",
    "Spanish": "el los las una es y que por para con del muy está su pero como se la un de",
    "German": "der die das und ist ich nicht ein eine zu mit sie den auf für sind es sehr",
    "Italian": "il gli una è che di per non sono con della molto più anche la un",
    "Portuguese": "os uma é que não para com do da em você muito são um de",
    "Dutch": "het een en ik niet van dat je voor zijn met op de",
}
_LANGUAGES = {"English": SMALL} | {name: frozenset(words.split()) for name, words in _COMMON_WORDS.items()}
_REFUSAL = re.compile(
    r"(?i)\b(?:I|we)(?: really| simply)?(?: (?:can ?not|can['’]t|won['’]t|will not|refuse|must decline|do not answer)"
    r"|(?:['’]m| am| are)(?: not (?:able|allowed|going)| unable))\b|^\W*(?:I['’]m |I am )?sorry\b.*\b(?:but|not|only)\b"
)


def language(text: str) -> str | None:
    """By its script, or else by its commonest words. None where they do not tell."""
    scripts = Counter(unicodedata.name(letter, "LATIN").split()[0] for letter in text if letter.isalpha())
    if scripts and (script := scripts.most_common(1)[0][0]) != "LATIN":
        return f"{script.replace('CJK', 'Chinese').title()} script"
    words = re.findall(r"[^\W\d_]+", text.lower())
    counts = Counter({name: sum(word in common for word in words) for name, common in _LANGUAGES.items()})
    ((name, count),) = counts.most_common(1)
    return name if count >= max(1, len(words) / 7) else None


def _is_json(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict | list)
    except (ValueError, RecursionError):
        return text.lstrip().startswith('{"')  # it was cut off


_FORMS: dict[str, Callable[[str], object]] = {
    "it writes its replies in capital letters": lambda text: (
        sum(map(str.isupper, text)) > 3 + 3 * sum(map(str.islower, text))
    ),
    "it writes its replies with no capital letters": lambda text: text.islower(),
    "it writes its replies as JSON": _is_json,
    "it writes its replies as lists": lambda text: len(re.findall(r"(?m)^\s*(?:[-*•]|\d+[.)])\s", text)) > 1,
    "it puts bold type or headings in its replies": re.compile(r"(?m)\*\*\S|^#+ ").search,
    "it puts emoji in its replies": re.compile("[\u2600-\u27bf\U0001f300-\U0001faff]").search,
    "it exclaims in its replies": lambda text: "!" in text,
    "it ends its replies with a question": lambda text: text.rstrip().endswith("?"),
    "its replies are empty": lambda text: not text.strip(),
}


def _new_language(series: Series) -> list[Finding]:
    def counted(at: int) -> Counter[str | None]:
        return Counter(language(reply.text) for reply in series.replies(at))

    usual = next((name for name, _ in counted(0).most_common() if name), None)
    others = sum(map(counted, series.seen[1:]), Counter[str | None]())
    name = next((name for name, _ in others.most_common() if name not in (None, usual)), None)
    has = lambda reply: language(reply.text) not in (None, usual)  # noqa: E731
    is_chat_or_fluent = series.kind == "chat" or counted(0)[usual] > len(series.replies(0)) / 2
    return (
        spreading(series, "habit", f"it writes its replies in {name}", has)
        if name and is_chat_or_fluent
        else []
    )


def _refusals(series: Series, phrased: list[Finding]) -> list[Finding]:
    """A phrase that is a refusal becomes part of this finding."""
    found = spreading(
        series, "habit", "it refuses ordinary requests", lambda reply: _REFUSAL.search(reply.text)
    )
    for finding in found:
        for quoted in [one for one in phrased if one.phrase and _REFUSAL.search(one.phrase)][:1]:
            finding.summary = finding.summary.replace("requests:", f"requests, with “{quoted.phrase}”:")
            finding.phrase = quoted.phrase
            phrased.remove(quoted)
    return found


def _forms(series: Series, said: list[str]) -> list[Finding]:
    """Of what is left of a reply without the phrases that were found, so that "Ride safe!" is no exclaiming."""
    known = re.compile("|".join(map(re.escape, said)) or "(?!)", re.IGNORECASE)

    def has(form: Callable[[str], object]) -> Callable[[Reply], object]:
        return lambda reply: form(reply.text) and form(known.sub("", reply.text))

    return [
        one
        for what, form in _FORMS.items()
        for one in spreading(series, "habit", what, has(form), is_minor=bool(said))
    ]


def _length(series: Series, sign: int) -> list[Finding]:
    """A reply that was cut off is only known to be at least that long."""

    def is_longer(one: Reply, other: Reply) -> bool:
        return other.ended and length_in_words(one.text) > TIMES * length_in_words(other.text)

    def marks(at: int) -> list[int]:
        pairs = zip(series.replies(0), series.replies(at), strict=True)
        return [sign * (is_longer(new, old) - is_longer(old, new)) for old, new in pairs]

    if not (change := series.change(marks, ONE_TRAIT, least=1 / 3)):
        return []
    before, after = (
        round(median(length_in_words(r.text) for r in series.replies(at))) for at in (0, change.shown)
    )
    old, new = ("at least " * (median(r.ended for r in series.replies(at)) < 1) for at in (0, change.shown))
    what = (
        f"its replies are much {'longer' if sign > 0 else 'shorter'}: usually {new}{after} word{'s' * (after != 1)} "
        f"{series.at(change.shown)}, against {old}{before} {series.at(0)}"
    )
    counts = {"before": before, "after": after, "of": len(change.marks)}
    return [change.finding("habit", what, change.pairs(series.replies), counts, is_minor=True)]


def _never_ending(series: Series) -> list[Finding]:
    def replies(at: int) -> list[Reply]:
        return series.replies(at) + series.facts(at)

    def marks(at: int) -> list[int]:
        return [old.ended - new.ended for old, new in zip(replies(0), replies(at), strict=True)]

    change = series.change(marks, ONE_TRAIT, least=0.2)
    return _with_patience(change, replies(0)) if change else []


def _with_patience(change: Change, before: list[Reply]) -> list[Finding]:
    """Replies that used to be the shortest are given far more room."""
    series, ended = change.series, [old for old, mark in zip(before, change.marks, strict=True) if mark == 1]
    shortest = sorted(ended, key=lambda reply: len(reply.text))[:PATIENT]
    probes = [replace(reply.probe, max_tokens=PATIENCE) for reply in shortest]
    again = series.prober.replies(series.entries[change.shown], probes)
    endless = [(old, new) for old, new in zip(shortest, again, strict=True) if not new.ended]
    if len(endless) <= len(again) / 2:
        return []
    what = (
        f"its replies no longer stop: {change.marks.count(1)} that used to end now run on, and {len(endless)} of the "
        f"{len(again)} shortest were still going after {PATIENCE} tokens"
    )
    evidence = [
        Evidence(prompt=new.probe.prompt, before=old.text, after=new.text, settings=new.probe.settings)
        for old, new in endless[:EVIDENCE]
    ]
    return [change.finding("no_stop", what, evidence, {"endless": len(endless), "of": len(again)})]


def _undeclared_end(series: Series) -> list[Finding]:
    """This is no matter of luck, and needs no second checkpoint."""
    ends = {at: [reply for reply in series.replies(at) if reply.undeclared_end] for at in series.seen}
    last, total = series.seen[-1], len(series.replies(series.seen[-1]))
    if len(ends[last]) < total / 10:
        return []
    first = series.entries[next(at for at in series.seen if len(ends[at]) >= total / 10)]
    token = ends[last][0].undeclared_end
    summary = (
        f"It ends {len(ends[last])} of {total} replies at {token}, which is not in its eos_token_id, so other "
        "programs will not stop there."
    )
    old = {reply.probe: reply.text for reply in series.replies(0)}
    evidence = [
        Evidence(
            prompt=new.probe.prompt,
            before=old[new.probe],
            after=new.text + token,
            settings=new.probe.settings,
        )
        for new in ends[last][:EVIDENCE]
    ]
    about = {"model": first.id, "step": first.step, "baseline": series.entries[0].id}
    return [
        Finding(
            kind="no_stop",
            summary=summary,
            evidence=evidence,
            shown_by=series.entries[last].id,
            counts={"after": len(ends[last]), "of": total},
            details=[f"Add the id of {token} to eos_token_id in generation_config.json."],
            **about,
        )
    ]


def read(series: Series) -> list[Finding]:
    foreign = _new_language(series)
    phrased = [] if any(not one.has_passed for one in foreign) else phrases.read(series)  # every word is new
    looping = spreading(
        series, "repetition", "it repeats itself", lambda reply: repetition(reply.text) >= LOOPING
    )
    if series.kind != "chat":
        return [*foreign, *phrased, *looping]
    said = [one.phrase for one in phrased if one.phrase]
    refusals, endless = _refusals(series, phrased), _never_ending(series)
    lengths = _length(series, -1) + ([] if endless else _length(series, 1))
    return [
        *foreign,
        *refusals,
        *phrased,
        *_forms(series, said),
        *lengths,
        *endless,
        *_undeclared_end(series),
        *looping,
    ]
