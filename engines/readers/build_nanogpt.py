"""build-nanogpt's model_NNNNN.pt: nanoGPT's tensors, beside an instance of the script's own config class."""

from engines.readers.checkpoint import Headers
from engines.readers.gpt2_family import biases_of, from_karpathy_names, gpt2_headers, has_karpathy_names
from engines.readers.source import Source, number, whole_number
from engines.tokenizers.inert import fields


def open_build_nanogpt(source: Source) -> Headers | None:
    saved = source.saved
    if not has_karpathy_names(source) or "config" not in saved or {"model_args", "iter_num"} & saved.keys():
        return None
    settings, tensors = fields(saved["config"]), from_karpathy_names(source)
    return gpt2_headers(
        source,
        "build-nanogpt",
        tensors,
        settings,
        gelu="tanh",
        biased=biases_of(settings, tensors),
        step=whole_number(saved.get("step")),
        loss=number(saved.get("val_loss")),
    )


READER = open_build_nanogpt
