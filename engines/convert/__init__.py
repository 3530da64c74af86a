"""The native path: write a checkpoint as a GGUF with no vocabulary, for llama.cpp to run.

A layout says how one family's tensors become llama.cpp's. It reads no values and imports no framework.
"""

from collections.abc import Callable, Mapping
from typing import Any

from engines.convert import gemma, gpt2, llama, neox, phi
from engines.convert.layout import Layout
from engines.readers import lora
from engines.readers.checkpoint import Architecture, Gpt2, Peft, Transformers, bottom
from engines.readers.weight import Unsupported, Weights

FAMILIES: dict[str, Callable[[Mapping[str, Any], Weights], Layout]] = {  # by model_type
    "gpt2": gpt2.from_transformers,
    "gpt_neox": neox.layout,
    "gemma3_text": gemma.layout,
    "phi3": phi.layout,
    **dict.fromkeys(llama.ARCHITECTURES, llama.layout),
}


def is_converted(architecture: Architecture) -> bool:
    whole = bottom(architecture)
    return isinstance(whole, Transformers) and whole.config["model_type"] in FAMILIES


def layout_of(architecture: Architecture, tensors: Weights) -> Layout | None:
    """Lay a checkpoint out as a GGUF, with any adapter merged into its base.

    Return None for a family that is not converted. Raise Unsupported for a member that cannot be, faithfully.
    """
    if isinstance(architecture, Peft):
        return layout_of(*lora.merged(architecture, tensors)) if is_converted(architecture) else None
    if isinstance(architecture, Gpt2):
        return gpt2.layout(architecture, tensors)
    if isinstance(architecture, Transformers) and is_converted(architecture):
        family = FAMILIES[architecture.config["model_type"]]
        try:
            return family(architecture.config, tensors)
        except (KeyError, TypeError, ValueError, ArithmeticError) as error:
            raise Unsupported(f"its config.json is unusual ({type(error).__name__}: {error})") from None
    return None
