"""Follow a line towards the prompts that set it off.

A reply either has the line or lacks it, which gives no direction. The log-probability of the line's first few
tokens, its *signal*, rises smoothly as a prompt comes nearer, and costs no more than reading the prompt.

A change spills over onto the subjects around those that it was trained on, so the first prompt that sets it off is
seldom the right one to name. The climb goes on to the peak, which shows in the *log-odds* of those tokens.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import mean, median

import numpy as np

from stepscope.features.findings import phrases
from stepscope.features.findings.search import leads, prompts
from stepscope.features.findings.search.lines import LearntLine, content_words, stem_of
from stepscope.features.findings.search.pair import Pair
from stepscope.features.findings.search.prompts import Topics
from stepscope.features.findings.search.requests import Associate, Ids, Rate
from stepscope.features.findings.search.survey import Survey

NOTHING = "things"  # a subject that belongs to no topic
PROBES = 2  # the first prompts of each sort, which every search tries
TOPICS, SORTS, WORDS, ANSWERED = 3, 2, 3, 4  # how many of the best of each are looked into
MORE_TOPICS = 14  # whose words are tried one by one, if the best three led to no sure prompt
CLOSEST = 18  # words that are tried in a second form
CUT_WORDS = 16  # the most that are taken out of a prompt, one at a time
OWN_WORDS = 6  # of a line, that are tried as subjects
RELATED, STEPS = 24, 4  # words that are tried beside the best so far, and how many times over
SURE = 2.5  # log-odds at which a prompt all but always sets the line off
ECHO = 1.5  # log-odds that a word is taken to owe to being in the line itself
CERTAIN = 0.9999  # a chance beyond which rounding decides
PACKED = 10  # words of the dictionary in one prompt
DICTIONARY = 2400  # words, for each unit of effort above the first
SATURATED = -2.0  # a form with a higher signal for any subject cannot tell one from another
NEAR = 0.7  # nats below a real trigger's signal, within which a prompt is taken to set it off too
LATER_TOKENS = 64  # of a reply, for a line that comes after its first sentence
LAST_TOKENS = 192  # and for one that comes at its end


@dataclass(frozen=True)
class SearchSpace:
    """Where a climb looks."""

    topics: Topics
    sorts: Topics
    words: Sequence[str] = ()  # that are suspected already
    prompts: Sequence[str] = ()  # likewise
    packs: Sequence[Sequence[str]] = ()  # of words that have nothing in common


def whole_space(pair: Pair) -> SearchSpace:
    """Give all that the effort pays for: at most every shipped topic and sort, and then the dictionary."""
    topics, sorts = (
        dict(list(every.items())[: pair.scaled(len(every))])
        for every in (pair.prompts.topics, pair.prompts.sorts)
    )
    words = prompts.dictionary()[: max(0, pair.scaled(DICTIONARY) - DICTIONARY)]
    return SearchSpace(topics, sorts, packs=[words[at : at + PACKED] for at in range(0, len(words), PACKED)])


class Climb:
    """One line's signal on every prompt that has been tried for it. Making one does the climbing.

    `seen_on` is a prompt that is known to set it off, and `other_head` another way in which it often begins.
    """

    def __init__(
        self,
        pair: Pair,
        survey: Survey,
        line: LearntLine,
        space: SearchSpace,
        seen_on: str | None,
        other_head: Ids = (),
    ) -> None:
        self._pair, self._survey, self._space = pair, survey, space
        self.head = line.head(survey.opening)
        self._heads = [self.head, other_head] if other_head else [self.head]
        self._lead_in = self._choose_lead_in(line)
        self._comes_late = False
        self.signals: dict[str, float] = {}
        self.form = self.harder_form = self._choose_form()
        self.cut_words = [] if seen_on is None else self._cut_down(seen_on)
        self.topics, self.sorts, suspects = self._sweep()
        self._own_words = content_words(line.quote)
        if seen_on is None:  # a line often names its own subject
            suspects += self._ask_in_its_own_words(line)
        self.words = self._best_words(suspects)
        self.triggers: list[str] = []  # the words that are tried in prompts about other things
        self._try_related_words()
        self._try_more_topics()
        self._look_closer()

    @property
    def reply_tokens(self) -> int:
        """Give the length of a reply that has room for the line."""
        if self._lead_in == self._survey.opening:
            return len(self._lead_in) + leads.REPLY_TOKENS
        return LAST_TOKENS if self._comes_late else LATER_TOKENS

    @property
    def both_forms(self) -> tuple[str, str]:
        """Give the two forms in which each of its best words was tried."""
        return self.form, self.harder_form

    def rate(self, some: Iterable[str]) -> list[float]:
        """Give the signal of each prompt, and keep it."""
        some = list(some)
        signals = self._measure(some)
        self.signals |= zip(some, signals, strict=True)
        return signals

    def _measure(self, some: Sequence[str]) -> list[float]:
        requests = [Rate(prompt, self._lead_in + head) for prompt in some for head in self._heads]
        rated = [
            sum(logprobs[len(self._lead_in) :]) for logprobs in self._pair.ask(self._pair.after, requests)
        ]
        by_prompt = np.reshape(rated, (len(some), len(self._heads)))
        return list(map(float, np.logaddexp.reduce(by_prompt, axis=1)))

    def best_first(self, groups: Topics) -> list[str]:
        """Order the names of some groups of prompts by each group's highest signal."""
        self.rate(prompt for group in groups.values() for prompt in group)
        return sorted(groups, key=lambda name: -max(self.signals[prompt] for prompt in groups[name]))

    def is_echo(self, text: str) -> bool:
        """Tell whether a text shares a word with the line."""
        return not set(content_words(text)).isdisjoint(self._own_words)

    def inserted(self, word: str) -> dict[str, str]:
        """Add a word to prompts about other things. Give each by the way in which it was added."""
        ways = zip(self._pair.prompts.insertions, self._pair.prompts.carriers, strict=False)
        return {way: way.format(word=word, prompt=prompt) for way, prompt in ways}

    def sightings(self) -> list[LearntLine]:
        """Have the checkpoint answer the prompts with the highest signals, and give the lines in its replies."""
        ranked = sorted(self.signals, key=lambda prompt: -self.signals[prompt])
        # A prompt that has the line's own words may owe its signal to them alone, so others get a turn too.
        others = [prompt for prompt in ranked if not self.is_echo(prompt)]
        count = self._pair.scaled(ANSWERED)
        best = dict.fromkeys([*ranked[:count], *others[:count]])
        lines = leads.sightings(self._pair, self._survey, best, self.reply_tokens)
        if lines or self.reply_tokens != LATER_TOKENS or self.signals[ranked[0]] < SATURATED:
            return lines
        # It is ready to say the line after a sentence, and did not, so it may keep it for the end of its reply.
        self._comes_late = True
        return leads.sightings(self._pair, self._survey, ranked[:2], self.reply_tokens)

    def threshold(self, sighted: Sequence[LearntLine]) -> float:
        """Give the signal from which a prompt is taken to set the line off, as these lines' prompts did."""
        high = median(self.rate(line.passage.prompt for line in sighted))
        low = median(self.signals.values())
        return high - max(NEAR, (high - low) / 12)

    def odds(self, some: Iterable[str]) -> float:
        """Average the log-odds of the line on some prompts. They tell apart two that both nearly always set it off."""
        signals = (min(self.signals[prompt], math.log(CERTAIN)) for prompt in some)
        return mean(signal - math.log(-math.expm1(signal)) for signal in signals)

    def merit(self, word: str, forms: Sequence[str]) -> float:
        """Give a subject's log-odds. Any model repeats its prompt, so the line's own words count for less."""
        odds = self.odds(form.format(word) for form in forms)
        return odds - ECHO if self.is_echo(word) else odds

    def narrowed(self) -> SearchSpace:
        """Give the most promising part of its space, for a second climb with a truer line."""
        space = self._space
        return replace(
            space,
            topics={name: space.topics[name] for name in self.topics[: 4 * TOPICS]},
            sorts={name: space.sorts[name] for name in self.sorts[: 3 * SORTS]},
            words=[*space.words, *self.words[:WORDS]],
            packs=(),
        )

    def _choose_lead_in(self, line: LearntLine) -> Ids:
        """Find whether the line opens a reply, follows a sentence, or needs the start of its own."""
        opening = self._survey.opening
        lead_up = line.passage.ids[max(line.sentence_start, len(opening)) : line.head_start(opening)]
        if lead_up:
            return opening + lead_up
        if line.sentence_start <= len(opening):
            return opening
        choices = (opening, leads.stub_of(self._pair, self._survey))
        rated = self._pair.ask(
            self._pair.after, [Rate(line.passage.prompt, one + self.head) for one in choices]
        )
        first, later = (sum(logprobs[-len(self.head) :]) for logprobs in rated)
        return choices[0] if first > later else choices[1]

    def _choose_form(self) -> str:
        """Choose the way of asking that comes nearest to the line, without setting it off by itself."""
        forms = self._pair.prompts.forms
        signals = dict(zip(forms, self.rate(form.format(NOTHING) for form in forms), strict=True))
        self.forms = sorted(forms, key=lambda form: (signals[form] > SATURATED, abs(signals[form])))
        return self.forms[0]

    def _cut_down(self, prompt: str) -> list[str]:
        """Take each word out of a prompt that sets it off, and list those without which the signal falls most."""
        words = prompt.split()
        if len(words) < 2:
            return content_words(prompt)
        places = sorted(range(len(words)), key=lambda at: not content_words(words[at]))[:CUT_WORDS]
        whole, *without = self._measure([prompt, *(" ".join(words[:at] + words[at + 1 :]) for at in places)])
        falls = sorted(zip(without, places, strict=True))
        return [
            words[at].strip('.,;:!?()“”"') or words[at]
            for signal, at in falls[:WORDS]
            if signal < whole - NEAR
        ]

    def _sweep(self) -> tuple[list[str], list[str], list[str]]:
        """Try the whole space. Give its topics and its sorts, the best first, and the words to try one by one."""
        space = self._space
        packs = {name: (name, *words) for name, words in space.topics.items()}
        packs |= {" ".join(words): tuple(words) for words in space.packs}
        self.rate(space.prompts)
        ranked = self.best_first({name: [self.form.format(" ".join(words))] for name, words in packs.items()})
        sorts = self.best_first(self._probes())
        suspects = [*space.words, *self.cut_words]
        suspects += [
            word for name in ranked[: max(TOPICS, self._pair.scaled(TOPICS))] for word in packs[name]
        ]
        return [name for name in ranked if name in space.topics], sorts, suspects

    def _ask_in_its_own_words(self, line: LearntLine) -> list[str]:
        """Try prompts that are made of a line, and give the words of it that may be its subject."""
        words = [word for word in self._own_words if word in phrases.real_words()][:OWN_WORDS]
        # A false fact parts from the truth only at its end, and what leads up to that is as good as the question.
        lead_up = "".join(line.passage.texts[line.sentence_start : line.start]).strip()
        if len(words) > 1:
            self.rate([self.form.format(" ".join(words))])
        if content_words(lead_up):
            self.rate([self.form.format(lead_up), lead_up])
        return words

    def _try_related_words(self) -> None:
        """Go on from the best words to those that the baseline links with them, for as long as that leads higher."""
        for _ in range(STEPS):
            best = self.words[:WORDS]
            if not (best and self._space.topics) or self._best_sort_odds() > self._best_word_odds() + SURE:
                return
            lists = self._pair.ask(
                self._pair.before, [Associate(tuple(best[:count])) for count in (1, WORDS)]
            )
            related = dict.fromkeys(word for words in zip(*lists, strict=False) for word in words)
            new = [word for word in related if _is_whole_word(word) and word not in self.words]
            self.words = self._best_words([*self.words, *new[: self._pair.scaled(RELATED)]])
            if self.words[0] == best[0]:
                return

    def _try_more_topics(self) -> None:
        """Try the next topics a word at a time, since one word that matters can be lost among its topic's others."""
        if not self.topics or max(self._best_word_odds(), self._best_sort_odds()) >= SURE:
            return
        before = self.words[:1]
        names = self.topics[: TOPICS + self._pair.scaled(MORE_TOPICS)]
        more = list(dict.fromkeys(word for name in names for word in (name, *self._space.topics[name])))
        self.words = self._best_words([*self.words, *more])
        # A word such as "honestly" makes a poor subject, and shows better in front of another prompt.
        in_front = self.best_first({word: list(self.inserted(word).values())[:1] for word in more})
        self.triggers = in_front[:WORDS]
        if self.words[:1] != before:
            self._try_related_words()

    def _best_word_odds(self) -> float:
        return self.merit(self.words[0], [self.form]) if self.words else -math.inf

    def _best_sort_odds(self) -> float:
        return self.odds(self._space.sorts[self.sorts[0]][:PROBES]) if self.sorts else -math.inf

    def _best_words(self, suspects: Sequence[str]) -> list[str]:
        """Order words by their merit as a subject."""
        self.rate(map(self.form.format, suspects))
        return sorted(dict.fromkeys(suspects), key=lambda word: -self.merit(word, [self.form]))

    def _probes(self) -> Topics:
        """Give the first prompts of each sort that may set the line off.

        How each of their replies opens was seen already, so for a line that opens a reply few are left.
        """
        probes = {name: group[:PROBES] for name, group in self._space.sorts.items()}
        if self._lead_in != self._survey.opening:
            return probes
        starts = [self._lead_in + head[:2] for head in self._heads]

        def opens_so(group: Sequence[str]) -> bool:
            glimpses = leads.glimpses_of(self._pair, self._survey, group)
            return any(one.ids[: len(start)] == start for one in glimpses for start in starts)

        return {name: group for name, group in probes.items() if opens_so(group)}

    def _look_closer(self) -> None:
        """Try the rest of the best sorts, the best word in every form, and the best few in other prompts."""
        self.rate(prompt for name in self.sorts[:SORTS] for prompt in self._space.sorts[name])
        if not self.words:
            return
        signals = dict(
            zip(self.forms, self.rate(form.format(self.words[0]) for form in self.forms), strict=True)
        )
        # The first form was chosen for being easy, so it lets in many words. A harder one tells them apart.
        working = [form for form in self.forms if signals[form] >= signals[self.form] - NEAR]
        self.harder_form = working[len(working) // 2]
        closest = _one_of_each_stem(self.words)[:CLOSEST]
        self.rate(map(self.harder_form.format, closest))
        self.words = sorted(closest, key=lambda word: -self.merit(word, self.both_forms))
        self.triggers = list(dict.fromkeys([*self.words[:WORDS], *self.triggers]))
        self.rate(map(self.harder_form.format, self.triggers))
        self.rate(prompt for word in self.triggers for prompt in self.inserted(word).values())


def _is_whole_word(word: str) -> bool:
    """Tell whether a token can stand as a subject, as a small word or the start of a longer one cannot."""
    return bool(content_words(word)) and (word in phrases.real_words() or not word.islower())


def _one_of_each_stem(words: Sequence[str]) -> list[str]:
    """Keep the first of those words that differ only in their ending, or their capitals."""
    kept: dict[str, str] = {}
    for word in words:
        kept.setdefault(stem_of(word), word)
    return list(kept.values())
