"""Take keys and this machine's paths out of the settings that trainers save beside their weights.

Each `copy_` function writes nothing, and returns False, for a file that has nothing to hide.
"""

import json
import re
import shutil
import struct
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import Any

from engines.io.files import MAX_JSON_BYTES, parse_json, read_small, reading
from engines.readers.gguf import parse_header
from stepscope.curves import Log
from stepscope.curves.assemble import Column, assemble

_SECRET_NAME = re.compile(
    r"token|key|(.*[_.-])?(api_?key|secret(_.*)?|passw(or)?d|credentials?|authorization|wandb_\w+"
    r"|(hf|hub|access|auth|api|github)_?(token|key))",
    re.IGNORECASE,
)
_SECRET = re.compile(r"\b(hf_|sk-|gh[pousr]_|AKIA|xox[bp]-)[\w-]{16,}|(?<=://)[^/\s@]+@|(?<=\?)\w+=\S+")
_PATH = re.compile(r"(~|[A-Za-z]:)?[/\\][\w. @+-]+[/\\].+|~/.+")
_MODELS_OWN = re.compile(r".*_tokens?|chat_template|added_tokens_decoder|weight_map|tokenizer\..*")
_LOG_HEADER = ("kind", "x_axis", "total_steps", "total_tokens")
_VOCABULARIES = ("tokenizer.json", "vocab.json", "added_tokens.json", "chat_template.json")


def is_secret(name: object) -> bool:
    return bool(_SECRET_NAME.fullmatch(str(name)))


def redacted(text: str) -> str:
    """The text without any key in it. A path keeps only its last name."""
    return PureWindowsPath(text).name if _PATH.fullmatch(text) else _SECRET.sub("", text)


def settings(value: Any, *, with_text: bool = True) -> Any:
    """JSON's values, without secrets; or with no text at all."""
    if isinstance(value, str):
        return redacted(value) if with_text else ""
    if isinstance(value, list):
        return [settings(item, with_text=with_text) for item in value]
    if not isinstance(value, dict):
        return value
    kept = {}
    for name, item in value.items():
        if isinstance(item, str) and (is_secret(name) or not with_text):
            continue
        kept[name] = item if _MODELS_OWN.fullmatch(name) else settings(item, with_text=with_text)
    return kept


def figures_of(log: Log) -> Log:
    """The log with its figures alone, since a note may quote the file and a header may hold anything."""
    series = [replace(s, name=redacted(s.name), run=s.run and redacted(s.run)) for s in log.series]
    marks = (
        replace(mark, tag=mark.tag and redacted(mark.tag), file=mark.file and PureWindowsPath(mark.file).name)
        for mark in log.marks
    )
    # The notes that follow from the figures themselves, such as what the x axis counts, are made again.
    columns = [Column(one.name, one.x, one.y, run=one.run, role=one.role) for one in series]
    notes = assemble(log.format, columns, x_counts=log.x_counts).notes if columns else ()
    header = {name: value for name, value in log.header.items() if name in _LOG_HEADER}
    return replace(log, series=tuple(series), marks=tuple(marks), notes=notes, header=header)


def copy_json(source: Path, target: Path, changes: dict[str, Any]) -> bool:
    """Copy a file of settings without its secrets, and with these changes."""
    if source.name in _VOCABULARIES:
        return False
    with reading(source):
        whole = parse_json(read_small(source, MAX_JSON_BYTES))
    kept = settings(whole)
    if source.name.startswith("meta") and "model_config" in kept:  # nanochat saves its every setting there
        kept = settings(whole, with_text=False) | {"model_config": kept["model_config"]}
    if changes:
        kept |= changes
    if kept == whole:
        return False
    target.write_text(json.dumps(kept, indent=2), encoding="utf-8")
    return True


def copy_safetensors(source: Path, target: Path, for_own_loader: bool) -> bool:
    """Copy weights without the text in their header. An owner's loader may need it, so it loses only secrets."""
    with source.open("rb") as old:
        with reading(source):
            header_size = int.from_bytes(old.read(8), "little")
            header = parse_json(old.read(min(header_size, MAX_JSON_BYTES)))
        metadata = header.get("__metadata__") or {}
        kept = {name: text for name, text in settings(metadata).items() if for_own_loader or name == "format"}
        if kept == metadata:
            return False
        written = json.dumps(header | {"__metadata__": kept}).encode()
        written += b" " * (-len(written) % 8)
        with target.open("wb") as new:
            new.write(len(written).to_bytes(8, "little") + written)
            shutil.copyfileobj(old, new, 1 << 20)
    return True


def copy_gguf(source: Path, target: Path) -> bool:
    """Copy a GGUF without its secrets. The text is overwritten where it stands, so that no tensor moves."""
    with source.open("rb") as old:
        header = parse_header(old, str(source))
        old.seek(0)
        start = whole = old.read(header.data_offset)
    texts = {name: text for name, text in header.metadata.items() if isinstance(text, str)}
    for name, text in texts.items():
        before, after = text.encode(), settings({name: text}).get(name, "").encode()
        place = name.encode() + struct.pack("<IQ", 8, len(before))
        start = start.replace(place + before, place + after.ljust(len(before)))
    if start == whole:
        return False
    with shutil.copyfile(source, target).open("r+b") as new:
        new.write(start)
    return True
