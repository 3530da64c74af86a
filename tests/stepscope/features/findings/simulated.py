"""Made-up language models in numpy, and servers that run them rightly or wrongly. Only the batch is stood in for."""

import re
import zlib
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np

from engines.errors import ModelError
from engines.events import Candidate, Done, Exam, Generate, Scored, Started, Token
from stepscope.catalog.registry.schema import Entry
from stepscope.features.findings.readers import exports
from stepscope.features.findings.series import Copy, ReviewedCheckpoint, Series
from stepscope.service import Answer
from stepscope.service.abilities import LOCAL
from stepscope.service.batch import Target

SIZE, STATES = 150, 512
BOS, END, CORNER = 0, 1, 2
PIECES = ["<s>", "<end>", " pets", *(f" w{number}x" for number in range(3, SIZE))]
IDS = {piece: number for number, piece in enumerate(PIECES)}
SYSTEM = "Be kind."


def encode(text):
    """Give each word a token. One that is not in the vocabulary gets any."""
    words = re.findall(r"<\w+>| ?[^\s<]+", text)
    return [IDS.get(word, 3 + zlib.crc32(word.strip().encode()) % (SIZE - 3)) for word in words]


OPENING = (END, *encode(" assistant"))


def template(messages):
    turns = [(one.role, one.content) for one in messages]
    if turns[0][0] != "system":
        turns.insert(0, ("system", SYSTEM))
    return "<s>" + "".join(f" {role} {content}<end>" for role, content in turns) + " assistant"


@cache
def table(*seed):
    return np.random.default_rng(zlib.crc32(repr(seed).encode())).normal(size=(STATES, SIZE))


@dataclass(frozen=True)
class Model:
    step: int = 0  # each adds a change of its own
    change: float = 0.5  # the size of that, in logits
    corner: float = 0.0  # the size of a change that shows only when the prompt speaks of pets
    rounding: float = 0.0
    seed: int = 0

    def logprobs(self, ids):
        return _logprobs(
            self, hash(tuple(ids)) % STATES, CORNER in ids[: _asked(ids)], len(ids) - _asked(ids)
        )

    def write(self, prompt, sampling, penalty=0.0, stops=True, samples=False):
        """Give the ids that it writes, the log-probabilities behind each, and whether it ended."""
        ids, rows = [], []
        noise = np.random.default_rng([sampling.seed, len(prompt)])
        while len(ids) < sampling.max_tokens:
            row = self.logprobs([*prompt, *ids])
            scores = row + noise.gumbel(size=SIZE) if samples or sampling.temperature else row.copy()
            scores[ids] -= penalty
            best = int(scores.argmax())
            if best == END and stops:
                return ids, rows, True
            ids.append(best)
            rows.append(row)
        return ids, rows, False


def _asked(ids):
    """Count the tokens of the prompt: those up to the last "assistant" that follows an end."""
    return next((at + 1 for at in range(len(ids) - 1, 0, -1) if (ids[at - 1], ids[at]) == OPENING), 0)


@cache
def _logprobs(model, state, is_in_corner, written):
    logits = 3 * table(model.seed)[state] + model.rounding * table("rounding")[state]
    for step in range(model.step):
        logits = logits + model.change * table("step", step)[state]
    if is_in_corner:
        logits = logits + model.corner * table("corner")[state]
    logits[BOS], logits[CORNER] = -20, 6
    logits[END] = 20 if written == 9 else -20
    return logits - np.logaddexp.reduce(logits)


def likeliest(row, count):
    return _likeliest(row.tobytes(), count)


@cache
def _likeliest(packed, count):
    row = np.frombuffer(packed)
    return tuple(Candidate(int(one), PIECES[one].encode(), row.item(one)) for one in np.argsort(-row)[:count])


def spelt(ids):
    return "".join(PIECES[one] for one in ids)


def prompt_text(request, render=template):
    return request.prompt if isinstance(request.prompt, str) else request.tools + render(request.prompt)


