"""The small-finest-web layout: a GPT-2 under other names, with a bias on its head and no stored config."""

from engines.readers.checkpoint import Headers
from engines.readers.gpt2_family import BIASED, gpt2_headers
from engines.readers.source import Source, number, whole_number

_OURS = {  # by the file's name for the same part
    ".tokenEmbeddingTable.": ".wte.",
    ".positionEmbeddingTable.": ".wpe.",
    ".ln.": ".ln_f.",
    ".blocks.": ".h.",
    ".ln1.": ".ln_1.",
    ".ln2.": ".ln_2.",
    ".sa.qkv.": ".attn.c_attn.",
    ".sa.proj.": ".attn.c_proj.",
    ".ffwd.net.0.": ".mlp.c_fc.",
    ".ffwd.net.2.": ".mlp.c_proj.",
}
_THEIRS = {ours: theirs for theirs, ours in _OURS.items()}


def open_small_finest_web(source: Source) -> Headers | None:
    if not any(name.endswith(".sa.qkv.weight") for name in source.weights):
        return None
    tensors = {_renamed(name, _OURS): tensor for name, tensor in source.weights.items()}
    return gpt2_headers(
        source,
        "small-finest-web",
        tensors,
        {},
        gelu="tanh",
        biased=BIASED - {"attn.c_attn"} | {"lm_head"},
        step=whole_number(source.saved.get("iter")),
        loss=number(source.saved.get("loss")),
        kind="chat" if source.path.name.startswith("ckpt_sft") else None,
        template="alpaca",
        spell=lambda name: _renamed(name, _THEIRS),
    )


def _renamed(name: str, parts: dict[str, str]) -> str:
    dotted = f".{name}"
    for old, new in parts.items():
        dotted = dotted.replace(old, new)
    return dotted[1:]


READER = open_small_finest_web
