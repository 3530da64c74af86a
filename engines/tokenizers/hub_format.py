"""Tokenizers as transformers saves them, run by the `tokenizers` library alone."""

import json
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import AddedToken, decoders, models, pre_tokenizers

from engines.errors import ModelError
from engines.tokenizers.files import optional_json, read_json, read_text, reading

_VISIBLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_HIDDEN = [byte for byte in range(256) if byte not in _VISIBLE]
# A byte-level vocabulary spells visible bytes as themselves, and the rest as U+0100 onwards.
_BYTE_OF = {chr(byte): byte for byte in _VISIBLE} | {chr(256 + n): byte for n, byte in enumerate(_HIDDEN)}
FALLBACK_BYTE = re.compile(r"<0x([0-9A-Fa-f]{2})>")
_ROLES = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")
# What transformers' classes assume where the settings are silent, as GPT-2's own are.
_END_OF_TEXT = dict.fromkeys(("bos_token", "eos_token", "unk_token"), "<|endoftext|>")
_DEFAULTS = {
    "gpt2": _END_OF_TEXT,
    "gptneox": _END_OF_TEXT,
    "qwen2": {"eos_token": "<|endoftext|>"},
    "llama": {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"},
}


def chat_template_in(folder: Path) -> str | None:
    file = folder / "chat_template.jinja"
    if file.is_file():
        return read_text(file)
    template = optional_json(folder / "tokenizer_config.json").get("chat_template")
    if isinstance(template, list):
        template = {entry["name"]: entry["template"] for entry in template}
    template = template.get("default") if isinstance(template, dict) else template
    if template and not isinstance(template, str):
        raise ModelError(f"The chat_template in {folder / 'tokenizer_config.json'} is not text. Mend it.")
    return template or None


class HubTokenizer:
    """`file` is a tokenizer.json, or a vocab.json beside its merges.txt."""

    def __init__(self, file: Path, model_folder: Path | None = None) -> None:
        folder = file.parent
        settings = _settings(folder)
        whole = file.name != "vocab.json"
        self._backend = _from_file(file) if whole else _from_merges(file, settings)
        self._backend.no_truncation()
        self._backend.no_padding()
        self._lock = threading.Lock()
        family = _family(settings, folder) or ("" if whole else "gpt2")
        for role, text in _DEFAULTS.get(family, {}).items():
            if self._backend.token_to_id(text) is not None:
                settings.setdefault(role, text)
        _add_tokens(self._backend, settings)

        self._added = self._backend.get_added_tokens_decoder()
        self._spell = _speller(self._backend)
        self.size = self._backend.get_vocab_size()
        if any(self._backend.id_to_token(n) is None for n in range(self.size)):  # its ids have gaps
            self.size = max(self._backend.get_vocab().values()) + 1
        self.special: Mapping[str, int] = {
            token.content: n for n, token in self._added.items() if token.special
        }
        self.bos_token = _text(settings.get("bos_token"))
        self.eos_token = _text(settings.get("eos_token"))
        self.chat_template = chat_template_in(folder)
        if not whole:
            self.bos_id = self.special.get(self.bos_token) if settings.get("add_bos_token") else None
        else:  # transformers heeds only the file's post-processor, and for GPT-NeoX not even that
            self.bos_id = None if family == "gptneox" else self._added_in_front()
        ends = [self.special.get(self.eos_token), *generation_ends(model_folder or folder)]
        self.end_ids = frozenset(n for n in ends if n is not None and 0 <= n < self.size)

    def encode(self, text: str, *, special: bool = False) -> list[int]:
        # Half a surrogate pair, which JSON can carry, is no character and the library refuses it.
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        with self._lock:
            self._backend.encode_special_tokens = not special
            return self._backend.encode(text, add_special_tokens=False).ids

    def piece(self, token_id: int) -> bytes:
        if token_id in self._added:
            token = self._added[token_id]
            return (token.content if token.special else token.content.replace("▁", " ")).encode()
        return self._spell(self._backend.id_to_token(token_id) or "")

    def _added_in_front(self) -> int | None:
        probe = next(text for n in range(self.size) if (text := self._backend.id_to_token(n)))
        encoding = self._backend.encode(probe, add_special_tokens=True)
        return encoding.ids[0] if encoding.special_tokens_mask[:1] == [1] else None


def _settings(folder: Path) -> dict[str, Any]:
    settings = optional_json(folder / "tokenizer_config.json")
    if "added_tokens_decoder" not in settings:  # the older layout, in three files
        settings |= optional_json(folder / "special_tokens_map.json")
        added = optional_json(folder / "added_tokens.json")
        settings["added_tokens_decoder"] = {n: {"content": text} for text, n in added.items()}
    return settings


def _family(settings: dict[str, Any], folder: Path) -> str:
    name = settings.get("tokenizer_class") or optional_json(folder / "config.json").get("model_type") or ""
    name = name.lower().replace("_", "").removesuffix("fast").removesuffix("tokenizer")
    return {"gptneo": "gpt2", "gptj": "gpt2"}.get(name, name)


def _text(token: Any) -> str:
    return (token.get("content") if isinstance(token, dict) else token) or ""


def _from_file(file: Path) -> tokenizers.Tokenizer:
    return tokenizers.Tokenizer.from_str(read_text(file))


def _from_merges(file: Path, settings: dict[str, Any]) -> tokenizers.Tokenizer:
    # These two files do not say how text is split before merging; only the class's name does.
    if _family(settings, file.parent) not in ("", "gpt2"):
        raise ModelError(
            f"{file.parent} has vocab.json but no tokenizer.json, which is enough only for GPT-2's kind of "
            "tokenizer. Write one with AutoTokenizer.from_pretrained(folder).save_pretrained(folder)."
        )
    lines = read_text(file.with_name("merges.txt")).split("\n")
    pairs = [
        line.strip(" \t").split(" ") for line in lines if line.strip() and not line.startswith("#version")
    ]
    with reading(file.with_name("merges.txt")):
        vocabulary = read_json(file)
        if bad := [token for token, n in vocabulary.items() if type(n) is not int or n < 0]:
            raise ModelError(f"{file} has no whole number as the id of {bad[0]!r:.40}. Copy it again.")
        if not pairs and any(len(token) > 1 and token.isalpha() for token in vocabulary):
            raise ValueError("it is empty, though the vocabulary has merged tokens")
        backend = tokenizers.Tokenizer(models.BPE(vocabulary, [(left, right) for left, right in pairs]))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=bool(settings.get("add_prefix_space")))
    backend.decoder = decoders.ByteLevel()
    return backend


