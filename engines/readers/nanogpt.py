"""nanoGPT's ckpt.pt, build-nanogpt's model_NNNNN.pt, and a bare state dict with their names."""

from functools import partial
from pathlib import Path

from engines.io.safe_pickle import fields
from engines.readers.checkpoint import Headers
from engines.readers.gpt2_family import BIASED, gpt2_headers
from engines.readers.language_model import has_transformers_names
from engines.readers.source import Source, number, whole_number


def open_nanogpt(source: Source) -> Headers | None:
    if not any(name.endswith("attn.c_attn.weight") for name in source.weights):
        return None
    if has_transformers_names(source.weights):  # the same names, but its matrices are turned
        return None
    saved = source.saved
    tensors = {
        name.removeprefix("transformer."): tensor
        for name, tensor in source.weights.items()
        if not (name.endswith(".attn.bias") and len(tensor.shape) == 4)  # older code saved its causal masks
    }
    script = fields(saved.get("config"))
    settings = fields(saved.get("model_args")) or script
    has_biases = settings.get("bias", any(name.endswith(".bias") for name in tensors))  # all or none
    biased = BIASED if has_biases else frozenset()
    read = partial(gpt2_headers, source, tensors=tensors, settings=settings, biased=biased)
    if "config" in saved and not {"model_args", "iter_num"} & saved.keys():
        step, loss = whole_number(saved.get("step")), number(saved.get("val_loss"))
        return read("build-nanogpt", gelu="tanh", step=step, loss=loss)
    notes: tuple[str, ...] = ()
    if "bias" not in settings and not source.spec.gelu:  # every file since the change of form has it
        notes = (
            "The file does not say which form of GELU it used, so it runs with nanoGPT's present one. "
            "For build-nanogpt, or nanoGPT before May 2023, set `gelu: tanh`.",
        )
    return read(
        "nanogpt",
        gelu="erf",
        step=whole_number(saved.get("iter_num")),
        loss=number(saved.get("best_val_loss")),
        tokenizer=_characters(source.folder, script.get("dataset")),
        notes=notes,
    )


def _characters(folder: Path, dataset: object) -> Path | None:
    """Return the data set's meta.pkl, which lies under the folder that training was started from."""
    if not isinstance(dataset, str):
        return None
    files = (root / "data" / Path(dataset).name / "meta.pkl" for root in [folder, *folder.parents][:4])
    return next((file for file in files if file.is_file()), None)


READER = open_nanogpt
