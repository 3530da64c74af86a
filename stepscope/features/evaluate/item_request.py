"""How one item of a suite is put to a checkpoint, and what is measured of it. Nothing here grades or sums."""

import hashlib
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace

from engines.events import Exam, Generate, Message, Sampling, Score, Scored
from engines.thought import parted
from engines.tools.spelling import UNLISTED, message_json, plain_call
from stepscope.catalog.registry.schema import Entry
from stepscope.features.evaluate.grades import BY_RULES
from stepscope.features.evaluate.result import Result
from stepscope.service import Answer
from stepscope.service.batch import BatchRequest, Step, Steps, Target
from stepscope.service.batch.spacing import spaced, trimmed
from stepscope.service.privacy import without_paths
from stepscope.service.requests import MAX_TOKENS, own_tools
from stepscope.suites.grading import wording
from stepscope.suites.items import Item

METHOD = 3  # raise it when a measure changes its meaning, and older results are measured again
TEXT_ONLY = (
    "It runs on another server, which sends only text, so bits per byte and choices cannot be measured."
)
CUT_OFF = "Some replies were still going at the length limit, and were graded as they stood."
COMPLETER_TOKENS = 32  # it never stops by itself
CHAT_TOKENS = 256  # beyond the expected answer's length
THINKING_TOKENS = 2048
# In nats: many times what batching moves a token by, at each precision
CLOSE = {"bfloat16": 0.5, "float16": 0.05, "float32": 0.01}


@dataclass(frozen=True)
class ItemOptions:
    """How a suite's items are put to a model."""

    max_tokens: int | None = None  # in a reply; None gives each the room that its answer needs
    batched: bool = True  # or else each request runs alone, and its figures repeat exactly
    is_gated: bool = False  # an item that batching could have tipped is measured again alone
    by_owner: bool = True  # the suite is the owner's, so control tokens in it are read as such


