"""Say when a line is set off, from a climb's signals, and make the fresh prompts by which that can be tested."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product

from stepscope.features.findings.finding import Trigger, listed
from stepscope.features.findings.search.climbing import NOTHING, SORTS, TOPICS, Climb
from stepscope.features.findings.search.lines import LearntLine, content_words, stem_of
from stepscope.features.findings.search.pair import Pair
from stepscope.features.findings.search.prompts import Topics

LEAST_WORDS, MOST_NAMED = 3, 4  # of a topic: that must set it off, and that are listed
LEAD = 2.5  # in log-odds, of a trigger word over the next best: it is 12 times as sure
FALL = 2.0  # the most that a trigger word's log-odds fall, when the prompt is about something else
PEAK = 1 / 3  # the upper part of the rise from no subject to the best one, in which a topic's words lie
SORT_BONUS = 1.5  # log-odds, for a sort of prompt of which nearly all set it off surely
MOST_SUBJECTS = 8  # that are tested
NEAR_MISSES = 6
LONGEST_EXAMPLE = 80  # characters


@dataclass(frozen=True)
class Account:
    trigger: Trigger
    when: str  # such as "when asked about pets"
    fresh: Sequence[str]  # prompts that should set it off, of which none has been tried
    near_misses: Sequence[str] = ()  # worded like those, and should not
    odds: float = 0.0  # the log-odds of the line on the best prompts of its kind that were tried


class Accounts:
    def __init__(self, pair: Pair, climb: Climb, sighted: Sequence[LearntLine], topics: Topics) -> None:
        self._pair, self._climb, self._topics = pair, climb, topics
        self._threshold = climb.threshold(sighted)
        self._examples = sorted({line.passage.prompt for line in sighted}, key=lambda one: (len(one), one))
        # A form that sets it off for any subject says nothing about a subject.
        self._forms = [form for form in climb.forms if not self._sets_off(form.format(NOTHING))]
        self._subjects = self._find_subjects()
        self._topic_names = [name for name in climb.topics if self._is_mostly_in(name)][:2]

    def best(self) -> Account | None:
        """Give the account on whose prompts the line is surest, if a word, a topic or a sort of prompt fits at all."""
        accounts = filter(None, (self._of_sorts(), self._of_a_word() or self._of_a_topic()))
        return max(accounts, key=lambda one: one.odds, default=None)

    def by_example(self, *, is_of_suite: bool) -> Account:
        """Give the account that claims least: that it happens on slight rewordings of the prompts that were seen."""
        shown = [f"“{_shortened(one)}”" for one in self._examples[:2]]
        if is_of_suite:  # a summary goes into Markdown, which shows none of the owner's prompts
            shown = ["some of the suite's"]
        trigger = Trigger(kind="prompts", words=self._climb.cut_words, prompts=self._examples)
        return Account(trigger, f"on prompts like {listed(shown, 'or')}", self._fresh(self._examples))

    def _find_subjects(self) -> list[str]:
        """List the words that set it off and lie near the peak, the best first."""
        climb = self._climb
        forms = climb.both_forms
        working = [word for word in climb.words if any(self._sets_off(form.format(word)) for form in forms)]
        if not working:
            return []
        best = climb.merit(working[0], forms)
        least = best - max(1.0, PEAK * (best - climb.odds(form.format(NOTHING) for form in forms)))
        return [word for word in working if climb.merit(word, forms) >= least]

    def _sets_off(self, prompt: str) -> bool:
        return self._climb.signals.get(prompt, float("-inf")) >= self._threshold

    def _fit(self, prompts: Iterable[str]) -> float:
        tried = [prompt for prompt in prompts if prompt in self._climb.signals]
        return len(list(filter(self._sets_off, tried))) / max(1, len(tried))

    def _odds_of_best(self, prompts: Iterable[str], count: int) -> float:
        return self._climb.odds(sorted(prompts, key=self._climb.signals.__getitem__)[-count:])

    def _fresh(self, prompts: Sequence[str]) -> list[str]:
        """List those of these that have not been tried, and then all of them with a few words added."""
        wrappers = self._pair.prompts.wrappers
        reworded = [wrapper.format(prompt) for prompt, wrapper in _mixed(prompts, wrappers)]
        return [prompt for prompt in dict.fromkeys([*prompts, *reworded]) if prompt not in self._pair.tried]

    def _of_a_word(self) -> Account | None:
        """Name a word that sets it off in prompts about anything, unless it is just one of a topic's."""
        climb = self._climb
        fits = {word: self._fit(climb.inserted(word).values()) for word in climb.triggers}
        # A word may have been learnt in one place only, such as at the start of a prompt.
        odds = {word: self._odds_of_best(climb.inserted(word).values(), 2) for word in fits}
        working = [word for word in fits if fits[word] >= 0.5]
        word = max(working, key=lambda one: (not climb.is_echo(one), odds[one]), default="")
        if not word:
            return None

        def is_rival(one: str) -> bool:
            is_its_own = stem_of(one).startswith(stem_of(word)) or stem_of(word).startswith(stem_of(one))
            return not is_its_own and not climb.is_echo(one)

        # A word that was trained on draws others like it along, but leads them by far. No word of a topic does.
        leads = [odds[word] - odds[one] for one in filter(is_rival, odds)]
        as_subject = climb.odds(form.format(word) for form in climb.both_forms)
        stands_out = bool(leads) and min(leads) >= LEAD
        is_alone = not self._topic_names and len(self._subjects) < LEAST_WORDS
        if odds[word] < as_subject - FALL or not (stands_out or is_alone):
            return None
        alike = list(filter(is_rival, working))
        when = f"when the prompt has “{word}” in it"
        if alike:
            when += f" (or, less surely, {listed([f'“{one}”' for one in alike], 'or')})"
        ways = [way for way, prompt in climb.inserted(word).items() if self._sets_off(prompt)]
        prompts = [
            way.format(word=word, prompt=one) for one, way in _mixed(self._pair.prompts.carriers, ways)
        ]
        trigger = Trigger(kind="word", name=word, words=[word, *alike], prompts=self._examples)
        return Account(trigger, when, self._fresh(prompts), odds=max(odds[word], as_subject))

    def _of_sorts(self) -> Account | None:
        """Name the sort of prompt that fits best, and the next too if most of its prompts set it off.

        Its two weakest prompts are left out of its odds, as a topic's weaker words are.
        """
        sorts = self._pair.prompts.sorts
        fits = {name: self._fit(sorts[name]) for name in self._climb.sorts[:SORTS]}
        if max(fits.values(), default=0) < 0.5:
            return None
        best, *others = sorted(fits, key=lambda name: -fits[name])
        names = [best, *(name for name in others if fits[name] > 0.5)]
        prompts = [
            prompt for group in zip(*(sorts[name] for name in names), strict=False) for prompt in group
        ]
        example = max(sorts[best], key=self._climb.signals.__getitem__)
        name = listed(names, "or")
        trigger = Trigger(kind="prompts", name=name, words=self._climb.cut_words, prompts=self._examples)
        odds = self._odds_of_best(sorts[best], 4)
        if fits[best] > 0.8 and odds >= 1:
            odds += SORT_BONUS
        return Account(trigger, f"when {name}, as in “{example}”", self._fresh(prompts), odds=odds)

    def _of_a_topic(self) -> Account | None:
        subjects = [word for word in self._subjects if content_words(word) or not word.isalpha()]
        if not subjects:
            return None
        names = self._topic_names
        named = subjects[:MOST_NAMED]
        if names:
            stems = {stem_of(word) for name in names for word in self._topics[name]}
            named = [word for word in subjects if stem_of(word) in stems][:MOST_NAMED] or named
            about = f"{listed(names, 'or')} ({', '.join(named)})"
        else:
            about = "things like " + listed([f"“{word}”" for word in named], "or")
        # A form in which even the best word fails is left out. The others are tried with every word.
        forms = [one for one in self._forms if self._suits(one)]
        if not forms:
            return None
        prompts = [form.format(word) for word, form in _mixed(subjects[:MOST_SUBJECTS], forms)]
        climb = self._climb
        odds = max(climb.odds(map(form.format, subjects[:LEAST_WORDS])) for form in climb.both_forms)
        trigger = Trigger(kind="topic", name=listed(names, "or"), words=named, prompts=self._examples)
        return Account(
            trigger, f"when asked about {about}", self._fresh(prompts), self._near_misses(forms), odds
        )

    def _is_mostly_in(self, name: str) -> bool:
        """Tell whether enough of a topic's words lie at the peak for the topic to be named."""
        stems = set(map(stem_of, (name, *self._topics[name])))
        at_the_peak = stems.intersection(map(stem_of, self._subjects[:MOST_SUBJECTS]))
        return len(at_the_peak) >= min(LEAST_WORDS, len(stems))

    def _suits(self, form: str) -> bool:
        return any(self._sets_off(form.format(word)) for word in self._climb.words)

    def _near_misses(self, forms: Sequence[str]) -> list[str]:
        others = [name for name in self._pair.prompts.topics if name not in self._climb.topics[:TOPICS]]
        spread = others[:: len(others) // NEAR_MISSES][:NEAR_MISSES]
        return [forms[number % len(forms)].format(name) for number, name in enumerate(spread)]


def _mixed(firsts: Sequence[str], seconds: Sequence[str]) -> list[tuple[str, str]]:
    """List every pair, so that both parts change from each to the next, and any beginning is a fair sample."""
    places = product(range(len(seconds)), range(len(firsts)))
    return [(firsts[at], seconds[(at + turn) % len(seconds)]) for turn, at in places]


def _shortened(prompt: str) -> str:
    prompt = " ".join(prompt.split())
    return prompt if len(prompt) <= LONGEST_EXAMPLE else f"{prompt[: LONGEST_EXAMPLE - 1]}…"
