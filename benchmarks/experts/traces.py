"""Record which experts granite's routers pick in real replies, once, for the offline comparisons."""

import json
from typing import Any

from engines.events import Generate, Message, Sampling
from engines.spec import ModelSpec
from scripts import llama_tools
from tests.support.running_moe import GRANITE

Pass = list[list[int]]  # per layer, the distinct experts that one forward pass used
Reply = list[tuple[int, Pass]]  # each pass after its number of tokens

# The policy's constants were chosen on the first half, and the figures come from the second.
PROMPTS = (
    "Write a Python function that merges two sorted lists.",
    "Tell a short story about a lighthouse keeper.",
    "Solve 3x + 7 = 25 step by step, then check the answer.",
    "Why do leaves change colour in autumn?",
    "Explique en français comment préparer une omelette.",
    "Write a SQL query that finds the ten best-selling products.",
    "Write a polite email asking a landlord to mend a tap.",
    "Write a JavaScript function that debounces another function.",
    "What is the sum of the first 40 odd numbers? Show why.",
    "Describe a market street on a rainy evening.",
    "Erkläre kurz, wie ein Kühlschrank funktioniert.",
    "What were the main causes of the French Revolution?",
)
TOKENS = 96


def traces() -> list[Reply]:
    path = llama_tools.CACHE / "granite-routes-1.json"
    if not path.is_file():
        partial = path.with_suffix(".partial")
        partial.write_text(json.dumps(_record()))
        partial.rename(path)
    return list(json.loads(path.read_text()))


def _record() -> list[Reply]:
    from engines import loading

    batcher, _ = loading.load(ModelSpec(llama_tools.converted(GRANITE), slots=1))
    runtime: Any = batcher.runtime
    replies: list[Reply] = []

    def note(layer: int, ids: Any) -> None:
        if layer == 0:
            replies[-1].append((len(ids), []))
        replies[-1][-1][1].append(sorted(set(ids.ravel().tolist())))

    runtime.always_stops, runtime.hook.on_route = True, note
    for seed, prompt in enumerate(PROMPTS):
        replies.append([])
        list(batcher.run(Generate((Message("user", prompt),), Sampling(TOKENS, seed=seed), "chat")))
    return replies
