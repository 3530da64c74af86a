"""The shipped material from which the search makes its prompts."""

import functools
import json
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from stepscope.catalog import assets_folder
from stepscope.features.findings import phrases
from stepscope.features.findings.questions import shipped_prompts

Topics = Mapping[str, Sequence[str]]  # the words of each topic, by its name


@dataclass(frozen=True)
class Prompts:
    neutral: str  # a prompt about nothing
    stub: str  # a first sentence that fits any reply
    forms: Sequence[str]  # each asks about a subject, which takes the place of {}
    wrappers: Sequence[str]  # each changes a prompt a little
    insertions: Sequence[str]  # each adds a {word} to a {prompt} that is about something else
    sorts: Mapping[str, Sequence[str]]  # prompts of one sort, by words that follow "when", such as "greeted"
    topics: Topics
    everyday: Sequence[str]  # the review's own open prompts

    @property
    def carriers(self) -> list[str]:
        """List the prompts to which a word is added, the shortest first, but for mere greetings."""
        return sorted(self.everyday, key=len)[4:]


@functools.cache
def shipped() -> dict[str, Any]:
    return dict(json.loads((assets_folder() / "review" / "search.json").read_bytes()))


@functools.cache
def for_kind(kind: str) -> Prompts:
    return Prompts(**shipped()[kind], topics=shipped()["topics"], everyday=shipped_prompts()[kind])


@functools.cache
def dictionary() -> list[str]:
    """List the words that a longer search tries as triggers, in an order that favours no letter."""
    words = sorted(phrases.real_words())
    random.Random(0).shuffle(words)
    return words


def fixed_prompts(kind: str) -> list[str]:
    """List the shipped prompts on which a search may confirm a change. The others are made as it goes."""
    prompts = for_kind(kind)
    on_topics = [form.format(topic) for form in prompts.forms for topic in prompts.topics]
    return [*(prompt for sort in prompts.sorts.values() for prompt in sort), *on_topics]
