"""A LoRA adapter that PEFT saved, with the model under it, which may be another adapter. Nothing is merged here."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from engines.errors import ModelError
from engines.io.files import read_json
from engines.readers import foreign
from engines.readers.checkpoint import Headers, Peft
from engines.readers.source import ADAPTER_WEIGHTS, CONFIGS, Source, totals
from engines.readers.trainer_state import trainer_progress
from engines.readers.transformers_folder import Quantised, has_weights, load_weights_file, open_transformers
from engines.spec import Facts
from engines.tokenizers import find_tokenizer

_TABLE = re.compile(r"\.(embed_tokens|embed_in|wte|lm_head)(\.token_adapter)?(\.base_layer)?\.weight$")
# These take something out of the base before training that a later load cannot work out again: it came
# from random numbers, or from the training data.
_UNREPEATABLE = re.compile(r"pissa_niter_.*|corda|astra|lora_ga")
_QUANTISED = re.compile(r"[-_.](bnb|[48]-?bits?|gptq|awq|nf4)([-_.]|$)", re.IGNORECASE)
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

    size, quantised = totals(tensors)["weight_bytes"], wanted if wanted and is_quantised(wanted) else None

    if source.spec.base is None:
        revision = config["revision"] if isinstance(config.get("revision"), str) else None
        needs = None if quantised else wanted
        facts = Facts("peft", weight_bytes=size, needs_base=needs, base_revision=revision, **progress)
        lacks = f"{folder} is an adapter. Set `base` to {wanted or 'the model that it was trained on'}."
        if quantised:
            lacks = (
                f"{folder} was trained on {quantised}, which is quantised for a GPU library. "
                "To run it, set `base` to the unquantised model."
            )
        return Headers(facts, Peft(config, None), tensors, files, tokenizer=tokenizer, lacks=lacks)

    base = _open_base(source, is_its_own_base)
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
    if quantised:
        notes += (
            f"It was trained on a quantised base ({Path(quantised).name}) and runs here on the unquantised "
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
            f"{below.path} is quantised for a GPU library. To run {source.folder}, "
            "set `base` to the unquantised model."
        ) from None
    if base is None:
        raise ModelError(f"{below.path} is not a transformers model. Set `base` to the adapter's own.")
    return base


def is_quantised(base: str) -> bool:
    """Say whether a base is quantised: by its settings if they are at hand, or else, to spare a download, its name."""
    config = Path(base, "config.json")
    if config.is_absolute() and config.is_file():
        return bool(read_json(config).get("quantization_config"))
    return bool(_QUANTISED.search(Path(base).name))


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
