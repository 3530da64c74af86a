"""What the GPT-2 layouts share, once their tensors have the names in `Gpt2`: the checks and the facts."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal

from engines.errors import ModelError
from engines.readers.checkpoint import Gpt2, Headers
from engines.readers.source import MAX_LAYERS, Source, check_shapes, refuse_mismatch, totals, whole_number
from engines.readers.tensors import Tensor
from engines.spec import Facts, Kind
from engines.tokenizers import find_tokenizer

BIASED = frozenset({"ln_1", "attn.c_attn", "attn.c_proj", "ln_2", "mlp.c_fc", "mlp.c_proj", "ln_f"})


def _karpathy_name(name: str) -> str:
    return f"transformer.{name}" if name.startswith(("wte.", "wpe.", "h.", "ln_f.")) else name


def gpt2_headers(
    source: Source,
    format_name: str,
    tensors: Mapping[str, Tensor],
    settings: Mapping[str, Any],
    *,
    gelu: Literal["erf", "tanh"],
    biased: frozenset[str],
    step: int | None,
    loss: float | None = None,
    kind: Kind | None = None,
    tokenizer: Path | None = None,
    template: str | None = None,
    notes: tuple[str, ...] = (),
    spell: Callable[[str], str] = _karpathy_name,
) -> Headers:
    """Check a GPT-2's tensors against its settings, and return its headers.

    `settings` has nanoGPT's keys; the shapes supply whichever it lacks, except for the head count. `spell`
    gives a tensor's name in the file, for error messages.
    """
    path, tensors = source.path, dict(tensors)
    tied = tensors.get("wte.weight") or tensors.get("lm_head.weight")
    if path.suffix == ".safetensors" and tied:
        tensors = {"wte.weight": tied, "lm_head.weight": tied, **tensors}  # it keeps one of a tied pair
    tables = ("wte.weight", "wpe.weight")
    flat = [name for name in tables if name in tensors and len(tensors[name].shape) != 2]
    refuse_mismatch(path, [spell(name) for name in tables if name not in tensors], (), map(spell, flat))

    def setting(key: str, from_shapes: int) -> int:
        return whole_number(settings.get(key)) or from_shapes

    in_layers = (re.match(r"h\.(\d+)\.", name) for name in tensors)
    numbered = {int(match[1]) for match in in_layers if match}
    width = setting("n_embd", tensors["wte.weight"].shape[1])
    architecture = Gpt2(
        layers=min(setting("n_layer", max(numbered, default=0) + 1), MAX_LAYERS),
        heads=head_count(source, whole_number(settings.get("n_head")), width),
        width=width,
        hidden=4 * width,
        context=setting("block_size", tensors["wpe.weight"].shape[0]),
        vocab_size=setting("vocab_size", tensors["wte.weight"].shape[0]),
        gelu=source.spec.gelu or gelu,
    )
    shapes = {spell(name): shape for name, shape in _shapes(architecture, biased).items()}
    check_shapes(path, {spell(name): tensor for name, tensor in tensors.items()}, shapes)
    if tensors["lm_head.weight"] == tensors["wte.weight"]:
        del tensors["lm_head.weight"]

    facts = Facts(
        format_name,
        **totals(tensors),
        layers=architecture.layers,
        vocab_size=architecture.vocab_size,
        context=architecture.context,
        kv_values_per_token=2 * architecture.layers * width,
        kind=kind,
        step=step,
        loss=loss,
    )
    question = (
        f"{path} does not record its number of attention heads. Give it as `n_head` in the registry, "
        "or with --option n_head=N."
    )
    tokenizer = tokenizer or find_tokenizer(source.folder)
    lacks = None if architecture.heads else question
    return Headers(facts, architecture, tensors, (path,), notes, tokenizer, template, lacks)


def head_count(source: Source, recorded: int | None, width: int) -> int:
    """Return the number of attention heads, or 0 where neither the file nor the owner has said."""
    given = source.spec.n_head
    if recorded and given and recorded != given:
        raise ModelError(f"{source.path} records {recorded} heads, but `n_head` is {given}. Remove `n_head`.")
    heads = recorded or given or 0
    if heads < 0 or (heads and width % heads):
        raise ModelError(f"{source.path} is {width} wide, which {heads} heads cannot share. Check `n_head`.")
    return heads


def block_shapes(width: int) -> dict[str, tuple[int, ...]]:
    """Return the shapes of one layer's weights, in the order that llm.c stores them."""
    return {
        "ln_1": (width,),
        "attn.c_attn": (3 * width, width),
        "attn.c_proj": (width, width),
        "ln_2": (width,),
        "mlp.c_fc": (4 * width, width),
        "mlp.c_proj": (width, 4 * width),
    }


def _shapes(model: Gpt2, biased: frozenset[str]) -> dict[str, tuple[int, ...]]:
    width, table = model.width, (model.vocab_size, model.width)
    outer = {"wte": table, "wpe": (model.context, width), "ln_f": (width,), "lm_head": table}
    shapes: dict[str, tuple[int, ...]] = {}
    for prefix, parts in [("", outer), *((f"h.{n}.", block_shapes(width)) for n in range(model.layers))]:
        for part, shape in parts.items():
            shapes[f"{prefix}{part}.weight"] = shape
            if part in biased:
                shapes[f"{prefix}{part}.bias"] = shape[:1]
    return shapes
