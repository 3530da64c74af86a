"""What visitors leave in memory, each thing under a key that only its sender knows."""

import secrets
import threading
from collections import Counter
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from engines.errors import UserError

Value = TypeVar("Value")


@dataclass
class Kept(Generic[Value]):
    """Whoever holds the most gives way, so that one visitor cannot push out the others."""

    gone: str  # what to say of something that had to go
    most: int
    most_each: int
    most_size: float = float("inf")
    _values: dict[str, tuple[str, int, Value]] = field(default_factory=dict)  # the longest unused first
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def add(self, value: Value, visitor: str, size: int = 0) -> str:
        with self._lock:
            for key in self._keys_of(visitor)[: 1 - self.most_each]:
                del self._values[key]
            while (is_full := len(self._values) >= self.most) or self._size() + size > self.most_size:
                held: Counter[str] = Counter()
                for owner, weight, _ in self._values.values():
                    held[owner] += 1 if is_full else weight
                del self._values[self._keys_of(held.most_common(1)[0][0])[0]]
            self._values[key := secrets.token_urlsafe()] = visitor, size, value
        return key

    def get(self, key: str) -> Value:
        with self._lock:
            if (kept := self._values.pop(key, None)) is None:
                raise UserError(self.gone)
            self._values[key] = kept
        return kept[2]

    def _keys_of(self, visitor: str) -> list[str]:
        return [key for key, (owner, *_) in self._values.items() if owner == visitor]

    def _size(self) -> int:
        return sum(size for _, size, _ in self._values.values())
