"""Errors whose message is written for a person: it names the cause and, where there is one, the cure."""

from typing import Literal

# What a failure came from: the request, the model, its precision, our own files, or someone ending its process.
Cause = Literal["prompt", "model", "overflow", "disk", "ended"]


class UserError(Exception):
    """Something that the owner or a visitor can put right. Interfaces show the message, never a traceback."""

    cause: Cause = "model"


class ModelError(UserError):
    """A checkpoint that cannot be run faithfully."""


class Overflow(ModelError):
    """Weights or outputs that are not finite. A wider precision may hold them."""

    cause = "overflow"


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
