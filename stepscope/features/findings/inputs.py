"""All that a review is drawn from. It stands for as long as these are the same, and no longer."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import astuple, replace
from hashlib import sha256
from pathlib import Path
from weakref import WeakKeyDictionary

from engines import readers
from engines.errors import UserError
from engines.identity import Identity, digest
from engines.readers.checkpoint import Headers, Peft, Transformers
from engines.spec import ADAPTERS, ModelSpec
from stepscope.catalog.facts import spec_for
from stepscope.catalog.local_files import checkpoint_path
from stepscope.catalog.registry.schema import Entry
from stepscope.catalog.sources import parse_source
from stepscope.curves import Log
from stepscope.features.findings.conclusion import METHOD
from stepscope.features.findings.questions import shipped_prompts
from stepscope.features.findings.search import prompts as search_prompts
from stepscope.features.findings.skills.general_text import passages
from stepscope.service import Service
from stepscope.service.privacy import file_of_grader
from stepscope.suites import graders
from stepscope.suites.items import Item, Suite

# The settings in a configuration that are text. Any other text says who saved it, and a Space's copy has none.
_NAMED_SETTINGS = ("_type", "_act", "_modules", "_to_save", "init_lora_weights", "revision")

_log_digests: WeakKeyDictionary[Log, str] = WeakKeyDictionary()


def method_digest() -> str:
    texts = [passage.text for passage in passages()]
    return digest(METHOD, shipped_prompts(), texts, search_prompts.shipped())[:32]


def suite_digest(suite: Suite | None, graded_by: Sequence[str]) -> str:
    """Sum up a suite's items and its graders' code, wherever they lie."""
    if not suite:
        return ""
    codes = []
    for grader in graded_by:
        file = file_of_grader(grader)
        codes.append((graders.name_of(grader), file.read_bytes()) if file and file.is_file() else grader)
    return digest(list(map(_as_row, suite.items)), codes)[:32]


def _as_row(item: Item) -> tuple[object, ...]:
    """List an item's fields. One with nothing of tools has just those that saved reviews were hashed by."""
    if item.uses_tools:
        return astuple(item)
    turns = tuple((turn.role, turn.content, turn.reasoning_content) for turn in item.history)
    return item.prompt, item.expected, item.choices, item.category, turns, item.rejected, item.grader


def logs_digest(service: Service, entries: Sequence[Entry]) -> str:
    """Sum up the logged figures of these checkpoints' stages."""
    digests = []
    for run, stage in dict.fromkeys((entry.run, entry.stage) for entry in entries):
        with suppress(UserError):  # a log that cannot be read is no part of a review
            log = service.log(run, stage)
            if log:
                digests.append(_log_digest(log))
    return digest(*digests)[:32]


def _log_digest(log: Log) -> str:
    if log not in _log_digests:
        each = (sha256(series.x.tobytes() + series.y.tobytes()).hexdigest() for series in log.series)
        _log_digests[log] = digest(*sorted(each))
    return _log_digests[log]


def _own_spec(entry: Entry) -> ModelSpec | None:
    """Describe its own files, without its base's, so that nothing need be downloaded to tell them apart."""
    if not entry.source.startswith("/") or entry.init or entry.loader:
        return None
    source = parse_source(entry.source)
    assert isinstance(source, Path)
    return replace(spec_for(checkpoint_path(source), dict(entry)).as_trained(), base=None, deeper=())


def weights_digest(service: Service, entry: Entry) -> str:
    """Sum up a checkpoint's own weights. One that is not on this disk goes by its address."""
    spec, strength = _own_spec(entry), [entry.strength] if entry.strength else []
    if not spec:
        return digest("" if entry.source.startswith("/") else entry.source, entry.system, *strength)[:32]
    headers = readers.headers(spec)
    if headers.facts.format in ADAPTERS:
        hashes = [(name, sha256(one.stored().tobytes()).hexdigest()) for name, one in headers.tensors.items()]
        weights = digest(*sorted(hashes))
    else:
        weights = Identity(spec, service.catalog.native_folder).weights()
    return digest(weights, entry.kind, entry.system, *strength)[:32]


def settings_digest(entry: Entry) -> str:
    """Sum up what decides its replies besides its weights: its configuration, tokenizer and template.

    The habits that are intended count too, since they change what a review says of those replies.
    """
    tools = [entry.tools] if entry.tools else []
    stated = (entry.step, entry.template, entry.precision, entry.context, *entry.intended, *tools)
    spec = _own_spec(entry)
    if not spec:
        return digest(stated)[:32]
    headers = readers.headers(spec)
    return digest(stated, _configuration(headers), _wording_files(spec, headers))[:32]


def _configuration(headers: Headers) -> list[tuple[str, object]]:
    if not isinstance(headers.architecture, Peft | Transformers):
        return []
    kept: list[tuple[str, object]] = []
    for name, value in sorted(headers.architecture.config.items()):
        if isinstance(value, list):
            kept.append((name, sorted(map(str, value)) if name == "target_modules" else value))
        elif not isinstance(value, str | dict) or name.endswith(
            (*_NAMED_SETTINGS, "_pattern", "_parameters")
        ):
            kept.append((name, value))
    return kept


def _wording_files(spec: ModelSpec, headers: Headers) -> list[str]:
    tokenizer = spec.tokenizer or headers.tokenizer
    if not tokenizer:
        return []
    folder = tokenizer if tokenizer.is_dir() else tokenizer.parent
    files = (folder / name for name in ("tokenizer.json", "chat_template.jinja", "chat_template.json"))
    return [sha256(file.read_bytes()).hexdigest() for file in files if file.is_file()]
