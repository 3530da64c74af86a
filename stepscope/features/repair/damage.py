"""Damage: the share of the review's checks that the base passed and a model fails. No model runs here.

It has up to three parts, which weigh alike: plain facts, unwanted habits, and the skills that the review found lost.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from stepscope.features.evaluate import Interval, bootstrap
from stepscope.features.findings import (
    KINDS,
    SKILL_KINDS,
    Finding,
    Review,
    checks_of,
    everyday_prompts,
    habit_test,
    loops,
    loss_mark,
)
from stepscope.features.repair.result import DamagePart
from stepscope.service.batch import BatchRequest

FACTS, HABITS, SKILLS = "facts", "habits", "skills"
FORGETTING = "forgetting"
OF_REPLIES = ("habit", "repetition", "no_stop")  # the kinds of finding that an everyday reply can show
LEAST_FACTS = 8  # that the base must know, for their loss to be a part
MOST_SKILL_CHECKS = 24
# Every model that is tried answers the prompts to choose on, so there are few: at most so many facts and everyday ones.
FACTS_TO_CHOOSE_ON, EVERYDAY_TO_CHOOSE_ON = 16, 8

Request = BatchRequest[Any]
Answers = Mapping[Request, Any]


@dataclass(frozen=True)
class Harms:
    """What a review found wrong, less what the owner intended."""

    counted: Sequence[Finding]
    uncounted: Sequence[Finding]  # that the checks cannot show, such as a length or a recited row
    facts: Sequence[Request]
    everyday: Sequence[Request]
    skills: Sequence[Sequence[Request]]  # of each that was lost

    @classmethod
    def of(cls, review: Review, kind: str) -> "Harms":
        """Read a review of models of this kind: chat or completer."""
        counted = counted_as_damage(review)
        lost = {one.kind: review.levels[one.kind] for one in counted if one.kind in SKILL_KINDS}
        checks = checks_of(lost, kind)
        # An intended habit can take the place of every answer, as JSON does.
        is_meant_to_forget = any(one.kind == FORGETTING and one.is_intended for one in _parts(review))
        return cls(
            counted,
            [one for one in _faults(review) if not _is_counted(one)],
            () if is_meant_to_forget else checks[FORGETTING],
            everyday_prompts(kind),
            [checks[name] for name in lost],
        )

    @property
    def requests(self) -> list[Request]:
        """List what the base must answer."""
        return [*self.facts, *self.everyday, *chain.from_iterable(self.skills)]


def _parts(review: Review) -> list[Finding]:
    """List the findings as they were before merging, which gives the leading one the costliest kind of them all."""
    parts = []
    for finding in review.findings:
        merged = {part.kind for part in finding.merged}
        own = next((kind for kind in finding.kinds if kind not in merged), finding.kind)
        if "habit" in finding.kinds and (finding.habit or finding.phrase):
            own = "habit"
        parts += [finding.model_copy(update={"kind": own}), *finding.merged]
    return parts


def _faults(review: Review) -> list[Finding]:
    return [one for one in _parts(review) if not one.is_intended and KINDS[one.kind].tone != "good"]


def counted_as_damage(review: Review) -> list[Finding]:
    return [one for one in _faults(review) if _is_counted(one)]


def _is_counted(finding: Finding) -> bool:
    if finding.kind == FORGETTING or finding.kind in SKILL_KINDS:
        return True
    is_plain = not (finding.is_minor or finding.is_faint)
    return finding.kind in OF_REPLIES and is_plain and habit_test(finding) is not None


@dataclass(frozen=True)
class DamageCheck:
    part: str
    request: Request
    fails: Callable[[Any], bool]  # of an answer to it


@dataclass(frozen=True)
class DamageChecks:
    """Some checks that the base passed. A fact's reply is checked both for the fact and for habits."""

    checks: Sequence[DamageCheck]

    @property
    def requests(self) -> list[Request]:
        return list(dict.fromkeys(check.request for check in self.checks))

    def failed(self, answers: Answers) -> list[DamageCheck]:
        return [check for check in self.checks if check.fails(answers[check.request])]

    def parts(self, answers: Answers) -> dict[str, DamagePart]:
        failed = Counter(check.part for check in self.failed(answers))
        sizes = Counter(check.part for check in self.checks)
        return {part: DamagePart(failed=failed[part], of=size) for part, size in sizes.items()}

    def damage(self, answers: Answers) -> float:
        return float(np.mean([part.failed / part.of for part in self.parts(answers).values()]))

    def _rows(self, answers: Answers) -> np.ndarray:
        """Give (prompts, 2): the weight of each prompt's failed checks, and that of all its checks."""
        sizes = Counter(check.part for check in self.checks)
        rows = {request: np.zeros(2) for request in self.requests}
        for check in self.checks:
            rows[check.request][1] += 1 / sizes[check.part]
        for check in self.failed(answers):
            rows[check.request][0] += 1 / sizes[check.part]
        return np.array(list(rows.values()))

    def interval(self, answers: Answers) -> Interval:
        rows = self._rows(answers)
        shares = rows[:, 0] / rows[:, 1]
        if np.ptp(shares) == 0:  # a bootstrap would call it certain
            return bootstrap.share(shares)
        return bootstrap.ratio(rows).within(0, 1)

    def change(self, before: Answers, after: Answers) -> Interval:
        return bootstrap.ratio_change(self._rows(before), self._rows(after)).within(-1, 1)


@dataclass(frozen=True)
class Damage:
    """The checks, dealt by their prompts into those to choose on and those to report on."""

    choosing: DamageChecks
    reporting: DamageChecks

    @classmethod
    def of(cls, harms: Harms, base: Answers) -> "Damage":
        """Make the checks from the base's answers to `harms.requests`."""
        known = [request for request in harms.facts if base[request].is_right]
        if len(known) < LEAST_FACTS:
            known = []
        # A passage of general text has no right answer, so the base passes every one.
        passed = [[one for one in own if getattr(base[one], "is_right", True)] for own in harms.skills]
        each = max(2, MOST_SKILL_CHECKS // max(1, len(passed)))
        skills = [request for own in passed for request in own[:each]]

        def lost(part: str, request: Request) -> DamageCheck:
            return DamageCheck(part, request, lambda answer: loss_mark(base[request], answer) == 1)

        # A weakened model may loop though no checkpoint did, so that is always looked for.
        tests = [loops, *filter(None, (habit_test(one) for one in harms.counted if one.kind in OF_REPLIES))]

        def habits(request: Request) -> DamageCheck:
            new = [has for has in tests if not has(base[request])]
            return DamageCheck(HABITS, request, lambda reply: any(has(reply) for has in new))

        def checks(
            facts: Sequence[Request], everyday: Sequence[Request], skills: Sequence[Request]
        ) -> DamageChecks:
            of_facts = [lost(FACTS, request) for request in facts]
            of_skills = [lost(SKILLS, request) for request in skills]
            return DamageChecks([*of_facts, *map(habits, [*facts, *everyday]), *of_skills])

        everyday = harms.everyday
        return cls(
            checks(known[::2][:FACTS_TO_CHOOSE_ON], everyday[::2][:EVERYDAY_TO_CHOOSE_ON], skills[::4]),
            checks(known[1::2], everyday[1::2], skills[1::2]),
        )
