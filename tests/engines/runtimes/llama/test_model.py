"""How a context is laid out in llama.cpp."""

import ctypes
from dataclasses import replace

import pytest

from engines.experts.routing.graph import GgmlTensor
from engines.runtimes.base import Chunk
from engines.runtimes.llama.model import open_model
from engines.runtimes.llama.runtime import LlamaRuntime
from engines.spec import ModelSpec
from tests.engines.convert.test_families import GEMMA, GROUPED, climbed, saved

CACHE_LINE = 64


@pytest.mark.parametrize(("kind", "settings"), [("llama", GROUPED), ("gemma3_text", GEMMA)])
def test_a_tokens_activations_begin_on_cache_lines(tmp_path, kind, settings):
    saved(tmp_path / "base", kind, settings)
    backend, _ = climbed(ModelSpec(tmp_path / "base"), tmp_path)
    offsets = []

    @ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_void_p)
    def note(address):
        node = GgmlTensor.from_address(address)
        if node.name.startswith((b"attn_norm", b"ffn_norm", b"result_norm")):
            offsets.append(node.data % CACHE_LINE)
        return False

    def watch(params):
        params.cb_eval = ctypes.cast(note, type(params.cb_eval))

    for slots in (1, 2, 4, 16, 24):
        spec = replace(backend, slots=slots)
        opened = open_model(
            spec.converted, spec, layers=2, context=256, on_progress=lambda _: None, adjust_context=watch
        )
        runtime = LlamaRuntime(opened, slots=slots, context=256)
        runtime.forward([Chunk(0, [5, 6, 7], 0)])
        offsets.clear()
        runtime.forward([Chunk(0, [8], 1)])
        assert set(offsets) == {0}, slots
