"""A tokenizer that is a class in the model's own code, behind transformers' interface."""

from pathlib import Path

from engines.io.files import optional_json
from engines.io.importing import blaming, imported
from engines.tokenizers.base import Tokenizer
from engines.tokenizers.hub_format import FALLBACK_BYTE, byte_level, chat_template_in, end_ids


def own_class(folder: Path) -> str | None:
    """Name a folder's own tokenizer class, as "module.Class". A tokenizer.json needs no code, so it comes first."""
    named = optional_json(folder / "tokenizer_config.json").get("auto_map")
    named = named.get("AutoTokenizer") if isinstance(named, dict) else named
    names = [name for name in (named if isinstance(named, list) else [named]) if isinstance(name, str)]
    return names[0].rpartition("--")[2] if names and not (folder / "tokenizer.json").is_file() else None


class OwnTokenizer(Tokenizer):
    def __init__(self, folder: Path, name: str, model_folder: Path | None) -> None:
        self._folder = folder
        module, _, attribute = name.rpartition(".")
        with blaming(folder):
            self._own = own = imported(folder, module, attribute).from_pretrained(str(folder))
            self.size = len(own)
            self.special = dict(zip(own.all_special_tokens, own.all_special_ids, strict=True))
            self.variables = dict(own.special_tokens_map)
            self._letter, whole = self.encode("a"), tuple(own.encode("a"))
            at = whole.index(self._letter[0])
            self.leading, self.trailing = whole[:at], whole[at + len(self._letter) :]
            self.end_ids = end_ids(own.eos_token_id, model_folder or folder, self.size)
            self.chat_template = chat_template_in(folder)
            self._spells_bytes = "Ġ" in "".join(map(str, own.convert_ids_to_tokens(self.encode("a a"))))

    def encode(self, text: str, *, special: bool = False) -> list[int]:
        with blaming(self._folder):
            return list(self._own.encode(text, add_special_tokens=False, split_special_tokens=not special))

    def piece(self, token_id: int) -> bytes:
        with blaming(self._folder):
            token = self._own.convert_ids_to_tokens(token_id)
            if isinstance(token, bytes):
                return token
            if token_id in self.special.values():
                return str(token).encode()
            if self._spells_bytes:
                return byte_level(token)
            match = FALLBACK_BYTE.fullmatch(token)
            if match:
                return bytes([int(match[1], 16)])
            # After a letter, so that no leading space is stripped.
            before, after = (self._own.decode(self._letter + more) for more in ([], [token_id]))
        text = after.removeprefix(before)
        # A byte that is no character alone.
        if text in ("", "\ufffd") and len(token) == 1 and ord(token) < 256:
            return bytes([ord(token)])
        return str(text).encode()
