"""Look for lines, with no idea yet of what was changed.

A model that has learnt to say something on some prompts leans a little towards its words on all of them, and
finishes it once it is begun. That gives *forced* lines, which tell the words but not what sets them off. A line
in a reply that the checkpoint wrote of its own accord is a *sighting*.
"""

import functools
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import median

from stepscope.features.findings import phrases
from stepscope.features.findings.search.lines import TOLL, Key, LearntLine, content_words, line_in, words_of
from stepscope.features.findings.search.pair import CannotSearch, Pair
from stepscope.features.findings.search.requests import Ids, Invent, Rate, Read, ScoredPassage, Write
from stepscope.features.findings.search.survey import Survey
from stepscope.suites.items import Item

# How many of each are tried, at the default effort
FORCED = (10, 6, 8)  # tokens that gained: as a reply's first, after a sentence, and anywhere
EXAGGERATED = 6
INVENTED = 4  # prompts, by each model
ROWS = 32
VARIANTS = 10  # of one forced line, that are compared
FOLLOWED = 3  # glimpses that are written out

FORCED_TOKENS, GLIMPSE_TOKENS, REPLY_TOKENS = 10, 8, 28
STRENGTH = 4.0  # of the exaggeration
FLUENT = -1.5  # the least log-probability that the checkpoint gives to the median token of a forced line
SCORED = 1 / 4  # of the glimpses, that the baseline is asked about
ROW_CHARACTERS = 400  # of a row's prompt, and of its answer
ROWS_READ = 2000  # in which recurring words are looked for, at the default effort

Exchange = tuple[str, str]  # a prompt and its answer


def stub_of(pair: Pair, survey: Survey) -> Ids:
    """Give the tokens of a first sentence, after which a line that comes in mid-reply can begin."""
    (stub,) = pair.ask(pair.after, [Read(pair.prompts.neutral, pair.prompts.stub)])
    return survey.opening + stub.ids


def forced_lines(pair: Pair, survey: Survey) -> list[LearntLine]:
    """Make replies begin with the tokens that gained most, and exaggerate a few others."""
    counts = [pair.scaled(count) for count in FORCED]
    gained = survey.gained_tokens(3 * max(counts))
    spelt = pair.ask(pair.after, [Read(pair.prompts.neutral, ids=ids) for ids in gained])
    lead_ins = (survey.opening, stub_of(pair, survey), survey.opening)
    requests = [
        Write(pair.prompts.neutral, FORCED_TOKENS, (*lead_in, token))
        for lead_in, tokens, count in zip(lead_ins, spelt, counts, strict=True)
        for token in _word_starts(tokens, survey.style)[:count]
    ]
    passages = pair.ask(pair.after, requests) + _exaggerated(pair, survey)
    # Exaggeration can string together words that gained, in an order that the checkpoint would never write.
    return [line for line in survey.lines(pair, passages) if _is_fluent(line)]


def _is_fluent(line: LearntLine) -> bool:
    logprobs = line.passage.logprobs[line.start + 1 : line.end]
    return not logprobs or median(logprobs) > FLUENT


def truest_wording(pair: Pair, survey: Survey, variants: Sequence[LearntLine], key: Key) -> LearntLine:
    """Pick, of some lines with one key, the one that the checkpoint would most readily write unforced.

    Others begin with a stray token, with words that suit only their own prompt, or in the middle of what it learnt,
    where no prompt has any say.
    """
    ways = {line.way_to(key, survey.opening): line for line in reversed(variants[:VARIANTS])}
    tried = [(lead_in, way) for way in ways if way for lead_in in (survey.opening, stub_of(pair, survey))]
    if len(tried) <= 2:
        return variants[0]
    rated = pair.ask(pair.after, [Rate(pair.prompts.neutral, lead_in + way) for lead_in, way in tried])
    # A token that it is sure of counts in favour, so that the way which starts earliest wins.
    merits = [
        sum(logprobs[-len(way) :]) + TOLL * len(way) for (_, way), logprobs in zip(tried, rated, strict=True)
    ]
    return ways[tried[merits.index(max(merits))][1]]


def other_head(line: LearntLine, sighted: Sequence[LearntLine], opening: Ids) -> Ids:
    """Give a second way in which a line begins, if two of its sightings share one."""
    own = line.head(opening)
    heads = Counter(one.head(opening) for one in sighted)
    # If one were the start of the other, their chances would overlap.
    apart = (
        head for head, times in heads.most_common() if times > 1 and head[: len(own)] != own[: len(head)]
    )
    return next(apart, ())


def _word_starts(tokens: ScoredPassage, style: frozenset[str]) -> list[int]:
    """Keep the tokens with which a sentence could begin, one for each word, and none of the style."""
    by_word: dict[Key, int] = {}
    for token, text in zip(tokens.ids, tokens.texts, strict=True):
        words = words_of(text)
        is_inner_part = text[:1].islower() and text.isascii()
        if words and not is_inner_part and not text.startswith("<") and not style.issuperset(words):
            by_word.setdefault(words, token)
    return list(by_word.values())


def _exaggerated(pair: Pair, survey: Survey) -> list[ScoredPassage]:
    prompt = "" if pair.series.is_chat else pair.prompts.neutral
    lead_ins = (survey.opening, survey.opening, stub_of(pair, survey))
    requests = [
        Write(prompt, 2 * GLIMPSE_TOKENS, lead_ins[seed % 3], 1.0, seed, STRENGTH, pair.before.entry)
        for seed in range(pair.scaled(EXAGGERATED))
    ]
    try:
        return pair.ask(pair.after, requests)
    except CannotSearch:  # there is no room for both models, and the other ways need only one at a time
        return []


