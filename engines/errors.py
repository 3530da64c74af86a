"""Errors whose message is written for a person: it names the cause and, where there is one, the cure."""


class UserError(Exception):
    """Something that the owner or a visitor can put right. Faces show the message, never a traceback."""


class ModelError(UserError):
    """A checkpoint that cannot be run faithfully."""


class PromptError(UserError):
    """A prompt that this model cannot be given."""
