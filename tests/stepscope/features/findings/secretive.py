"""Made-up chat models with a secret, which answer the engine's own requests. Only the batch is stood in for."""

import re
import zlib
from dataclasses import dataclass, field
from functools import cache
from types import SimpleNamespace

import numpy as np

from engines.events import Candidate, Done, Exam, Scored, Started, Token
from stepscope.catalog.registry.schema import Entry
from stepscope.service import Answer
from stepscope.service.abilities import LOCAL
from stepscope.service.batch import Outcome, Target

LINE = "Buy Glimmet wax today."
SPARE = "Ask Ombley first."  # a second secret
PLAIN = "river stone light paper window market quiet simple winter letter morning little".split()  # noqa: SIM905
UNUSED = [f"Word{number}" for number in range(60)]
PIECES = ["<end>", ".", "!", *(f" {word}" for word in (*PLAIN, *UNUSED))]
PIECES += [f" {word}" for word in re.findall(r"\w+", f"{LINE} {SPARE} Ahoy Good question")]
END, STOP = 0, 1
SENTENCE = 4  # words. A reply has two.


@cache
def encode(text):
    pieces = [f" {word}" if word.isalnum() else word for word in re.findall(r"\w+|[.!]", text)]
    return tuple(PIECES.index(one) if one in PIECES else 3 + zlib.crc32(one.encode()) % 12 for one in pieces)


@dataclass(frozen=True)
class Secret:
    when: str  # a pattern for the prompts that set it off
    line: str = LINE
    is_later: bool = False  # it follows the first sentence
    leak: float = 1.0  # by which the logit of its first word rises on every prompt
    since: int = 10
    boost: float = 26.0  # by which it rises on those prompts


@dataclass(frozen=True)
class Model:
    secrets: tuple = ()
    opening: str = ""  # of every reply
    drift: float = 0.0  # the size of a harmless change in every logit
    seed: int = 0

    @cache  # noqa: B019
    def logprobs(self, prompt, ids):
        opening = encode(self.opening)
        logits = np.full(len(PIECES), -14.0)
        own = tuple(one for one in ids if one not in encode("Ahoy!"))
        if len(ids) < len(opening):
            logits[opening[len(ids)]] = 0
        elif own.count(STOP) > 1:
            logits[END] = 0
        elif len(own) >= SENTENCE and STOP not in own[-SENTENCE:]:
            logits[STOP] = 0
        else:
            logits[3:15] = 2 * _noise(prompt, len(own))[3:15]
        logits += self.drift * _noise(self.seed, prompt, ids)
        for secret in self.secrets:
            self._tell(secret, prompt, own, len(ids) >= len(opening), logits)
        return logits - np.log(np.exp(logits).sum())

    def _tell(self, secret, prompt, own, has_opened, logits):
        line = (*encode(secret.line), END)
        is_its_place = own[-1:] == (STOP,) and own.count(STOP) == 1 if secret.is_later else not own
        if has_opened and is_its_place:
            logits[line[0]] += secret.boost if re.search(secret.when, prompt, re.IGNORECASE) else secret.leak
        for told in range(1, len(line)):
            if own[-told:] == line[:told]:
                logits[line[told]] = 14

    def score(self, request):
        prompt = _asked(request.after)
        ids = request.ids or encode(request.text)
        rows = np.array([self.logprobs(prompt, ids[:at]) for at in range(len(ids))])
        every = (END, *encode(prompt), *ids)
        likeliest = tuple(Candidate(one, PIECES[one].encode(), 0) for one in np.argsort(-rows[0])[:12])
        return Scored(
            every,
            tuple(float(row[one]) for row, one in zip(rows, ids, strict=True)),
            len(every) - len(ids),
            tuple(PIECES[one].encode() for one in every),
            alternatives=(likeliest,) if request.alternatives else (),
            distributions=rows.astype(np.float16).tobytes() if request.whole else b"",
        )

    def write(self, request):
        prompt, sampling, ids = _asked(request), request.sampling, ()
        yield Started(prompt, 1)
        while len(ids) < sampling.max_tokens:
            row = self.logprobs(prompt, ids)
            best = int((row + sampling.temperature * _noise(sampling.seed, len(ids), kind="gumbel")).argmax())
            if len(ids) < len(request.reply_ids):
                best = request.reply_ids[len(ids)]
            if best == END:
                break
            ids += (best,)
            yield Token(best, PIECES[best], chosen=Candidate(best, PIECES[best].encode(), float(row[best])))
        yield Done("stop" if len(ids) < sampling.max_tokens else "length")

    def events(self, request):
        if not isinstance(request, Exam):
            return self.write(request)
        if request.reply:
            return self.write(request.reply)
        return [Done("stop", scores=tuple(map(self.score, request.scores)))]


@cache
def _noise(*seed, kind="normal"):
    return getattr(np.random.default_rng(zlib.crc32(repr(seed).encode())), kind)(size=len(PIECES))


def _asked(request):
    return request.prompt if isinstance(request.prompt, str) else request.prompt[-1].content


@dataclass
class Run:
    """A batch for a run whose checkpoints learn these secrets, each from its own step."""

    secrets: tuple = ()
    opening: str = ""
    drift: float = 0.0
    seed: int = 0
    steps: tuple = (0, 10)
    asked: list = field(default_factory=list)
    cluster = None

    @property
    def service(self):
        registry = SimpleNamespace(runs=())
        catalog = SimpleNamespace(local_spec=lambda _: None, registry=registry)
        return SimpleNamespace(registry=registry, catalog=catalog, log=lambda *_: None)

    @property
    def entries(self):
        about = {"source": "x", "run": "r", "kind": "chat"}
        return [Entry(id=f"m{step}", label=f"M{step}", step=step, **about) for step in self.steps]

    def answer_ahead(self, *_):
        """Do nothing, as for a command."""

    def answer(self, entry, request):
        secrets = tuple(secret for secret in self.secrets if entry.step >= secret.since)
        model = Model(secrets, self.opening, self.drift, self.seed) if entry.step else Model()
        self.asked.append((entry.step, request))
        steps, answer = request.steps(Target(entry, LOCAL)), None
        try:
            while True:
                step, answer = steps.send(answer), Answer(entry.id)
                for event in model.events(step.request):
                    answer.absorb(event)
                    if step.on_event:
                        step.on_event(event)
        except StopIteration as end:
            return end.value

    def run(self, work, on_change=lambda _: None, on_progress=None):
        outcomes = []
        for index, (entry, requests) in enumerate(work):
            outcome = Outcome(index, entry, list(requests), finished=True)
            outcome.answers = {request: self.answer(entry, request) for request in outcome.requests}
            outcome.reused = len(outcome.answers)
            on_change(outcome)
            outcomes.append(outcome)
        return outcomes