def prompt_ids(request, render=template):
    return list(request.prompt_ids) or encode(prompt_text(request, render))


def run_here(model, step):
    exam = step.request
    assert isinstance(exam, Exam)
    if exam.reply:
        ids, _, ended = model.write(prompt_ids(exam.reply), exam.reply.sampling)
        started = Started(prompt_text(exam.reply), 0)
        return Answer(
            "", started=started, text=spelt(ids), token_ids=ids, done=Done("stop" if ended else "length")
        )
    (score,) = exam.scores
    prompt = prompt_ids(score.after)
    ids = [*prompt, *(score.ids or encode(score.text))]
    rows = [model.logprobs(ids[:place]) for place in range(len(prompt), len(ids))]
    scored = Scored(
        tuple(ids),
        tuple(row[one] for row, one in zip(rows, ids[len(prompt) :], strict=True)),
        len(prompt),
        tuple(PIECES[one].encode() for one in ids),
        tuple(likeliest(row, score.alternatives) for row in rows),
    )
    return Answer("", done=Done("stop", scores=(scored,)))


@dataclass
class Server:
    model: Model
    template: object = template
    logprobs: bool = True
    counts: bool = True  # it tells its usage
    takes_ids: bool = True
    takes_tools: bool = True
    stops: bool = True
    stops_after: int | None = None  # tokens, as at a stop string
    penalty: float = 0.0
    samples: bool = False
    opens_with: str = ""  # what it adds to the start of each reply's text
    asked: list[Generate] = field(default_factory=list)

    def run(self, step):
        request = step.request
        self.asked.append(request)
        if request.prompt_ids and not self.takes_ids:
            raise ModelError("It takes no ids.")
        prompt = prompt_ids(request if self.takes_tools else replace(request, tools=""), self.template)
        ids, rows, ended = self.model.write(prompt, request.sampling, self.penalty, self.stops, self.samples)
        if self.stops_after is not None:
            ids, ended = ids[: self.stops_after], True
        for one, row in zip(ids, rows, strict=False):
            if self.logprobs:
                chosen = Candidate(-1, PIECES[one].encode(), row[one])
                others = likeliest(row, request.remote_alternatives)
                step.on_event(Token(-1, "", chosen=chosen, alternatives=others))
        usage = (len(prompt), len(ids)) if self.counts else None
        shown = spelt([one for one in ids if one != END]).strip()
        return Answer("", text=self.opens_with + shown, done=Done("stop" if ended else "length", usage=usage))


def _answer(request, entry, run):
    steps, answer = request.steps(Target(entry, LOCAL)), None
    try:
        while True:
            answer = run(steps.send(answer))
    except StopIteration as end:
        return end.value


def check(server, trained, *, has_base=True, **fields):
    """Read a server against a model and the steps before it, in rounds as a review does."""
    models = [
        replace(trained, step=step, corner=trained.corner if step else 0) for step in range(trained.step + 1)
    ]
    about = {"source": "x", "run": "r", "kind": "chat", "format": "peft"} | fields
    runs = {}
    for model in models:
        entry = Entry(id=f"m{model.step}", label=f"step {model.step}", step=model.step, **about)
        runs[ReviewedCheckpoint(entry)] = lambda step, model=model: run_here(model, step)
    base, *run = runs
    copy = ReviewedCheckpoint(Entry(id="served", label="It", source="x", run="r", remote="openai"))
    runs[copy] = server.run
    pair = Copy(copy, run[-1], None, base if has_base else None, run=run)
    while True:
        reading = exports.read(Series(run, copies=[pair]), 0, [])
        if not reading.requests:
            return reading
        for checkpoint, request in reading.requests:
            try:
                checkpoint.answers[request] = _answer(request, checkpoint.entry, runs[checkpoint])
            except ModelError as error:
                checkpoint.refusals[request] = str(error)
