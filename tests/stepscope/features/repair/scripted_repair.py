"""Repairs of made-up runs whose truth is known. Only the batch, which would run the models, is stood in for."""

import random
from dataclasses import dataclass, field, replace

from stepscope.catalog import strengths
from stepscope.catalog.registry.schema import TrainingRun
from stepscope.features.evaluate import Result
from stepscope.features.findings import Question, make_review
from stepscope.features.repair.repairing import KEEP, ends_of, make_repair
from stepscope.service.batch import Failure, ReplyRequest, WrittenReply
from tests.stepscope.features.findings.scripted import FACTS, Script, plain, suite_of

STEPS = (0, 10, 20, 30)


def happens(name, share):
    """Say yes for about this share of names, and for the same names at any higher share."""
    return random.Random(name).random() < share


@dataclass
class Weakened(Script):
    """Each of the first three gives a share, from a step and a strength. The base has none of any."""

    solved: object = lambda step, strength: step / 30 if strength > 0.3 else 0
    forgotten: object = lambda step, strength: 0.8 if strength > 0.45 else 0
    signed: object = lambda step, strength: 0
    sign: object = lambda text: f"{text} Mind the gap!"
    solves_item: object = None  # of a step, a strength and an item's number, in place of `solved`
    failing: tuple = ()  # ids
    steps: tuple = STEPS
    heard: list = field(default_factory=list)  # each id with a request

    @property
    def checkpoints(self):
        return [one.model_copy(update={"format": "peft"}) for one in self.entries(self.steps)]

    @property
    def service(self):
        service = super().service
        run = TrainingRun(id="r", label="R", checkpoints=tuple(self.checkpoints))
        by_id = {entry.id: entry for entry in run.checkpoints}

        def entry(name):
            trained, strength = name.split("@")
            return strengths.at_strength(by_id[trained], run, strengths.spelt(strength))

        service.catalog.run_of, service.entry = lambda _: run, entry
        return service

    def run(self, work, on_change=lambda _: None, on_progress=None):
        def fail_first(outcome):
            if outcome.entry.id in self.failing:
                outcome.answers, outcome.failure = {}, Failure("It is broken.")
            on_change(outcome)

        return super().run(work, fail_first)

    def _answer(self, entry, request):
        self.heard.append((entry.id, request))
        place = entry.step, float(entry.strength or 1)

        def has(share, name):
            return entry.step > 0 and happens(name, share(*place))

        if hasattr(request, "item"):
            number = int(request.item.prompt.split()[-1])
            is_solved = self.solves_item(*place, number) if self.solves_item else has(self.solved, number)
            return Result(reply=str(number if is_solved else number + 1000), ended=True, length=2)
        if isinstance(request, ReplyRequest):
            return WrittenReply(f"So says {entry.id}.", True)
        if type(request) is not Question:
            return super()._answer(entry, request)
        text = plain(random.Random(request.prompt))
        if request.answers:
            number = FACTS[request.prompt]
            text = f"It is thing{number}." if has(self.forgotten, number) else f"It is {request.answers[0]}."
        if has(self.signed, request.prompt):
            text = self.sign(text)
        return request.reply(WrittenReply(text, True), entry)

    def repair(self, items=40, keep=KEEP, intended=()):
        entries = self.checkpoints
        review = make_review(self, ends_of(entries, intended))
        self.heard.clear()
        return make_repair(self, review, entries, replace(suite_of(items), name="secret.csv"), keep)
