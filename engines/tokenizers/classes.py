"""What transformers makes of a tokenizer's files, since that is what a model was trained with.

A tokenizer class keeps the file's vocabulary and merges, and puts its own rules for splitting text in the
place of the file's. Importing transformers takes seconds, so the classes of the families that run on
llama.cpp are restated here, and tested against it. AutoTokenizer decides for every other.
"""

import json
import tempfile
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers

from engines.errors import ModelError
from engines.io.files import one_line, optional_json, read_text

Settings = dict[str, Any]
AS_SAVED = "TokenizersBackend"

_END_OF_TEXT = dict.fromkeys(("bos_token", "eos_token", "unk_token"), "<|endoftext|>")
# The restated classes, and the named tokens that each assumes where the settings are silent, as GPT-2's are.
DEFAULT_TOKENS = {
    "GPT2Tokenizer": _END_OF_TEXT,
    "GPTNeoXTokenizer": _END_OF_TEXT | {"pad_token": "<|padding|>"},
    "Qwen2Tokenizer": dict.fromkeys(("eos_token", "unk_token", "pad_token"), "<|endoftext|>"),
    "LlamaTokenizer": {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"},
    "GemmaTokenizer": {f"{role}_token": f"<{role}>" for role in ("bos", "eos", "unk", "pad", "mask")},
}
_CLASS_OF_MODEL = {
    "": None,
    "llama": None,
    "gemma3": "GemmaTokenizer",
    "gemma3_text": "GemmaTokenizer",
    "gpt2": "GPT2Tokenizer",
    "gpt_neox": "GPTNeoXTokenizer",
    "qwen2": "Qwen2Tokenizer",
    "qwen3": "Qwen2Tokenizer",
    **dict.fromkeys(("granite", "granitemoe", "mistral", "phi3"), AS_SAVED),
}
_QWEN_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+"
    r"|\s+(?!\S)|\s+"
)
_READ_BY_TRANSFORMERS = (
    *("tokenizer.json", "vocab.json", "merges.txt", "added_tokens.json", "special_tokens_map.json"),
    *("tokenizer_config.json", "config.json"),
)


def class_of(settings: Settings, folder: Path) -> str | None:
    """Return the class that AutoTokenizer would pick, or None where only it can tell."""
    config = optional_json(folder / "config.json")
    declared = str(settings.get("tokenizer_class") or config.get("tokenizer_class") or "")
    declared = declared.removesuffix("Fast")
    declared = AS_SAVED if declared == "PreTrainedTokenizer" else declared
    model_type = str(config.get("model_type") or "")
    if model_type not in _CLASS_OF_MODEL:
        return None
    usual = _CLASS_OF_MODEL[model_type]
    name = usual if usual == AS_SAVED or model_type == "qwen2" else declared or usual or AS_SAVED
    return name if name == AS_SAVED or name in DEFAULT_TOKENS else None


def rebuilt(name: str, saved: tokenizers.Tokenizer, settings: Settings) -> tokenizers.Tokenizer:
    """Return the file's vocabulary under a class's rules, with no added tokens yet. Else the file as it is."""
    model = saved.model
    if name == AS_SAVED or not isinstance(model, models.BPE):
        return saved
    is_llama, is_gemma = name == "LlamaTokenizer", name == "GemmaTokenizer"
    if is_llama and "ByteLevel" in f"{saved.pre_tokenizer} {saved.decoder}":  # as DeepSeek's are mislabelled
        return saved
    model.unk_token = model.dropout = model.continuing_subword_prefix = model.end_of_word_suffix = None
    model.fuse_unk = model.byte_fallback = is_llama or is_gemma
    model.ignore_merges = False
    if is_gemma:
        model.unk_token = "<unk>"
    backend = tokenizers.Tokenizer(model)
    if saved.post_processor and name != "GPTNeoXTokenizer":
        backend.post_processor = saved.post_processor
    prefix_space = settings.get("add_prefix_space")
    if is_llama:
        spaced = "always" if settings.get("legacy") else "first"
        scheme = "never" if prefix_space is False else spaced
        backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=False)
    elif is_gemma:
        backend.normalizer = normalizers.Replace(" ", "▁")
    if is_llama or is_gemma:
        backend.decoder = decoders.Sequence(
            [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
        )
        return backend
    backend.decoder = decoders.ByteLevel()
    if name != "GPT2Tokenizer":
        backend.normalizer = normalizers.NFC()
    if name == "Qwen2Tokenizer":
        words = pre_tokenizers.Split(tokenizers.Regex(_QWEN_WORDS), "isolated")
        spelling = pre_tokenizers.ByteLevel(bool(prefix_space), use_regex=False)
        backend.pre_tokenizer = pre_tokenizers.Sequence([words, spelling])
    else:
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=bool(prefix_space))
    return backend


def from_transformers(folder: Path) -> tuple[tokenizers.Tokenizer, dict[str, str]]:
    """Return AutoTokenizer's backend and named tokens. It is shown plain UTF-8 copies, and no code."""
    import transformers

    transformers.logging.set_verbosity_error()
    with tempfile.TemporaryDirectory() as copy:
        for file in (folder / name for name in _READ_BY_TRANSFORMERS if (folder / name).is_file()):
            if file.name.endswith("config.json"):
                text = json.dumps({k: v for k, v in optional_json(file).items() if k != "auto_map"})
            else:
                text = read_text(file)
            Path(copy, file.name).write_text(text, encoding="utf-8")
        try:
            theirs = transformers.AutoTokenizer.from_pretrained(copy, trust_remote_code=False)
            return theirs.backend_tokenizer, theirs.special_tokens_map
        except Exception as error:  # each class fails in its own way
            cause = one_line(error, 200).replace(copy, str(folder))
            raise ModelError(
                f"transformers cannot make a tokenizer of the files in {folder} ({cause}). "
                "Write them anew with the tokenizer's save_pretrained()."
            ) from error
