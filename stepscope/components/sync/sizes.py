"""Estimate the memory that plain data takes."""

import sys
from dataclasses import is_dataclass
from typing import Any

from pydantic import BaseModel


def size_of(value: Any) -> int:
    """Count the bytes of a value and of all that its containers, dataclasses and models hold, each once.

    Other objects are not entered, and neither is one with a `weight`, which its owner counts.
    """
    size, seen, waiting = 0, set(), [value]
    while waiting:
        item = waiting.pop()
        if id(item) in seen:
            continue
        seen.add(id(item))
        size += sys.getsizeof(item)
        # A job may change a container meanwhile, so each is taken in one step.
        if isinstance(item, dict):
            waiting.extend(item)
            waiting.extend(item.values())
        elif isinstance(item, list | tuple | set):
            waiting.extend(item)
        elif isinstance(item, BaseModel) or (is_dataclass(item) and not hasattr(type(item), "weight")):
            waiting.append(getattr(item, "__dict__", None))
    return size
