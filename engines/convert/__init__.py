"""The native path: write a checkpoint as a GGUF with no vocabulary, for llama.cpp to run.

A layout says how one family's tensors become llama.cpp's. It reads no values and imports no framework.
"""

from collections.abc import Callable, Mapping
from typing import Any

from engines.convert import gpt2, llama, neox
from engines.convert.layout import Layout, Unsupported
from engines.readers.checkpoint import Architecture, Gpt2, Transformers
from engines.readers.tensors import Tensor

FAMILIES: dict[str, Callable[[Mapping[str, Any], Mapping[str, Tensor]], Layout]] = {  # by model_type
    "gpt2": gpt2.from_transformers,
    "gpt_neox": neox.layout,
    **dict.fromkeys(llama.ARCHITECTURES, llama.layout),
}


def layout_of(architecture: Architecture, tensors: Mapping[str, Tensor]) -> Layout | None:
    """None for a family that is not converted; Unsupported for a member that cannot be, faithfully."""
    if isinstance(architecture, Gpt2):
        return gpt2.layout(architecture, tensors)
    if isinstance(architecture, Transformers) and (family := FAMILIES.get(architecture.config["model_type"])):
        try:
            return family(architecture.config, tensors)
        except (KeyError, TypeError, ValueError, ArithmeticError) as error:
            raise Unsupported(f"its config.json is unusual ({type(error).__name__}: {error})") from None
    return None
