"""Drop what the catalog remembers of checkpoints and logs that are gone."""

from collections.abc import Collection, Hashable
from typing import Any


def keep_only(keys: Collection[Hashable], *memories: dict[Any, Any]) -> None:
    """Remove every other key from each of `memories`, which another thread may be using."""
    for memory in memories:
        for key in set(memory).difference(keys):
            memory.pop(key, None)
