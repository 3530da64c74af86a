"""Choose a checkpoint's tokenizer, and refuse one that does not fit its vocabulary."""

from dataclasses import replace
from pathlib import Path

from engines.errors import ModelError
from engines.readers.checkpoint import Architecture, Custom, Gguf, Gpt2, Headers, Nanochat, Peft, Transformers
from engines.readers.source import Source
from engines.spec import Facts
from engines.tokenizers import load_tokenizer
from engines.tokenizers.base import Tokenizer
from engines.tokenizers.hub_format import chat_template_in
from engines.tokenizers.pickled import CharacterTokenizer

GPT2_REPOSITORY = "openai-community/gpt2"
GPT2_SIZE = 50257


def _rounded_up(size: int) -> set[int]:
    """The row counts that people pad a vocabulary to, for speed."""
    return {-(-size // multiple) * multiple for multiple in (1, 8, 16, 32, 64, 128)}


def is_gpt2_size(rows: int | None) -> bool:
    return rows in _rounded_up(GPT2_SIZE)


def fits(size: int, rows: int) -> bool:
    """Whether a model's rows are a tokenizer's ids, plus at most the padding that people add."""
    return rows in _rounded_up(size) or 0.97 * rows <= size < rows


def _has_vocabulary(architecture: Architecture) -> bool:
    metadata = architecture.metadata if isinstance(architecture, Gguf) else {}
    return metadata.get("tokenizer.ggml.model", "none") not in ("none", "no_vocab")


def _implies_gpt2(headers: Headers) -> bool:
    rows, architecture = headers.facts.vocab_size, headers.architecture
    if isinstance(architecture, Nanochat) or _has_vocabulary(architecture):
        return False
    if isinstance(architecture, Peft):
        architecture = architecture.base
    if isinstance(architecture, Transformers) and architecture.config.get("model_type") != "gpt2":
        return rows == GPT2_SIZE  # Pythia pads another tokenizer to the same 50,304
    return is_gpt2_size(rows)


def tokenizer_facts(source: Source, headers: Headers) -> Facts:
    """Add what the tokenizer's files say, without loading it."""
    facts = headers.facts
    path = source.spec.tokenizer or headers.tokenizer
    if path is None and _implies_gpt2(headers):
        facts = replace(facts, needs_tokenizer=GPT2_REPOSITORY)
    if isinstance(headers.architecture, Transformers | Peft):
        folders = [source.folder, *([path if path.is_dir() else path.parent] if path else [])]
        if any(chat_template_in(folder) for folder in folders):
            facts = replace(facts, kind="chat")
    return facts


def _as_nanochats(tokenizer: Tokenizer, path: Path) -> None:
    """nanochat puts its BOS before every text, whether or not a tokenizer.json says so."""
    if "<|bos|>" not in tokenizer.special:
        raise ModelError(
            f"The tokenizer {path}, of {tokenizer.size:,} ids, lacks nanochat's <|bos|>. "
            "Set `tokenizer` to the run's own tokenizer.pkl."
        )
    tokenizer.leading = (tokenizer.special["<|bos|>"],)
    tokenizer.end_ids |= set(tokenizer.leading)


def tokenizer_for(source: Source, headers: Headers) -> tuple[Tokenizer | None, tuple[str, ...]]:
    """The tokenizer, and what the owner should know about it."""
    architecture, rows = headers.architecture, headers.facts.vocab_size
    path = source.spec.tokenizer or headers.tokenizer
    if path is None:
        if _has_vocabulary(architecture):
            return None, ()
        vocabulary = f" for its {rows:,} ids" if rows else ""
        guess = GPT2_REPOSITORY if _implies_gpt2(headers) else "a file, a folder or a Hub repository"
        hint = "; a character-level run needs its meta.pkl" if isinstance(architecture, Gpt2) else ""
        raise ModelError(f"{source.path} has no tokenizer{vocabulary}. Set `tokenizer` to {guess}{hint}.")

    has_settings = isinstance(architecture, Transformers | Peft)
    folders = [file.parent for file in headers.files if file.name == "config.json"]
    tokenizer = load_tokenizer(
        path, folders[0] if has_settings and folders else None, own_code=source.spec.trust_remote_code
    )
    if isinstance(architecture, Nanochat):
        _as_nanochats(tokenizer, path)
    own_template = chat_template_in(source.folder) if has_settings else headers.template
    tokenizer.use_template(own_template or tokenizer.chat_template)

    size = tokenizer.size
    if rows is None or rows == size or isinstance(architecture, Custom):  # the runtime sees a module's rows
        return tokenizer, ()
    exact = isinstance(architecture, Nanochat) or (
        isinstance(architecture, Gpt2)
        and isinstance(tokenizer, CharacterTokenizer)  # nanoGPT never pads these
    )
    if not exact and fits(size, rows):
        return tokenizer, ()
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
