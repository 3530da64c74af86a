"""Say whether a reply gives the expected answer."""

from stepscope.suites.grading.prose import is_correct

__all__ = ["is_correct"]
