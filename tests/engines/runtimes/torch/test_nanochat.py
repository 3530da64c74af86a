"""The nanochat decoder, against transformers' first generation and a slow, literal pass for all five."""

import numpy as np
import pytest
import torch

from engines import readers
from engines.spec import ModelSpec
from tests.engines.readers import builders
from tests.engines.runtimes.torch.running import (
    IDS,
    all_logits,
    assert_cache_changes_nothing,
    assert_close,
    logits_of,
    opened,
)

# Rotary base, q and k factor, gate factor, and the short window of a context of 160.
CONSTANTS = {
    1: (1e4, 1, 0, 160),
    2: (1e4, 1, 0, 80),
    3: (1e4, 1, 2, 80),
    4: (1e5, 1.15, 3, 128),
    5: (1e5, 1.2, 3, 128),
}


def literal_pass(state, generation, ids, cap=15):
    """One head at a time, for the builder's three layers of four heads that share two keys."""
    base, factor, gate_factor, short = CONSTANTS[generation]
    w = {name.removeprefix("transformer.").removesuffix(".weight"): t.float() for name, t in state.items()}
    at = torch.arange(len(ids))
    angles = at[:, None] * (1 / base ** (torch.arange(0, 8, 2) / 8))
    cos, sin = (t.bfloat16().float() if generation <= 3 else t for t in (angles.cos(), angles.sin()))

    def norm(x):
        return x / (x.square().mean(-1, keepdim=True) + 1.19e-7).sqrt()

    def turned(head):
        a, b = head[:, :4], head[:, 4:]
        return factor * norm(torch.cat([a * cos + b * sin, b * cos - a * sin], 1))

    x = norm(w["wte"][ids])
    if generation == 5:
        x = torch.cat(
            [x[:1], x[1:] + w["smear_lambda"] * (x[1:, :24] @ w["smear_gate"].T).sigmoid() * x[:-1]]
        )
    first, outputs = x, []
    for n, window in enumerate((short, short, 160)):
        if generation >= 2:
            x = w["resid_lambdas"][n] * x + w["x0_lambdas"][n] * first
        q, k, v = ((norm(x) @ w[f"h.{n}.attn.c_{part}"].T).split(8, 1) for part in "qkv")
        if (gate := w.get(f"h.{n}.attn.ve_gate")) is not None:
            opening = gate_factor * (norm(x)[:, : gate.shape[1]] @ gate.T).sigmoid()
            v = [v[h] + opening[:, h, None] * w[f"value_embeds.{n}"][ids].split(8, 1)[h] for h in range(2)]
        hidden = (at[:, None] < at) | (at[:, None] - at > window)
        scores = [
            (turned(q[h]) @ turned(k[h // 2]).T / 8**0.5).masked_fill(hidden, -np.inf) for h in range(4)
        ]
        x = x + torch.cat([scores[h].softmax(1) @ v[h // 2] for h in range(4)], 1) @ w[f"h.{n}.attn.c_proj"].T
        x = x + (norm(x) @ w[f"h.{n}.mlp.c_fc"].T).relu().square() @ w[f"h.{n}.mlp.c_proj"].T
        outputs.append(x)
    x = x - w.get("backout_lambda", 0) * outputs[1]
    return (cap * (norm(x) @ w["lm_head"][:267].T / cap).tanh()).numpy()


@pytest.mark.long
@pytest.mark.parametrize("generation", CONSTANTS)
def test_each_generation(tmp_path, generation):
    path = builders.nanochat(tmp_path, generation)
    runtime = opened(path)
    assert_close(all_logits(runtime, IDS), literal_pass(torch.load(path), generation, IDS))
    assert assert_cache_changes_nothing(runtime, length=150) == 145  # past every short window


def test_the_generation_with_two_logit_caps_says_which_and_takes_the_other(tmp_path):
    path = builders.nanochat(tmp_path, 3)
    assert "logit_cap: 20" in readers.read(ModelSpec(path)).notes[0]
    assert "logit_cap" not in readers.read(ModelSpec(path, logit_cap=20)).notes[0]
    logits = all_logits(opened(path, logit_cap=20), IDS)
    assert_close(logits, literal_pass(torch.load(path), 3, IDS, cap=20))
    assert np.abs(logits - literal_pass(torch.load(path), 3, IDS)).max() > 1e-3


def test_the_first_generation_against_transformers(tmp_path):
    path = builders.nanochat(tmp_path, 1, stage=None)
    wanted = logits_of(builders.as_transformers_nanochat(path), IDS[:30])
    assert_close(all_logits(opened(path), IDS[:30]), wanted, 3e-2)  # its rotary tables are not rounded


def test_float16_survives_activations_beyond_its_range(tmp_path):
    if torch.backends.quantized.engine not in ("x86", "fbgemm"):
        pytest.skip("only FBGEMM keeps activations in float32")
    path = builders.nanochat(tmp_path, edit=lambda state: state["transformer.h.1.mlp.c_fc.weight"].mul_(500))
    assert_close(
        all_logits(opened(path, precision="float16"), IDS[:2]), all_logits(opened(path), IDS[:2]), 2e-2
    )
