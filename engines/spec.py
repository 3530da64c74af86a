"""What an engine is told about the model to run, and what it can tell from the files' headers."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Protocol

from engines.devices import Device, Hardware, find

Kind = Literal["completer", "chat"]
Precision = Literal["float32", "float16", "bfloat16", "q8"]

ADAPTERS = ("peft", "gguf-lora")  # the formats that need a base
GGUFS = ("gguf", "gguf-lora")  # the formats that run as they are stored
BATCH_SLOTS = 16  # whoever asks for this many slots has batches to run
SCORED_ROWS = 64  # of logits that a worker holds for one text at a time
DEFAULT_CONTEXT = 2048  # some models declare 131,072 tokens, which is gigabytes of KV cache


@dataclass(frozen=True)
class ModelSpec:
    """One model, with every file already on this machine."""

    path: Path  # a weights file, or a transformers or PEFT folder
    precision: Precision | None = None  # None: the fastest that stays true to the weights
    runtime: Literal["llama.cpp", "torch"] | None = None  # set by the precision plan, as are the next three
    converted: Path | None = None  # our GGUF of it, which llama.cpp runs in its place
    wide_keys: bool = False  # llama.cpp caches attention's keys in float32
    shares_base: bool = False  # it runs in its base's worker, and `converted` is None
    device: Device = "auto"
    found: Hardware | None = None  # what `device` came to in the web process, so that no worker looks again
    gpu_memory: int | None = None  # bytes that its worker may hold on the GPU; None: whatever is free
    context: int | None = None  # tokens per visitor
    slots: int = 4  # visitors decoded at once
    is_for_batches: bool = False  # it is loaded for a command's many requests, and not for panes
    n_gpu_layers: int | None = None
    tokenizer: Path | None = None  # a tokenizer file or folder, instead of the checkpoint's own
    before_training: bool = False  # a run's start: `tokenizer` is the run's, and brings the chat template
    base: Path | None = None  # the model that an adapter sits on
    deeper: tuple[Path, ...] = ()  # where that is an adapter too: its base, and so on
    strength: str | None = None  # how much of training's change it keeps, as engines/strength.py spells it
    start: Path | None = None  # what that change is counted from, unless it is an adapter's base
    loader: str | None = None  # "/path/model.py:function": the owner's own code
    n_head: int | None = None  # for files that do not record it
    gelu: Literal["erf", "tanh"] | None = None  # overrides the form that the format implies
    logit_cap: float | None = None  # nanochat's, which its files do not record
    trust_remote_code: bool = False  # run the Python that comes with the checkpoint
    init: Literal["random"] | None = None  # run a model that comes with no weights
    probes: tuple[tuple[str, str], ...] = ()  # names, and attribute paths on the model
    expert_cache: int | None = None  # bytes of RAM for experts, which are then fetched on demand
    expert_disk: int | None = None  # bytes of disk for them
    fetch: "ExpertSource | None" = None  # set together with `expert_cache`

    @property
    def hardware(self) -> Hardware:
        return self.found or find(self.device)

    def of_base(self) -> "ModelSpec":
        assert self.base is not None
        below = self.deeper[0] if self.deeper else None
        return ModelSpec(
            self.base, base=below, deeper=self.deeper[1:], trust_remote_code=self.trust_remote_code
        )

    def as_trained(self) -> "ModelSpec":
        """Return the checkpoint itself, without any strength."""
        return replace(self, strength=None, start=None)

    def of_start(self) -> "ModelSpec":
        """Return what its run began with. If that is an adapter too, it lies on the same base."""
        assert self.start is not None
        return ModelSpec(
            self.start, base=self.base, deeper=self.deeper, trust_remote_code=self.trust_remote_code
        )

    @property
    def weights_path(self) -> Path:
        """The whole model at the bottom: its own, unless it is an adapter."""
        if self.deeper:
            return self.deeper[-1]
        return self.base or self.path


class ExpertSource(Protocol):
    """Where a model's experts are fetched from. The rest of it is the experts package's business."""

    @property
    def revision(self) -> str: ...

    @property
    def folder(self) -> Path | None: ...

    @property
    def local_files(self) -> list[Path]: ...

    def resident_bytes(self, spec: ModelSpec) -> int: ...


@dataclass(frozen=True)
class Facts:
    """What a checkpoint's headers say. None means that they do not."""

    format: str
    parameters: int | None = None
    weight_bytes: int = 0  # as stored, without optimizer state
    rough_parameters: int = 0  # from its configuration, where there are no weights to count
    layers: int | None = None
    width: int | None = None  # of the embedding
    vocab_size: int | None = None  # rows of the embedding, padding included
    context: int | None = None  # the model's own
    kv_values_per_token: int = 0  # keys and values, over all layers
    experts: int = 0  # per layer; 0 for a dense model
    active_experts: int = 0
    changes_at: tuple[int, ...] = ()  # positions past which a window or a scaled rotation begins to tell
    kind: Kind | None = None
    thinking_switch: bool | None = None  # its template has one
    step: int | None = None
    loss: float | None = None
    needs_tokenizer: str | None = None  # a Hub repository to fetch into ModelSpec.tokenizer
    needs_base: str | None = None  # a Hub repository or a folder to put into ModelSpec.base
    base_revision: str | None = None  # of that repository
    adapter_bytes: int = 0  # of `weight_bytes`, those that are not the base's
    is_quantised: bool = False  # a transformers model with packed weights; `parameters` counts them unpacked
    four_bit_parameters: int = 0  # those that may stay in 4 bits as the model runs


def context_for(spec: ModelSpec, own: int | None) -> int:
    """Return the tokens per visitor: what the owner asked for, but no more than the model was built for."""
    wanted = spec.context or DEFAULT_CONTEXT
    return min(wanted, own) if own else wanted
