"""Read small files without trusting them, and write files whole. What they mean is up to the caller."""

import json
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from engines.errors import ModelError, UserError

MAX_BYTES = 128 * 2**20  # of a GGUF header, a pickle or a tokenizer; the largest real ones have 35 MB
MAX_JSON_BYTES = 32 * 2**20  # of settings, an index or a safetensors header
MAX_JSON_ITEMS = 2_000_000  # since each costs up to 30 times its bytes once it is parsed
MAX_DEPTH = 64
_CONTROLS = re.compile(r"[\x00-\x06\x0e-\x1a]")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
RESERVE = 2_000_000_000  # bytes that are always left free, or a tenth of a small disk


class OverLimit(Exception):
    """What a file does that is past a stated limit. `reading` puts the file's name in front."""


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


def decode(data: bytes) -> str | None:
    """Read text as people save it, with plain newlines. Give None for what is no text."""
    return decoded(data)[0]


def decoded(data: bytes) -> tuple[str | None, str]:
    """Give what `decode` does, and the name of the encoding that it was read in."""
    from charset_normalizer import from_bytes  # most workers never need it

    # With no sample to judge by, the first that fits wins. By statistics, short UTF-8 can pass for another.
    encodings = [json.detect_encoding(data).removesuffix("-sig"), "cp1252", "latin_1"]
    match = from_bytes(data, steps=1, chunk_size=0, cp_isolation=encodings, preemptive_behaviour=False)[0]
    text = str(match)
    start = text[:4096].rstrip("\0")
    if len(_CONTROLS.findall(start)) > 0.02 * len(start) + 1:
        return None, match.encoding
    return text.replace("\r\n", "\n").replace("\r", "\n"), match.encoding


def read_text(path: Path) -> str:
    with reading(path):
        text = decode(read_small(path))
        if text is None:
            raise ModelError(f"{path} is not a text file. Save it as UTF-8.")
        return text


def nesting(text: bytes) -> int:
    """Return how deep some JSON nests, in linear time and without parsing it."""
    outside = b"".join(text.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"')[::2])
    brackets = np.frombuffer(outside.translate(None, _NOT_BRACKETS), np.uint8)
    return int(np.cumsum(np.where(np.isin(brackets, list(b"[{")), 1, -1)).max(initial=0))


def parse_json(data: bytes) -> Any:
    if sum(map(data.count, (b",", b"[", b"{"))) > MAX_JSON_ITEMS:
        raise OverLimit(f"has over {MAX_JSON_ITEMS:,} items")
    if nesting(data) > MAX_DEPTH:
        raise OverLimit(f"is nested over {MAX_DEPTH} levels deep")
    return json.loads(data)  # from bytes, so that a BOM and UTF-16 are understood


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


def spare_bytes(place: Path) -> int:
    """Return what may still be written there. The place need not exist yet."""
    usage = shutil.disk_usage(next(folder for folder in (place, *place.parents) if folder.is_dir()))
    return max(0, usage.free - min(RESERVE, usage.total // 10))


def write_whole(path: Path, data: str | bytes) -> None:
    """Write a file so that readers in other processes see the old one or the new, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}")
    try:
        draft.write_bytes(data.encode() if isinstance(data, str) else data)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
