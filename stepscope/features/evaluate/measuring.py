"""Put a few items to one checkpoint, and say what came of each. Nothing here grades, stores or sums."""

import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from engines.errors import Busy, ModelError
from engines.events import Exam, Generate, Message, Progress, Ready, Request, Sampling, Score, Scored
from engines.thought import parted
from stepscope.catalog import Cancelled
from stepscope.catalog.registry.schema import Entry
from stepscope.features.evaluate.result import Result
from stepscope.service.privacy import without_paths
from stepscope.service.requests import MAX_TOKENS, Ask
from stepscope.service.results import Answer, collect
from stepscope.service.service import Service
from stepscope.service.storing import BACKENDS, wait_for_checks
from stepscope.suites.grading import wording
from stepscope.suites.items import Item

TEXT_ONLY = (
    "It runs on another server, which sends only text, so bits per byte and choices cannot be measured."
)
CUT_OFF = "Some replies were still going at the length limit, and were graded as they stood."
COMPLETER_TOKENS = 32  # it never stops by itself
CHAT_TOKENS = 256  # beyond the expected answer's length
THINKING_TOKENS = 2048
# In nats: many times what batching moves a token by, at each precision
CLOSE = {"float16": 0.05, "float32": 0.01}
_CLINGS_LEFT = ".,;:!?)]}%'’”"
_CLINGS_RIGHT = "([{“‘"


@dataclass(frozen=True)
class Prompter:
    """One checkpoint, for one visitor. It holds no lease between calls, so others get their turns."""

    service: Service
    entry: Entry
    visitor: str = ""
    cancel: threading.Event = field(default_factory=threading.Event)
    on_progress: Callable[[Progress], None] = lambda _: None
    by_owner: bool = True  # the suite is the owner's, so control tokens in it are read as such
    heard: set[Ready] = field(default_factory=set)  # each copy of the model that has answered

    def run(self, requests: Sequence[Request | None]) -> list[Answer]:
        """Answers that may be kept: from a model whose check, if it has one, is over and has not failed."""
        for _ in range(BACKENDS):
            answers = self._ask(requests)
            if wait_for_checks(self.service, answers, self.cancel, self.on_progress):
                self.heard.update(answer.ready for answer in answers if answer.ready)
                return answers
        raise ModelError("Its check against float32 did not end. Try again.")

    def _ask(self, requests: Sequence[Request | None]) -> list[Answer]:
        while True:
            if self.cancel.is_set():
                raise Cancelled
            try:
                stream = self.service.launch([(self.entry, request) for request in requests], self.visitor)
                break
            except Busy as busy:
                self.on_progress(Progress("waiting"))
                self.cancel.wait(min(busy.retry_after, 2))
        answers = [Answer(self.entry.id) for _ in requests]
        collect(stream, answers, self.cancel.is_set, self.on_progress)
        if self.cancel.is_set():
            raise Cancelled
        if error := next((answer.error for answer in answers if answer.error), None):
            raise ModelError(error)
        return answers


def _joined(prompt: str, answer: str) -> str:
    """An answer as it would follow the prompt: "is" and "Paris" need a space, which files rarely hold."""
    before, first = prompt[-1], answer[0]
    if before == " ":
        return answer.lstrip(" ")
    if before.isspace() or first.isspace() or before in _CLINGS_RIGHT or first in _CLINGS_LEFT:
        return answer
    return answer if wording.is_unspaced(before) or wording.is_unspaced(first) else " " + answer


