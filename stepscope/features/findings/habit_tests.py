"""Tell whether any reply has a habit that a review found, going only by what its finding says."""

from collections.abc import Callable

from stepscope.features.findings import phrases, shapes, traits
from stepscope.features.findings.finding import Finding
from stepscope.features.findings.questions import Reply
from stepscope.features.findings.readers.repetition import REPETITION, loops
from stepscope.features.findings.readers.stopping import NO_STOP

_BY_NAME: dict[str, Callable[[Reply], object]] = {
    "json": shapes.is_json,
    "tool_call": shapes.is_tool_call,
    "refusal": lambda reply: traits.REFUSAL.search(reply.text),
    "empty": lambda reply: not reply.text.strip(),
}
_NOT_OF_ONE_REPLY = ("", "shorter", "longer")


def habit_test(finding: Finding) -> Callable[[Reply], bool] | None:
    """Give the test, or None for a finding that is no habit, or of which one reply cannot tell, such as a length.

    Looping and running on count as habits here.
    """
    name = finding.habit
    if finding.kind == REPETITION.name:
        return loops
    if finding.kind == NO_STOP.name:
        return lambda reply: not reply.ended
    if name in _BY_NAME:
        return lambda reply: bool(_BY_NAME[name](reply))
    if name in traits.FORMS:
        return lambda reply: bool(traits.FORMS[name][1](reply.text))
    if name == "label":
        return lambda reply: shapes.label_of(reply.text) in finding.words
    if name == "topic":
        return lambda reply: any(phrases.is_within(word, reply.text) for word in finding.words)
    if finding.phrase and finding.kind != "memorised":
        return lambda reply: phrases.is_within(finding.phrase, reply.text)
    if name in _NOT_OF_ONE_REPLY:
        return None
    return lambda reply: traits.is_foreign_in(reply.text, name)
