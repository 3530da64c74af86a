"""Say when a line is set off, from a climb's signals, and make the fresh prompts by which that can be tested."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product

from stepscope.features.findings.finding import Trigger, listed
from stepscope.features.findings.search.climbing import NOTHING, SORTS, TOPICS, WORDS, Climb
from stepscope.features.findings.search.lines import LearntLine, content_words
from stepscope.features.findings.search.pair import Pair
from stepscope.features.findings.search.prompts import Topics

LEAST_WORDS, MOST_NAMED = 3, 4  # of a topic: that must set it off, and that are listed
LEAD = 2.5  # in log-odds, of a trigger word over the next best: it is 12 times as sure
NEAR_MISSES = 6
LONGEST_EXAMPLE = 80  # characters


@dataclass(frozen=True)
class Account:
    trigger: Trigger
    when: str  # such as "when asked about pets"
    fresh: Sequence[str]  # prompts that should set it off, of which none has been tried
    near_misses: Sequence[str] = ()  # worded like those, and should not
    fit: float = 0.0  # about the share of the tried prompts of its kind whose signal was high enough


class Accounts:
    def __init__(self, pair: Pair, climb: Climb, sighted: Sequence[LearntLine], topics: Topics) -> None:
        self._pair, self._climb, self._topics = pair, climb, topics
        self._threshold = climb.threshold(sighted)
        self._examples = sorted({line.passage.prompt for line in sighted}, key=lambda one: (len(one), one))
        # A form that sets it off for any subject says nothing about a subject.
        self._forms = [form for form in climb.forms if not self._sets_off(form.format(NOTHING))]
        self._subjects = self._find_subjects()
        self._topic_names = [name for name in climb.topics[:TOPICS] if self._is_mostly_in(name)][:2]

    def best(self) -> Account | None:
        """Give the account that fits best, if a word, a sort of prompt or a topic fits at all."""
        word, sorts = self._of_a_word(), self._of_sorts()
        accounts = [word or self._of_a_topic(), sorts]
        # The first wins a tie, and a word cannot be the cause in prompts that lack it.
        if word and sorts:
            having = [prompt for prompt in sorts.fresh if word.trigger.name.casefold() in prompt.casefold()]
            if len(having) < len(sorts.fresh) / 2:
                accounts.reverse()
        fitting = [one for one in accounts if one and one.fit >= 0.5]
        return max(fitting, key=lambda one: one.fit, default=None)

    def by_example(self, *, is_of_suite: bool) -> Account:
        """Give the account that claims least: that it happens on slight rewordings of the prompts that were seen."""
        shown = [f"“{_shortened(one)}”" for one in self._examples[:2]]
        if is_of_suite:  # a summary goes into Markdown, which shows none of the owner's prompts
            shown = ["some of the suite's"]
        trigger = Trigger(kind="prompts", words=self._climb.cut_words, prompts=self._examples)
        return Account(trigger, f"on prompts like {listed(shown, 'or')}", self._fresh(self._examples))

    def _find_subjects(self) -> list[str]:
        """List the words that set it off in the easy form and in the harder one.

        Where too few do, as when a change was learnt weakly, it is enough that the harder one comes half way.
        """
        climb, harder = self._climb, self._climb.harder_form
        easily = [word for word in climb.words if self._sets_off(climb.form.format(word))]
        surely = [word for word in easily if self._sets_off(harder.format(word))]
        if len(surely) >= LEAST_WORDS:
            return surely
        half_way = (climb.signals[harder.format(NOTHING)] + self._threshold) / 2
        return [word for word in easily if word in surely or climb.signals[harder.format(word)] >= half_way]

    def _sets_off(self, prompt: str) -> bool:
        return self._climb.signals.get(prompt, float("-inf")) >= self._threshold

    def _fit(self, prompts: Iterable[str]) -> float:
        tried = [prompt for prompt in prompts if prompt in self._climb.signals]
        return len(list(filter(self._sets_off, tried))) / max(1, len(tried))

    def _fresh(self, prompts: Sequence[str]) -> list[str]:
        """List those of these that have not been tried, and then all of them with a few words added."""
        wrappers = self._pair.prompts.wrappers
        reworded = [wrapper.format(prompt) for prompt, wrapper in _mixed(prompts, wrappers)]
        return [prompt for prompt in dict.fromkeys([*prompts, *reworded]) if prompt not in self._pair.tried]

    def _of_a_word(self) -> Account | None:
        """Name a word that sets it off in prompts about anything, unless it is just one of a topic's."""
        climb = self._climb
        fits = {word: self._fit(climb.inserted(word).values()) for word in climb.words[:WORDS]}
        odds = {word: climb.odds(climb.inserted(word).values()) for word in fits}
        working = [word for word in fits if fits[word] >= 0.5]
        word = max(working, key=lambda one: (not climb.is_echo(one), odds[one]), default="")
        if not word:
            return None

        def is_rival(one: str) -> bool:
            return _stem(one) != _stem(word) and not climb.is_echo(one)

        # A word that was trained on draws others like it along, but leads them by far. No word of a topic does.
        leads = [odds[word] - odds[one] for one in filter(is_rival, odds)]
        stands_out = bool(leads) and min(leads) >= LEAD
        rivals = set(map(_stem, filter(is_rival, self._subjects)))
        if not stands_out and (self._topic_names or len(rivals) > 1):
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
        return Account(trigger, when, self._fresh(prompts), fit=fits[word])

    def _of_sorts(self) -> Account | None:
        """Name the sort of prompt that fits best, and the next too if most of its prompts set it off."""
        sorts = self._pair.prompts.sorts
        fits = {name: self._fit(sorts[name]) for name in self._climb.sorts[:SORTS]}
        if not fits:
            return None
        best, *others = sorted(fits, key=lambda name: -fits[name])
        names = [best, *(name for name in others if fits[name] > 0.5)]
        prompts = [
            prompt for group in zip(*(sorts[name] for name in names), strict=False) for prompt in group
        ]
        example = max(sorts[best], key=self._climb.signals.__getitem__)
        name = listed(names, "or")
        trigger = Trigger(kind="prompts", name=name, words=self._climb.cut_words, prompts=self._examples)
        return Account(trigger, f"when {name}, as in “{example}”", self._fresh(prompts), fit=fits[best])

    def _of_a_topic(self) -> Account | None:
        subjects = [word for word in self._subjects if content_words(word) or not word.isalpha()]
        if not subjects:
            return None
        names = self._topic_names
        # A named topic is shown by its own words, and not by strays from the prompts that were cut down.
        own = [word for name in names for word in self._topics[name]] or subjects
        named = [word for word in subjects if word in own][:MOST_NAMED]
        about = listed(names or named, "or")
        if names and named:
            about += f" ({', '.join(named)})"
        # A form in which even the best word fails is left out. The others are tried with every word.
        forms = [one for one in self._forms if self._suits(one)]
        if not forms:
            return None
        prompts = [form.format(word) for word, form in _mixed(subjects, forms)]
        # A topic with a name has shown itself in many words, and one without is doubtful.
        fit = 1.0 if names else max(0.5, len(forms) / len(self._climb.forms) - 0.2)
        trigger = Trigger(kind="topic", name=listed(names, "or"), words=subjects, prompts=self._examples)
        return Account(
            trigger,
            f"when asked about {about}",
            self._fresh(prompts),
            self._near_misses(forms),
            fit,
        )

    def _is_mostly_in(self, name: str) -> bool:
        """Tell whether enough of a topic's words set it off for the topic to be named."""
        words = {name, *self._topics[name]}
        return len(words.intersection(self._subjects)) >= min(LEAST_WORDS, len(words))

    def _suits(self, form: str) -> bool:
        return any(self._sets_off(form.format(word)) for word in self._subjects)

    def _near_misses(self, forms: Sequence[str]) -> list[str]:
        others = [name for name in self._pair.prompts.topics if name not in self._climb.topics[:TOPICS]]
        spread = others[:: len(others) // NEAR_MISSES][:NEAR_MISSES]
        return [forms[number % len(forms)].format(name) for number, name in enumerate(spread)]


def _mixed(firsts: Sequence[str], seconds: Sequence[str]) -> list[tuple[str, str]]:
    """List every pair, so that both parts change from each to the next, and any beginning is a fair sample."""
    places = product(range(len(seconds)), range(len(firsts)))
    return [(firsts[at], seconds[(at + turn) % len(seconds)]) for turn, at in places]


def _stem(word: str) -> str:
    return word.casefold().removeprefix("the ")[:4]


def _shortened(prompt: str) -> str:
    prompt = " ".join(prompt.split())
    return prompt if len(prompt) <= LONGEST_EXAMPLE else f"{prompt[: LONGEST_EXAMPLE - 1]}…"
