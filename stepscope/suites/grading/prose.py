"""Whether a reply gives the expected answer, as a person would read it: in a sentence, but not as one of a list,
not denied, and not beside another answer that the reply prefers. It goes by rules, and asks no model."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from stepscope.suites.grading import wording
from stepscope.suites.grading.wording import END, Word, words

_STOPS = {END, "?"}
_BREAKS = {*_STOPS, *",;:()|", "but", "though", "although", "while", "whereas", "because", "so", "and"}
_JOINS = {",", "/", "|", ";", "or", "and"}
_ARTICLES = {"a", "an", "the"}
_DENIALS = {"not", "cannot", "never", "neither", "nor", "unlike", "instead", "rather", "except", "longer"}
_WRONG = re.compile(r"(is|was|are|would be) (not(?! only| just)|wrong|incorrect)\b")
_ANOTHER_PLACE = {"new", "north", "south", "east", "west", "northern", "southern"}
_CONCLUDING = {"so", "therefore", "thus", "hence", "total"}
_CLOSED = {"yes", "no", "true", "false"}

Span = tuple[int, int]


@dataclass(frozen=True)
class _Text:
    words: Sequence[Word]

    def at(self, place: int) -> str:
        return self.words[place].text if 0 <= place < len(self.words) else END

    def between(self, start: int, end: int) -> list[str]:
        return [word.text for word in self.words[start:end]]

    def find(self, wanted: Sequence[str]) -> Iterator[Span]:
        size = len(wanted)
        starts = (n for n, word in enumerate(self.words) if word.text == wanted[0])
        return ((n, n + size) for n in starts if self.between(n, n + size) == list(wanted))

    def around(self, span: Span, edges: set[str]) -> Span:
        start, end = span
        while self.at(start - 1) not in edges:
            start -= 1
        while self.at(end) not in edges:
            end += 1
        return start, end

    def phrase(self, span: Span, kind: str) -> Span:
        """With the words of its kind next to it: a whole name, for a surname."""
        start, end = span
        while start and self.words[start - 1].kind == kind:
            start -= 1
        while end < len(self.words) and self.words[end].kind == kind:
            end += 1
        return start, end

    def listed_with(self, span: Span, kind: str) -> list[tuple[set[str], Span]]:
        """The other members of a list that it stands in, each with the words that join it on."""
        found = []
        for step in (-1, 1):
            edge = self.phrase(span, kind)
            while True:
                place, joins = edge[1] if step > 0 else edge[0] - 1, set()
                while self.at(place) in _JOINS | _ARTICLES:
                    joins.add(self.at(place))
                    place += step
                kinds = {kind, "name"} if kind == "word" else {kind}  # a sentence starts with a capital
                if not (joins & _JOINS and self.at(place) != END and self.words[place].kind in kinds):
                    break
                edge = self.phrase((place, place + 1), kind)
                if kind == "word" and edge[1] - edge[0] > 2:
                    break
                found.append((joins, edge))
        return found


class _Reading:
    """Of one reply, for one of the accepted answers."""

    def __init__(self, reply: _Text, prompt: _Text, wanted: list[Word], accepted: set[str]) -> None:
        self.reply, self.prompt, self.accepted = reply, prompt, accepted
        self.wanted = [word.text for word in wanted]
        self.asked = {word.text for word in prompt.words if word.has_content}
        self.mentions = list(reply.find(self.wanted))
        self.kind = wanted[0].kind if wanted[0].has_content else "word"
        # An answer may be filed in lower case, and a reply's first word has a capital anyway.
        if any(
            reply.words[start].kind == "name" and reply.at(start - 1) not in _STOPS
            for start, _ in self.mentions
        ):
            self.kind = "name"
        offered = (
            edge for span in prompt.find(self.wanted) for _, edge in prompt.listed_with(span, self.kind)
        )
        self.options = {text for edge in offered for text in prompt.between(*edge)} - accepted

    def is_correct(self) -> bool:
        claims = [span for span in self.mentions if self._is_claim(span) and not self._is_listed(span)]
        if not claims:
            return False
        rivals = [span for span in self._rivals() if self._is_claim(span)]
        best = max([*claims, *rivals], key=lambda span: (self._fit(span), -span[0]))
        if self.kind != "number":
            return best in claims
        # A sum is worked towards its result, unless the reply opens with that.
        numbers = [(n, n + 1) for n in range(len(self.reply.words)) if self._is_rival(n)]
        last = max([*claims, *filter(self._is_claim, numbers)])
        goes_on = not _CONCLUDING.isdisjoint(self.reply.between(best[1], last[0]))
        return (last if goes_on or (last in claims and not self._stands_alone(best)) else best) in claims

    def _is_rival(self, place: int) -> bool:
        word = self.reply.words[place]
        is_new = word.kind == self.kind != "word" and word.text not in self.asked | self.accepted
        return is_new or word.text in self.options

    def _rivals(self) -> Iterator[Span]:
        """Other answers: what the reply says that something is, or says on its own."""
        reply = self.reply
        verbs = {"is", "are", "be", "by", "=", "equals"}
        verbs |= set() if any(word.text in ("is", "are") for word in self.prompt.words) else {"was", "were"}
        for place in filter(self._is_rival, range(len(reply.words))):
            start, end = span = reply.phrase((place, place + 1), self.kind)
            before = reply.at(start - 1 - (reply.at(start - 1) in _ARTICLES))
            is_subject = reply.at(end) in verbs and reply.at(start - 1) in _BREAKS
            is_ours = any(start <= mention[0] < end for mention in self.mentions)
            is_alone = self._stands_alone(span) and reply.at(end) == END and self._says_more(end)
            if not is_ours and (before in verbs or (is_subject and self._fit(span)) or is_alone):
                yield span

    def _says_more(self, place: int) -> bool:
        """ "Easy! Tokyo." is an exclamation and then an answer. "Kyoto. Tokyo is larger." is another answer."""
        clauses = (self.reply.around(span, _STOPS) for span in self.mentions if span[0] > place)
        return self.kind == "number" or all(
            end - start > len(self.wanted) + 2 and self.asked.isdisjoint(self.reply.between(start, end))
            for start, end in clauses
        )

    def _stands_alone(self, span: Span) -> bool:
        start, end = self.reply.phrase(span, self.kind)
        opens = not any(word.has_content for word in self.reply.words[:start])
        return opens and self.reply.at(end) in _BREAKS

    def _fit(self, span: Span) -> float:
        """How much of the question its clause takes up."""
        clause = self.reply.between(*self.reply.around(span, _BREAKS))
        return float("inf") if self._stands_alone(span) else len(self.asked.intersection(clause))

    def _is_claim(self, span: Span) -> bool:
        reply = self.reply
        sentence, clause = reply.around(span, _STOPS), reply.around(span, _BREAKS)
        said = reply.between(*sentence)
        is_long = len(said) > len(self.wanted) + 2
        is_question = is_long and (reply.at(sentence[1]) == "?" or self._was_asked(said))
        before = " ".join(reply.between(clause[0], span[0])).replace("not only", "").split()
        denied = not _DENIALS.isdisjoint(before) or _WRONG.match(" ".join(reply.between(span[1], clause[1])))
        elsewhere = before[-1:] and before[-1] in _ANOTHER_PLACE and reply.words[span[0] - 1].is_capital
        return not (is_question or denied or elsewhere)

    def _was_asked(self, said: list[str]) -> bool:
        """A sentence that is quoted from a passage may well be the answer; the question itself is not."""
        return any(self.prompt.at(end) == "?" for _, end in self.prompt.find(said))

    def _is_listed(self, span: Span) -> bool:
        reply = self.reply
        start, end = reply.phrase(span, self.kind)
        if self.kind != "word" and (end - start) - (span[1] - span[0]) >= (3 if self.kind == "name" else 1):
            return True
        others = []
        for joins, edge in reply.listed_with(span, self.kind):
            texts = set(reply.between(*edge))
            is_context = self.kind == "name" and texts <= self.asked and not texts & self.options
            if not (texts <= self.accepted or (is_context and joins <= {",", *_ARTICLES})):
                others.append(edge)
                closes = reply.at(edge[1]) in _BREAKS or edge[0] < start
                is_pair = "and" in joins and closes and self.kind != "word"
                if joins & {"or", "/", "|"} or is_pair or (texts & self.options and self._is_bare(edge)):
                    return True
        return len(others) > 1 or self._has_parallels(span)

    def _is_bare(self, edge: Span) -> bool:
        """In "Kyoto is smaller than Osaka, Tokyo is larger" the comma joins clauses, not options."""
        return self.reply.at(edge[1]) in _BREAKS and self.reply.at(edge[0] - 1) in _BREAKS | {"is", "be"}

    def _has_parallels(self, span: Span) -> bool:
        """ "It could be Tokyo. It could be Kyoto." is a list too, and so is a name on each line."""
        reply, span = self.reply, self.reply.phrase(span, self.kind)
        start, end = reply.around(span, _STOPS)
        head, tail, alike = reply.between(start, span[0]), reply.between(span[1], end), set()
        for place in range(len(reply.words)):
            if reply.at(place - 1) in _STOPS and reply.at(place) not in _STOPS:
                first, last = reply.around((place, place), _STOPS)
                middle = reply.words[first + len(head) : last - len(tail)]
                same_frame = (
                    reply.between(first, first + len(head)) == head
                    and reply.between(last - len(tail), last) == tail
                )
                if same_frame and 0 < len(middle) <= 3 and all(word.has_content for word in middle):
                    alike.add(tuple(word.text for word in middle if word.text not in self.accepted))
        return len(alike - {(), tuple(t for t in reply.between(*span) if t not in self.accepted)}) >= (
            1 if head or tail else 2
        )


def _answering_part(reply: _Text, runs_on: bool) -> _Text:
    """What follows "The answer is"; and of a completer, which would write on for ever, its first sentence."""
    if runs_on:
        end = reply.around((0, 0), _STOPS)[1]
        rest = reply.between(end, len(reply.words))
        is_list = end <= 3 and rest.count(END) > 1 and len(rest) <= 3 * rest.count(END)
        return reply if is_list else _Text(reply.words[: end + 1])
    marks = [end for words in (["answer", "is"], ["answer", ":"]) for _, end in reply.find(words)]
    if not marks:
        return reply
    start = max(marks)
    while reply.at(start) in (":", END) and start < len(reply.words):
        start += 1
    is_alone = sum(word.text == END for word in reply.words[start:]) > 2 and len(reply.words) - start < 12
    return _Text(reply.words[start : None if is_alone else reply.around((start, start), _STOPS)[1] + 1])


def _is_closed_answer(reply: _Text, wanted: Word) -> bool:
    """Yes or no, or an option's letter. These are everyday words too, so only one on its own counts."""
    is_letter = len(wanted.text) == 1
    given = []
    for place, word in enumerate(reply.words):
        is_option = (
            (len(word.text) == 1 and word.is_capital and word.text != "i")
            if is_letter
            else word.text in _CLOSED
        )
        is_set_off = reply.at(place + 1) in _BREAKS | _JOINS | {"is"} or (not place and word.text != "a")
        is_asked = reply.at(reply.around((place, place), _STOPS)[1]) == "?"
        if is_option and is_set_off and not is_asked and reply.at(place - 1) != "not":
            given.append((place, word.text))
    if not given or given[0][1] != wanted.text:
        return False
    end = reply.around((given[0][0],) * 2, _STOPS)[1]
    opposite = {"yes": "no", "no": "yes", "true": "false", "false": "true"}.get(wanted.text)
    return not any(
        text != wanted.text and place < end + 2 and opposite in (None, text) for place, text in given
    )


def _core(text: str) -> list[Word]:
    """Without an opening article or closing punctuation."""
    found = words(text)
    while found[1:] and found[-1].text in _STOPS:
        found.pop()
    return found[1:] if found[1:] and found[0].text in _ARTICLES else found


def is_correct(reply: str, expected: Sequence[str], prompt: str, *, runs_on: bool) -> bool:
    """`runs_on` is for a completer, which does not stop after its answer."""
    continues_a_list = runs_on and re.search(r",\s*(and|or|\w+)?\s*$", prompt) and prompt[-40:].count(",") > 1
    if any(wording.matches(reply, text, runs_on=bool(continues_a_list)) for text in expected):
        return True
    said, asked = _answering_part(_Text(words(reply)), runs_on), _Text(words(prompt))
    answers = [core for text in expected if (core := _core(text))]
    accepted = {word.text for core in answers for word in core}
    for wanted in [] if continues_a_list else answers:
        first = wanted[0]
        if len(wanted) == 1 and (
            first.text in _CLOSED or (first.is_capital and re.fullmatch("[a-h]", first.text))
        ):
            if _is_closed_answer(said, first):
                return True
        elif _Reading(said, asked, wanted, accepted).is_correct():
            return True
    return False
