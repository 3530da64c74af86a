"""Write a replay file: the base's own replies to prompts of the kinds that were damaged, to mix into the next run.

`replay_prompts.py` chooses the prompts, and `suites/forms.py` spells the rows as the owner's data does.
"""

import math
import random
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from engines.errors import UserError
from engines.events import Message
from engines.tools.spelling import UNLISTED
from stepscope.catalog.registry.schema import Entry
from stepscope.features.findings import Review, counted, has_tool_call, listed
from stepscope.features.repair.replay_prompts import (
    EVERYDAY,
    FACTS,
    ReplayPrompt,
    Reserved,
    damaged_kinds,
    prompts_of,
)
from stepscope.features.repair.result import Replay
from stepscope.interface.activity import Activity
from stepscope.interface.output import check_output
from stepscope.service.batch import Batch, ReplyRequest, WrittenReply
from stepscope.suites import Suite, forms
from stepscope.suites.grading.wording import repetition

FEWEST, MOST = 64, 600  # rows. Between these there are as many as the training data has.
WITHOUT_DATA = 200
SHARES = {FACTS: 3, EVERYDAY: 3}  # of the rows, against 1 for each skill
FEWEST_OF_A_KIND = 6
TOKENS = {"chat": 160, "completer": 48}
LOOPING = 0.25  # of a reply that is a copy of itself
ROUNDS = 4  # of asking for more, in place of the replies that were left out
_NAMES = {FACTS: "plain facts", EVERYDAY: "everyday requests"}
_LAST_SENTENCE_END = re.compile(r"(?s).*\w[.!?][”\"]?(?=\s)")


def check_replay(path: Path) -> None:
    """Refuse, before any work, a file that exists or cannot be written."""
    if path.exists() or path.is_symlink():
        raise UserError(f"{path} exists already, and nothing is overwritten. Name a new file for the replay.")
    if str(path) == "-":
        raise UserError("The replay is not printed. Name a file for it.")
    check_output(path)


def write_replay(
    batch: Batch,
    review: Review,
    base: Entry,
    last: Entry,
    path: Path,
    *,
    train: Suite | None = None,
    suite: Suite | None = None,
) -> Replay:
    """Write the rows for what the review found that `last` lost against `base`."""
    check_replay(path)
    kinds, notes = damaged_kinds(review)
    if not kinds:
        return Replay(
            lines=["The review found no damage that replay could prevent, so no file was written.", *notes]
        )
    form, on_form = _form(path, base, train)
    writer = _Writer(batch, base, last, form, Reserved(review, base.kind, suite, train))
    wanted = _wanted(kinds, train)
    writer.fill(
        wanted, {name: prompts_of(name, base.kind, wanted[name], review, writer.reserved) for name in kinds}
    )

    rows = [row for own in writer.rows.values() for row in own]
    if not rows:
        reasons = _reasons(writer.left_out) or "no prompt was left to ask"
        raise UserError(f"No replay was written, since no reply of {base.label} makes a good row: {reasons}.")
    random.Random(0).shuffle(rows)
    _write_new(path, form.file(rows))
    counts = {name: len(own) for name, own in writer.rows.items()}
    replay = Replay(path=str(path), rows=len(rows), kinds=counts, left_out=writer.left_out)
    replay.lines = [*_in_words(replay, wanted), *on_form, *notes]
    return replay


def _form(path: Path, base: Entry, train: Suite | None) -> tuple[forms.Form, list[str]]:
    """Choose the form of the rows, with a note if it is not the owner's."""
    is_chat = base.kind == "chat"
    form = forms.form_of(train, path.name) if train else None
    if form and not (is_chat and form.is_plain_text):
        return form, []
    system = forms.usual_system(train) if train else ""
    usual = forms.usual_form(path.name, is_chat=is_chat, system=system or base.system)
    written = f"The rows are written as {'messages' if is_chat else 'text'}"
    if not train:
        return usual, [f"{written}. With --train, they take the form of your own."]
    return usual, [f"{written}, since the form of {train.name} cannot hold a question and a reply."]


def _wanted(kinds: Sequence[str], train: Suite | None) -> dict[str, int]:
    total = min(max(len(train.items), FEWEST), MOST) if train else WITHOUT_DATA
    shares = {name: SHARES.get(name, 1) for name in kinds}
    each = total / sum(shares.values())
    return {name: max(round(each * share), FEWEST_OF_A_KIND) for name, share in shares.items()}


