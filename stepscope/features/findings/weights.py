"""Read what a checkpoint's files show without its being run."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from engines import readers
from engines.errors import UserError
from engines.io.files import optional_json
from engines.readers.checkpoint import Headers, Peft
from engines.readers.source import whole_number
from stepscope.catalog.registry.schema import Entry
from stepscope.features.findings.series import Weights
from stepscope.service import Service
from stepscope.service.abilities import abilities_of
from stepscope.service.batch.keys import identify


def _own_headers(service: Service, entry: Entry) -> Headers | None:
    spec = service.catalog.local_spec(entry) if abilities_of(entry).reads_weights else None
    if not spec or spec.loader:
        return None
    return readers.headers(replace(spec.as_trained(), base=None, deeper=()))


def inspect(service: Service, entry: Entry, *, adapters_only: bool) -> Weights:
    """Look through the tensors. That is slow for a whole model, which would anyway fail to run if it were broken."""
    with suppress(UserError, OSError):  # running it will tell what is wrong
        headers = _own_headers(service, entry)
        if headers and (isinstance(headers.architecture, Peft) or not adapters_only):
            broken = [
                name
                for name, tensor in headers.tensors.items()
                if not all(np.isfinite(block.read()).all() for block in tensor.blocks())
            ]
            return Weights(len(broken), _is_zero_adapter(headers))
    return Weights()


def _is_zero_adapter(headers: Headers) -> bool:
    """PEFT starts one of each pair at zero. Other starts also change the base, so zeros would not mean this."""
    if not isinstance(headers.architecture, Peft):
        return False
    if headers.architecture.config.get("init_lora_weights", True) not in (True, "gaussian"):
        return False
    if not all(
        ".lora_A" in name or ".lora_B" in name or ".lora_embedding_" in name for name in headers.tensors
    ):
        return False
    starts = [
        one for name, one in headers.tensors.items() if ".lora_B" in name or ".lora_embedding_A" in name
    ]
    return not any(tensor.read().any() for tensor in starts)


def known_digest(service: Service, entry: Entry) -> str:
    """Give the hash of its tensors, which is known once it has answered on this machine."""
    with suppress(UserError, OSError):
        identity = identify(service, entry)
        if identity:
            return identity.known_weights() or ""
    return ""


def _recorded_interval(folder: Path) -> int | None:
    with suppress(UserError):  # it is still being written
        return whole_number(optional_json(folder / "trainer_state.json").get("save_steps"))
    return None


def save_interval_of(entries: list[Entry]) -> int | None:
    """Give the steps between a stage's saves. A trainer that saves by epoch records a number that it does not use."""
    saved = [entry for entry in entries if entry.step and entry.source.startswith("/")]
    intervals = (_recorded_interval(Path(entry.source)) for entry in reversed(saved[-2:]))
    interval = next(filter(None, intervals), None)
    steps = [entry.step or 0 for entry in saved]
    regular = steps[:-1] or steps  # the last may be the end of the run
    if interval and all(step % interval == 0 for step in regular):
        return interval
    return None
