"""Find and load a tokenizer's files. Whether it suits a model is the readers' question."""

from pathlib import Path

from engines.errors import ModelError
from engines.io.files import reading
from engines.tokenizers.base import Tokenizer
from engines.tokenizers.hub_format import HubTokenizer
from engines.tokenizers.own_class import OwnTokenizer, own_class
from engines.tokenizers.pickled import load_pickled

FILE_NAMES = ("tokenizer.json", "vocab.json", "tokenizer.pkl", "meta.pkl", "tokenizer.model")  # best first


def find_tokenizer(*folders: Path, own_code: bool = False) -> Path | None:
    """Return the tokenizer file of the first folder that has one.

    With `own_code`, it may be a class in that folder.
    """
    for folder in folders:
        if own_code and own_class(folder):
            return folder / "tokenizer_config.json"
        for name in FILE_NAMES:
            if (folder / name).is_file():
                return folder / name
    return None


def load_tokenizer(path: Path, model_folder: Path | None = None, *, own_code: bool = False) -> Tokenizer:
    """Load a tokenizer from a file or a folder.

    `model_folder` may name more end ids, in its generation settings.
    """
    folder = path if path.is_dir() else path.parent
    name = own_class(folder) if own_code and path in (folder, folder / "tokenizer_config.json") else None
    if name:
        return OwnTokenizer(folder, name, model_folder)
    beside = path.name in ("tokenizer_config.json", "merges.txt", "tokenizer.model") and path.is_file()
    file = find_tokenizer(folder) if beside or path.is_dir() else path
    if file is None:
        raise ModelError(
            f"{path} has none of {', '.join(FILE_NAMES)}. Set `tokenizer` to a folder that does."
        )
    with reading(file):
        if file.suffix == ".model":
            raise ModelError(
                f"{file} is a SentencePiece model, which leaves open how control tokens and spaces are "
                "handled. Write a tokenizer.json beside it with "
                "AutoTokenizer.from_pretrained(folder).save_pretrained(folder)."
            )
        if file.suffix in (".pkl", ".pickle"):
            return load_pickled(file)
        return HubTokenizer(file, model_folder)
