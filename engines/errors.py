"""Errors whose message is written for a person: it names the cause and, where there is one, the cure."""

from typing import Literal

# What a failure came from: the request, the model, its precision, our own files, or someone ending its process.
Cause = Literal["prompt", "model", "overflow", "disk", "ended"]
# The failures that some caller treats apart from the others of their cause. An "exception" is one not foreseen.
Code = Literal["context_length", "exception", "unstackable"]


class UserError(Exception):
    """Something that the owner or a visitor can put right. Interfaces show the message, never a traceback."""

    cause: Cause = "model"
    code: Code | None = None


class ModelError(UserError):
    """A checkpoint that cannot be run faithfully."""


class Overflow(ModelError):
    """Weights or outputs that are not finite. A wider precision may hold them."""

    cause = "overflow"


class Unstackable(ModelError):
    """An adapter that cannot share its base's worker. The message is the reason, as part of a sentence."""

    code = "unstackable"


class DiskError(ModelError):
    """A file of our own could not be written."""

    cause = "disk"


class Busy(UserError):
    """Too much is asked at once. The same request may succeed later."""

    def __init__(self, message: str, retry_after: int = 5) -> None:
        super().__init__(message)
        self.retry_after = retry_after  # seconds


class PromptError(UserError):
    """A prompt that this model cannot be given."""

    cause = "prompt"


class ContextTooLong(PromptError):
    """A prompt with more tokens than the model can read."""

    code = "context_length"
