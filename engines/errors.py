"""Errors whose message is written for a person: it names the cause and, where there is one, the cure."""


class UserError(Exception):
    """Something that the owner or a visitor can put right. Faces show the message, never a traceback."""


class ModelError(UserError):
    """A checkpoint that cannot be run faithfully."""


class Busy(UserError):
    """Too much is asked at once. The same request may succeed later."""

    def __init__(self, message: str, retry_after: int = 5) -> None:
        super().__init__(message)
        self.retry_after = retry_after  # seconds


class PromptError(UserError):
    """A prompt that this model cannot be given."""
