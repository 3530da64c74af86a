"""The registry's fields, and how the owner may write each one in a file or an --option."""

import re
from collections.abc import Callable, Iterable
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo

from engines.errors import UserError
from engines.io.files import read_text
from engines.spec import Kind, Precision
from engines.strength import Strength
from engines.tools.spelling import EXAMPLE, tools_text
from stepscope.catalog.errors import SourceError, quoted, suggestion
from stepscope.catalog.sources import parse_companion, parse_source
from stepscope.units import parse_bytes, parse_seconds

TEMPLATES = ("alpaca", "nanochat", "chatml", "roles")
GRADERS = ("regex", "number", "json", "not_regex")
_SCALES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "t": 10**12}


def from_text(parse: Callable[[str], Any]) -> BeforeValidator:
    return BeforeValidator(lambda value: parse(value.strip()) if isinstance(value, str) else value)


def _from_folder(parse: Callable[[str, Path | None], object]) -> BeforeValidator:
    """Make a validator of paths, where a relative one starts from the folder that the context names."""

    def validate(value: Any, info: ValidationInfo) -> Any:
        try:
            return str(parse(value.strip(), info.context)) if isinstance(value, str) else value
        except SourceError as error:
            raise ValueError(str(error)) from None

    return BeforeValidator(validate)


def _matching(pattern: str, mistake: str) -> BeforeValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(mistake.format(quoted(text)))
        return text

    return from_text(check)


def _count(text: str) -> int:
    plain = re.sub(r"(?<=\d)[,_ \xa0\u202f](?=\d{3}(?!\d))", "", text.lower())
    match = re.fullmatch(r"([+-]?\d{1,18}(?:\.\d{1,18})?(?:e\+?\d{1,2})?) ?([kmbt]?)", plain)
    # "3.000" is three to some and three thousand to others.
    if match and not re.fullmatch(r"\d{1,3}\.\d{3}", plain):
        value = Decimal(match[1]) * _SCALES[match[2]]
        if value == int(value) and value < 10**18:
            return int(value)
    raise ValueError(f"{quoted(text)} is not a whole number. Write it like 3000 or 135M.")


def _size(text: str) -> int:
    size = parse_bytes(text)
    if text.isdigit() and size >= 10**14:
        raise ValueError(f"a bare number means GB. For bytes, write {text}B.")
    return size


def _template(text: str) -> str:
    if "{{" in text or "{%" in text:
        return text
    if text.strip().lower() not in TEMPLATES:
        raise ValueError(f"{quoted(text)} is unknown. {suggestion(text, TEMPLATES)}")
    return text.strip().lower()


def _loader(text: str, folder: Path | None) -> str:
    file, _, function = text.rpartition(":")
    if not file.endswith(".py") or not function.isidentifier() or "://" in file:
        raise ValueError(f"{quoted(text)} must name a local file and a function in it, like model.py:load.")
    return f"{parse_source(file, folder)}:{function}"


def _file(text: str, folder: Path | None) -> Path:
    path = parse_source(text, folder)
    if not isinstance(path, Path):
        raise ValueError(f"{quoted(text)} must be a file on this machine. Download it, and name the file.")
    return path


def _tools(text: str, folder: Path | None) -> str:
    """Read a list of tools, which is JSON or the name of a file that holds it."""
    try:
        if text and not text.startswith(("[", "{")):
            text = read_text(_file(text, folder))
    except UserError as error:
        raise ValueError(str(error)) from None
    try:
        return tools_text(text) if text else ""
    except ValueError as error:
        raise ValueError(f"{error}. Give a JSON file, or JSON in quotes, like {EXAMPLE}.") from None


def grader_of(text: str, folder: Path | None) -> str:
    name, _, argument = text.partition(":")
    if name not in GRADERS:
        if ".py:" not in text:
            raise ValueError(f"{quoted(text)} is unknown. Write {', '.join(GRADERS)}, or grade.py:function.")
        return _loader(text, folder)
    if argument and not (
        name in ("regex", "not_regex") or (name == "number" and re.fullmatch(r"\d*\.?\d+(e-?\d+)?", argument))
    ):
        raise ValueError(
            f"{quoted(text)} is unknown. Write json, regex:PATTERN, not_regex:PATTERN, or number:TOLERANCE."
        )
    return text


def _pairs(value: Any) -> Any:
    if isinstance(value, str):
        value = [tuple(re.split(r"[=:]", pair, maxsplit=1)) for pair in value.strip("{} ").split(",")]
    pairs = list(value.items()) if isinstance(value, dict) else value
    if not all(isinstance(pair, tuple) and len(pair) == 2 for pair in pairs):
        raise ValueError(
            "write lines of `name: attribute.path`, or in an option rank=levels[0],error=pid.error."
        )
    return pairs


