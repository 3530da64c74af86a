"""Write a checkpoint, at its strength, as the files that PEFT or transformers would save. No framework is imported.

Where they go, and that nothing is overwritten, is the caller's business.
"""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from engines import readers
from engines.errors import ModelError
from engines.generation.templates import BUILT_IN
from engines.readers import lora
from engines.readers.blending import at_strength
from engines.readers.checkpoint import Headers, Peft, Transformers
from engines.readers.source import CHAT_TEMPLATES, TOKENIZER_EXTRAS, TOKENIZER_FILES
from engines.readers.tensors import NUMPY_TYPES, TYPES, Tensor
from engines.readers.text_adapter import text_key
from engines.readers.weight import Unsupported, Weight, Weights
from engines.spec import ModelSpec
from engines.strength import Strength

_SAFETENSORS_NAMES = {name: theirs for name, _, theirs, _ in TYPES}


@dataclass(frozen=True)
class Folder:
    """What a saved model's folder will hold. No weight has been read yet."""

    weights_name: str
    tensors: Weights
    texts: dict[str, str]  # by file name
    copies: dict[str, Path]

    @property
    def is_adapter(self) -> bool:
        return self.weights_name.startswith("adapter")

    @property
    def size(self) -> int:
        return sum(map(_bytes_in, self.tensors.values())) + sum(
            one.stat().st_size for one in self.copies.values()
        )

    def write(self, folder: Path) -> None:
        for name in (*self.copies, *self.texts):
            (folder / name).parent.mkdir(exist_ok=True)
        for name, source in self.copies.items():
            shutil.copyfile(source, folder / name)
        for name, text in self.texts.items():
            (folder / name).write_text(text, encoding="utf-8")
        _write_safetensors(self.tensors, folder / self.weights_name)


def folder_for(spec: ModelSpec, base: Mapping[str, Any], template: str | None) -> Folder:
    """Plan a checkpoint's folder.

    `base` has the settings by which an adapter names its base. `template` takes the place of its chat template.
    """
    headers = readers.headers(spec)
    if spec.deeper:  # PEFT cannot load an adapter whose base is an adapter
        headers = _merged(spec, headers)
    architecture = headers.architecture
    if isinstance(architecture, Peft):
        config, tensors = _under_its_own_names(spec, headers)
        names, config = ("adapter_config.json", "adapter_model.safetensors"), config | dict(base)
    elif isinstance(architecture, Transformers) and headers.tensors:
        config, tensors = _whole_model(architecture, headers.tensors)
        names = ("config.json", "model.safetensors")
    else:
        raise ModelError(f"{spec.path} cannot be saved: only a PEFT adapter or a transformers model can.")
    texts = {names[0]: json.dumps(config, indent=2, sort_keys=True) + "\n"}
    return Folder(names[1], tensors, texts | _chat_template(spec, template), _side_files(spec, headers))


def _merged(spec: ModelSpec, headers: Headers) -> Headers:
    assert isinstance(headers.architecture, Peft)
    try:
        whole, tensors = lora.merged(headers.architecture, headers.tensors)
    except Unsupported as reason:
        raise ModelError(
            f"{spec.path} lies on another adapter, and the two cannot be merged: {reason}."
        ) from None
    return replace(headers, architecture=whole, tensors=tensors)  # type: ignore[arg-type]


def _whole_model(architecture: Transformers, tensors: Weights) -> tuple[dict[str, Any], Weights]:
    config, kept = dict(architecture.config), dict(tensors)
    # transformers loads a model in the precision that its settings name, which would round a blend.
    if any(tensor.dtype == "float32" and len(tensor.shape) > 1 for tensor in tensors.values()):
        config.pop("torch_dtype", None)
        config["dtype"] = "float32"
        if isinstance(config.get("text_config"), dict):
            config["text_config"] = config["text_config"] | {"dtype": "float32"}
    head = kept.get("lm_head.weight")
    if head and config.get("tie_word_embeddings", True) and list(kept.values()).count(head) > 1:
        del kept["lm_head.weight"]
    return config, kept


