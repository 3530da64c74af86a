"""Reviews of made-up checkpoints whose truth is known. Only the batch, which would run the models, is stood in for."""

import random
from dataclasses import dataclass, field
from types import SimpleNamespace
from unittest import mock

import numpy as np

from stepscope.catalog.registry.schema import Entry
from stepscope.curves import Log, LogSeries, locate
from stepscope.features.evaluate import Result
from stepscope.features.findings.questions import Question, fact_questions
from stepscope.features.findings.review import make_review
from stepscope.features.findings.skills.check import SkillCheck
from stepscope.features.findings.skills.general_text import PassageScore
from stepscope.features.findings.subject import Subject
from stepscope.service.batch import Likelihood, Outcome, ScoreRequest, WrittenReply
from stepscope.suites.items import Item, Suite

WORDS = "river stone light paper garden music window travel coffee market yellow quiet simple winter".split()  # noqa: SIM905
FACTS = {question.prompt: number for number, question in enumerate(fact_questions("chat"))}


def plain(chance):
    return f"The {' '.join(chance.sample(WORDS, chance.randint(5, 7)))} is here."


def log_of(train, validation=(), last_step=40, **others):
    def series(name, role, values):
        steps = np.linspace(0, last_step, len(values) + 1)[1:]
        return LogSeries(name, role, "step", steps, np.array(values, float))

    every = [series("loss", "train_loss", train)]
    if len(validation):
        every.append(series("eval_loss", "val_loss", validation))
    return Log("csv", (*every, *(series(name, "other", values) for name, values in others.items())))


def suite_of(count):
    return Suite("mine.csv", tuple(Item(f"Question {number}", (str(number),)) for number in range(count)))


@dataclass
class Script:
    """What each step writes. A text that ends in "…" was cut off."""

    write: object = lambda step, text: text  # to an open prompt
    answer: object = None  # to a fact, if that differs
    knows: object = lambda step, number: True
    solves: object = lambda step, number: True  # an item of the suite
    replies: object = None  # to an item of the suite, where `solves` does not say enough
    recites: object = lambda step, continuation: False
    think: object = None  # gives the thought, and whether it is closed
    seed: int = 0
    log: Log | None = None
    asked: list = field(default_factory=list)
    can: object = lambda step, check: False  # pass a check of a skill
    surprise: object = lambda step, passage: 100.0  # in nats, at a passage of general text
    cluster = None

    @property
    def service(self):
        registry = SimpleNamespace(runs=())
        catalog = SimpleNamespace(local_spec=lambda _: None, registry=registry)
        return SimpleNamespace(registry=registry, catalog=catalog, log=lambda *_: self.log)

    def run(self, work, on_change=lambda _: None, on_progress=None):
        outcomes = []
        for index, (entry, requests) in enumerate(work):
            outcome = Outcome(index, entry, list(requests), finished=True)
            outcome.answers = {request: self._answer(entry, request) for request in outcome.requests}
            outcome.reused = len(outcome.answers)
            self.asked += [(entry.step, request) for request in outcome.requests]
            on_change(outcome)
            outcomes.append(outcome)
        return outcomes

    def answer_ahead(self, *_):
        """Do nothing, as for a command."""

    def _answer(self, entry, request):
        step = entry.step
        if isinstance(request, PassageScore):
            return Likelihood(-self.surprise(step, request), 40, False)
        if isinstance(request, SkillCheck):
            text = self.write(step, request.solution if self.can(step, request) else "That is hard.")
            return request.reply(WrittenReply(text, not text.endswith("…")), entry)
        if isinstance(request, ScoreRequest):
            is_recited = self.recites(step, request.continuation)
            return Likelihood(-0.1 if is_recited else -50, 10, is_recited)
        if not isinstance(request, Question):
            number = int(request.item.prompt.split()[-1])
            if self.replies:
                return Result(reply=self.replies(step, number), ended=True)
            return Result(reply=str(number if self.solves(step, number) else number + 1000), ended=True)
        chance = random.Random(f"{self.seed} {entry.run} {step} {request.prompt} {request.exaggerate}")
        if request.answers:
            known = request.answers[0] if self.knows(step, FACTS[request.prompt]) else "something else"
            text = (self.answer or self.write)(step, f"It is {known}.")
        else:
            text = self.write(step, plain(chance))
        thought, is_closed = self.think(step, chance) if self.think and request.think else ("", True)
        written = WrittenReply(text if is_closed else "", not text.endswith("…"), "", thought, not is_closed)
        return request.reply(written, entry)

    def entries(self, steps, run="r"):
        found = []
        for step in steps:
            place = self.log and locate(self.log, step)
            about = {"source": "x", "run": run, "kind": "chat", "thinking_switch": bool(self.think)}
            name = f"m{step}" if run == "r" else f"{run}{step}"
            found.append(
                Entry(id=name, label=name.upper(), step=step, val_loss=place and place.val_loss, **about)
            )
        return found


def review(
    write=Script.write,
    *,
    steps=range(0, 50, 10),
    runs="r",
    suite=None,
    train=None,
    interval=None,
    intended=(),
    **more,
):
    """`interval` is the trainer's own record of the steps between two saves."""
    script = Script(write, **more)
    subject = Subject([script.entries(steps, run) for run in runs], suite, train, intended)
    with mock.patch("stepscope.features.findings.subject.save_interval_of", return_value=interval):
        return make_review(script, subject)


@dataclass
class Rivals:
    """Several runs, each with a script of its own."""

    scripts: dict
    cluster = None
    answer_ahead = Script.answer_ahead

    @property
    def service(self):
        service = Script().service
        service.log = lambda run, _: self.scripts[run].log
        return service

    def run(self, work, *listeners):
        script = Script()
        script._answer = lambda entry, request: self.scripts[entry.run]._answer(entry, request)
        return script.run(work, *listeners)


def versus(suite=None, steps=(0, 10, 20), **scripts):
    groups = [script.entries(steps, run) for run, script in scripts.items()]
    return make_review(Rivals(scripts), Subject(groups, suite))


def from_step(start, change):
    return lambda step, text: change(text) if step >= start else text


def by_chance(rate, *seed):
    return random.Random(repr(seed)).random() < rate