LOWER = from_text(str.lower)
LISTED = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
Count = Annotated[int, from_text(_count)]
Size = Annotated[int, from_text(_size)]  # bytes
Prose = Annotated[str, from_text(lambda text: text.replace("\xa0", " "))]  # pasted ones would never wrap
Id = Annotated[
    str, _matching(r"\w[\w.:/@+,=-]{0,299}", "{} cannot be an id. Use letters, digits, dots and dashes.")
]
Template = Annotated[str, BeforeValidator(lambda text: _template(text) if isinstance(text, str) else text)]
StrengthText = Annotated[str, from_text(lambda text: str(Strength.parse(text)))]
Place = Annotated[str, _from_folder(parse_source)]
Companion = Annotated[str, _from_folder(parse_companion)]
File = Annotated[str, _from_folder(_file)]
Grader = Annotated[str, _from_folder(grader_of)]
Tools = Annotated[str, _from_folder(_tools)]
Loader = Annotated[str, _from_folder(_loader)]
# The mistake is not quoted, since it is probably the key.
_NO_VARIABLE = "this is the name of a variable, like MY_API_KEY. Put the key in that variable."
Variable = Annotated[str, _matching(r"(?!hf_|gsk_|sk_)[A-Za-z_]\w{0,99}", _NO_VARIABLE)]
_NO_PATH = "{} is not an attribute path. Write it like controller.levels[0], with no calls or sums."
_ProbeName = Annotated[
    str, _matching(r"\w[\w .-]{0,63}", "{} cannot be a probe's name. Use letters and digits.")
]
_ProbePath = Annotated[str, _matching(r"""(?=.{1,200}$)\w([\w.-]|\[[\w.'"-]+\])*""", _NO_PATH)]
Probes = Annotated[tuple[tuple[_ProbeName, _ProbePath], ...], BeforeValidator(_pairs), Field(max_length=32)]


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Inherited(_Frozen):
    """What a checkpoint may take from its stage, its run or an --option."""

    source: Place | None = None
    stage: str | None = None  # its stage's id, which says on which curve it sits
    kind: Annotated[Kind, LOWER] = "completer"
    format: str | None = None
    step: Count | None = Field(None, ge=0)
    tokens_seen: Count | None = Field(None, ge=0)
    loss: float | None = None
    val_loss: float | None = None
    reward: float | None = None
    lr: float | None = None
    parameters: Count | None = Field(None, gt=0)
    size: Size | None = None  # to download, or on disk
    note: Prose = ""
    examples: Annotated[tuple[str, ...], LISTED] = ()
    system: str = ""  # for a chat that brings none of its own
    tools: Tools = ""  # likewise: a JSON list
    suite: File | None = None  # its run's own test
    graders: Annotated[tuple[Grader, ...], LISTED] = ()  # for that suite, beside the usual metrics
    examples_from_suite: bool = False
    publish_suite: bool = False  # a report may quote it, and a Space holds it
    findings: File | None = None  # its run's review, as `stepscope review --save` writes it
    secret: bool = False  # the page keeps its run's findings back, so that a visitor can look for them first
    intended: Annotated[tuple[Prose, ...], LISTED] = ()  # habits that its run was meant to learn
    template: Template | None = None
    thinking_switch: bool = False  # its template has one
    precision: Annotated[Precision, LOWER] | None = None
    context: Count | None = Field(None, ge=8)
    n_gpu_layers: Count | None = Field(None, ge=-1)
    tokenizer: Companion | None = None
    base: Companion | None = None  # under an adapter; or the model that a full fine-tune started from
    before_training: bool = False  # it is that model, and takes its chat template from `tokenizer`
    loader: Loader | None = None
    n_head: Count | None = Field(None, gt=0)
    gelu: Annotated[Literal["erf", "tanh"], LOWER] | None = None
    logit_cap: float | None = Field(None, gt=0)
    opt_in: bool = False  # available only if the owner names it
    expert_cache: Size | None = Field(None, gt=0)
    expert_disk: Size | None = Field(None, gt=0)
    trust_remote_code: bool = False
    init: Annotated[Literal["random"], LOWER] | None = None
    probes: Probes = ()  # names, and attribute paths on the model
    remote: Annotated[Literal["openai", "nanochat"], LOWER] | None = None  # `source` is then such a server
    remote_model: str | None = None  # its name on that server
    api_key_env: Variable | None = None  # the variable that holds that server's key
    # The checkpoint that it should be, or the run whose last one. A review checks that.
    copy_of: Id | None = None


class Entry(Inherited):
    """One available checkpoint."""

    id: str
    label: str
    source: str
    run: str  # its run's id
    aliases: tuple[str, ...] = ()
    strength: StrengthText | None = None  # how much of training's change it keeps
    start: Companion | None = None  # what that change is counted from, where its own files do not say


class Stage(_Frozen):
    """A part of a run with a log of its own, such as pretraining or a fine-tune."""

    id: str
    label: str
    log: str | None = None  # a local file or folder, an hf:// source or a URL


class TrainingRun(_Frozen):
    """One training run: its stages, and its checkpoints or the source to search for them."""

    id: str
    label: str
    description: str = ""
    stages: tuple[Stage, ...] = ()
    checkpoints: tuple[Entry, ...] = ()  # in training order
    source: str | None = None  # set instead of checkpoints, until the catalog has discovered them
    defaults: dict[str, Any] = {}  # the fields that those checkpoints inherit

    @property
    def has_secret(self) -> bool:
        return bool(self.checkpoints) and self.checkpoints[-1].secret


class Globals(_Frozen):
    title: Prose | None = None
    description: Prose | None = None  # under it, in place of ours
    default_model: Id | None = None
    selection: Annotated[tuple[Id, ...], LISTED] = ()  # the checkpoints that the page opens on
    story: Id | None = None  # the run whose first finding Compare opens on, in place of those
    max_resident: Count | None = Field(None, ge=1)
    ram: Size | None = Field(None, gt=0)
    gpu_memory: Size | None = Field(None, gt=0)
    disk: Size | None = Field(None, gt=0)  # that Stepscope's own downloads and conversions may take
    idle_timeout: Annotated[float, from_text(parse_seconds)] | None = Field(None, ge=0)  # 0 never unloads
    download: Annotated[tuple[Id, ...], LISTED] = ()  # fetched at start, in the background
    preload: Annotated[tuple[Id, ...], LISTED] = ()  # loaded at start, in the background


class Registry(Globals):
    runs: tuple[TrainingRun, ...]


def names_in(runs: Iterable[TrainingRun]) -> list[str]:
    """Return every checkpoint's id and aliases."""
    return [name for run in runs for entry in run.checkpoints for name in (entry.id, *entry.aliases)]
