"""Choose a checkpoint's tokenizer, and refuse one that does not fit its vocabulary."""

import hashlib
from collections.abc import Hashable, MutableMapping
from dataclasses import replace
from pathlib import Path

from engines.errors import ModelError
from engines.readers.checkpoint import (
    Architecture,
    Custom,
    Gguf,
    Gpt2,
    Headers,
    Nanochat,
    Peft,
    Transformers,
    bottom,
)
from engines.readers.source import SIDE_FILES, Source
from engines.spec import Facts
from engines.thought import has_switch
from engines.tokenizers import find_tokenizer, load_tokenizer
from engines.tokenizers.base import Tokenizer
from engines.tokenizers.hub_format import chat_template_in
from engines.tokenizers.pickled import CharacterTokenizer

GPT2_REPOSITORY = "openai-community/gpt2"
GPT2_SIZE = 50257

# By what they were made from. Each of a run's checkpoints has a copy of the files, and one tokenizer serves all.
Tokenizers = MutableMapping[Hashable, Tokenizer]


def _rounded_up(size: int) -> set[int]:
    """Return the row counts that people pad a vocabulary to, for speed."""
    return {-(-size // multiple) * multiple for multiple in (1, 8, 16, 32, 64, 128)}


def is_gpt2_size(rows: int | None) -> bool:
    return rows in _rounded_up(GPT2_SIZE)


def fits(size: int, rows: int) -> bool:
    """Say whether a model's rows are a tokenizer's ids, plus at most the padding that people add."""
    return rows in _rounded_up(size) or 0.97 * rows <= size < rows


def _has_vocabulary(architecture: Architecture) -> bool:
    architecture = bottom(architecture)
    metadata = architecture.metadata if isinstance(architecture, Gguf) else {}
    return metadata.get("tokenizer.ggml.model", "none") not in ("none", "no_vocab")


def _implies_gpt2(headers: Headers) -> bool:
    rows, architecture = headers.facts.vocab_size, bottom(headers.architecture)
    if isinstance(architecture, Nanochat) or _has_vocabulary(architecture):
        return False
    if isinstance(architecture, Transformers) and architecture.config.get("model_type") != "gpt2":
        return rows == GPT2_SIZE  # Pythia pads another tokenizer to the same 50,304
    return is_gpt2_size(rows)


def tokenizer_facts(source: Source, headers: Headers) -> Facts:
    """Add what the tokenizer's files say, without loading it."""
    facts = headers.facts
    path = source.spec.tokenizer or headers.tokenizer
    if path is None and _implies_gpt2(headers):
        facts = replace(facts, needs_tokenizer=GPT2_REPOSITORY)
    template = _template(source, path) if isinstance(headers.architecture, Transformers | Peft) else None
    if template:
        facts = replace(facts, kind="chat", thinking_switch=has_switch(template) or None)
    return facts


def _folder(path: Path) -> Path:
    return path if path.is_dir() else path.parent


def _template(source: Source, tokenizer: Path | None) -> str | None:
    """Return the checkpoint's own chat template, or else its tokenizer's. A run's start has the run's alone."""
    is_the_runs = source.spec.before_training and source.spec.tokenizer
    folders = [] if is_the_runs else [source.folder]
    if tokenizer:
        folders.append(_folder(tokenizer))
    return next(filter(None, map(chat_template_in, folders)), None)


def _contents(path: Path) -> bytes:
    """Return a hash of all that a tokenizer is read from."""
    digest, folder = hashlib.sha256(), _folder(path)
    for file in (path, *(folder / name for name in SIDE_FILES if name != "adapter_config.json")):
        if file.is_file():
            digest.update(file.name.encode() + file.read_bytes())
    return digest.digest()


def _as_nanochats(tokenizer: Tokenizer, path: Path) -> None:
    """Have a tokenizer put nanochat's BOS before every text, whether or not a tokenizer.json says so."""
    if "<|bos|>" not in tokenizer.special:
        raise ModelError(
            f"The tokenizer {path}, of {tokenizer.size:,} ids, lacks nanochat's <|bos|>. "
            "Set `tokenizer` to the run's own tokenizer.pkl."
        )
    tokenizer.leading = (tokenizer.special["<|bos|>"],)
    tokenizer.end_ids |= set(tokenizer.leading)


def _no_tokenizer(source: Source, headers: Headers) -> ModelError:
    rows = headers.facts.vocab_size
    vocabulary = f" for its {rows:,} ids" if rows else ""
    guess = GPT2_REPOSITORY if _implies_gpt2(headers) else "a file, a folder or a Hub repository"
    hint = "; a character-level run needs its meta.pkl" if isinstance(headers.architecture, Gpt2) else ""
    return ModelError(f"{source.path} has no tokenizer{vocabulary}. Set `tokenizer` to {guess}{hint}.")


def tokenizer_for(
    source: Source, headers: Headers, known: Tokenizers | None = None
) -> tuple[Tokenizer | None, tuple[str, ...]]:
    """Return the tokenizer, and what the owner should know about it."""
    architecture, rows = headers.architecture, headers.facts.vocab_size
    path = source.spec.tokenizer or headers.tokenizer
    if path is None:
        if _has_vocabulary(architecture):
            return None, ()
        raise _no_tokenizer(source, headers)

    has_settings = isinstance(architecture, Transformers | Peft)
    folders = [file.parent for file in headers.files if file.name == "config.json"]
    model_folder = folders[0] if has_settings and folders else None
    template = _template(source, path) if has_settings else headers.template
    key = known is not None and (_contents(find_tokenizer(path) or path), model_folder, template, rows)
    tokenizer = None if known is None else known.get(key)
    if tokenizer:
        return tokenizer, ()
    tokenizer = load_tokenizer(path, model_folder, own_code=source.spec.trust_remote_code)
    if isinstance(architecture, Nanochat):
        _as_nanochats(tokenizer, path)
    tokenizer.use_template(template or tokenizer.chat_template)

    size = tokenizer.size
    exact = isinstance(architecture, Nanochat) or (
        isinstance(architecture, Gpt2)
        and isinstance(tokenizer, CharacterTokenizer)  # nanoGPT never pads these
    )
    # The runtime sees a module's rows.
    if rows is None or rows == size or isinstance(architecture, Custom) or (not exact and fits(size, rows)):
        if known is not None:
            known[key] = tokenizer
        return tokenizer, ()
    if source.spec.before_training and source.spec.tokenizer and headers.tokenizer:
        tokenizer, notes = tokenizer_for(Source(replace(source.spec, tokenizer=None)), headers)
        assert tokenizer is not None
        tokenizer.use_template(template)
        if size > rows:
            notes += ("Training added tokens that it lacks, so it reads the prompt with its own tokenizer.",)
        return tokenizer, notes
    if has_settings and path.parent in (source.folder, *folders):  # saved with the model, so its own
        if size < rows:
            return tokenizer, (
                f"The tokenizer has {size:,} ids; the model's other {rows - size:,} are unused.",
            )
        if len({n for n in tokenizer.special.values() if n >= rows}) == size - rows:
            tokenizer.size = rows
            tokenizer.end_ids = frozenset(n for n in tokenizer.end_ids if n < rows)
            tokenizer.special = {text: n for text, n in tokenizer.special.items() if n < rows}
            return tokenizer, (f"The model has no row for {size - rows} of the tokenizer's control tokens.",)
    raise ModelError(
        f"The tokenizer {path} has {size:,} ids, but {source.path} has a vocabulary of {rows:,}. "
        "Set `tokenizer` to the one that the model was trained with."
    )
