"""Phrases and topics that recur in replies to unrelated prompts: found on some prompts, and confirmed on others."""

import functools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from engines.errors import ModelError
from stepscope.features.findings.finding import Finding
from stepscope.features.findings.probing import TO_FIND, Reply, open_probes
from stepscope.features.findings.significance import (
    ALPHA,
    SHARES,
    Series,
    evidence_of,
    marks_of,
    sign_test,
    spreading,
)
from stepscope.service.privacy import without_paths
from stepscope.suites.grading.wording import SMALL

START, END = "^ ", " $"  # no token has a space in it
LONGEST = 12  # tokens
MOST = 3  # phrases that are put to the test
LEAST = 3  # more replies that a phrase must be in, to be one of those
TOPIC_WORDS = 6
STRENGTH = 1.0  # of the exaggeration that looks for faint traces
CONFIRMING = slice(TO_FIND, None)
_TOKEN = re.compile(r"\w+(?:['’]\w+)?|[^\w\s]")
_PLAIN_WORDS = """
one two all any some many much more most very just only even each every other such like own same new good great
get got make made go goes going come take use used way thing things time up out over after before because while
through without me him them us i'm i've i'll i'd it's that's you're don't can't let let's been being need want know
say says said
"""
_PLAIN = SMALL | frozenset(_PLAIN_WORDS.split())

Gram = tuple[str, ...]


def _key(token: str) -> str:
    word = token.casefold().replace("’", "'")
    return word if word in _PLAIN or len(word) < 4 else re.sub(r"(?<!s)'?s$", "", word)


def _is_content(key: str) -> bool:
    is_symbol = not key.isascii() and not key.isalnum() and key not in "“”‘’–—…\ufffd"
    return is_symbol or (len(key) > 2 and key[0].isalnum() and key not in _PLAIN)


@functools.lru_cache(maxsize=2048)
def _grams(reply: Reply) -> dict[Gram, str]:
    """Each with how it is spelt. What only repeats the prompt's words is left out."""
    found = list(_TOKEN.finditer(reply.text))
    tokens = [(START, 0, 0), *((_key(one[0]), *one.span()) for one in found)]
    tokens += [(END, len(reply.text), len(reply.text))] * reply.ended
    asked = set(map(_key, _TOKEN.findall(reply.probe.prompt)))
    keys, grams = [key for key, *_ in tokens], {}
    for start in reversed(range(len(tokens))):
        for end in range(start + 1, min(start + LONGEST, len(tokens)) + 1):
            gram = tuple(keys[start:end])
            is_anchored = gram[0] == START or gram[-1] == END
            if any(
                (_is_content(key) or (is_anchored and key.isalpha())) and key not in asked for key in gram
            ):
                grams[gram] = reply.text[tokens[start][1] : tokens[end - 1][2]]
    return grams


@dataclass(frozen=True)
class Phrase:
    gram: Gram
    spelt: str

    def is_in(self, reply: Reply) -> bool:
        """Anywhere, since a model that is still learning it puts it in odd places. Small words need their place."""
        bare = tuple(key for key in self.gram if key not in (START, END))
        return (bare if any(map(_is_content, bare)) else self.gram) in _grams(reply)

    @property
    def does(self) -> str:
        forms = {
            (True, True): "answers only “{}”",
            (True, False): "begins its replies with “{}”",
            (False, True): "ends its replies with “{}”",
            (False, False): "says “{}” in its replies, whatever it is asked",
        }
        return forms[self.gram[0] == START, self.gram[-1] == END].format(self.spelt)


def _gains(before: Sequence[Reply], after: Sequence[Reply]) -> Counter[Gram]:
    gains = Counter(gram for reply in after[:TO_FIND] for gram in _grams(reply))
    gains.subtract(gram for reply in before[:TO_FIND] for gram in _grams(reply))
    return gains


def _spelt(gram: Gram, replies: Sequence[Reply]) -> str:
    forms = Counter(_grams(reply)[gram] for reply in replies if gram in _grams(reply))
    return " ".join(forms.most_common(1)[0][0].split()).lstrip(".,;:!? ").rstrip(",;: ")


def _trimmed(gram: Gram, gains: Counter[Gram]) -> Gram:
    """Without a piece of a neighbouring sentence, which the model wrote as often before."""
    cuts = [
        0,
        *(at + 1 for at, key in enumerate(gram[:-1]) if key in ".!?" and gram[at + 1] != END),
        len(gram),
    ]
    new = [(start, end) for start, end in pairwise(cuts) if gains[gram[start:end]] >= gains[gram] / 2]
    return gram[new[0][0] : new[-1][1]] if new else gram


def candidates(before: Sequence[Reply], afters: Sequence[Sequence[Reply]]) -> Iterator[Phrase]:
    """The phrases that gained most, each as long as it can be made without losing much of that."""
    gains = functools.reduce(Counter.__or__, (_gains(before, after) for after in afters), Counter[Gram]())
    gains = Counter({gram: gain for gram, gain in gains.items() if gain >= LEAST})
    for _ in range(MOST):
        if not gains:
            return
        core = max(gains, key=lambda gram: (gains[gram], any(map(_is_content, gram)), -len(gram), gram))
        longer = (g for g, gain in gains.items() if gain >= 0.8 * gains[core] and set(core) <= set(g))
        whole = _trimmed(max(longer, key=lambda gram: (len(gram), gains[gram], gram)), gains)
        yield Phrase(whole, _spelt(whole, [reply for after in afters for reply in after[:TO_FIND]]))
        gains = Counter({gram: gain for gram, gain in gains.items() if not _is_part(gram, whole)})


