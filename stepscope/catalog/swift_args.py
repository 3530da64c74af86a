"""The template and the system prompt that ms-swift trained a checkpoint with, from its args.json.

Other trainers save their template with the tokenizer. ms-swift writes chats by templates of its own, and records
the one that it used as the `repr` of a dataclass. That is read as literals, and restated here in Jinja.
"""

import ast
import json
import re
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from engines.errors import ModelError
from engines.identity import stamp_of
from engines.io.files import optional_json

FILE = "args.json"
_LONGEST_REPR = 50_000
_STRING_OR_CLASS = re.compile(r"""('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")|<class '(?:[\w.]*\.)?(\w+)'>""")
# For text, these classes write just what their settings say. Others have rules in their code.
_PLAIN_CLASSES = ("Template", "Qwen2VLTemplate", "Qwen2_5VLTemplate", "Qwen3VLTemplate")
_PLACEHOLDERS = {
    "{{SYSTEM}}": "system",
    "{{QUERY}}": "message.content",
    "{{ROUND0}}": "loop.index0 // 2",
    "{{ROUND1}}": "loop.index0 // 2 + 1",
}
_PLACEHOLDER = re.compile(f"({'|'.join(map(re.escape, _PLACEHOLDERS))})")
_TOKENS = {"bos_token_id": "bos_token", "eos_token_id": "eos_token"}

# ms-swift follows the model's own template in how tools are written, so such chats are left to that one.
_CHAT = """\
{% set has_system = messages[0].role == 'system' %}
{% set system = messages[0].content if has_system else $default_system %}
{% set turns = messages[1:] if has_system else messages %}
{% set has_calls = turns | selectattr('role', 'eq', 'tool') | list or turns | selectattr('tool_calls') | list %}
{% if own_template and (tools or has_calls or $cannot_place_system) %}
{% include own_template %}
{% else %}
{{- $leading }}
{%- if system %}{{ $system_prefix }}{% else %}{{ $prefix }}{% endif %}
{% for message in $turns %}
{% if message.role != 'assistant' %}
{{- $prompt }}
{%- elif not loop.last %}
{{- $earlier_answer }}{{ $chat_sep }}
{%- elif message.content.startswith('<think>') %}
{{- message.content }}{{ $suffix }}
{%- else %}
{{- $no_thought }}{{ message.content }}{{ $suffix }}
{%- endif %}
{% endfor %}
{% if add_generation_prompt %}$opening{% endif %}
{% endif %}
"""


def recorded_in(folder: Path) -> dict[str, Any]:
    """Return the entry's fields that a checkpoint's args.json implies. The run's has them before it is copied."""
    files = [folder / FILE]
    if re.fullmatch(r"checkpoint-\d+", folder.name):
        files.append(folder.parent / FILE)
    records = (_recorded(file, stamp_of(file)) for file in files if file.is_file())
    return dict(next(filter(None, records), {}))


@lru_cache(maxsize=256)
def _recorded(file: Path, _stamp: object) -> dict[str, Any]:
    try:
        return fields_from(optional_json(file))
    except ModelError:
        # Many scripts write a file of this name, so only one that shows itself to be ms-swift's matters.
        if not re.search(rb'"(swift_version|template_backend)"', _start_of(file)):
            return {}
        return {"kind": "chat", "template": _refusal("ms-swift's args.json is damaged")}


def _start_of(file: Path) -> bytes:
    try:
        with file.open("rb") as stream:
            return stream.read(_LONGEST_REPR)
    except OSError:
        return b""


def fields_from(args: Mapping[str, Any]) -> dict[str, Any]:
    """Return `kind`, and perhaps `template`, `system` and `note`. They are empty unless ms-swift wrote the file."""
    if not isinstance(args.get("template"), str) or "template_backend" not in args:
        return {}
    found = {"kind": "completer"} if args.get("use_chat_template") is False else _chat_fields(args)
    return {name: value for name, value in (found | {"note": _note(args)}).items() if value}


def _chat_fields(args: Mapping[str, Any]) -> dict[str, Any]:
    name, meta = args["template"], _settings_in(args.get("template_meta"))
    system = args["system"] if isinstance(args.get("system"), str) else None
    if args["template_backend"] != "jinja":
        # An empty system prompt turns the template's own off.
        template = _restated(meta | ({"default_system": ""} if system == "" else {}), args)
        if template:
            return {"kind": "chat", "template": template, "system": system}
        # The template that ms-swift chooses for a model is written to match the model's own.
        usual = re.findall(r"\btemplate='([^']+)'", str(args.get("model_meta")))[-1:]
        if [name] != usual:
            reason = (
                f"ms-swift trained it with the template {name!r:.40}, which its args.json does not spell out"
            )
            return {"kind": "chat", "template": _refusal(reason), "system": system}
    if system is None and isinstance(meta.get("default_system"), str):
        system = meta["default_system"]
    return {"kind": "chat", "system": system}


