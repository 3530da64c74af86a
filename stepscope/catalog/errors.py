"""What can go wrong between a name and the files on disk. Each message is one line for a person."""

import difflib
from collections.abc import Iterable

from engines.errors import UserError


class RegistryError(UserError):
    """A mistake in a registry file or in an option."""


class UnknownModel(UserError):
    """An id that the registry does not hold."""


class SourceError(UserError):
    """A source that does not give what was asked of it."""


class Missing(SourceError):
    """No such file, repository or revision."""


class Gated(SourceError):
    """The server wants a token, or another one."""


class Unopenable(Missing):
    """There are checkpoints, but they must be converted first."""


class Offline(SourceError):
    """The server cannot be reached, or keeps failing."""


class DiskFull(UserError):
    """The disk, or the owner's cap on it, has no room."""


class Cancelled(Exception):
    """The caller stopped a fetch. What had arrived is kept, to resume from."""


def quoted(text: object) -> str:
    """Quote somebody's text, made fit for a one-line message."""
    text = str(text)
    return repr(text if len(text) <= 80 else text[:77] + "...")


def listed(choices: Iterable[str], limit: int = 12) -> str:
    names = list(choices)
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more


def suggestion(word: str, choices: Iterable[str]) -> str:
    """Return the sentence that follows "unknown ...": the nearest choice, or else what there is to choose from."""
    by_lower = {choice.lower(): choice for choice in choices}
    near = difflib.get_close_matches(word[:100].lower(), by_lower, n=1)
    if near:
        return f"Did you mean '{by_lower[near[0]]}'?"
    return f"Choose from: {listed(by_lower.values(), 30)}." if by_lower else "There are none to choose from."
