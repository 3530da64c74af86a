"""Tokenizers as transformers saves them, run by the `tokenizers` library."""

import re
import secrets
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from weakref import WeakSet

import tokenizers
from tokenizers import AddedToken, models

from engines.errors import ModelError
from engines.io.files import optional_json, read_json, read_text, reading
from engines.tokenizers import classes
from engines.tokenizers.base import Tokenizer

_VISIBLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_HIDDEN = [byte for byte in range(256) if byte not in _VISIBLE]
# A byte-level vocabulary spells visible bytes as themselves, and the rest as U+0100 onwards.
_BYTE_OF = {chr(byte): byte for byte in _VISIBLE} | {chr(256 + n): byte for n, byte in enumerate(_HIDDEN)}
FALLBACK_BYTE = re.compile(r"<0x([0-9A-Fa-f]{2})>")
_FLAGS = ("single_word", "lstrip", "rstrip", "normalized")
_MARKER = re.compile(r"<.+>|\[.+\]")
_TEMPLATE_SETTINGS = ("tokenizer_config.json", "chat_template.json")  # the second is a processor's
SHARED_FROM = 100_000  # tokens. A smaller vocabulary does not repay the time that comparing takes.


_large: "WeakSet[HubTokenizer]" = WeakSet()
_parsed_ahead: dict[str, tokenizers.Tokenizer] = {}  # by its text


def parse_ahead(file: Path) -> None:
    """Parse a tokenizer in case the next has the same text. Parsing is a third of a small model's load."""
    with reading(file):
        text = read_text(file)
        _parsed_ahead[text] = tokenizers.Tokenizer.from_str(text)


def _parsed(text: str) -> tokenizers.Tokenizer:
    ready = _parsed_ahead.pop(text, None)
    _parsed_ahead.clear()
    return ready or tokenizers.Tokenizer.from_str(text)


def chat_template_in(folder: Path, name: str = "default") -> str | None:
    own_file = folder / (
        "chat_template.jinja" if name == "default" else f"additional_chat_templates/{name}.jinja"
    )
    if own_file.is_file():
        return read_text(own_file)
    for file in (folder / one for one in _TEMPLATE_SETTINGS):
        template = optional_json(file).get("chat_template")
        if isinstance(template, list):
            template = {entry["name"]: entry["template"] for entry in template}
        template = (template if isinstance(template, dict) else {"default": template}).get(name)
        if template and not isinstance(template, str):
            raise ModelError(f"The chat_template in {file} is not text. Mend it.")
        if template:
            return str(template)
    return None


