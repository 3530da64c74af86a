"""Whether a model's replies go round in circles."""

from collections.abc import Sequence

from stepscope.features.findings.change import evidence_of
from stepscope.features.findings.finding import Finding, capitalised
from stepscope.features.findings.questions import Reply
from stepscope.features.findings.readers.stopping import NO_STOP
from stepscope.features.findings.reading import Kind, Reader, Reading
from stepscope.features.findings.series import Series
from stepscope.features.findings.traits import Trait

REPETITION = Kind("repetition", "Repeats itself", "bad", rank=42, quotes_replies=True)
LOOPING = 0.35  # of a reply that is a copy of itself


def loops(reply: Reply) -> bool:
    return reply.repetition >= LOOPING


def _follows_from_a_loop(finding: Finding) -> bool:
    return finding.kind == NO_STOP.name or finding.habit == "longer"


def read(series: Series, chance: float, found: Sequence[Finding]) -> Reading:
    reading = Reading()
    if series.baseline.has_replies:
        trait = Trait("it repeats itself", loops)
        reading.report_trait(series, REPETITION, trait, chance, explains=_follows_from_a_loop)
    if reading.findings:
        return reading

    # A model that loops has that fault even if its base did. Greedy replies loop easily, so these are sampled ones.
    last = series.last
    marks = [int(loops(reply)) for reply in last.open_replies]
    if sum(marks) > len(marks) / 2:
        first = series.seen[0]
        finding = series.finding(
            REPETITION.name,
            f"{capitalised(series.at(last))} it repeats itself in {sum(marks)} of {len(marks)} replies.",
            last,
            last,
            evidence=evidence_of(first.open_replies, last.open_replies, marks),
            counts={"after": sum(marks), "of": len(marks)},
        )
        reading.findings.append(finding)
    return reading


READER = Reader(read, (REPETITION,), weight=0.5, needs="last")
