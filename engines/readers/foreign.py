"""What other trainers save and we cannot open, named for what it is, with the command that converts it."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from engines.errors import ModelError
from engines.readers.tensors import Tensor

_COPY = "Then copy the model's config.json and tokenizer beside the result, if they are not there."
# By a file's name: its first group is the checkpoint's folder.
_SHARDS = (
    (
        re.compile(r"(?:(.*)/)?global_step\d+/[^/]*mp_rank_\d+_(model|optim)_states\.pt"),
        "holds DeepSpeed ZeRO shards. In that folder, run `python zero_to_fp32.py . .` to join them. "
        + _COPY,
    ),
    (
        re.compile(r"(?:(.*?)/)??(?:pytorch_model_fsdp(?:_\d+)?/)?(?<!optimizer_0/)[^/]*\.distcp"),
        "holds FSDP shards (.distcp). In that folder, run `accelerate merge-weights SHARDS .` to join them, "
        "where SHARDS is the folder of the .distcp files. " + _COPY,
    ),
    (
        re.compile(r"(?:(.*)/)?model_world_size_\d+_rank_\d+\.pt"),
        "holds FSDP shards from verl. In that folder, run "
        "`python -m verl.model_merger merge --backend fsdp --local_dir . --target_dir huggingface` to join them.",
    ),
    (
        re.compile(r"(?:(.*)/)?mp_rank_\d+(?:_\d+)?/model_optim_rng\.pt"),
        "holds Megatron shards. Convert them with Megatron-LM's `tools/checkpoint/convert.py`.",
    ),
)
_OWN_CODE = "run it with its own code: `loader: model.py:function`."
# By a tensor's name, in the order to try.
_LAYOUTS = (
    (
        re.compile(r"transformer\.h\.\d+\.norm_1\."),
        "is in litgpt's own layout. Run `litgpt convert_from_litgpt FOLDER OUT`, and copy config.json and the "
        "tokenizer from FOLDER into OUT.",
    ),
    (
        re.compile(r"^layers\.\d+\.attention\.wq\."),
        "is in the layout of llama2.c and Meta's Llama. For llama2.c, run "
        "`python export.py OUT --checkpoint ckpt.pt --version -1`; for Meta's, transformers' "
        "convert_llama_weights_to_hf.py. Or " + _OWN_CODE,
    ),
    (
        re.compile(r"^trf_blocks\.\d+\."),
        "is the model of “Build a Large Language Model (From Scratch)”, which has no converter. So "
        + _OWN_CODE,
    ),
    (
        re.compile(r"\.lora_[ab]$"),
        "is an MLX adapter. Run `mlx_lm.fuse --model BASE --adapter-path FOLDER --save-path OUT --dequantize`, "
        "and name OUT.",
    ),
)


def sharded(names: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Yield each folder that holds a distributed checkpoint, and what to say after its name."""
    found: dict[str, str] = {}
    for name in names:
        if name.endswith((".distcp", ".pt")) and not re.search(r"(^|/)optimizer(_\d+)?/", name):
            for pattern, words in _SHARDS:
                match = pattern.fullmatch(name)
                if match:
                    found[match[1] or ""] = words
    return iter(sorted(found.items()))


def refuse_layout(path: Path, tensors: Iterable[str]) -> None:
    names = list(tensors)
    for pattern, words in _LAYOUTS:
        if any(map(pattern.search, names)):
            raise ModelError(f"{path} {words}")


def refuse_mlx_settings(folder: Path, config: Mapping[str, Any]) -> None:
    if "peft_type" not in config and {"lora_parameters", "fine_tune_type"} & config.keys():
        raise ModelError(f"{folder} {_LAYOUTS[-1][1]}")


def refuse_empty(path: Path, tensors: Mapping[str, Tensor]) -> None:
    """Raise if any weights were saved empty.

    Under ZeRO stage 3 or FSDP, a process holds only its share of each tensor, and may save just that.
    """
    empty = [name for name, tensor in tensors.items() if not tensor.size and name.endswith(".weight")]
    if empty or not tensors:
        what = (
            f"has {len(empty):,} tensors that were saved empty, such as {empty[0]}"
            if empty
            else "holds no tensors"
        )
        raise ModelError(
            f"{path} {what}. Training with ZeRO stage 3 or FSDP does that unless the weights are gathered first. "
            "If its folder has zero_to_fp32.py, run `python zero_to_fp32.py . OUT` there; otherwise save the "
            "model again, with stage3_gather_16bit_weights_on_model_save or FULL_STATE_DICT."
        )