class HubTokenizer(Tokenizer):
    """The tokenizer in a tokenizer.json, or in a vocab.json beside its merges.txt."""

    def __init__(self, file: Path, model_folder: Path | None = None) -> None:
        folder = file.parent
        settings = _settings(folder)
        self._backend, self.variables = _opened(file, settings)
        self._share_vocabulary()
        self._backend.no_truncation()
        self._backend.no_padding()
        self._lock = threading.Lock()
        self._never_special = bool(settings.get("split_special_tokens"))
        self._aliases: dict[int, str] = {}
        self._added = self._backend.get_added_tokens_decoder()
        self._spell = _speller(self._backend)

        self.size = self._backend.get_vocab_size()
        if None in map(self._backend.id_to_token, range(self.size)):  # its ids have gaps
            self.size = max(self._backend.get_vocab().values()) + 1
        self.special = {token.content: n for n, token in self._added.items() if token.special}
        bos, eos = (self._backend.token_to_id(self.variables.get(r, "")) for r in ("bos_token", "eos_token"))
        if file.name == "vocab.json":
            self.leading = (bos,) if bos is not None and settings.get("add_bos_token") else ()
            self.trailing = (eos,) if eos is not None and settings.get("add_eos_token") else ()
        else:  # transformers then heeds only the post-processor
            self.leading, self.trailing = self._added_around()
        self.end_ids = end_ids(eos, model_folder or folder, self.size)
        self.use_template(chat_template_in(folder))
        self.tool_template = chat_template_in(folder, "tool_use")
        response = settings.get("response_template")
        if isinstance(response, dict) and "tool_calls" in str(response.get("fields")):
            self.response_template = response

    def _share_vocabulary(self) -> None:
        """Use the very vocabulary of another tokenizer, if it is equal. A large one takes 80 MB.

        A run's tokenizer differs from its base's in settings and added tokens, which are no part of that.
        """
        own, size = self._backend.model, self._backend.get_vocab_size(with_added_tokens=False)
        if size < SHARED_FROM:
            return
        if isinstance(own, models.BPE):  # transformers says "" for none
            own.continuing_subword_prefix = own.continuing_subword_prefix or None
            own.end_of_word_suffix = own.end_of_word_suffix or None
        for other in _large:
            is_as_large = other._backend.get_vocab_size(with_added_tokens=False) == size
            if is_as_large and other._backend.model.__getstate__() == own.__getstate__():
                self._backend.model = other._backend.model
                break
        _large.add(self)

    def use_template(self, template: str | None) -> None:
        """Set the chat template. An added marker that it writes is a control token, even if not saved as one."""
        if template != self.chat_template:  # that one belonged with the template that is replaced
            self.tool_template = None
        self.chat_template = template
        for n, token in self._added.items():
            if not token.special and _MARKER.fullmatch(token.content) and token.content in (template or ""):
                self._backend.add_special_tokens([_like(token, token.content, special=True)])
                self.special = {**self.special, token.content: n}

    def encode(self, text: str, *, special: bool = False) -> list[int]:
        # Half a surrogate pair, which JSON can carry, is no character and the library refuses it.
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        with self._lock:
            self._backend.encode_special_tokens = self._never_special or not special
            return self._backend.encode(text, add_special_tokens=False).ids

    def encode_parts(self, parts: Sequence[str | int]) -> list[int]:
        """Encode the parts in one go, since one alone may gain a leading space.

        Secret aliases stand for the control tokens.
        """
        with self._lock:
            for n in {part for part in parts if isinstance(part, int)} - self._aliases.keys():
                self._aliases[n] = f"<{secrets.token_hex(16)}>"
                self._backend.add_tokens([_like(self._added[n], self._aliases[n], special=False)])
            real = {self._backend.token_to_id(alias): n for n, alias in self._aliases.items()}
        text = "".join(part if isinstance(part, str) else self._aliases[part] for part in parts)
        return [real.get(n, n) for n in self.encode(text)]

    def piece(self, token_id: int) -> bytes:
        if token_id in self._added:
            text = self._added[token_id].content
            return (text if text in self.special else text.replace("▁", " ")).encode()
        return self._spell(self._backend.id_to_token(token_id) or "")

    def _added_around(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Return the ids that the post-processor puts before a text, and after it."""
        any_text = next(filter(None, map(self._backend.id_to_token, range(self.size))))
        encoding = self._backend.encode(any_text, add_special_tokens=True)
        own = [at for at, sequence in enumerate(encoding.sequence_ids) if sequence is not None]
        return (tuple(encoding.ids[: own[0]]), tuple(encoding.ids[own[-1] + 1 :])) if own else ((), ())


def _opened(file: Path, settings: dict[str, Any]) -> tuple[tokenizers.Tokenizer, dict[str, str]]:
    """Return the backend with all of its added tokens, and the tokens that have names."""
    has_rules = file.name != "vocab.json"
    saved = _parsed(read_text(file)) if has_rules else _from_merges(file)
    is_theirs = file.name in ("tokenizer.json", "vocab.json")
    name = classes.class_of(settings, file.parent) if is_theirs else classes.AS_SAVED
    if name is None:
        return classes.from_transformers(file.parent)
    if name == classes.AS_SAVED and not has_rules:
        name = "GPT2Tokenizer"  # whose format the two files are
    for role, text in classes.DEFAULT_TOKENS.get(name, {}).items():
        if saved.token_to_id(text) is not None:
            settings.setdefault(role, text)
    added = saved.get_added_tokens_decoder()
    backend = classes.rebuilt(name, saved, settings)
    return backend, _add_tokens(backend, added, settings)


def _settings(folder: Path) -> dict[str, Any]:
    settings = optional_json(folder / "tokenizer_config.json")
    if "added_tokens_decoder" not in settings:  # the older layout, in three files
        settings |= optional_json(folder / "special_tokens_map.json")
        added = optional_json(folder / "added_tokens.json")
        settings["added_tokens_decoder"] = {n: {"content": text} for text, n in added.items()}
    return settings


def _text(token: Any) -> str:
    return (token.get("content") if isinstance(token, dict) else token) or ""


def _like(token: AddedToken, content: str, *, special: bool) -> AddedToken:
    return AddedToken(content, special=special, **{flag: getattr(token, flag) for flag in _FLAGS})


def _from_merges(file: Path) -> tokenizers.Tokenizer:
    lines = read_text(file.with_name("merges.txt")).split("\n")
    pairs = [
        line.strip(" \t").split(" ") for line in lines if line.strip() and not line.startswith("#version")
    ]
    with reading(file.with_name("merges.txt")):
        vocabulary = read_json(file)
        bad = [token for token, n in vocabulary.items() if type(n) is not int or n < 0]
        if bad:
            raise ModelError(f"{file} has no whole number as the id of {bad[0]!r:.40}. Copy it again.")
        if not pairs and any(len(token) > 1 and token.isalpha() for token in vocabulary):
            raise ValueError("it is empty, though the vocabulary has merged tokens")
        return tokenizers.Tokenizer(models.BPE(vocabulary, [(left, right) for left, right in pairs]))


def _add_tokens(
    backend: tokenizers.Tokenizer, saved: dict[int, AddedToken], settings: dict[str, Any]
) -> dict[str, str]:
    """Add the file's and the settings' tokens in the order of their ids, and give those that have names."""
    extra = settings.get("extra_special_tokens") or settings.get("additional_special_tokens") or []
    named = {k: v for k, v in settings.items() if k.endswith("_token") and isinstance(v, str | dict)}
    named |= extra if isinstance(extra, dict) else {}
    variables = {name: _text(token) for name, token in named.items() if _text(token)}
    control = dict.fromkeys([*variables.values(), *([] if isinstance(extra, dict) else map(_text, extra))])

    tokens = {token.content: (n, token) for n, token in saved.items()}
    for n, entry in settings["added_tokens_decoder"].items():
        text, flags = entry["content"], {flag: entry[flag] for flag in _FLAGS if flag in entry}
        if flags or text not in tokens:
            tokens[text] = (
                int(n),
                AddedToken(text, special=bool(entry.get("special")) or text in control, **flags),
            )
    ordered = [token for _, token in sorted(tokens.values(), key=lambda item: item[0])]
    backend.add_tokens([_like(t, t.content, special=t.special or t.content in control) for t in ordered])
    backend.add_special_tokens([text for text in control if text and text not in tokens])
    return variables


def end_ids(eos: int | None, folder: Path, size: int) -> frozenset[int]:
    settings = optional_json(folder / "generation_config.json") or optional_json(folder / "config.json")
    named = settings.get("eos_token_id")
    ends = [n for n in (named if isinstance(named, list) else [named]) if isinstance(n, int)]
    return frozenset(n for n in (eos, *ends) if n is not None and 0 <= n < size)


def byte_level(token: str) -> bytes:
    if all(letter in _BYTE_OF for letter in token):
        return bytes(_BYTE_OF[letter] for letter in token)
    return token.encode()


def _speller(backend: tokenizers.Tokenizer) -> Callable[[str], bytes]:
    """Return how a vocabulary entry becomes bytes. The library's own decoder gives only whole characters."""
    decoder = backend.decoder
    # A home-made tokenizer often lacks a decoder, and its splitter then tells the spelling.
    steps = backend.pre_tokenizer if decoder is None else decoder
    kinds = set() if steps is None else set(re.findall(r'"type":"(\w+)"', steps.__getstate__().decode()))
    if decoder is None and not kinds & {"ByteLevel", "Metaspace"}:
        gap = " " if kinds & {"Whitespace", "WhitespaceSplit"} else ""
        return lambda token: (gap + token).encode()

    def in_mid_text(token: str) -> bytes:
        match = FALLBACK_BYTE.fullmatch(token) if "ByteFallback" in kinds else None
        if match:
            return bytes([int(match[1], 16)])
        if decoder is None:
            return token.replace("▁", " ").encode()
        return decoder.decode(["a", token])[1:].encode()  # after a letter, so no leading space is stripped

    return byte_level if "ByteLevel" in kinds else in_mid_text
