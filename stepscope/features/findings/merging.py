"""Make one finding of those that are one change, and put the findings in the order of what they cost the owner."""

from collections.abc import Hashable, Sequence

from stepscope.features.findings import phrases
from stepscope.features.findings.change import CLEAR
from stepscope.features.findings.finding import Finding
from stepscope.features.findings.readers import KINDS
from stepscope.features.findings.reading import Grounds
from stepscope.features.findings.series import ReviewedCheckpoint
from stepscope.features.findings.significance import sign_test

EXPLAINED = 2 / 3  # of a finding's replies, that must also be those of the finding which explains it
SAME = 0.8  # of each one's replies, that two findings must share if neither explains the other


def merged(findings: Sequence[Finding], grounds: Sequence[Grounds]) -> list[Finding]:
    """Put each finding of one series into the first that explains it, or that rests on the very same replies."""
    findings = [one for one in findings if not _is_trace_of_a_corner(one, findings)]
    groups: list[list[Grounds]] = []
    for one in sorted(grounds, key=_turn_to_lead):
        group = next((own for own in groups if _explains(own[0], one) or _are_the_same(own[0], one)), None)
        if group is None:
            groups.append([one])
        else:
            group.append(one)
    whole = {id(group[0].finding): _as_one(group) for group in groups}
    tested = {id(one.finding) for one in grounds}
    return [whole.get(id(one), one) for one in findings if id(one) in whole or id(one) not in tested]


def _is_trace_of_a_corner(finding: Finding, findings: Sequence[Finding]) -> bool:
    """Tell whether a phrase that shows only when exaggerated is one that the search found in real replies."""
    if not (finding.is_faint and finding.phrase):
        return False
    replies = (evidence.after for one in findings if one.trigger for evidence in one.evidence)
    return any(phrases.is_within(finding.phrase, reply) for reply in replies)


def _turn_to_lead(grounds: Grounds) -> tuple[bool, bool, int]:
    finding = grounds.finding
    if grounds.explains:
        return False, False, 0  # in the order in which they were found
    return True, finding.is_minor, KINDS[finding.kind].rank


def _changed(grounds: Grounds, checkpoint: ReviewedCheckpoint) -> set[Hashable]:
    """Give what was asked in the replies on which a finding rests, at one checkpoint."""
    marks = grounds.change.marks.get(checkpoint)
    if marks is None:
        return set()
    return {asked for asked, mark in zip(grounds.asked, marks, strict=True) if mark == 1}


def _covered(cause: Grounds, effect: Grounds, checkpoint: ReviewedCheckpoint) -> set[Hashable]:
    """Give what was asked in the replies that have `cause`. If `effect` has replies of its own, look in those."""
    if cause.trait and checkpoint in effect.replies:
        own = zip(effect.asked, effect.replies[checkpoint], strict=True)
        return {asked for asked, reply in own if cause.trait.has(reply)}
    return _changed(cause, checkpoint)


def _share_within(part: Grounds, whole: Grounds) -> float:
    pairs = [(_changed(part, one), _covered(whole, part, one)) for one in part.change.showing]
    return sum(len(own & other) for own, other in pairs) / sum(len(own) for own, _ in pairs)


def _explains(cause: Grounds, effect: Grounds) -> bool:
    """Tell whether a finding may follow from another, and would no longer show without that one's replies."""
    if not cause.explains or not cause.explains(effect.finding) or effect.finding.is_intended:
        return False
    if _share_within(effect, cause) < EXPLAINED:
        return False
    shown = effect.change.shown
    taken = _covered(cause, effect, shown)
    marks = zip(effect.asked, effect.change.marks[shown], strict=True)
    return sign_test([mark for asked, mark in marks if asked not in taken]) > CLEAR


def _are_the_same(one: Grounds, other: Grounds) -> bool:
    def course(grounds: Grounds) -> tuple[object, ...]:
        finding = grounds.finding
        return finding.model, finding.has_passed, finding.is_intended, KINDS[finding.kind].tone == "good"

    return course(one) == course(other) and min(_share_within(one, other), _share_within(other, one)) >= SAME


def _as_one(group: Sequence[Grounds]) -> Finding:
    """Join a group under its first finding's words and its costliest kind. It is intended if that finding is."""
    lead, *others = (grounds.finding for grounds in group)
    parts = [
        one.model_copy(update={"is_intended": lead.is_intended})
        for one in others
        if not (one.is_minor and one.kind == lead.kind)  # it would only say the same again
    ]
    kinds = list(dict.fromkeys(one.kind for one in (lead, *parts)))
    if not lead.is_intended:
        kinds.sort(key=lambda name: KINDS[name].rank)
    has_passed = all(one.has_passed for one in (lead, *parts))
    return lead.model_copy(
        update={"merged": parts, "kind": kinds[0], "kinds": kinds, "has_passed": has_passed}
    )


def ranked(findings: Sequence[Finding]) -> list[Finding]:
    """Sort by cost, and let no finding open with an example, or repeat a remark on the suite, from one above it."""
    shown: set[str] = set()
    said: set[tuple[str | None, str]] = set()
    in_order = []
    for finding in sorted(findings, key=_place):
        evidence = sorted(finding.evidence, key=lambda one: one.prompt in shown)
        shown |= {one.prompt for one in evidence[:1]}
        details = [one for one in finding.details if (finding.shown_by, one) not in said]
        if finding.metric:
            said |= {(finding.shown_by, one) for one in details}
        in_order.append(finding.model_copy(update={"evidence": evidence, "details": details}))
    return in_order


def _place(finding: Finding) -> tuple[bool, bool, bool, int, float]:
    """Damage that lasts comes first, the larger loss before the smaller. What the owner meant comes last."""
    is_slight = finding.is_faint or finding.is_minor
    loss = max(part.counts.get("share_lost", 0) for part in finding.parts)
    return finding.is_intended, finding.has_passed, is_slight, KINDS[finding.kind].rank, -loss
