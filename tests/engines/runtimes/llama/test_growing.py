"""A KV cache that grows, against one that is made whole."""

import numpy as np
import pytest

from engines import loading
from engines.runtimes.base import Chunk
from engines.runtimes.llama import growing
from engines.spec import ModelSpec
from tests.engines.convert.test_families import GEMMA, GROUPED, climbed, saved
from tests.support import tiny

IDS = np.random.default_rng(0).integers(0, 500, 700).tolist()


@pytest.mark.parametrize(("kind", "settings"), [("llama", GROUPED), ("gemma3_text", GEMMA)])
def test_every_sequence_and_the_adapter_survive_a_growth(tmp_path, monkeypatch, kind, settings):
    model = saved(tmp_path / "base", kind, settings | {"max_position_embeddings": 700})
    tiny.train(tiny.lora(model, tmp_path / "base")).save_pretrained(tmp_path / "a")
    backend, _ = climbed(ModelSpec(tmp_path / "base"), tmp_path)

    def run():
        batcher, _ = loading.load(backend)
        adapter, _ = loading.attach(batcher, ModelSpec(tmp_path / "a", base=tmp_path / "base"))
        runtime = batcher.runtime
        runtime.use_lora(adapter.lora)
        runtime.forward([Chunk(2, IDS[:40], 0)])
        rows = [runtime.forward([Chunk(0, IDS[at : at + 100], 1)])[0].copy() for at in range(0, 700, 100)]
        return runtime, np.concatenate([*rows, runtime.forward([Chunk(2, IDS[40:44], 4)])[0]])

    whole, wanted = run()
    monkeypatch.setattr(growing, "WORTH_GROWING", 0)
    grown, found = run()
    assert not isinstance(whole, growing.GrowingRuntime)
    assert grown.cells == 700
    np.testing.assert_allclose(found, wanted, atol=2e-2)