def item_key(item: Item, max_tokens: int | None) -> str:
    turns = [(turn.role, turn.content, turn.reasoning_content) for turn in item.history]
    limit = max_tokens if item.is_written else None
    asked = [METHOD, item.prompt, item.expected, item.choices, limit, turns, item.rejected, item.grader]
    if item.uses_tools:
        asked += [item.tools, [message_json(turn) for turn in (*item.messages, *item.answer_turns)]]
    return hashlib.sha256(json.dumps(asked).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class ItemRequest(BatchRequest[Result]):
    item: Item
    options: ItemOptions

    def key(self, entry: Entry, keys: Mapping[str, str]) -> str:
        return item_key(self.item, self.options.max_tokens)

    def dump(self, answer: Result) -> str:
        return json.dumps(_measured(asdict(answer)))

    def load(self, stored: str, entry: Entry) -> Result | None:
        result = Result(**_measured(json.loads(stored)))
        return result if self._accepts(result) else None

    def steps(self, target: Target) -> Steps[Result]:
        exam = self._exam(target)
        if self.options.batched and target.abilities.scores:
            result = yield from self._together(target, exam)
            if result:
                return result
        return (yield from self._one_by_one(target, exam))

    def _accepts(self, result: Result) -> bool:
        must_repeat = self.options.is_gated or not self.options.batched
        return not (result.is_close and must_repeat)

    def _together(self, target: Target, exam: Exam) -> Steps[Result | None]:
        """Measure it in a batch. Give None if that could have tipped it, and it must not have."""
        answer = yield Step(exam)
        assert answer.done is not None
        result, margin = self._with_scores(_described(target, [answer]), answer.done.scores)
        margin = answer.done.margin if margin is None else margin
        if answer.done.scores and margin is not None:
            result = replace(result, is_close=margin < CLOSE.get(result.precision, math.inf))
        if not self._accepts(result):
            return None
        if exam.reply is None:
            return result
        return (yield from self._with_reply(target, result, exam.reply, answer))

    def _one_by_one(self, target: Target, exam: Exam) -> Steps[Result]:
        answers = []
        for request in filter(None, (*exam.scores, exam.reply)):
            answers.append((yield Step(request, alone=True)))
        scores = [answer.scored for answer in answers if answer.scored]
        result, _ = self._with_scores(_described(target, answers), scores)
        if exam.reply is None:
            return result
        return (yield from self._with_reply(target, result, exam.reply, answers[-1]))

    def _exam(self, target: Target) -> Exam:
        """Make as much of an exam as the item and the back end allow."""
        item, kind = self.item, target.entry.kind
        prompt = item.asked
        sampling = Sampling(self.options.max_tokens or self._usual_limit(target), temperature=0)
        tools = item.tools or own_tools(target.entry) or (UNLISTED if item.uses_tools else "")
        asked = target.generate(trimmed(prompt, kind), sampling, by_owner=self.options.by_owner, tools=tools)
        texts = item.choices or (*item.expected[:1], *filter(None, [item.rejected]))
        answers = item.answer_turns or [Message("assistant", text) for text in texts]
        scores = tuple(
            Score(spaced(prompt, one.content, kind), asked, calls=one.tool_calls) for one in answers
        )
        scores = scores or (Score(item.prompt, after=Generate("")),)
        return Exam(scores if target.abilities.scores else (), asked if item.is_written else None)

    def _usual_limit(self, target: Target) -> int:
        if target.entry.kind == "completer":
            return COMPLETER_TOKENS
        longest = max((len(text.encode()) for text in self.item.expected), default=0)
        return min(MAX_TOKENS, CHAT_TOKENS + longest // 2)

    def _with_scores(self, result: Result, scores: Sequence[Scored]) -> tuple[Result, float | None]:
        """Add the right answer's bits and any pick. Also give the margin by which that pick won."""
        item = self.item
        if not scores:
            return result, None
        costs = [_cost(scored) for scored in scores]
        bits, size = costs[item.choices.index(item.expected[0]) if item.choices else 0]
        result = replace(result, bits=bits, size=size)
        if item.choices:
            # By the byte, or a short choice would always win. A tie goes to the wrong one, wherever it stands.
            ranked = sorted(
                (bits / size, choice in item.expected, choice)
                for (bits, size), choice in zip(costs, item.choices, strict=True)
            )
            (least, is_right, picked), (second_least, _, _) = ranked[:2]
            return replace(result, reply=picked, correct=is_right), second_least - least
        if item.rejected is not None:
            rejected_bits, _ = costs[1]
            lead = rejected_bits - bits
            picked = item.expected[0] if lead > 0 else item.rejected
            return replace(result, preferred=lead > 0, reply=picked), abs(lead) / 4
        return result, None

    def _with_reply(self, target: Target, result: Result, asked: Generate, answer: Answer) -> Steps[Result]:
        """Add the reply. One that was cut off on its way to an answer is written again, with more room."""
        limit = asked.sampling.max_tokens
        needed = self._needed_tokens(target, answer, limit)
        if needed > limit and answer.done and answer.done.finish_reason == "length":
            sampling = replace(asked.sampling, max_tokens=min(MAX_TOKENS, needed))
            answer = yield Step(replace(asked, sampling=sampling), alone=True)
            notes = [*result.notes, *_described(target, [answer]).notes]
            result = replace(result, notes=list(dict.fromkeys(notes)))
        result = replace(result, reply=answer.said, thought=answer.parts.thought)
        called = answer.done and answer.done.called
        if called:
            calls = [plain_call(call) for call in called.calls]
            result = replace(result, calls=calls, is_call_broken=called.is_broken)
        if target.entry.kind != "chat" or not answer.done:
            return result
        if answer.done.usage:
            _, length = answer.done.usage
            result = replace(result, length=length)
        elif target.abilities.scores:
            result = replace(result, length=len(answer.token_ids))
        if answer.done.finish_reason == "stop":
            return replace(result, ended=True)
        return replace(result, ended=False, notes=[*result.notes, CUT_OFF])

    def _needed_tokens(self, target: Target, answer: Answer, limit: int) -> int:
        thought, reply, is_thinking = answer.parts
        if (is_thinking or thought) and limit == self._usual_limit(target):
            return limit + THINKING_TOKENS
        expected = list(self.item.expected)
        if target.entry.kind == "chat":
            expected = [parted(text).answer or text for text in expected]
        begun = [text for text in expected if reply.strip() and wording.is_on_the_way(reply, text)]
        return limit + max((len(text.encode()) for text in begun), default=0)


def _described(target: Target, answers: Sequence[Answer]) -> Result:
    """Begin a result with how the model ran. Every visitor sees its notes."""
    notes = [without_paths(note, target.entry) for answer in answers for note in answer.notes]
    if not target.abilities.scores:
        notes.append(TEXT_ONLY)
    result = Result(notes=list(dict.fromkeys(notes)))
    if answers and answers[0].ready:
        return replace(result, runtime=answers[0].ready.runtime, precision=answers[0].ready.precision)
    return result


def _cost(scored: Scored) -> tuple[float, int]:
    """Give the bits of a scored text, and its size in bytes."""
    bits = -math.fsum(scored.logprobs) / math.log(2)
    size = sum(len(piece) for piece in scored.pieces[scored.start :])
    return bits, max(1, size)


def _measured(fields: dict) -> dict:
    """Leave out what the rules made of a reply, since they may have changed by the time it is read."""
    return {name: value for name, value in fields.items() if name not in BY_RULES}
