"""Greedy float32 output, token for token, against transformers' own `generate`."""

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from engines.events import Generate, Message, Sampling, Token
from engines.loading import load
from engines.spec import ModelSpec

CHAT = (
    Message("system", "Be brief."),
    Message("user", "Name a colour."),
    Message("assistant", "Blue."),
    Message("user", "And a café drink?"),
)


@pytest.mark.parametrize(
    ("repo", "prompt"),
    [
        ("openai-community/gpt2", "The lighthouse keeper said"),
        ("HuggingFaceTB/SmolLM2-135M", "Gravity is"),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", CHAT),
    ],
)
def test_greedy_text(hub_model, repo, prompt):
    folder, is_chat = hub_model(repo), not isinstance(prompt, str)
    engine, _ = load(ModelSpec(folder, precision="float32"))
    request = Generate(prompt, Sampling(max_tokens=24, temperature=0), "chat" if is_chat else "completer")
    tokens = [event for event in engine.run(request) if isinstance(event, Token)]

    tokenizer = AutoTokenizer.from_pretrained(folder)
    if is_chat:
        given = tokenizer.apply_chat_template(
            list(map(vars, prompt)), add_generation_prompt=True, return_tensors="pt"
        )
    else:
        given = tokenizer(prompt, return_tensors="pt")
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    theirs = model.generate(**given, max_new_tokens=24, do_sample=False)[
        0, given["input_ids"].shape[1] :
    ].tolist()
    theirs = [token_id for token_id in theirs if token_id != tokenizer.eos_token_id]

    assert len(theirs) > 1
    assert [token.id for token in tokens] == theirs
    assert "".join(token.text for token in tokens) == tokenizer.decode(theirs)
