"""Fields of a checkpoint that are each valid, and wrong together."""

from collections.abc import Mapping
from typing import Any

from stepscope.catalog.errors import RegistryError
from stepscope.catalog.sources import Hub, Url, parse_source

_NEED_FILES = (
    "expert_cache",
    "expert_disk",
    "trust_remote_code",
    "init",
    "loader",
    "base",
    "probes",
    "strength",
)


def conflict(fields: Mapping[str, Any]) -> tuple[str, str] | None:
    """Return the field at fault, and what to do about it. A server's address is never quoted."""
    if fields.get("remote"):
        if not isinstance(parse_source(fields["source"]), Url):
            return "source", "with `remote`, source is a server's address, like https://host/v1."
        for name in _NEED_FILES:
            if fields.get(name):
                return name, f"{name} has no meaning for a `remote` model, which runs elsewhere. Remove it."
        if fields.get("template"):
            return "template", "a `remote` server applies its own template. Remove this one."
        return None
    for name in ("remote_model", "api_key_env", "copy_of"):
        if fields.get(name):
            return name, f"{name} is for a model on another server. Add `remote: openai`, or remove it."
    return _of_strength(fields) or _of_remote_code(fields)


def _of_strength(fields: Mapping[str, Any]) -> tuple[str, str] | None:
    if fields.get("start") and not fields.get("strength"):
        return "start", "start is what a `strength` is counted from. Add one, or remove it."
    for name in ("before_training", "expert_cache"):
        if fields.get("strength") and fields.get(name):
            return "strength", f"a model with `{name}` cannot run at a strength. Remove one of them."
    return None


def _of_remote_code(fields: Mapping[str, Any]) -> tuple[str, str] | None:
    if not fields.get("trust_remote_code"):
        return None
    for name in ("source", "base", "start"):
        source = parse_source(fields[name]) if fields.get(name) else None
        if isinstance(source, Hub) and not source.is_pinned:
            return name, unpinned(name, source)
    return None


def unpinned(name: str, hub: Hub) -> str:
    return (
        f"trust_remote_code runs the Python in {hub.repo}, so {name} must pin the commit that you have read. "
        f"Write hf://{hub.repo}@COMMIT, with all 40 characters of its hash."
    )


def refuse_conflict(fields: Mapping[str, Any]) -> None:
    found = conflict(fields)
    if found:
        raise RegistryError(found[1])
