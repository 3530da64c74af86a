"""The registry's fields, for a file and for --option. Once read, they are inherited and their paths absolute."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from engines.spec import Kind, Precision
from stepscope.catalog.values import (
    LISTED,
    LOWER,
    Companion,
    Count,
    Id,
    Loader,
    Place,
    Probes,
    Prose,
    Size,
    Template,
    Variable,
    from_text,
)
from stepscope.units import parse_seconds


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
    lr: float | None = None
    parameters: Count | None = Field(None, gt=0)
    size: Size | None = None  # to download, or on disk
    note: Prose = ""
    examples: Annotated[tuple[str, ...], LISTED] = ()
    template: Template | None = None
    precision: Annotated[Precision, LOWER] | None = None
    context: Count | None = Field(None, ge=8)
    n_gpu_layers: Count | None = Field(None, ge=-1)
    tokenizer: Companion | None = None
    base: Companion | None = None
    loader: Loader | None = None
    n_head: Count | None = Field(None, gt=0)
    gelu: Annotated[Literal["erf", "tanh"], LOWER] | None = None
    opt_in: bool = False  # offered only if the owner names it
    expert_cache: Size | None = Field(None, gt=0)
    expert_disk: Size | None = Field(None, gt=0)
    trust_remote_code: bool = False
    init: Annotated[Literal["random"], LOWER] | None = None
    probes: Probes = ()  # names, and attribute paths on the model
    remote: Annotated[Literal["openai", "nanochat"], LOWER] | None = None  # `source` is then such a server
    remote_model: str | None = None  # its name on that server
    api_key_env: Variable | None = None  # the variable that holds that server's key


class Entry(Inherited):
    """One checkpoint on offer."""

    id: str
    label: str
    source: str
    run: str  # its run's id
    aliases: tuple[str, ...] = ()


class Stage(_Frozen):
    """A part of a run with a log of its own, such as pretraining or a fine-tune."""

    id: str
    label: str
    log: str | None = None  # a local file or folder, an hf:// source or a URL


class Run(_Frozen):
    id: str
    label: str
    description: str = ""
    stages: tuple[Stage, ...] = ()
    checkpoints: tuple[Entry, ...] = ()  # in training order
    source: str | None = None  # set instead of checkpoints, until the catalog has discovered them
    defaults: dict[str, Any] = {}  # the fields that those checkpoints inherit


class Globals(_Frozen):
    title: Prose | None = None
    default_model: Id | None = None
    selection: Annotated[tuple[Id, ...], LISTED] = ()  # the panes that the page opens on
    max_resident: Count | None = Field(None, ge=1)
    ram: Size | None = Field(None, gt=0)
    disk: Size | None = Field(None, gt=0)  # that Stepscope's own downloads and conversions may take
    idle_timeout: Annotated[float, from_text(parse_seconds)] | None = Field(None, ge=0)  # 0 never unloads
    download: Annotated[tuple[Id, ...], LISTED] = ()  # fetched at start, in the background
    preload: Annotated[tuple[Id, ...], LISTED] = ()  # loaded at start, in the background


class Registry(Globals):
    runs: tuple[Run, ...]
