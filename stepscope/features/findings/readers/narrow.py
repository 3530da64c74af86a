"""Narrow changes: what a checkpoint does only on a few kinds of prompt. The search for them is in `../search/`."""

from collections.abc import Sequence

from stepscope.features.findings.finding import Finding
from stepscope.features.findings.readers.no_effect import NO_EFFECT
from stepscope.features.findings.reading import Reader, Reading
from stepscope.features.findings.search.pair import CannotSearch, Lacking, Pair
from stepscope.features.findings.search.proof import NARROW
from stepscope.features.findings.search.searching import NarrowSearch
from stepscope.features.findings.search.survey import take_survey
from stepscope.features.findings.series import Series


def read(series: Series, chance: float, found: Sequence[Finding]) -> Reading:
    reading = Reading()
    if not series.effort:
        reading.skipped[NARROW.name] = "the search was turned off, with an effort of 0"
        return reading
    if any(finding.kind == NO_EFFECT.name for finding in found):
        reading.skipped[NARROW.name] = "training changed nothing"
        return reading
    if not series.last.has_replies:
        return reading
    pair = Pair(series, reading)
    search = None
    try:
        survey = take_survey(pair, series.baseline.replies, series.last.replies)
        search = NarrowSearch(pair, survey, chance)
        search.run()
        reading.searched = search.report()
    except Lacking:
        reading.gaps[NARROW.name] = "the search is not finished"
        reading.searched = f"The search for narrow changes has tried {len(pair.tried):,} prompts so far."
    except CannotSearch as reason:
        reading.gaps[NARROW.name] = str(reason)
    if search:
        reading.findings = search.findings
    return reading


READER = Reader(
    read, (NARROW,), weight=1.5, needs="pair", order=2, comes_last=True, doing="searching for narrow changes"
)
