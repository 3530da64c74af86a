"""One field's text to its value, the same for a registry file and for --option. A mistake is a ValueError."""

import functools
import math
import re
from collections.abc import Mapping
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, get_args

from pydantic import TypeAdapter, ValidationError

from engines.spec import Kind, Precision
from stepscope.catalog.errors import RegistryError, SourceError, quoted, suggestion
from stepscope.catalog.schema import Entry, Registry
from stepscope.catalog.sources import parse_companion, parse_source
from stepscope.units import parse_bytes, parse_seconds

TEMPLATES = ("alpaca", "nanochat", "chatml", "roles")
CHECKPOINT_FIELDS = tuple(name for name in Entry.model_fields if name != "run")
INHERITED = tuple(name for name in CHECKPOINT_FIELDS if name not in ("id", "label", "aliases"))
SETTINGS = tuple(name for name in Registry.model_fields if name != "runs")
LISTS = ("examples", "aliases", "selection", "download", "preload")
SIZES = ("size", "ram", "disk", "expert_cache", "expert_disk")
MAX_PROBES = 32

_COUNTS = (
    "step",
    "tokens_seen",
    "parameters",
    "context",
    "n_gpu_layers",
    "n_head",
    "max_resident",
    "version",
)
_CHOICES = {
    "kind": get_args(Kind),
    "precision": get_args(Precision),
    "gelu": ("erf", "tanh"),
    "init": ("random",),
    "remote": ("openai", "nanochat"),
}
_SWITCH = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)
_SCALES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "t": 10**12}


def convert(name: str, text: str, folder: Path) -> Any:
    """The value of a field, or of one item of a list field. Relative paths start from `folder`."""
    if name in ("title", "label", "note", "description"):  # pasted from a web page, they would never wrap
        text = text.replace("\xa0", " ")
    if name in ("examples", "note", "description"):
        return text
    try:
        value = _value(name, text if name == "template" else text.strip(), folder)
        return _checker(name).validate_python(value)
    except ValidationError as error:
        raise ValueError(f"{quoted(text)} {error.errors()[0]['msg'].removeprefix('Input ')}.") from None
    except SourceError as error:
        raise ValueError(str(error)) from None


def probe(name: str, path: str) -> tuple[str, str]:
    """Only the spelling is checked. Whether the model has such an attribute shows when it loads."""
    name, path = name.strip(), path.strip()
    if not re.fullmatch(r"\w[\w .-]{0,63}", name):
        raise ValueError(f"{quoted(name)} cannot be a probe's name. Use letters, digits and underscores.")
    if not re.fullmatch(r"""\w[\w.\[\]'"-]{0,199}""", path) or path.count("[") != path.count("]"):
        raise ValueError(
            f"{quoted(path)} is not an attribute path. Write it like controller.levels[0], with no calls or sums."
        )
    return name, path


def parse_options(options: Mapping[str, str]) -> dict[str, Any]:
    allowed = [name for name in CHECKPOINT_FIELDS if name not in ("id", "aliases", "source", "stage")]
    values = {}
    for name, text in options.items():
        if name in CHECKPOINT_FIELDS and name not in allowed:
            raise RegistryError(
                f"--option applies to every checkpoint, so set {name} in a registry file instead."
            )
        if name not in allowed:
            raise RegistryError(f"Unknown option {quoted(name)}. {suggestion(name, allowed)}")
        try:
            value = convert(name, str(text), Path.cwd())
        except ValueError as error:
            raise RegistryError(f"--option {name}: {error}") from None
        values[name] = (value,) if name in LISTS else value
    return values


@functools.cache
def _checker(name: str) -> TypeAdapter[Any]:
    """The schema's own bounds for one field."""
    field = Entry.model_fields.get(name) or Registry.model_fields.get(name)
    if field is None or not field.metadata:
        return TypeAdapter(Any)
    bounded: Any = Annotated[field.annotation, *field.metadata]
    return TypeAdapter(bounded)


def _value(name: str, text: str, folder: Path) -> Any:
    if name in _CHOICES:
        return _choice(text, _CHOICES[name])
    if name in _COUNTS:
        return _count(text)
    if name in SIZES:
        return _size(text)
    match name:
        case "id" | "aliases" if not re.fullmatch(r"\w[\w.:/@+-]{0,199}", text):
            raise ValueError(f"{quoted(text)} cannot be an id. Use letters, digits, dots and dashes.")
        case "opt_in" | "trust_remote_code":
            if text.lower() not in _SWITCH:
                raise ValueError(f"{quoted(text)} is neither true nor false. Write one of them.")
            return _SWITCH[text.lower()]
        case "api_key_env" if not re.fullmatch(r"(?!hf_|gsk_|sk_)[A-Za-z_]\w{0,99}", text):
            # Not quoted, since it is probably the key.
            raise ValueError("this is the name of a variable, like MY_API_KEY. Put the key in that variable.")
        case "probes":
            pairs = [re.split(r"[=:]", pair, maxsplit=1) for pair in text.strip("{}").split(",")]
            if len(pairs) > MAX_PROBES or any(len(pair) != 2 for pair in pairs):
                raise ValueError(
                    f"write up to {MAX_PROBES} of them, like rank=levels[index],error=pid.error."
                )
            return tuple(dict(probe(*pair) for pair in pairs).items())
        case "loss" | "lr":
            return _number(text)
        case "idle_timeout":
            return parse_seconds(text)
        case "template":
            return text if "{{" in text or "{%" in text else _choice(text.strip(), TEMPLATES)
        case "source" | "log":
            return str(parse_source(text, folder))
        case "tokenizer" | "base":
            return str(parse_companion(text, folder))
        case "loader":
            return _loader(text, folder)
    return text


def _choice(text: str, choices: tuple[str, ...]) -> str:
    if text.lower() not in choices:
        raise ValueError(f"{quoted(text)} is unknown. {suggestion(text, choices)}")
    return text.lower()


def _count(text: str) -> int:
    plain = re.sub(r"(?<=\d)[,_ \xa0\u202f](?=\d{3}(?!\d))", "", text.lower())
    match = re.fullmatch(r"([+-]?\d{1,18}(?:\.\d{1,18})?(?:e\+?\d{1,2})?) ?([kmbt]?)", plain)
    # "3.000" is three to some and three thousand to others.
    if match and not re.fullmatch(r"\d{1,3}\.\d{3}", plain):
        value = Decimal(match[1]) * _SCALES[match[2]]
        if value == int(value) and value < 10**18:
            return int(value)
    raise ValueError(f"{quoted(text)} is not a whole number. Write it like 3000 or 135M.")


def _number(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ValueError(f"{quoted(text)} is not a number. Write it like 2.91 or 6e-4.")
    return value


def _size(text: str) -> int:
    size = parse_bytes(text)
    if text.isdigit() and size >= 10**14:
        raise ValueError(f"a bare number means GB. For bytes, write {text}B.")
    return size


def _loader(text: str, folder: Path) -> str:
    file, _, function = text.rpartition(":")
    if not file.endswith(".py") or not function.isidentifier() or "://" in file:
        raise ValueError(f"{quoted(text)} must name a local file and a function in it, like model.py:load.")
    return f"{parse_source(file, folder)}:{function}"