def _note(args: Mapping[str, Any]) -> str:
    notes = []
    if args.get("quant_method") == "bnb":
        notes.append("ms-swift quantised its base as it trained. Here the base runs as its files have it.")
    if args.get("rope_scaling"):
        notes.append(
            "ms-swift was given `rope_scaling`. Here the rotation is that of the model's config.json."
        )
    return " ".join(notes)


def _refusal(reason: str) -> str:
    """Return a template that writes nothing, and says why."""
    message = f"{reason}. Set `template` to Jinja text that writes a chat as it was trained."
    return f"{{{{ raise_exception({_quoted(message)}) }}}}"


def _settings_in(text: object) -> dict[str, Any]:
    """Read the fields of a dataclass from its `repr`, with a class as its name. Nothing in it is run."""
    if not isinstance(text, str) or len(text) > _LONGEST_REPR:
        return {}
    source = _STRING_OR_CLASS.sub(lambda match: match[1] or repr(match[2]), text)
    try:
        call = ast.parse(source, mode="eval").body
        keywords = call.keywords if isinstance(call, ast.Call) else []
        return {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in keywords}
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return {}


def _restated(meta: Mapping[str, Any], args: Mapping[str, Any]) -> str | None:
    """Write a template's settings as Jinja. Return None where they do not tell all that it does."""
    if meta.get("template_cls") not in _PLAIN_CLASSES:
        return None
    try:
        parts = {name: _joined(meta[name] or []) for name in ("prefix", "prompt", "chat_sep", "suffix")}
        parts["system_prefix"] = _joined(meta["system_prefix"] or [])
    except (KeyError, TypeError):
        return None
    parts["cannot_place_system"] = "false"
    if meta["system_prefix"] is None:  # it has no place for one, or one that is not recorded
        parts["cannot_place_system"] = "system"
        parts["system_prefix"] = "raise_exception('its training template has no system prompt')"
    keeps_thoughts = args.get("preserve_thinking") or meta.get("preserve_thinking")
    parts["earlier_answer"] = "message.content"
    if meta.get("is_thinking") and not keeps_thoughts:
        without_thought = "message.content.split('</think>')[-1].strip()"
        parts["earlier_answer"] = f"{_quoted(meta.get('history_thinking_prefix'))} ~ {without_thought}"
    adds_empty_thought = args.get("add_non_thinking_prefix") is not False
    parts |= {
        "default_system": _quoted(meta.get("default_system")),
        "leading": "leading_tokens" if meta.get("auto_add_bos") else "''",
        # With no separator, it reads the last round alone.
        "turns": "turns" if meta["chat_sep"] is not None else "turns[(turns | length - 1) // 2 * 2:]",
        "no_thought": _quoted(meta.get("non_thinking_prefix") if adds_empty_thought else ""),
        "opening": _opening(meta, args),
    }
    return re.sub(r"\$(\w+)", lambda match: parts[match[1]], _CHAT)


def _opening(meta: Mapping[str, Any], args: Mapping[str, Any]) -> str:
    """Return the Jinja for what a reply is made to begin with, which turns thinking on or off."""
    forced = args.get("response_prefix")
    forced = meta.get("response_prefix") if forced is None else forced
    if forced is not None:
        return f"{{{{ {_quoted(forced)} }}}}"
    on, off = (f"{{{{ {_quoted(meta.get(name))} }}}}" for name in ("thinking_prefix", "non_thinking_prefix"))
    if not meta.get("non_thinking_prefix"):
        return on if meta.get("is_thinking") else ""
    usually = bool(args.get("enable_thinking"))
    return f"{{% if enable_thinking | default({usually}) %}}{on}{{% else %}}{off}{{% endif %}}"


def _joined(pieces: list[Any]) -> str:
    """Return a Jinja expression for a list of texts with placeholders, and of lists of named tokens."""
    terms = []
    for piece in pieces:
        if isinstance(piece, str):
            parts = filter(None, _PLACEHOLDER.split(piece))
            terms += [
                f"({_PLACEHOLDERS[part]})" if part in _PLACEHOLDERS else _quoted(part) for part in parts
            ]
        else:
            terms += [_TOKENS[name] for name in piece]
    return " ~ ".join(terms) or "''"


def _quoted(text: object) -> str:
    return json.dumps(text if isinstance(text, str) else "", ensure_ascii=False)
