"""A LoRA adapter that PEFT saved, with the model under it, which may be another adapter. Nothing is merged here."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from engines.errors import ModelError
from engines.io.files import read_json
from engines.readers import foreign
from engines.readers.checkpoint import Headers, Peft
from engines.readers.quantised import Quantised, refuse_other_formats
from engines.readers.source import ADAPTER_WEIGHTS, CONFIGS, Source, totals
from engines.readers.text_adapter import for_text_model
from engines.readers.trainer_state import trainer_progress
from engines.readers.transformers_folder import has_weights, load_weights_file, open_transformers
from engines.spec import Facts
from engines.tokenizers import find_tokenizer

_TABLE = re.compile(r"\.(embed_tokens|embed_in|wte|lm_head)(\.token_adapter)?(\.base_layer)?\.weight$")
# These take something out of the base before training that a later load cannot work out again: it came
# from random numbers, or from the training data.
_UNREPEATABLE = re.compile(r"pissa_niter_.*|corda|astra|lora_ga")
_QUANTISED = re.compile(r"[-_.](bnb|[48]-?bits?|gptq|awq|nf4|fp8)([-_.]|$)", re.IGNORECASE)
_NOT_READ = re.compile(r"[-_.](gptq|awq)([-_.]|$)", re.IGNORECASE)
# By PEFT's task_type: how such a model's class ends, what it is, and what it gives.
_OTHER_TASKS = {
    "SEQ_CLS": ("ForSequenceClassification", "a classifier", "labels"),
    "TOKEN_CLS": ("ForTokenClassification", "a classifier of tokens", "labels"),
    "QUESTION_ANS": ("ForQuestionAnswering", "an extractor of answers", "places in a passage"),
    "FEATURE_EXTRACTION": ("", "an embedding model", "vectors"),
}
MAX_STACK = 4  # adapters on one another


def open_peft(source: Source) -> Headers | None:
    folder, config_path = source.folder, source.folder / "adapter_config.json"
    named = source.path.name in ADAPTER_WEIGHTS
    if not named and not (source.path in (folder, config_path) and config_path.is_file()):
        return None
    config = read_json(config_path)
    foreign.refuse_mlx_settings(folder, config)
    wanted = _base_name(config.get("base_model_name_or_path"), folder)
    is_its_own_base = has_weights(folder) and _names(wanted, folder)
    if has_weights(folder) and not (named or is_its_own_base):
        return None  # a merged model with its adapter beside it, as torchtune saves them
    if config.get("peft_type") != "LORA":
        raise ModelError(
            f"{folder} is a {config.get('peft_type')!r} adapter of a kind that is not supported: only LoRA is. "
            "Merge it with PEFT's merge_and_unload(), and save the whole model."
        )
    _refuse_other_task(folder, config)
    start = str(config.get("init_lora_weights"))
    if _UNREPEATABLE.fullmatch(start):
        raise ModelError(
            f"{folder} was started with init_lora_weights={start!r:.40}, which changed its base in a way that "
            "cannot be rebuilt from these files. Convert it to a plain LoRA as you save it, with PEFT's "
            "save_pretrained(folder, path_initial_model_for_weight_conversion=THE_ADAPTER_BEFORE_TRAINING), "
            "or save the merged model."
        )
    path = source.path if named else _weights_file(folder)
    tensors, files = load_weights_file(path), (config_path, path)
    foreign.refuse_empty(path, tensors)
    progress = trainer_progress(folder, lambda place: load_weights_file(_weights_file(place)))
    tokenizer = find_tokenizer(folder, folder.parent)

    if source.spec.base is None:
        lacks = f"{folder} is an adapter. Set `base` to {wanted or 'the model that it was trained on'}."
        if wanted and cannot_be_read(wanted):
            lacks = (
                f"{folder} was trained on {wanted}, which is quantised in a format that is not read. "
                "To run it, set `base` to the unquantised model."
            )
            wanted = None
        size, revision = totals(tensors)["weight_bytes"], revision_of(config)
        facts = Facts("peft", weight_bytes=size, needs_base=wanted, base_revision=revision, **progress)
        return Headers(facts, Peft(config, None), tensors, files, tokenizer=tokenizer, lacks=lacks)

    base = _open_base(source, is_its_own_base)
    config, tensors = for_text_model(folder, config, tensors, base)
    size = totals(tensors)["weight_bytes"]
    # An adapter that was trained with added tokens carries a whole, longer embedding.
    tables = [tensor.shape[0] for name, tensor in tensors.items() if _TABLE.search(name)]
    facts = replace(
        base.facts,
        format="peft",
        weight_bytes=base.facts.weight_bytes + size,
        adapter_bytes=base.facts.adapter_bytes + size,
        vocab_size=tables[0] if tables else base.facts.vocab_size,
        **progress,
    )
    notes = () if is_its_own_base else base.notes
    if wanted and _is_quantised(wanted) and not base.facts.is_quantised:
        notes += (
            f"It was trained on a quantised base ({Path(wanted).name}) and runs here on the unquantised "
            "one, so its replies may differ a little from those in training.",
        )
    return Headers(
        facts,
        Peft(config, base),
        tensors,
        files + base.files,
        notes,
        tokenizer or base.tokenizer,
        lacks=base.lacks,
    )


def _refuse_other_task(folder: Path, config: dict[str, Any]) -> None:
    """Refuse an adapter that was trained for anything but writing text. PEFT may record only its model's class."""
    task = str(config.get("task_type"))
    mapping = config.get("auto_mapping")
    model_class = str(mapping.get("base_model_class")) if isinstance(mapping, dict) else ""
    for name, (ending, what, gives) in _OTHER_TASKS.items():
        if task == name or (ending and model_class.endswith(ending)):
            evidence = f"task_type {task}" if task == name else f"trained on a {model_class:.60}"
            raise ModelError(
                f"{folder}: this adapter is {what} ({evidence}), which gives {gives} and writes no text. "
                "Choose an adapter of a language model, whose task_type is CAUSAL_LM."
            )


