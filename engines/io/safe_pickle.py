"""Unpickle without importing, calling or trusting anything that the file names.

torch's own `weights_only` refuses the config objects that trainers save, and needs torch in the web process.
"""

import pickle
from collections.abc import Callable, Iterable, Mapping
from typing import IO, Any

from engines.io.files import MAX_BYTES, OverLimit

MAX_STEPS = 5_000_000  # about 30 for each tensor, 3 for each id of a tokenizer, 1 for each number in a list
MAX_NAMES = 1000  # of classes and functions
MAX_PARTS = 64  # of a call's arguments, and of a dict's key


class Inert:
    """A stand-in for a class or function that a pickle names: it keeps what it is given and does nothing."""

    origin = ""  # the dotted name in the file
    args: tuple[Any, ...] = ()
    state: Any = None
    entries: dict[Any, Any]  # of a dict subclass
    items: list[Any]  # of a list subclass
    was_called = False  # rather than made by `__new__` alone

    def __new__(cls, *args: Any, **_: Any) -> "Inert":
        self = object.__new__(cls if isinstance(cls, type) else Inert)  # a nested class is a call's result
        self.args = args
        self.entries, self.items = {}, []
        return self

    def __init__(self, *_: Any, **__: Any) -> None:
        self.was_called = True

    def __setitem__(self, key: Any, value: Any) -> None:
        self.entries[key] = value

    def __call__(self, *args: Any) -> "Inert":
        return Inert(*args)

    def append(self, item: Any) -> None:
        self.items.append(item)

    def extend(self, items: Iterable[Any]) -> None:
        self.items.extend(items)

    add = append


def fields(value: Any) -> dict[Any, Any]:
    """Return the entries of a dict, or the attributes of an object that was replaced by a stand-in."""
    if isinstance(value, dict):
        return value
    if not isinstance(value, Inert):
        return {}
    parts = value.state if isinstance(value.state, tuple) else (value.state,)  # a pair, with __slots__
    return {k: v for part in (*parts[:2], value.entries) if isinstance(part, dict) for k, v in part.items()}


def _check_keys(keys: Iterable[Any]) -> None:
    """Refuse a dict key that is unsafe to hash.

    Hashing a deep tuple overflows the C stack, and hashing one that repeats itself never ends.
    """
    for key in keys:
        parts = [key]
        for part in parts:
            if isinstance(part, tuple | frozenset):
                parts.extend(part)
            if len(parts) > MAX_PARTS or (isinstance(part, int) and part.bit_length() > 128):
                raise OverLimit(f"has a dict key of over {MAX_PARTS} parts or 128 bits")


class _Rationed:
    """A stream that never sets memory aside on the strength of a length in the file."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._left = MAX_BYTES

    def spend(self, count: int) -> None:
        self._left -= count
        if self._left < 0:
            raise OverLimit(f"holds, or claims to hold, over {MAX_BYTES >> 20} MB besides tensors")

    def read(self, count: int) -> bytes:
        self.spend(count)
        return self._stream.read(count)

    def readline(self) -> bytes:
        line = self._stream.readline(self._left + 1)
        self.spend(len(line))
        return line


def _guarded(code: int, step: Callable[[Any], None]) -> Callable[[Any], None]:
    guard = _GUARDS.get(bytes([code]))

    def run(self: Any) -> None:
        self.steps += 1
        if self.steps > MAX_STEPS:
            raise OverLimit(f"has a pickle of over {MAX_STEPS:,} steps")
        if guard:
            guard(self.stack)
        step(self)

    return run


def _check_arguments(arguments: Any) -> None:
    if len(arguments) > MAX_PARTS:
        raise OverLimit(f"builds an object from over {MAX_PARTS} arguments")


_GUARDS: dict[bytes, Callable[[list[Any]], None]] = {
    pickle.SETITEM: lambda stack: _check_keys(stack[-2:-1]),
    pickle.SETITEMS: lambda stack: _check_keys(stack[::2]),
    pickle.DICT: lambda stack: _check_keys(stack[::2]),
    pickle.ADDITEMS: _check_keys,
    pickle.FROZENSET: _check_keys,
    pickle.REDUCE: lambda stack: _check_arguments(stack[-1]),
    pickle.NEWOBJ: lambda stack: _check_arguments(stack[-1]),
    pickle.NEWOBJ_EX: lambda stack: _check_arguments([*stack[-2], *stack[-1]]),
}


def _build(self: Any) -> None:
    if not isinstance(self.stack[-2], Inert | dict):
        raise pickle.UnpicklingError("it sets attributes on something that has none")
    state = self.stack.pop()
    if isinstance(self.stack[-1], Inert):  # what torch hangs on a state dict is dropped
        self.stack[-1].state = state


def _bytearray(self: Any) -> None:
    self.append(self.read(int.from_bytes(self.read(8), "little")))


_STEPS = pickle._Unpickler.dispatch | {pickle.BUILD[0]: _build, pickle.BYTEARRAY8[0]: _bytearray}


class InertUnpickler(pickle._Unpickler):
    """An unpickler in which a name is one of `allowed`, or becomes a stand-in.

    This is pickle's Python implementation, since five wrong bytes make the C one fill gigabytes.
    """

    dispatch = {code: _guarded(code, step) for code, step in _STEPS.items()}  # noqa: RUF012

    def __init__(self, file: IO[bytes], allowed: Mapping[str, Any] | None = None) -> None:
        self._stream = _Rationed(file)
        super().__init__(self._stream, encoding="latin-1")
        self.steps = 0
        self._named = {
            "_codecs.encode": self._bytes,
            "collections.OrderedDict": self._dict,
            **(allowed or {}),
        }

    def find_class(self, module: str, name: str) -> Any:
        origin = f"{module[:200]}.{name[:200]}"
        if origin not in self._named:
            if len(self._named) > MAX_NAMES:
                raise OverLimit(f"names over {MAX_NAMES:,} classes")
            self._named[origin] = type("Inert", (Inert,), {"origin": origin})
        return self._named[origin]

    def _bytes(self, text: str, _encoding: str) -> bytes:
        """Rebuild bytes as protocol 2 spells them."""
        self._stream.spend(len(text))
        return text.encode("latin-1")

    def _dict(self, pairs: Any = ()) -> dict[Any, Any]:
        self.steps += len(pairs)
        _check_keys(key for key, _ in pairs)
        return dict(pairs)