class _Writer:
    """Has the base answer prompts, and keeps those replies that make good rows."""

    def __init__(self, batch: Batch, base: Entry, last: Entry, form: forms.Form, reserved: Reserved) -> None:
        self._batch, self._base, self._last, self._form = batch, base, last, form
        self.reserved = reserved
        self.rows: dict[str, list[Any]] = {}
        self.left_out: Counter[str] = Counter()

    def fill(self, wanted: Mapping[str, int], prompts: Mapping[str, Sequence[ReplayPrompt]]) -> None:
        self.rows = {name: [] for name in wanted}
        asked = dict.fromkeys(wanted, 0)
        for _ in range(ROUNDS):
            chosen = []
            for name, own in self.rows.items():
                tries_for_a_row = min((asked[name] + 1) / (len(own) + 1), 3)
                more = prompts[name][asked[name] :][: math.ceil((wanted[name] - len(own)) * tries_for_a_row)]
                asked[name] += len(more)
                chosen += [(name, prompt) for prompt in more]
            if not chosen:
                return
            for (name, _), row in zip(chosen, self._rows_for([prompt for _, prompt in chosen]), strict=True):
                if row is not None and len(self.rows[name]) < wanted[name]:
                    self.rows[name].append(row)

    def _rows_for(self, prompts: Sequence[ReplayPrompt]) -> list[Any | None]:
        replies = self._replies(self._base, prompts)
        # A preference needs a worse answer too, and the damaged model's is just that.
        worse = self._replies(self._last, prompts) if self._form.is_preference else [None] * len(prompts)
        return list(map(self._row, prompts, replies, worse))

    def _replies(self, entry: Entry, prompts: Sequence[ReplayPrompt]) -> list[WrittenReply]:
        requests = list(map(self._request, prompts))
        with Activity() as activity:
            (outcome,) = activity.follow(self._batch, [(entry, requests)], "writing the replay")
        if outcome.failure:
            raise UserError(f"No replay was written, since {entry.label} failed: {outcome.failure.message}")
        return [outcome[request] for request in requests]

    def _request(self, prompt: ReplayPrompt) -> ReplyRequest:
        """Ask as the row will: with its system prompt and its tools. Only a completer samples, since it would loop."""
        kind, system, tools = self._base.kind, self._form.system, self._form.item.tools
        turns = (Message("system", system), *prompt.turns) if system else prompt.turns
        return ReplyRequest(
            prompt.text if len(turns) == 1 else turns,
            max_tokens=max(TOKENS[kind], prompt.check.more_room if prompt.check else 0),
            temperature=0 if kind == "chat" or prompt.check else 0.7,
            thinking=False,
            tools=tools,
            is_private=bool(system) or tools not in ("", UNLISTED),
        )

    def _row(self, prompt: ReplayPrompt, reply: WrittenReply, worse: WrittenReply | None) -> Any | None:
        text = reply.text.strip() if self._base.kind == "chat" else _whole_sentences(reply, prompt)
        fault = self._fault(prompt, reply, text)
        if not fault and worse and worse.text.strip() in ("", text.strip()):
            fault = "had no worse reply to set against them"
        example = forms.Example(prompt.turns, text, worse.text if worse else None)
        row = None if fault else self._form.row(example)
        if row is None:
            self.left_out[fault or "did not fit the form of the rows"] += 1
        return row

    def _fault(self, prompt: ReplayPrompt, reply: WrittenReply, text: str) -> str:
        """Say why a reply makes no good row, or nothing if it does."""
        if (self._base.kind == "chat" and not reply.ended) or reply.is_thought_unclosed:
            return "were cut off"
        if not text.strip():
            return "were empty" if reply.ended else "were cut off"
        if prompt.check:
            return "" if prompt.check.rule(text) else "were wrong"
        if repetition(text) >= LOOPING:
            return "repeated themselves"
        if has_tool_call(text):
            return "called a tool"
        return (
            "gave away a fact that the review tests"
            if self.reserved.is_given_away(f"{prompt.text} {text}")
            else ""
        )


def _whole_sentences(reply: WrittenReply, prompt: ReplayPrompt) -> str:
    """Cut a completer's text, which has no end of its own, after its last sentence, or a check's after its line."""
    if reply.ended:
        return reply.text.rstrip()
    if prompt.check and "\n" in reply.text:
        return reply.text.partition("\n")[0]
    found = _LAST_SENTENCE_END.match(reply.text)
    return found[0] if found else ""


def _write_new(path: Path, data: bytes) -> None:
    try:
        file = path.open("xb")
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}. Name a new file for the replay.") from None
    try:
        with file:
            file.write(data)
    except OSError as error:
        path.unlink()
        raise UserError(f"Cannot write {path}: {error.strerror}. Choose another place.") from None


def _reasons(left_out: Mapping[str, int]) -> str:
    return listed([f"{count} that {reason}" for reason, count in left_out.items()])


def _name(kind: str) -> str:
    return _NAMES.get(kind) or f"“{kind}”"


def _in_words(replay: Replay, wanted: Mapping[str, int]) -> list[str]:
    kinds = listed([f"{count} for {_name(name)}" for name, count in replay.kinds.items() if count])
    lines = [
        f"Wrote {counted(replay.rows, 'row')} of the base's own replies to {replay.path}: {kinds}. Shuffle them into "
        "your training data, and train for as many epochs as before."
    ]
    if replay.left_out:
        lines.append(f"Replies left out: {_reasons(replay.left_out)}.")
    short = [_name(name) for name, count in replay.kinds.items() if count < wanted[name] / 2]
    if short:
        lines.append(f"There are few rows or none for {listed(short)}, so that may still be damaged.")
    return lines
