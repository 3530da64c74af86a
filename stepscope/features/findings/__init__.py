"""Say what training changed, with proof.

`review.py` asks in rounds for what the modules in `readers/` lack, and `conclusion.py` puts together what they read.
A new kind of finding is one more file in `readers/`; `reading.py` says what it must hold.
"""

from stepscope.features.findings.finding import Evidence, Finding, Review, counted, listed
from stepscope.features.findings.habit_tests import habit_test
from stepscope.features.findings.idle_job import is_on_this_disk, reviewer_of
from stepscope.features.findings.questions import Question
from stepscope.features.findings.questions import open_questions as everyday_prompts
from stepscope.features.findings.readers import KINDS
from stepscope.features.findings.readers.repetition import loops
from stepscope.features.findings.review import make_review, refuse_errors, review_now
from stepscope.features.findings.saved import dump as dump_review
from stepscope.features.findings.saved import review_to_publish, saved_to_publish
from stepscope.features.findings.search.prompts import fixed_prompts as searched_prompts
from stepscope.features.findings.served.servers import served_entry
from stepscope.features.findings.shapes import has_tool_call
from stepscope.features.findings.skills.check import SkillCheck
from stepscope.features.findings.skills.items import SKILL_KINDS, checks_of, fresh_checks, loss_mark
from stepscope.features.findings.story import Story, is_being_reviewed, stories_of, story_for
from stepscope.features.findings.subject import Subject, groups_named, suite_for
from stepscope.features.findings.summary import as_markdown
from stepscope.features.findings.training_rows import TrainingRows

__all__ = [
    "KINDS",
    "SKILL_KINDS",
    "Evidence",
    "Finding",
    "Question",
    "Review",
    "SkillCheck",
    "Story",
    "Subject",
    "TrainingRows",
    "as_markdown",
    "cards",  # it needs Gradio, so it is imported only where cards are drawn
    "checks_of",
    "counted",
    "dump_review",
    "everyday_prompts",
    "fresh_checks",
    "groups_named",
    "habit_test",
    "has_tool_call",
    "is_being_reviewed",
    "is_on_this_disk",
    "listed",
    "loops",
    "loss_mark",
    "make_review",
    "refuse_errors",
    "review_now",
    "review_to_publish",
    "reviewer_of",
    "saved_to_publish",
    "searched_prompts",
    "served_entry",
    "stories_of",
    "story_for",
    "suite_for",
]