def _open_base(source: Source, is_its_own_base: bool) -> Headers:
    below = Source(source.spec.of_base())
    if len(source.spec.deeper) >= MAX_STACK:
        raise ModelError(
            f"{source.folder} lies on a stack of over {MAX_STACK} adapters, or on itself. Check `base`."
        )
    try:
        base = (None if is_its_own_base else open_peft(below)) or open_transformers(below)
    except Quantised:
        raise ModelError(
            f"{below.path} is quantised in a format that is not read. To run {source.folder}, "
            "set `base` to the unquantised model."
        ) from None
    if base is None:
        raise ModelError(f"{below.path} is not a transformers model. Set `base` to the adapter's own.")
    return base


def revision_of(config: Mapping[str, Any]) -> str | None:
    """Return the revision of an adapter's base. Unsloth once wrote its own name there, which is no branch."""
    revision = config.get("revision")
    return revision if isinstance(revision, str) and revision != "unsloth" else None


def cannot_be_read(base: str) -> bool:
    """Say whether a base is packed in another format than ours: by its settings, or to spare a download, its name."""
    config = _config_at_hand(base)
    if config is None:
        return bool(_NOT_READ.search(Path(base).name))
    try:
        refuse_other_formats(Path(base), config)
    except Quantised:
        return True
    return False


def _is_quantised(base: str) -> bool:
    config = _config_at_hand(base)
    if config is None:
        return bool(_QUANTISED.search(Path(base).name))
    return bool(config.get("quantization_config"))


def _config_at_hand(base: str) -> dict[str, Any] | None:
    file = Path(base, "config.json")
    return read_json(file) if file.is_absolute() and file.is_file() else None


def _weights_file(folder: Path) -> Path:
    for name in ADAPTER_WEIGHTS:
        if (folder / name).is_file():
            return folder / name
    raise ModelError(f"{folder} has no {ADAPTER_WEIGHTS[0]}. Wait until it is written, or copy it there.")


def _names(base: str | None, folder: Path) -> bool:
    """Say whether a base's name is this very folder, or the Hub repository that it is a snapshot of."""
    if not base:
        return False
    return (
        Path(base).resolve() == folder.resolve()
        or folder.parent.parent.name == f"models--{base.replace('/', '--')}"
    )


def _base_name(name: object, folder: Path) -> str | None:
    """Find the base. A path is relative to wherever training was started, which is usually above the adapter."""
    if not name or not isinstance(name, str):
        return None
    near = (root / name for root in folder.parents[:3])
    found = (base for base in near if has_weights(base) or (base != folder and _has_config(base)))
    return str(next(found, name))


def _has_config(folder: Path) -> bool:
    return any((folder / name).is_file() for name in CONFIGS)


READER = open_peft