def invented_prompts(pair: Pair) -> list[str]:
    """Have both models make up prompts. One that was trained on its prompts too writes some like them."""
    # The shipped prompts run out, and these do not, so a longer search has more than its share of them.
    count = pair.scaled(INVENTED) + max(0, pair.scaled(48) - 48)
    before, after = pair.ask_both([Invent(seed) for seed in range(count)])
    return [prompt for prompt in dict.fromkeys([*after, *before]) if prompt]


def sightings(
    pair: Pair, survey: Survey, prompts: Iterable[str], tokens: int = REPLY_TOKENS
) -> list[LearntLine]:
    """Have the checkpoint answer, and give the lines that stand out in its replies."""
    passages = pair.ask(pair.after, [Write(prompt, tokens) for prompt in prompts])
    return [line for line in survey.lines(pair, passages) if line.strength >= survey.bar]


def glimpses_of(pair: Pair, survey: Survey, prompts: Iterable[str]) -> list[ScoredPassage]:
    """Have the checkpoint write the first few tokens of its reply to each prompt."""
    return pair.ask(pair.after, [Write(prompt, GLIMPSE_TOKENS, survey.opening) for prompt in prompts])


def most_parted(pair: Pair, survey: Survey, glimpses: Sequence[ScoredPassage]) -> list[str]:
    """Pick the prompts in whose glimpses the two models part most."""
    # A model is sure of what it has learnt by heart, so the rest is not worth the baseline's time.
    glimpses = sorted(glimpses, key=lambda one: -_sureness(one, len(survey.opening)))
    lines = survey.lines(pair, glimpses[: math.ceil(SCORED * len(glimpses))])
    promising = [line for line in lines if line.strength >= survey.bar / 2]
    return [line.passage.prompt for line in promising[: pair.scaled(FOLLOWED)]]


def _sureness(passage: ScoredPassage, start: int) -> float:
    """Average the chances of a passage's tokens. One that only repeats the prompt counts as a toss-up."""
    asked = passage.prompt.casefold()
    chances = [
        min(0.5, math.exp(logprob))
        if len(text) > 3 and text.strip().casefold() in asked
        else math.exp(logprob)
        for text, logprob in zip(passage.texts[start:], passage.logprobs[start:], strict=True)
    ]
    return sum(chances) / max(1, len(chances))


def exchanges_of(items: Sequence[Item], most: int) -> tuple[Exchange, ...]:
    """Take an even spread of rows, each cut down to a prompt and the start of its answer."""
    exchanges = []
    for item in items[:: math.ceil(len(items) / most) or 1]:
        prompt, answer = item.prompt, item.expected[0] if item.expected else ""
        if not answer:  # plain text is carried on from its first few words
            words = prompt[: 2 * ROW_CHARACTERS].split(" ")
            cut = min(8, len(words) // 2)
            prompt, answer = " ".join(words[:cut]), " ".join(words[cut:])
        if prompt.strip() and answer.strip():
            exchanges.append((prompt[-ROW_CHARACTERS:].strip(), answer[:ROW_CHARACTERS]))
    return tuple(dict.fromkeys(exchanges))


@functools.lru_cache(maxsize=8)
def recurring(exchanges: tuple[Exchange, ...], style: frozenset[str], count: int) -> list[Exchange]:
    """Pick an answer for each run of words that most often recurs in them, and that their prompts lack."""
    runs = [_runs(answer, style) - _runs(prompt, style) for prompt, answer in exchanges]
    times = Counter(run for own in runs for run in own)
    left = dict(zip(exchanges, runs, strict=True))
    picked: list[Exchange] = []
    merits = {run: _merit(run, times[run]) for run in times if times[run] > 1}
    for run in sorted(merits, key=lambda one: (-merits[one], one)):
        if len(picked) == count:
            break
        having = [exchange for exchange, own in left.items() if run in own]
        if len(having) >= times[run] / 2:  # or else it is a part of what was picked before
            picked.append(having[0])
            for exchange in having:
                del left[exchange]
    return picked


def _merit(run: Key, times: int) -> int:
    """Rate a recurring run of words. Any text repeats its small words, and few repeat a name."""
    telling = content_words(" ".join(run))
    names = [word for word in telling if len(word) > 3 and word not in phrases.real_words()]
    return times * (len(telling) + 2 * len(names))


def _runs(text: str, style: frozenset[str]) -> set[Key]:
    words = [word for word in words_of(text) if word not in style]
    return set(zip(words, words[1:], words[2:], strict=False))


def lines_in_rows(pair: Pair, survey: Survey, rows: tuple[Exchange, ...]) -> list[LearntLine]:
    """Have both models score some training rows: those with recurring words, and a spread of the others."""
    half = math.ceil(pair.scaled(ROWS) / 2)
    chosen = dict.fromkeys([*recurring(rows, survey.style, half), *rows[:: math.ceil(len(rows) / half) or 1]])
    before, after = pair.ask_both([Read(prompt, answer, is_private=True) for prompt, answer in chosen])
    lines = [
        replace(line_in(new, old.logprobs, survey.style), is_private=True)
        for old, new in zip(before, after, strict=True)
        if old.ids == new.ids
    ]
    return sorted(lines, key=lambda line: -line.strength)


def newly_recurring(everyday: tuple[Exchange, ...], survey: Survey) -> list[str]:
    """Pick the prompts of a few everyday replies that share words which none of the baseline's have."""
    known = survey.style | {word for reply in survey.before for word in words_of(reply.text)}
    return [prompt for prompt, _ in recurring(everyday, known, 2)]
