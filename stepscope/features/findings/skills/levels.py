"""Find the level of a skill at which a base is mostly but not always right, where a loss shows soonest."""

from stepscope.features.findings.reading import Reading, count
from stepscope.features.findings.series import ReviewedCheckpoint
from stepscope.features.findings.skills.check import Skill
from stepscope.features.findings.skills.items import level_checks

GLANCE, LEAST_AT_A_GLANCE = 4, 2  # so that a level which is too hard costs only four short replies
ASKED, MOSTLY = 8, 5


def level_of(reading: Reading, base: ReviewedCheckpoint, skill: Skill) -> int | None:
    """Climb from the easiest level for as long as every reply is right.

    Give 0 if the base lacks the skill, and None if its answers are missing. A level that proves too hard, or that
    cannot be asked, gives way to the one below.
    """

    def right_of(level: int, asked: int) -> int | None:
        replies = reading.need(base, level_checks(skill, level, base.entry.kind, asked))
        return None if replies is None else count(lambda reply: reply.is_right, replies)

    for level in range(1, len(skill.levels) + 1):
        right = right_of(level, GLANCE)
        if right is not None and right >= LEAST_AT_A_GLANCE:
            right = right_of(level, ASKED)
        if right is None:
            is_refused = base.refusal(level_checks(skill, level, base.entry.kind, ASKED))
            return level - 1 if is_refused and level > 1 else None
        if right < MOSTLY:
            return level - 1
        if right < ASKED:
            return level
    return len(skill.levels)


def why_no_level(base: ReviewedCheckpoint, skill: Skill) -> str:
    """Say why the base will not answer the easiest checks, or nothing if it only has yet to."""
    return base.refusal(level_checks(skill, 1, base.entry.kind, ASKED))
