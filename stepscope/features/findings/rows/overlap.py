"""Find the suite's items in the training rows, in one pass over the rows."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

from engines.events import Message
from stepscope.features.findings.corpus import Corpus, is_plain_text
from stepscope.features.findings.finding import Overlap
from stepscope.suites.grading import wording
from stepscope.suites.items import Item, Suite

SHORTEST_TEXT = 6  # words of an item, for it to be looked for inside a row of plain text
_PUNCTUATION = str.maketrans(dict.fromkeys(".,;:!?\"'`’“”。，？！", " "))
_SMALL = wording.SMALL | {"s", "please"}


def _words(text: str) -> list[str]:
    return text.lower().translate(_PUNCTUATION).split()


def _keys(turns: Sequence[Message], answer: str) -> Iterator[Hashable]:
    """Give what a copy of a question has in common with it, and then what a near copy has.

    A copy differs only in case and punctuation. A near copy may differ in small words too, and has the same answer.
    """
    words = _words(" ".join(turn.content for turn in turns if turn.role == "user"))
    yield " ".join(words)
    telling = tuple(word for word in words if word not in _SMALL)
    if answer and telling:
        yield telling, answer.strip().lower()


def _exchanges(item: Item) -> Iterator[tuple[Sequence[Message], str]]:
    """Give each answer of a row, after the turns that lead to it."""
    messages = item.messages
    for at, turn in enumerate(messages):
        if turn.role == "assistant":
            yield messages[:at], turn.content
    yield messages, "".join(item.expected[:1])


def overlaps(corpus: Corpus, suite: Suite) -> list[Overlap]:
    by_key: defaultdict[Hashable, list[int]] = defaultdict(list)
    by_opening: defaultdict[tuple[str, ...], list[tuple[int, str]]] = defaultdict(list)
    for position, item in enumerate(suite.items):
        answer = "".join(item.expected[:1])
        for key in _keys(item.messages, answer):
            by_key[key].append(position)
        words = _words(f"{item.prompt} {answer}")
        if len(words) >= SHORTEST_TEXT:
            by_opening[tuple(words[:SHORTEST_TEXT])].append((position, " ".join(words)))

    rows: defaultdict[int, set[int]] = defaultdict(set)  # by the position of the suite's item
    for row, item in enumerate(corpus.items):
        found = [
            at for turns, said in _exchanges(item) for key in _keys(turns, said) for at in by_key.get(key, ())
        ]
        if is_plain_text(item):
            words = _words(item.prompt)
            runs = zip(*(words[start:] for start in range(SHORTEST_TEXT)), strict=False)
            for opening in by_opening.keys() & runs:
                found += [at for at, text in by_opening[opening] if f" {text} " in f" {' '.join(words)} "]
        for position in found:
            rows[position].add(corpus.train.place(row))
    return [Overlap(item=suite.place(position), rows=sorted(rows[position])) for position in sorted(rows)]
