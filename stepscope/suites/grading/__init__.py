"""Say whether a reply gives the expected answer. It goes by rules, asks no model, and keeps no state."""

from stepscope.suites.grading.answer_key import AnswerKey, Grade, grade
from stepscope.suites.grading.kinds import KIND_NAMES, Kind, Verdict
from stepscope.suites.grading.named import NamedScore

__all__ = ["KIND_NAMES", "AnswerKey", "Grade", "Kind", "NamedScore", "Verdict", "grade"]
