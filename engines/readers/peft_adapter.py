"""A LoRA adapter that PEFT saved, with the transformers model under it. Merging is the runtime's job."""

import re
from dataclasses import replace
from pathlib import Path

from engines.errors import ModelError
from engines.readers.checkpoint import Headers, Peft, Transformers
from engines.readers.source import Source, totals
from engines.readers.transformers_folder import load_weights_file, open_transformers, trainer_progress
from engines.spec import Facts, ModelSpec
from engines.tokenizers import find_tokenizer
from engines.tokenizers.files import read_json

_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
_TABLE = re.compile(r"\.(embed_tokens|embed_in|wte|lm_head)(\.base_layer)?\.weight$")


def open_peft(source: Source) -> Headers | None:
    folder, config_path = source.folder, source.folder / "adapter_config.json"
    named = source.path.name in _WEIGHTS
    if not named and not (source.path in (folder, config_path) and config_path.is_file()):
        return None
    config = read_json(config_path)
    if config.get("peft_type") != "LORA" or config.get("alora_invocation_tokens"):
        raise ModelError(
            f"{folder} is a {config.get('peft_type')!r} adapter of a kind that is not supported: only LoRA is. "
            "Merge it with PEFT's merge_and_unload(), and save the whole model."
        )
    path = source.path if named else next((folder / n for n in _WEIGHTS if (folder / n).is_file()), None)
    if path is None:
        raise ModelError(f"{folder} has no {_WEIGHTS[0]}. Wait until it is written, or copy it there.")
    tensors, files = load_weights_file(path), (config_path, path)
    tokenizer = find_tokenizer(folder, folder.parent)

    if source.spec.base is None:
        wanted = _base_name(config.get("base_model_name_or_path"), folder)
        facts = Facts("peft", weight_bytes=totals(tensors)["weight_bytes"], needs_base=wanted)
        lacks = f"{folder} is an adapter. Set `base` to {wanted or 'the model that it was trained on'}."
        unknown = Peft(config, Transformers({}), {})
        facts = replace(facts, **trainer_progress(folder))
        return Headers(facts, unknown, tensors, files, tokenizer=tokenizer, lacks=lacks)

    base = open_transformers(
        Source(ModelSpec(source.spec.base, trust_remote_code=source.spec.trust_remote_code))
    )
    if base is None or not isinstance(base.architecture, Transformers):
        raise ModelError(f"{source.spec.base} is not a transformers model. Set `base` to the adapter's own.")
    # An adapter that was trained with added tokens carries a whole, longer embedding.
    tables = [tensor.shape[0] for name, tensor in tensors.items() if _TABLE.search(name)]
    facts = replace(
        base.facts,
        format="peft",
        weight_bytes=base.facts.weight_bytes + totals(tensors)["weight_bytes"],
        vocab_size=tables[0] if tables else base.facts.vocab_size,
        **trainer_progress(folder),
    )
    architecture = Peft(config, base.architecture, base.tensors)
    tokenizer = tokenizer or base.tokenizer
    return Headers(facts, architecture, tensors, files + base.files, base.notes, tokenizer, lacks=base.lacks)


def _base_name(name: object, folder: Path) -> str | None:
    """A path is relative to wherever training was started, which is usually above the adapter."""
    if not name or not isinstance(name, str):
        return None
    near = (root / name for root in folder.parents[:3])
    return next((str(base) for base in near if (base / "config.json").is_file()), name)


READER = open_peft
