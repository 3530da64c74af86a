"""Judge the search's choice against the real checkpoints, on items that had no part in the choice."""

from collections.abc import Sequence

from stepscope.features.findings import Question
from stepscope.features.repair import wording
from stepscope.features.repair.damage import DamageChecks
from stepscope.features.repair.measuring import MeasuredModel
from stepscope.features.repair.result import ExamplePrompt, Point, Repair
from stepscope.features.repair.task import Task


def rival_of(
    model: MeasuredModel, real: Sequence[MeasuredModel], task: Task, checks: DamageChecks
) -> MeasuredModel:
    """Find the least damaged checkpoint that scores at least as well. If none does, the best of them stand in."""
    merits = {one: task.merit(one.results, task.reporting) for one in real}
    needed = min(task.merit(model.results, task.reporting), max(merits.values()))
    able = [one for one in real if merits[one] >= needed]
    return min(able, key=lambda one: (checks.damage(one.answers), -merits[one]))


def _example(model: MeasuredModel, base: MeasuredModel, checks: DamageChecks) -> ExamplePrompt | None:
    """Pick a prompt that shows a strength's cure beside its checkpoint, or a checkpoint's damage beside the base."""
    if model is base:
        return None
    other = model.trained or base
    own = {check.request for check in checks.failed(model.answers)}
    others = {check.request for check in checks.failed(other.answers)}
    questions = [one for one in checks.requests if type(one) is Question]
    telling = others - own if model.trained else own
    question = next((one for one in questions if one in telling), questions[0])
    return ExamplePrompt(against=other.entry.id, prompt=question.prompt, settings=question.settings)


def points_of(models: Sequence[MeasuredModel], task: Task, checks: DamageChecks) -> list[Point]:
    """Give the figures of these models, of which the first is the base."""
    names = wording.names_of([(one.trained or one).entry for one in models])
    points = []
    for model in models:
        entry, name = model.entry, names[(model.trained or model).entry.id]
        point = Point(
            model=entry.id,
            name=f"{name} at strength {entry.strength}" if model.trained else name,
            step=entry.step,
            strength=entry.strength if model.trained else None,
            task=task.interval(model.results),
            damage=checks.interval(model.answers),
            parts=checks.parts(model.answers),
            example=_example(model, models[0], checks),
        )
        points.append(point)
    return points


def judged(
    repair: Repair,
    choice: MeasuredModel | None,
    best_real: MeasuredModel,
    real: Sequence[MeasuredModel],
    task: Task,
    checks: DamageChecks,
) -> Repair:
    """Fill in the verdict. `choice` is the search's, if it did better than `best_real` on the items to choose on."""
    kept = repair.point(best_real.entry.id)
    unbeaten = {
        "verdict": f"Nothing that was tried beats the real checkpoints. Keep {kept.name}.",
        "best_real": kept.model,
    }
    of_kept = f"It {wording.scores(repair, kept)}."
    if choice is None:
        why = f"{of_kept} No weakened model gave a better balance of the two."
        return repair.model_copy(update=unbeaten | {"why": why})

    rival = rival_of(choice, real, task, checks)
    chosen, beaten = repair.point(choice.entry.id), repair.point(rival.entry.id)
    change = checks.change(rival.answers, choice.answers)
    figures = f"{wording.scores(repair, chosen)}. {wording.rival(repair, beaten, chosen)}."
    if change.high is None or change.high >= 0:
        doubt = "That lead could be luck." if change.value < 0 else "So the weakened model is no better."
        why = f"The search chose {chosen.name}, which {figures} {doubt}"
        return repair.model_copy(update=unbeaten | {"why": why})
    name = wording.capitalised(chosen.name)
    found = {
        "verdict": f"{name} does less damage than any real checkpoint that is as good at the task.",
        "why": f"It {figures} {wording.lead(change)} {wording.price(repair, chosen)}".rstrip(),
        "repaired": chosen.model,
        "best_real": beaten.model,
        "damage_change": change,
    }
    return repair.model_copy(update=found)
