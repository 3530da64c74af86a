"""Build a transformers model from a checkpoint's tensors, and step it with one KV cache per slot."""

import copy
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch
import transformers
from transformers.pytorch_utils import Conv1D

from engines.decoders.weights import linear, load
from engines.errors import ModelError, UserError
from engines.readers.checkpoint import Transformers
from engines.readers.source import refuse_mismatch
from engines.readers.tensors import Tensor
from engines.runtime import Chunk

_KEYS_AND_VALUES = {"full_attention", "sliding_attention", "chunked_attention"}

# These only call their linear layers, and never look at a layer's weight, so the layers can be replaced.
PLAIN_LINEAR = (
    "gpt2",
    "gpt_neox",
    "llama",
    "mistral",
    "nanochat",
    "olmo2",
    "phi",
    "qwen2",
    "qwen3",
    "smollm3",
)


class _OnDemand:
    """Read when transformers slices it, as it does a safetensors entry, so that no file is ever mapped."""

    def __init__(self, tensor: Tensor, dtype: torch.dtype) -> None:
        self._tensor = tensor
        self._dtype = dtype

    def __getitem__(self, index: Any) -> torch.Tensor:
        return load(self._tensor, self._dtype)[index]


def build(architecture: Transformers, tensors: Mapping[str, Tensor], dtype: torch.dtype, name: object) -> Any:
    """The model with exactly these tensors. transformers itself would fill a gap with random numbers."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    kind = architecture.config["model_type"]
    known = transformers.CONFIG_MAPPING[kind] if kind in transformers.CONFIG_MAPPING else None  # noqa: SIM401
    if known not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING or architecture.config.get("is_encoder_decoder"):
        raise ModelError(
            f"{name} is a {kind!r} model, which transformers {transformers.__version__} cannot "
            "generate text with. Code that comes with a model is never run; opt in with "
            "`loader: model.py:function`."
        )
    try:
        config = known.from_dict(copy.deepcopy(dict(architecture.config)))  # type: ignore[union-attr]
        model_class = transformers.MODEL_FOR_CAUSAL_LM_MAPPING[known]
        if model_class.config_class is not known:  # the text half of a model that also sees
            config = config.get_text_config()
        model, report = model_class.from_pretrained(
            None,
            config=config,
            state_dict={key: _OnDemand(tensor, dtype) for key, tensor in tensors.items()},
            dtype=dtype,
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # so that they are reported below, by name
        )
    except (UserError, MemoryError):
        raise
    except Exception as error:  # each architecture validates its settings in its own way
        cause = " ".join(str(error).split())[:300]
        raise ModelError(f"transformers cannot build {name}: {cause} Check its config.json.") from error
    wrong = [
        f"{key} is {tuple(found)}, not {tuple(wanted)}" for key, found, wanted in report["mismatched_keys"]
    ]
    refuse_mismatch(name, report["missing_keys"], report["unexpected_keys"], wrong)
    if getattr(config, "is_decoder", None) is False and known in transformers.MODEL_FOR_MASKED_LM_MAPPING:
        raise ModelError(f"{name} fills in masked words and cannot continue a text. Name a causal model.")
    return model.eval().requires_grad_(False)


def narrow(model: Any) -> None:
    """Make the matrices float16. Where the architecture allows, the residual stream is float32."""
    if model.config.model_type not in PLAIN_LINEAR or any(hasattr(m, "base_layer") for m in model.modules()):
        for parameter in model.parameters():  # not the buffers: rotary frequencies need float32
            if parameter.is_floating_point():
                parameter.data = parameter.data.half()
        return
    for name in [
        name for name, _ in model.named_modules()
    ]:  # by name, so that each old layer is freed at once
        module = model.get_submodule(name)
        if isinstance(module, torch.nn.Linear | Conv1D):
            weight = module.weight.data.T if isinstance(module, Conv1D) else module.weight.data
            model.set_submodule(name, linear(weight.half().contiguous(), module.bias))
        elif isinstance(module, torch.nn.Embedding):
            module.half().register_forward_hook(lambda _module, _ids, rows: rows.float())
        else:
            for parameter in module.parameters(recurse=False):
                parameter.data = parameter.data.float()


class TransformersModel:
    def __init__(self, model: Any, slots: int, device: str) -> None:
        self.module = model
        self._device = device
        accepted = inspect.signature(model.forward).parameters
        self._trims = "logits_to_keep" in accepted
        self._cached = "cache" in accepted
        kinds = set(getattr(model.config.get_text_config(), "layer_types", None) or ())
        # A recurrent state cannot be rewound, and only its own model knows how to make one.
        self._rewinds = (
            self._cached and kinds <= _KEYS_AND_VALUES and not getattr(model, "_is_stateful", False)
        )
        self._caches: list[Any] = [None] * slots

    def run(self, chunks: Sequence[Chunk], held: Sequence[Sequence[int]]) -> list[torch.Tensor]:
        return [self._run(chunk, held[chunk.slot]) for chunk in chunks]

    def _run(self, chunk: Chunk, before: Sequence[int]) -> torch.Tensor:
        ids, cache = list(chunk.ids), self._caches[chunk.slot]
        if cache is None or (not self._rewinds and len(ids) > 1):  # recurrent models resume one id at a time
            # With no config, sliding-window layers keep all their keys too, and so can be rewound.
            ids, cache = [*before, *ids], transformers.DynamicCache() if self._rewinds else None
        options: dict[str, Any] = {"cache": cache, "use_cache": True} if self._cached else {}
        if self._trims:
            options["logits_to_keep"] = max(chunk.rows, 1)  # 0 would mean all
        output = self.module(input_ids=torch.tensor([ids], device=self._device), **options)
        self._caches[chunk.slot] = output.get("cache")
        return output.logits[0, output.logits.shape[1] - chunk.rows :]

    def rewind(self, slot: int, length: int) -> int:
        cache = self._caches[slot]
        if length and self._rewinds and cache is not None:
            cache.crop(length - cache.get_seq_length())
            return length
        self._caches[slot] = None
        return 0
