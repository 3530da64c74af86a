"""The registry once it is read: defaults applied, fields inherited, local paths absolute."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from engines.spec import Kind, Precision


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Entry(_Frozen):
    """One checkpoint on offer."""

    id: str
    label: str
    source: str
    run: str  # its run's id
    stage: str | None = None  # its stage's id, which says on which curve it sits
    kind: Kind = "completer"
    format: str | None = None
    step: int | None = Field(None, ge=0)
    tokens_seen: int | None = Field(None, ge=0)
    loss: float | None = None
    lr: float | None = None
    parameters: int | None = Field(None, gt=0)
    size: int | None = None  # bytes to download, or on disk
    note: str = ""
    examples: tuple[str, ...] = ()
    aliases: tuple[str, ...] = ()
    template: str | None = None
    precision: Precision | None = None
    context: int | None = Field(None, ge=8)
    n_gpu_layers: int | None = Field(None, ge=-1)
    tokenizer: str | None = None
    base: str | None = None
    loader: str | None = None
    n_head: int | None = Field(None, gt=0)
    gelu: Literal["erf", "tanh"] | None = None
    opt_in: bool = False  # offered only if the owner names it
    expert_cache: int | None = Field(None, gt=0)  # bytes
    expert_disk: int | None = Field(None, gt=0)
    trust_remote_code: bool = False
    init: Literal["random"] | None = None
    probes: tuple[tuple[str, str], ...] = ()  # names, and attribute paths on the model
    remote: Literal["openai", "nanochat"] | None = None  # `source` is then a server that speaks this
    remote_model: str | None = None  # its name on that server
    api_key_env: str | None = None  # the variable that holds that server's key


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


class Registry(_Frozen):
    runs: tuple[Run, ...]
    title: str | None = None
    default_model: str | None = None
    selection: tuple[str, ...] = ()  # the panes that the page opens on
    max_resident: int | None = Field(None, ge=1)
    ram: int | None = Field(None, gt=0)  # bytes
    disk: int | None = Field(None, gt=0)  # bytes that Stepscope's own downloads and conversions may take
    idle_timeout: float | None = Field(None, ge=0)  # seconds; 0 never unloads
    download: tuple[str, ...] = ()  # fetched at start, in the background
    preload: tuple[str, ...] = ()  # loaded at start, in the background
