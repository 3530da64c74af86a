import math
import tracemalloc
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import save_file

from engines.errors import UserError
from engines.readers.tensors import load_safetensors
from stepscope.catalog.spread import spread
from stepscope.features.diff.token_diff import Learning, align, learning, learnt_at
from stepscope.features.diff.weight_diff import movement


def test_a_long_run_is_spread_over_its_early_and_late_steps():
    steps = [0, *(2**n for n in range(10)), *range(1000, 143_001, 1000)]  # Pythia's
    chosen = [steps[index] for index in spread([steps], 10)]
    assert (len(chosen), chosen[0], chosen[-1]) == (10, 0, 143_000)
    for low, high in pairwise([1, 100, 10_000, 143_000]):
        assert sum(low <= step < high for step in chosen) >= 2


@given(
    st.lists(st.lists(st.none() | st.integers(0, 10**6), min_size=1, max_size=30), min_size=1, max_size=3),
    st.integers(6, 24),
    st.booleans(),
)
def test_a_spread_has_both_ends_of_every_stage(stages, count, tidy):
    stages = [sorted(step or 0 for step in steps) for steps in stages] if tidy else stages
    chosen, starts = spread(stages, count), np.cumsum([0, *map(len, stages)])
    assert chosen == sorted(set(chosen)) and len(chosen) == min(count, starts[-1])
    assert {*starts[:-1], *(starts[1:] - 1)} <= set(chosen)


@given(st.text("aé世😀 \n", min_size=1), st.lists(st.sets(st.integers(1, 40)), min_size=1, max_size=4))
def test_spans_are_whole_characters_and_whole_tokens_of_every_reading(text, cuttings):
    data = text.encode()
    edges = [sorted({0, len(data), *(cut for cut in cuts if cut < len(data))}) for cuts in cuttings]
    readings = [[data[a:b] for a, b in pairwise(cuts)] for cuts in edges]
    spans = align(readings)
    assert "".join(span.text.decode() for span in spans) == text
    for span in spans:
        assert {b"".join(r[at.start : at.stop]) for r, at in zip(readings, span.tokens, strict=True)} == {
            span.text
        }
    characters = {len(text[:n].encode()) for n in range(len(text) + 1)}
    assert len(spans) == len(characters.intersection(*edges)) - 1  # and none could be cut shorter


def test_an_unscored_start_is_left_out_of_a_text_but_never_out_of_an_answer():
    assert [span.text for span in align([[b"e", b" cat"], [b" c", b"at"]])] == [b" cat"]
    spans = align([[b" ", b"Par", b"is"], [b"Par", b"is"]], whole=True)
    assert [(span.text, span.tokens) for span in spans] == [
        (b" Par", (range(2), range(1))),
        (b"is", (range(2, 3), range(1, 2))),
    ]
    assert [span.tokens for span in align([[b" Paris"], [b"Par", b"is"]], whole=True)] == [
        (range(1), range(2))
    ]


def test_a_token_is_learnt_only_once_it_stays_learnt():
    assert learnt_at([-8, -7, -1, -0.5]) == 2
    assert learnt_at([-8, -0.5, -7, -0.5]) == 3
    assert learnt_at([-1, -0.9]) is None and learnt_at([-1, -5]) is None


@pytest.mark.parametrize(
    ("chances", "expected"),
    [
        ([1e-15, 1e-14, 1e-8, 1 / 350, 0.7, 0.9], Learning("learnt", 4)),
        ([1e-20, 1e-9, 1 / 4e8], Learning("not learnt")),
        ([1e-9, 0.01, 0.8, 0.5, 1e-3], Learning("learnt, then lost", 2, 4)),
        ([0.8, 0.5, 1e-3], Learning("known, then lost", lost_at=2)),
        ([0.8, 0.7, 0.9], Learning("known")),
    ],
)
def test_learning_is_dated_only_where_the_chance_is_real(chances, expected):
    assert learning(np.log(chances).tolist()) == expected


def test_a_token_that_stays_hopeless_is_not_learnt_however_much_it_gains():
    assert learnt_at([-30, -12, -10]) is None


def saved(path, tensors):
    save_file(tensors, path)
    return load_safetensors(path)


@pytest.mark.long
def test_movement_matches_numpy_in_little_memory(tmp_path):
    random = np.random.default_rng(0)
    shapes = {
        "wte.weight": (20_000, 500),
        "h.0.attn.w": (8, 8),
        "h.0.mlp.w": (8, 4),
        "h.10.ln_1.weight": (8,),
    }
    before = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    after = {
        name: (w + random.standard_normal(w.shape, np.float32) / 9).astype("f2") for name, w in before.items()
    }
    wrapped = {f"transformer.{name}": w for name, w in after.items()} | {"lm_head.weight": after["h.0.mlp.w"]}
    pair = saved(tmp_path / "a", before), saved(tmp_path / "b", wrapped)

    def expected(*names):
        moved = sum(np.sum((after[name].astype("f8") - before[name]) ** 2) for name in names)
        return pytest.approx(math.sqrt(moved / sum(np.sum(before[name].astype("f8") ** 2) for name in names)))

    tracemalloc.start()
    result = movement(*pair, lambda _: None)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < before["wte.weight"].nbytes / 2
    assert result["moved"] == expected(*shapes) and result["outside"] == {"embedding": expected("wte.weight")}
    parts = {"attention": expected("h.0.attn.w"), "mlp": expected("h.0.mlp.w")}
    assert result["layers"] == [
        {"layer": 0, "moved": expected("h.0.attn.w", "h.0.mlp.w"), "parts": parts},
        {"layer": 10, "moved": expected("h.10.ln_1.weight"), "parts": {"norm": expected("h.10.ln_1.weight")}},
    ]


def test_movement_refuses_other_shapes_and_gives_no_number_for_diverged_weights(tmp_path):
    def model(name, values):
        return saved(tmp_path / name, {"h.0.mlp.w": np.array(values, np.float32)})

    with pytest.raises(UserError, match="is 2 in one and 3 in the other"):
        movement(model("a", [1, 2]), model("b", [1, 2, 3]), print)
    assert movement(model("a", [1, 2]), model("c", [np.inf, np.nan]), print)["moved"] is None
    assert movement(model("zero", [0, 0]), model("a", [1, 2]), print)["moved"] is None