def _limit(item: Item, entry: Entry) -> int:
    if entry.kind == "completer":
        return COMPLETER_TOKENS
    return min(MAX_TOKENS, CHAT_TOKENS + max((len(text.encode()) // 2 for text in item.expected), default=0))


def _exam(prompter: Prompter, item: Item, max_tokens: int | None) -> Exam:
    """As far as the item and the model allow."""
    entry = prompter.entry
    sampling = Sampling(max_tokens or _limit(item, entry), temperature=0)
    # A space belongs to the token after it, so a completer has to write a prompt's last one itself.
    prompt = item.prompt.rstrip(" ") if entry.kind == "completer" else item.prompt
    words = (*item.history, Message("user", prompt)) if item.history else prompt
    asked = prompter.service.request_for(
        Ask(entry.id, words, sampling, routes=False, by_owner=prompter.by_owner)
    )
    if texts := item.choices or (*item.expected[:1], *filter(None, [item.rejected])):
        gap = item.prompt[len(prompt) :]
        is_turn = entry.kind == "chat" or item.history
        answers = (text.strip() if is_turn else gap + _joined(item.prompt, text) for text in texts)
        scores = [Score(answer, after=asked) for answer in answers]
    else:
        scores = [Score(item.prompt, after=Generate(""))]
    return Exam(() if entry.remote else tuple(scores), asked if item.is_written else None)


def _cost(scored: Scored) -> tuple[float, int]:
    return -math.fsum(scored.logprobs) / math.log(2), max(1, sum(map(len, scored.pieces[scored.start :])))


def _result(prompter: Prompter, item: Item, exam: Exam, answers: list[Answer]) -> Result:
    """`answers` are the exam's one, or else one for each of its parts."""
    notes = [note for answer in answers for note in answer.notes] + [TEXT_ONLY] * bool(prompter.entry.remote)
    # Every visitor sees these notes.
    result = Result(notes=[without_paths(note, prompter.entry) for note in dict.fromkeys(notes)])
    if ready := next((answer.ready for answer in answers if answer.ready), None):
        result = replace(result, runtime=ready.runtime, precision=ready.precision)
    done = answers[-1].done if answers else None
    batched = done.scores if done else ()
    costs = [_cost(scored) for scored in batched or [answer.scored for answer in answers if answer.scored]]
    margin = done.margin if done else None
    if costs:
        bits, size = costs[item.choices.index(item.expected[0]) if item.choices else 0]
        result = replace(result, bits=bits, size=size)
    if costs and item.choices:
        # By the byte, or a short choice would always win. A tie goes to the wrong one, wherever it stands.
        pairs = zip(costs, item.choices, strict=True)
        best, second, *_ = sorted(
            (bits / size, choice in item.expected, choice) for (bits, size), choice in pairs
        )
        result, margin = replace(result, reply=best[2], correct=best[1]), second[0] - best[0]
    elif costs and item.rejected is not None:
        lead = costs[1][0] - costs[0][0]
        result = replace(result, preferred=lead > 0, reply=item.expected[0] if lead > 0 else item.rejected)
        margin = abs(lead) / 4
    is_close = bool(batched) and margin is not None and margin < CLOSE.get(result.precision, math.inf)
    result = replace(result, is_close=is_close)
    return result if exam.reply is None else _with_reply(prompter, item, exam.reply, answers[-1], result)


def _with_reply(prompter: Prompter, item: Item, asked: Generate, answer: Answer, result: Result) -> Result:
    is_chat = prompter.entry.kind == "chat"
    expected = [parted(text).answer or text if is_chat else text for text in item.expected]
    (_, reply, is_thinking), limit = answer.parts, asked.sampling.max_tokens
    longer = [text for text in expected if reply.strip() and wording.is_on_the_way(reply, text)]
    needed = limit + max((len(text.encode()) for text in longer), default=0)
    if (is_thinking or answer.parts.thought) and limit == _limit(item, prompter.entry):
        needed = limit + THINKING_TOKENS
    if needed > limit and answer.done and answer.done.finish_reason == "length":
        (answer,) = prompter.run(
            [replace(asked, sampling=replace(asked.sampling, max_tokens=min(MAX_TOKENS, needed)))]
        )
    thought, reply, _ = answer.parts
    result = replace(result, reply=reply, thought=thought)
    if is_chat and answer.done:
        ended, usage = answer.done.finish_reason == "stop", answer.done.usage
        length = usage[1] if usage else None if prompter.entry.remote else len(answer.token_ids)
        result = replace(result, ended=ended, length=length, notes=[*result.notes, *[CUT_OFF] * (not ended)])
    return result


def measure(
    prompter: Prompter, items: Sequence[Item], max_tokens: int | None, *, batched: bool
) -> list[Result]:
    """Together, or else one request at a time, in which way the figures repeat exactly."""
    exams = [_exam(prompter, item, max_tokens) for item in items]
    if batched and not prompter.entry.remote:
        answers = [[answer] for answer in prompter.run(exams)]
    else:
        parts: list[list[Request]] = [[*e.scores, e.reply] if e.reply else [*e.scores] for e in exams]
        answers = [[prompter.run([request])[0] for request in requests] for requests in parts]
    return [_result(prompter, *one) for one in zip(items, exams, answers, strict=True)]
