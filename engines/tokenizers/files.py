"""Read a checkpoint's small files without trusting them. What they mean is up to the caller."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from engines.errors import ModelError, UserError

MAX_BYTES = 128 * 2**20  # of a GGUF header, a pickle or a tokenizer; the largest real ones have 35 MB
MAX_JSON_BYTES = 32 * 2**20  # of settings, an index or a safetensors header
MAX_JSON_ITEMS = 2_000_000  # since each costs up to 30 times its bytes once it is parsed
MAX_DEPTH = 64


class OverLimit(Exception):
    """Says what a file does that is past a stated limit. `reading` puts the file's name in front."""


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever a damaged file makes a parser raise into one line that names the file."""
    try:
        yield
    except UserError:
        raise
    except OverLimit as error:
        raise ModelError(
            f"{path} {error}, which is past Stepscope's limit. If it is not corrupt, save it with less in it."
        ) from error
    except FileNotFoundError as error:
        raise ModelError(f"{error.filename or path} does not exist. Check the path.") from error
    except PermissionError as error:
        raise ModelError(f"{error.filename or path} may not be read. Check its permissions.") from error
    except BaseException as error:  # pickle promises no narrower type, and a panic in Rust is no Exception
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        raise ModelError(
            f"{path} is corrupt or incomplete ({one_line(error, 160)}). Save or copy it again."
        ) from error


def one_line(error: BaseException, length: int = 400) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:length]}"


def read_small(path: Path, limit: int = MAX_BYTES) -> bytes:
    with path.open("rb") as stream:
        if path.stat().st_size > limit:
            raise OverLimit(f"is over {limit >> 20} MB")
        data = stream.read(path.stat().st_size)
    refuse_pointer(path, data)
    return data


def refuse_pointer(path: Path, start: bytes) -> None:
    if start.startswith(b"version https://git-lfs"):
        raise ModelError(f"{path} is a Git LFS pointer, not the file itself. Run `git lfs pull`.")


def decoded(data: bytes) -> str:
    """Text as editors save it: UTF-8 or UTF-16, with or without a BOM, and with any line ends."""
    return data.decode(json.detect_encoding(data)).replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path) -> str:
    with reading(path):
        try:
            return decoded(read_small(path))
        except UnicodeDecodeError as error:
            raise ModelError(f"{path} is not UTF-8 text (at byte {error.start}). Save it as UTF-8.") from None


def parse_json(data: bytes) -> Any:
    if sum(map(data.count, (b",", b"[", b"{"))) > MAX_JSON_ITEMS:
        raise OverLimit(f"has over {MAX_JSON_ITEMS:,} items")
    too_deep = OverLimit(f"is nested over {MAX_DEPTH} levels deep")
    try:
        value = json.loads(data)  # from bytes, so that a BOM and UTF-16 are understood
    except RecursionError:
        raise too_deep from None
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_DEPTH):
        inside = (parent.values() if isinstance(parent, dict) else parent for parent in level)
        level = [child for children in inside for child in children if isinstance(child, dict | list)]
    if level:
        raise too_deep
    return value


def read_json(path: Path) -> dict[str, Any]:
    with reading(path):
        try:
            value = parse_json(read_small(path, MAX_JSON_BYTES))
        except UnicodeDecodeError as error:
            raise ModelError(f"{path} is not UTF-8 text (at byte {error.start}). Save it as UTF-8.") from None
        except json.JSONDecodeError as error:
            raise ModelError(
                f"{path} is corrupt or incomplete: it is not JSON at line {error.lineno}, column "
                f"{error.colno} ({error.msg}). Mend it there, or copy it again."
            ) from None
    if not isinstance(value, dict):
        raise ModelError(f"{path} should hold a JSON object. Save or copy it again.")
    return value


def optional_json(path: Path) -> dict[str, Any]:
    return read_json(path) if path.is_file() else {}
