"""How often llama.cpp's routers (F16) pick the experts that transformers' own (float32) do, on granite.

python -m benchmarks.experts.agreement
"""

import numpy as np

from benchmarks.experts.traces import PROMPTS
from engines.events import Score, Scored
from engines.spec import ModelSpec
from scripts import llama_tools
from tests.support.running_moe import GRANITE, loaded


def by_transformers(ids: list[int]) -> np.ndarray:
    import torch
    from transformers import AutoModelForCausalLM

    model, picks = (
        AutoModelForCausalLM.from_pretrained(llama_tools.hub_folder(GRANITE), dtype=torch.float32),
        [],
    )
    for layer in model.model.layers:
        layer.block_sparse_moe.router.register_forward_hook(lambda _, __, output: picks.append(output[2]))
    with torch.inference_mode():
        model(torch.tensor([ids]), logits_to_keep=1)
    return torch.stack(picks, dim=1).numpy()


def main() -> None:
    with loaded(ModelSpec(llama_tools.converted(GRANITE, "f16"), slots=1)) as batcher:
        *_, scored = batcher.run(Score("\n".join(PROMPTS), routes=True))
    assert isinstance(scored, Scored)
    ours, theirs = np.array(scored.experts), by_transformers(list(scored.token_ids[:-1]))
    shared = (ours[..., None] == theirs[..., None, :]).any(axis=-1)  # (tokens, layers, active)
    print(f"{len(ours)} tokens, {shared.size:,} picks: {shared.mean():.3%} agree")
    print(f"all 8 are the same in {shared.all(axis=-1).mean():.2%} of the {shared[..., 0].size:,} routings")


if __name__ == "__main__":
    main()