def _under_its_own_names(spec: ModelSpec, headers: Headers) -> tuple[dict[str, Any], Weights]:
    """Return an adapter's settings and tensors as its files name them.

    One of a model that also sees runs here under its text model's names, and without its other parts.
    """
    assert isinstance(headers.architecture, Peft)
    saved = readers.headers(ModelSpec(spec.path))
    assert isinstance(saved.architecture, Peft)
    if saved.architecture.config == readers.headers(spec.as_trained()).architecture.config:  # type: ignore[union-attr]
        return dict(headers.architecture.config), headers.tensors
    if not spec.strength:
        return dict(saved.architecture.config), saved.tensors
    of_text = {
        key: headers.tensors[text_key(key)] for key in saved.tensors if text_key(key) in headers.tensors
    }

    def other_parts(adapter: Headers) -> Headers:
        assert isinstance(adapter.architecture, Peft)
        tensors = {key: tensor for key, tensor in adapter.tensors.items() if key not in of_text}
        return replace(headers, architecture=Peft(adapter.architecture.config, headers.base), tensors=tensors)

    start = other_parts(readers.headers(ModelSpec(spec.start))) if spec.start else None
    others = at_strength(spec.path, other_parts(saved), start, Strength.parse(spec.strength).outside_layers())
    assert isinstance(others.architecture, Peft)
    return dict(others.architecture.config), of_text | dict(others.tensors)


def _side_files(spec: ModelSpec, headers: Headers) -> dict[str, Path]:
    """Find the tokenizer, the generation settings and any code, each where the checkpoint takes it from."""
    tokenizer = spec.tokenizer or headers.tokenizer
    assert tokenizer is not None  # or the checkpoint could not have been read
    folder = tokenizer if tokenizer.is_dir() else tokenizer.parent
    files = {name: folder / name for name in (*TOKENIZER_FILES, *TOKENIZER_EXTRAS, *CHAT_TEMPLATES)}
    if tokenizer.suffix == ".json" and tokenizer.name not in files:
        files["tokenizer.json"] = tokenizer
    model_folder = next(path.parent for path in headers.files if path.name == "config.json")
    own = spec.path / "generation_config.json"
    files["generation_config.json"] = own if own.is_file() else model_folder / "generation_config.json"
    if spec.trust_remote_code:
        files |= {path.name: path for path in (*folder.glob("*.py"), *model_folder.glob("*.py"))}
    return {name: path for name, path in files.items() if path.is_file()}


def _chat_template(spec: ModelSpec, stated: str | None) -> dict[str, str]:
    """Return the file of the chat template that it runs with here, which need not be its tokenizer's."""
    tokenizer = readers.read(spec).tokenizer
    assert tokenizer is not None
    template = stated or tokenizer.chat_template
    if template in BUILT_IN:  # ours leave the start of a text to the tokenizer
        template = ("{{ bos_token }}" if tokenizer.leading else "") + BUILT_IN[template]
    return {"chat_template.jinja": template} if template else {}


def _bytes_in(tensor: Weight) -> int:
    return int(np.prod(tensor.shape, dtype=np.int64)) * NUMPY_TYPES[tensor.dtype].itemsize


def _values(tensor: Weight) -> Iterator[np.ndarray]:
    for block in tensor.blocks():
        yield np.ascontiguousarray(block.stored() if isinstance(block, Tensor) else block.read())


def _write_safetensors(tensors: Weights, path: Path) -> None:
    """Write a few megabytes at a time. The library's own writer would want the whole model in memory."""
    # The widest types go first, so that every tensor is aligned.
    ordered = sorted(tensors.items(), key=lambda item: (-NUMPY_TYPES[item[1].dtype].itemsize, item[0]))
    listed: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    offset = 0
    for name, tensor in ordered:
        span = [offset, offset + _bytes_in(tensor)]
        listed[name] = {
            "dtype": _SAFETENSORS_NAMES[tensor.dtype],
            "shape": tensor.shape,
            "data_offsets": span,
        }
        offset = span[1]
    header = json.dumps(listed).encode()
    header += b" " * (-len(header) % 8)
    with path.open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        for _, tensor in ordered:
            for values in _values(tensor):
                file.write(values.data)
        file.flush()
        os.fsync(file.fileno())
