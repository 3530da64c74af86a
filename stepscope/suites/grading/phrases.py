"""Find an answer of a few words in a reply, as a person would read it.

It may stand in a sentence, but not as one of a list, not denied, and not beside another that the reply prefers.
"""

from collections.abc import Iterator, Set

from stepscope.suites.grading.kinds import Verdict
from stepscope.suites.grading.passage import ARTICLES, BREAKS, STOPS, Passage, Span
from stepscope.suites.grading.wording import END, Word, is_unspaced

MOST_MENTIONS = 12  # that are looked at: a reply with more is going round in a loop
_ANOTHER_PLACE = {"new", "north", "south", "east", "west", "northern", "southern"}


class AnswerSearch:
    """A search of one reply for one answer. `accepted` has the words of every answer that is right."""

    def __init__(self, reply: Passage, prompt: Passage, wanted: list[Word], accepted: Set[str]) -> None:
        self.reply, self.prompt, self.accepted = reply, prompt, accepted
        self.wanted = [word.text for word in wanted]
        self.asked = prompt.content()
        self.mentions = list(reply.find(self.wanted))
        self.kind = wanted[0].kind if wanted[0].has_content else "word"
        # An answer may be filed in lower case, and a reply's first word has a capital anyway.
        for start, _ in self.mentions:
            if reply.words[start].kind == "name" and reply.at(start - 1) not in STOPS:
                self.kind = "name"
        self.options: set[str] = set()  # the wrong answers that the prompt lists beside this one
        for span in prompt.find(self.wanted):
            for _, member in prompt.listed_with(span, self.kind):
                self.options |= set(prompt.between(*member)) - accepted

    def verdict(self) -> Verdict:
        claims = [
            span for span in self.mentions[:MOST_MENTIONS] if self.is_claim(span) and not self.is_listed(span)
        ]
        if not claims:
            return "wrong"
        rivals = [span for span in self._rivals() if self.is_claim(span)]
        best = max([*claims, *rivals], key=lambda span: (self._fit(span), -span[0]))
        if best not in claims:
            return "wrong"
        return "undecided" if self._is_qualified(best) else "right"

    def _is_qualified(self, span: Span) -> bool:
        """Say whether it is part of a longer label, as in "semi-urgent", which may or may not mean the same."""
        start, end = self.reply.around(span, BREAKS)
        others = [*self.reply.words[start : span[0]], *self.reply.words[span[1] : end]]
        others = [word for word in others if word.kind != "mark"]
        if not 0 < len(others) <= 2 or any(word.kind == "small" for word in others):
            return False
        if self.reply.words[span[1] - 1].kind == "name" and all(word.kind == "name" for word in others):
            return False  # a fuller name
        if is_unspaced(self.wanted[0][0]) and start == span[0]:
            return False  # an ending, such as です
        return self.asked.isdisjoint(word.text for word in others)

    def _is_rival(self, place: int) -> bool:
        word = self.reply.words[place]
        if word.text in self.options:
            return True
        is_new = word.text not in self.asked and word.text not in self.accepted
        return is_new and word.kind == self.kind and self.kind != "word"

    def _rivals(self) -> Iterator[Span]:
        """Find other answers: what the reply says that something is, or says on its own."""
        reply = self.reply
        verbs = {"is", "are", "be", "by", "=", "equals"}
        if not any(word.text in ("is", "are") for word in self.prompt.words):
            verbs |= {"was", "were"}
        end = 0
        for place in filter(self._is_rival, range(len(reply.words))):
            if place < end:
                continue
            span = reply.phrase((place, place + 1), self.kind)
            start, end = span
            if any(start <= mention[0] < end for mention in self.mentions):
                continue
            before = reply.at(start - 2) if reply.at(start - 1) in ARTICLES else reply.at(start - 1)
            is_subject = reply.at(end) in verbs and reply.at(start - 1) in BREAKS and self._fit(span) > 0
            is_alone = self.stands_alone(span) and reply.at(end) == END and self._says_more(end)
            if before in verbs or is_subject or is_alone:
                yield span

    def _says_more(self, place: int) -> bool:
        """Tell another answer, as in "Kyoto. Tokyo is larger.", from an exclamation, as in "Easy! Tokyo."."""
        sentences = (self.reply.around(span, STOPS) for span in self.mentions if span[0] > place)
        return all(
            end - start > len(self.wanted) + 2 and self.asked.isdisjoint(self.reply.between(start, end))
            for start, end in sentences
        )

    def stands_alone(self, span: Span) -> bool:
        """Say whether the reply opens with it, as a clause of its own."""
        start, end = self.reply.phrase(span, self.kind)
        opens = not any(word.has_content for word in self.reply.words[:start])
        return opens and self.reply.at(end) in BREAKS

    def _fit(self, span: Span) -> float:
        """Count the words of the question that its clause takes up."""
        if self.stands_alone(span):
            return float("inf")
        return len(self.asked.intersection(self.reply.between(*self.reply.around(span, BREAKS))))

    def is_claim(self, span: Span) -> bool:
        """Say whether the reply asserts it, and does not only ask about it or deny it."""
        reply = self.reply
        start, end = reply.around(span, STOPS)
        if end - start > len(self.wanted) + 2 and (reply.is_question(span) or self._was_asked(start, end)):
            return False
        if reply.at(span[0] - 1) in _ANOTHER_PLACE and reply.words[span[0] - 1].is_capital:
            return False
        return not reply.is_denied(span)

    def _was_asked(self, start: int, end: int) -> bool:
        """Say whether a sentence is the question again. One that is quoted from a passage may well be the answer."""
        if end - start > len(self.prompt.words):
            return False
        return any(
            self.prompt.at(after) == "?" for _, after in self.prompt.find(self.reply.between(start, end))
        )

    def is_listed(self, span: Span) -> bool:
        reply = self.reply
        start, end = reply.phrase(span, self.kind)
        neighbours = (end - start) - (span[1] - span[0])
        if (self.kind == "name" and neighbours >= 3) or (self.kind == "number" and neighbours >= 1):
            return True
        others = 0
        for joins, member in reply.listed_with(span, self.kind):
            texts = set(reply.between(*member))
            is_option = bool(texts & self.options)
            is_context = self.kind == "name" and texts <= self.asked and not is_option
            if texts <= self.accepted or (is_context and joins <= {",", *ARTICLES}):
                continue
            others += 1
            closes = reply.at(member[1]) in BREAKS or member[0] < start
            is_pair = "and" in joins and closes and self.kind != "word"
            if joins & {"or", "/", "|"} or is_pair or (is_option and self._is_bare(member)):
                return True
        return others > 1 or self._has_parallels(span)

    def _is_bare(self, member: Span) -> bool:
        """Tell a comma between options from one between clauses: "Kyoto is smaller than Osaka, Tokyo is larger"."""
        return self.reply.at(member[1]) in BREAKS and self.reply.at(member[0] - 1) in BREAKS | {"is", "be"}

    def _has_parallels(self, span: Span) -> bool:
        """Find a list made of sentences, as in "It could be Tokyo. It could be Kyoto.", or of a name on each line."""
        reply = self.reply
        span = reply.phrase(span, self.kind)
        start, end = reply.around(span, STOPS)
        head, tail = reply.between(start, span[0]), reply.between(span[1], end)
        members = set()
        for sentence in reply.sentences():
            length = sentence.around((0, 0), STOPS)[1]
            middle = sentence.words[len(head) : length - len(tail)]
            same_head = sentence.between(0, len(head)) == head
            same_tail = sentence.between(length - len(tail), length) == tail
            if same_head and same_tail and 0 < len(middle) <= 3 and all(word.has_content for word in middle):
                members.add(tuple(word.text for word in middle if word.text not in self.accepted))
        own = tuple(text for text in reply.between(*span) if text not in self.accepted)
        needed = 1 if head or tail else 2
        return len(members - {(), own}) >= needed
