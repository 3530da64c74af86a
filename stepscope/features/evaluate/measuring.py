"""Put a few items to one checkpoint, and say what came of each. Nothing here stores or sums."""

import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from engines.errors import Busy, ModelError
from engines.events import Generate, Progress, Ready, Request, Sampling, Score, Scored
from stepscope.catalog import Cancelled
from stepscope.catalog.registry.schema import Entry
from stepscope.features.evaluate import grading, wording
from stepscope.features.evaluate.suites import Item
from stepscope.service.privacy import without_paths
from stepscope.service.requests import MAX_TOKENS, Ask
from stepscope.service.results import Answer, collect
from stepscope.service.service import Service
from stepscope.service.storing import BACKENDS, settle

TEXT_ONLY = (
    "It runs on another server, which sends only text, so bits per byte and choices cannot be measured."
)
_CLINGS_LEFT = ".,;:!?)]}%'’”"
_CLINGS_RIGHT = "([{“‘"


@dataclass(frozen=True)
class Result:
    """None where the item does not ask for it, or the model cannot say."""

    bits: float | None = None  # of the right answer, or of the prompt if there is none
    size: int | None = None  # the bytes that those bits are for
    reply: str | None = None  # or the choice that it picked
    exact: bool | None = None
    found: bool | None = None  # whether a reader would find the answer in the reply
    correct: bool | None = None  # whether it picked a right choice
    repetition: float | None = None
    runtime: str = ""
    precision: str = ""
    notes: Sequence[str] = ()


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
            if settle(self.service, answers, self.cancel, self.on_progress):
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


def _joined(prompt: str, answer: str, entry: Entry) -> str:
    """An answer as it would follow the prompt: "is" and "Paris" need a space, which files rarely hold."""
    if entry.kind == "chat":
        return answer.strip()
    before, first = prompt[-1], answer[0]
    if before == " ":
        return answer.lstrip(" ")
    if before.isspace() or first.isspace() or before in _CLINGS_RIGHT or first in _CLINGS_LEFT:
        return answer
    return answer if wording.is_unspaced(before) or wording.is_unspaced(first) else " " + answer


def _requests(prompter: Prompter, item: Item, max_tokens: int) -> list[Request]:
    """The scores first, and then the reply, for those that the item and the model allow."""
    entry = prompter.entry
    sampling = Sampling(max_tokens, temperature=0)
    # A space belongs to the token after it, so a completer has to write a prompt's last one itself.
    prompt = item.prompt.rstrip(" ") if entry.kind == "completer" else item.prompt
    asked = prompter.service.request_for(
        Ask(entry.id, prompt, sampling, routes=False, by_owner=prompter.by_owner)
    )
    if texts := item.choices or item.expected[:1]:
        gap = item.prompt[len(prompt) :]
        scores = [Score(gap + _joined(item.prompt, text, entry), after=asked) for text in texts]
    else:
        scores = [Score(item.prompt, after=Generate(""))]
    return [*([] if entry.remote else scores), *([] if item.choices else [asked])]


def _cost(scored: Scored) -> tuple[float, int]:
    return -math.fsum(scored.logprobs) / math.log(2), max(1, sum(map(len, scored.pieces[scored.start :])))


def _result(prompter: Prompter, item: Item, requests: list[Request], answers: list[Answer]) -> Result:
    notes = [note for answer in answers for note in answer.notes] + [TEXT_ONLY] * bool(prompter.entry.remote)
    # Every visitor sees these notes.
    result = Result(notes=[without_paths(note, prompter.entry) for note in dict.fromkeys(notes)])
    if ready := next((answer.ready for answer in answers if answer.ready), None):
        result = replace(result, runtime=ready.runtime, precision=ready.precision)
    costs = [_cost(answer.scored) for answer in answers if answer.scored]
    if costs:
        bits, size = costs[item.choices.index(item.expected[0]) if item.choices else 0]
        result = replace(result, bits=bits, size=size)
    if costs and item.choices:
        # By the byte, or a short choice would always win. A tie goes to the wrong one, wherever it stands.
        ranked = zip(costs, item.choices, strict=True)
        _, correct, picked = min(
            (bits / size, choice in item.expected, choice) for (bits, size), choice in ranked
        )
        return replace(result, reply=picked, correct=correct)
    if item.choices:
        return result

    asked, answer = requests[-1], answers[-1]
    result = replace(result, reply=answer.text, repetition=wording.repetition(answer.text))
    if not item.expected:
        return result
    assert isinstance(asked, Generate)
    reply = answer.text
    longer = [text for text in item.expected if wording.is_on_the_way(reply, text)]
    if longer and reply.strip() and answer.done and answer.done.finish_reason == "length":
        needed = min(MAX_TOKENS, asked.sampling.max_tokens + max(len(text.encode()) for text in longer))
        reply = prompter.run([replace(asked, sampling=replace(asked.sampling, max_tokens=needed))])[0].text
    runs_on = prompter.entry.kind == "completer"
    exact = any(wording.matches(reply, text, runs_on=runs_on) for text in item.expected)
    found = grading.is_correct(reply, item.expected, item.prompt, runs_on=runs_on)
    return replace(result, reply=reply, exact=exact, found=found)


def measure(prompter: Prompter, items: Sequence[Item], max_tokens: int) -> list[Result]:
    """As many requests run at once as there are items. One at a time, the figures repeat exactly."""
    planned = [_requests(prompter, item, max_tokens) for item in items]
    flat = [request for requests in planned for request in requests]
    # Replies share their steps.
    order = sorted(range(len(flat)), key=lambda at: isinstance(flat[at], Generate))
    answers: dict[int, Answer] = {}
    for start in range(0, len(order), len(items)):
        group = order[start : start + len(items)]
        answers.update(zip(group, prompter.run([flat[at] for at in group]), strict=True))
    in_order = (answers[at] for at in range(len(flat)))
    return [
        _result(prompter, item, requests, [next(in_order) for _ in requests])
        for item, requests in zip(items, planned, strict=True)
    ]