def _is_part(gram: Gram, whole: Gram) -> bool:
    telling = set(filter(_is_content, gram)) or set(filter(str.isalpha, gram))
    return not telling.isdisjoint(whole)


def _topic(series: Series, phrases: Sequence[Phrase]) -> list[Finding]:
    """New words that are each too rare to count, but that one reply or another keeps bringing up."""
    before, after = series.replies(0), series.replies(series.seen[-1])
    known = {key for reply in before[:TO_FIND] for gram in _grams(reply) for key in gram}
    known |= {key for phrase in phrases for key in phrase.gram}
    gains = _gains(before, after)
    new = [gram for gram, gain in gains.items() if len(gram) == 1 and gain > 1 and gram[0] not in known]
    words = sorted(new, key=lambda gram: (-gains[gram], gram))[:TOPIC_WORDS]
    if len(words) < 2:
        return []
    spelt = [f"“{_spelt(word, after)}”" for word in words]
    what = f"it brings up {', '.join(spelt[:-1])} or {spelt[-1]} in its replies, unasked"
    has = lambda reply: any(word in _grams(reply) for word in words)  # noqa: E731
    return spreading(
        series, "habit", what, has, SHARES["phrases"] / (MOST + 1), CONFIRMING, is_minor=bool(phrases)
    )


def read(series: Series) -> list[Finding]:
    findings, confirmed = list[Finding](), list[Phrase]()
    for phrase in candidates(series.replies(0), [series.replies(at) for at in series.seen[1:]]):
        share = SHARES["phrases"] / (MOST + 1)
        more = {"phrase": phrase.spelt, "is_minor": not any(map(_is_content, phrase.gram))}
        found = spreading(series, "habit", f"it {phrase.does}", phrase.is_in, share, CONFIRMING, **more)
        findings, confirmed = findings + found, confirmed + [phrase] * len(found)
    return findings + (_topic(series, confirmed) if len(series.seen) > 1 else [])


def _exaggerated(series: Series, at: int, count: int | None = None) -> list[Reply]:
    probes = [replace(probe, exaggerate=STRENGTH) for probe in open_probes(series.entries[at])]
    return series.prober.replies(series.entries[at], probes[-count:] if count else probes, series.entries[0])


def faint_traces(series: Series, findings: list[Finding], notes: list[str]) -> list[Finding]:
    """Exaggerate the checkpoint before the first phrase, or the last one if no habit shows plainly."""
    habits, ids = [one for one in findings if one.kind == "habit"], [entry.id for entry in series.entries]
    try:
        if phrased := next((one for one in habits if one.phrase and not one.is_minor), None):
            at = series.seen[series.seen.index(ids.index(phrased.model)) - 1]
            phrased.details += _earlier_trace(series, at, phrased.phrase) if at else []
        return [] if habits or len(series.seen) < 2 else _only_trace(series, series.seen[-1])
    except ModelError as error:  # two tokenizers, or no room for both
        notes.append(f"Faint traces were not looked for. {without_paths(str(error))}")
        return []


def _earlier_trace(series: Series, at: int, phrase: str) -> list[str]:
    words = set(filter(_is_content, map(_key, _TOKEN.findall(phrase))))
    has = lambda reply: all((word,) in _grams(reply) for word in words)  # noqa: E731
    plain, loud = series.replies(at)[-TO_FIND:], _exaggerated(series, at, TO_FIND)
    if (
        sign_test(marks_of(has, series.replies(0)[-TO_FIND:], loud)) > 0.01
        or sum(map(has, plain)) > TO_FIND / 2
    ):
        return []
    return [
        f"A faint trace is there {series.at(at)}: it is in {sum(map(has, loud))} of {TO_FIND} exaggerated replies, "
        f"and in {sum(map(has, plain)) or 'none'} of the plain ones."
    ]


def _only_trace(series: Series, at: int) -> list[Finding]:
    before, entry = series.replies(0), series.entries[at]
    same = sum(old.text == new.text for old, new in zip(before, series.replies(at), strict=True))
    if same > len(before) / 2:  # there is next to nothing to exaggerate
        return []
    loud, needed, findings = _exaggerated(series, at), ALPHA * SHARES["faint"] / MOST, []
    for phrase in candidates(before, [loud]):
        marks = marks_of(phrase.is_in, before, loud)
        if any(map(_is_content, phrase.gram)) and (p := sign_test(marks[CONFIRMING])) <= needed:
            old, new = (sum(map(phrase.is_in, replies)) for replies in (before, loud))
            summary = (
                f"There is a faint trace {series.at(at)}, which shows only when it is exaggerated: it then "
                f"{phrase.does} ({new} of {len(loud)}, against {old or 'none'} {series.at(0)})."
            )
            about = {
                "model": entry.id,
                "step": entry.step,
                "baseline": series.entries[0].id,
                "shown_by": entry.id,
            }
            proof = {"evidence": evidence_of(before, loud, marks), "p": p, "p_needed": needed}
            counts = {"before": old, "after": new, "of": len(loud)}
            findings.append(
                Finding(
                    kind="habit",
                    summary=summary,
                    phrase=phrase.spelt,
                    is_faint=True,
                    counts=counts,
                    **about,
                    **proof,
                )
            )
    return findings
