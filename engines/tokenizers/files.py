"""Read JSON and pickles from a checkpoint without trusting them. What they mean is up to the caller."""

import json
import pickle
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from engines.errors import ModelError, UserError

MAX_BYTES = 256 * 2**20  # of one header, JSON file or pickle; the largest real tokenizers have 35 MB


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever a damaged file makes a parser raise into one line that names the file."""
    try:
        yield
    except UserError:
        raise
    except FileNotFoundError as error:
        raise ModelError(f"{error.filename or path} does not exist. Check the path.") from error
    except PermissionError as error:
        raise ModelError(f"{error.filename or path} may not be read. Check its permissions.") from error
    except Exception as error:  # pickle and `tokenizers` promise no narrower type
        cause = f"{type(error).__name__}: {' '.join(str(error).split())[:160]}"
        raise ModelError(f"{path} is corrupt or incomplete ({cause}). Save or copy it again.") from error


def read_small(path: Path) -> bytes:
    if path.stat().st_size > MAX_BYTES:
        raise ModelError(f"{path} is over {MAX_BYTES >> 20} MB, too large for a settings or tokenizer file.")
    return path.read_bytes()


def read_json(path: Path) -> dict[str, Any]:
    with reading(path):
        value = json.loads(read_small(path))  # from bytes, so that a BOM and UTF-16 are understood
    if not isinstance(value, dict):
        raise ModelError(f"{path} should hold a JSON object. Save or copy it again.")
    return value


def optional_json(path: Path) -> dict[str, Any]:
    return read_json(path) if path.is_file() else {}


class Inert:
    """Stands in for a class or function that a pickle names: it keeps what it is given and does nothing."""

    origin = ""  # the dotted name in the file
    args: tuple[Any, ...] = ()
    state: Any = None

    def __new__(cls, *args: Any, **_: Any) -> "Inert":
        self = super().__new__(cls)
        self.args = args
        self.entries = {}
        return self

    entries: dict[Any, Any]  # of a dict subclass

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.entries[key] = value

    def __call__(self, *args: Any) -> "Inert":
        return Inert(*args)

    def append(self, item: Any) -> None:
        """No checkpoint keeps anything that we need in a subclass of list."""

    extend = add = append


class PlainDict(dict[Any, Any]):
    """Stands in for OrderedDict, and drops the attributes that torch hangs on a state dict."""

    def __setstate__(self, state: Any) -> None:
        pass


def fields(value: Any) -> dict[Any, Any]:
    """The entries of a dict, or the attributes of an object that was replaced by a stand-in."""
    if isinstance(value, dict):
        return value
    if not isinstance(value, Inert):
        return {}
    parts = value.state if isinstance(value.state, tuple) else (value.state,)  # a pair, with __slots__
    return {k: v for part in (*parts, value.entries) if isinstance(part, dict) for k, v in part.items()}


def _latin1(text: str, _encoding: str) -> bytes:
    return text.encode("latin-1")


class InertUnpickler(pickle.Unpickler):
    """Never imports: a name is one of `allowed`, or becomes a stand-in."""

    def __init__(self, file: IO[bytes], allowed: Mapping[str, Any] | None = None) -> None:
        super().__init__(file)
        self._allowed = {"_codecs.encode": _latin1, **(allowed or {})}  # how protocol 2 spells bytes

    def find_class(self, module: str, name: str) -> Any:
        origin = f"{module}.{name}"
        # Each answer is a new object, since a pickle can set attributes on whatever it is handed.
        if origin == "collections.OrderedDict":
            return type("PlainDict", (PlainDict,), {})
        if origin in self._allowed:
            function = self._allowed[origin]
            return lambda *args: function(*args)
        return type("Inert", (Inert,), {"origin": origin})