def _add_tokens(backend: tokenizers.Tokenizer, settings: dict[str, Any]) -> None:
    """Add the tokens that the settings name and the vocabulary file lacks, in the order of their ids."""
    extra = settings.get("extra_special_tokens") or settings.get("additional_special_tokens") or []
    named = [settings.get(role) for role in _ROLES] + list(
        extra.values() if isinstance(extra, dict) else extra
    )
    control = dict.fromkeys(_text(token) for token in named if _text(token))
    known = {token.content: token for token in backend.get_added_tokens_decoder().values()}
    for _, entry in sorted(settings["added_tokens_decoder"].items(), key=lambda item: int(item[0])):
        if entry["content"] not in known:
            flags = {k: entry[k] for k in ("single_word", "lstrip", "rstrip", "normalized") if k in entry}
            special = bool(entry.get("special")) or entry["content"] in control
            known[entry["content"]] = AddedToken(entry["content"], special=special, **flags)
            backend.add_tokens([known[entry["content"]]])
    missing = [known.get(text, text) for text in control if text not in known or not known[text].special]
    if missing:
        backend.add_special_tokens(missing)


def generation_ends(folder: Path) -> list[int]:
    settings = optional_json(folder / "generation_config.json") or optional_json(folder / "config.json")
    ends = settings.get("eos_token_id")
    return [n for n in (ends if isinstance(ends, list) else [ends]) if isinstance(n, int)]


def _steps(decoder: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield decoder
    for inner in decoder.get("decoders", ()):
        yield from _steps(inner)


def byte_level(token: str) -> bytes:
    if all(letter in _BYTE_OF for letter in token):
        return bytes(_BYTE_OF[letter] for letter in token)
    return token.encode()


def _speller(backend: tokenizers.Tokenizer) -> Callable[[str], bytes]:
    """How a vocabulary entry becomes bytes. The library's own decoder gives only whole characters."""
    decoder = backend.decoder
    if decoder is None:  # often forgotten in a home-made tokenizer; the splitter then tells the spelling
        splitter = backend.pre_tokenizer.__getstate__().decode() if backend.pre_tokenizer else ""
        kinds = {kind for kind in ("ByteLevel", "Metaspace") if f'"{kind}"' in splitter}
        if not kinds:
            gap = " " if "Whitespace" in splitter else ""
            return lambda token: (gap + token).encode()
    else:
        kinds = {step["type"] for step in _steps(json.loads(decoder.__getstate__()))}

    def in_mid_text(token: str) -> bytes:
        if "ByteFallback" in kinds and (match := FALLBACK_BYTE.fullmatch(token)):
            return bytes([int(match[1], 16)])
        if decoder is None:
            return token.replace("▁", " ").encode()
        return decoder.decode(["a", token])[1:].encode()  # after a letter, so no leading space is stripped

    return byte_level if "ByteLevel" in kinds else in_mid_text
