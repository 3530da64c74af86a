"""How runs were set up, as far as their files tell, and where that differs. No path or free text is passed on."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from engines.errors import UserError
from engines.identity import stamp_of
from engines.io.files import optional_json
from engines.io.safe_pickle import fields
from engines.readers.source import number
from engines.readers.torch_file import load_torch
from stepscope.catalog.catalog import Catalog
from stepscope.catalog.naming import name_of
from stepscope.catalog.registry.schema import Entry, TrainingRun
from stepscope.curves.names import is_learning_rate

_FILES = ("adapter_config.json", "training_args.bin")
_NUMBERS = {
    "learning_rate": "Learning rate",
    "r": "Rank",
    "lora_alpha": "Alpha",
    "lora_dropout": "Dropout",
    "num_train_epochs": "Epochs",
    "per_device_train_batch_size": "Batch size",
    "gradient_accumulation_steps": "Batches in a step",
    "weight_decay": "Weight decay",
    "warmup_steps": "Warm-up",
    "beta": "Beta",
    "seed": "Seed",
}
_ORDER = ("Base", "Method", *_NUMBERS.values(), "Trained parts", "Trained layers")


@dataclass(frozen=True)
class Differences:
    names: tuple[str, ...]  # of the runs
    rows: dict[str, tuple[str | None, ...]]  # a setting's value in each; None where its files do not say


def differences(catalog: Catalog, entries: Iterable[Entry]) -> Differences | None:
    """Compare the settings of these checkpoints' runs. Adapters in two stages of one run count as two runs."""
    runs = {run.id: run for run in catalog.registry.runs}
    chosen = {(e.run, e.stage if e.format == "peft" else None): e for e in entries if not e.before_training}
    columns = [(runs[entry.run], entry) for entry in chosen.values() if entry.run in runs]
    if len(columns) < 2:
        return None
    settings = [_settings(catalog, run, entry) for run, entry in columns]
    rows = {name: tuple(one.get(name) for one in settings) for name in _ORDER}
    rows = {name: values for name, values in rows.items() if len(set(values) - {None}) > 1}
    labels = [run.label for run, _ in columns]
    names = (
        f"{run.label} {entry.stage}" if labels.count(run.label) > 1 and entry.stage else run.label
        for run, entry in columns
    )
    return Differences(tuple(names), rows) if rows else None


def _settings(catalog: Catalog, run: TrainingRun, entry: Entry) -> dict[str, str]:
    found = {}
    with suppress(UserError):
        log = catalog.log(run.id, entry.stage)
        for series in (one for one in (log.series if log else ()) if is_learning_rate(one.name)):
            # A log may miss the very top of a warm-up.
            found["Learning rate"] = f"{np.max(series.without_gaps[1], initial=0):.2g}"
    folder = catalog.place_of(entry)
    if folder:
        found |= _in_files(folder, stamp_of(*(folder / name for name in _FILES)))
    if entry.base:
        found["Base"] = name_of(Path(entry.base))
    if entry.format == "transformers" and entry.step:
        found["Method"] = "All weights"
    return found


@lru_cache(maxsize=64)
def _in_files(folder: Path, _stamp: object) -> dict[str, str]:
    adapter: Mapping[str, Any] = {}
    trainer: Mapping[str, Any] = {}
    with suppress(UserError, OSError):
        adapter = optional_json(folder / _FILES[0])
        trainer = fields(load_torch(folder / _FILES[1]))
    saved = {**trainer, **adapter}
    numbers = {label: number(saved.get(key)) for key, label in _NUMBERS.items()}
    found = {label: f"{value:g}" for label, value in numbers.items() if value is not None}
    if not adapter:
        return found
    if adapter.get("use_dora"):
        found["Method"] = "DoRA"
    else:
        found["Method"] = "rsLoRA" if adapter.get("use_rslora") else "LoRA"
    base = adapter.get("base_model_name_or_path")
    if isinstance(base, str):
        found["Base"] = name_of(Path(base.replace("\\", "/")))
    parts = adapter.get("target_modules")
    if isinstance(parts, list):
        found["Trained parts"] = ", ".join(sorted({re.sub(r".*\.|_proj$", "", str(part)) for part in parts}))
    layers = adapter.get("layers_to_transform")
    if layers in (None, []):
        found["Trained layers"] = "all"
    else:
        found["Trained layers"] = _ranges([layers] if isinstance(layers, int) else layers)
    return found


def _ranges(numbers: Any) -> str:
    """Write whole numbers as ranges, such as "0, 22–29"."""
    held = {n for n in numbers if isinstance(n, int)} if isinstance(numbers, list) else set()
    starts, ends = (sorted(n for n in held if n + step not in held) for step in (-1, 1))
    return ", ".join(
        f"{first}–{last}" if last > first else str(first) for first, last in zip(starts, ends, strict=True)
    )
