"""Small ways to drive a runtime, shared by the tests here."""

import numpy as np
import torch

from engines.readers import read
from engines.runtimes.base import Chunk
from engines.runtimes.torch.runtime import open_torch
from engines.spec import ModelSpec

IDS = np.random.default_rng(0).integers(0, 70, 150).tolist()


def opened(path, **options):
    spec = ModelSpec(path, **options)
    return open_torch(read(spec), spec)


def all_logits(runtime, ids):
    runtime.rewind(0, 0)
    return runtime.forward([Chunk(0, ids, len(ids))])[0].copy()


def logits_of(model, ids):
    with torch.no_grad():
        return model(input_ids=torch.tensor([ids])).logits[0].numpy()


def greedy(runtime, ids, count):
    runtime.rewind(0, 0)
    made = []
    while len(made) < count:
        [logits] = runtime.forward([Chunk(0, made[-1:] or ids, 1)])
        made.append(int(logits.argmax()))
    return made


def assert_close(found, wanted, tolerance=1e-4):
    assert found.shape == wanted.shape
    np.testing.assert_allclose(found, wanted, atol=tolerance, rtol=0)


def assert_cache_changes_nothing(runtime, length=40):
    """Stepping, chunking, batching and rewinding all give the logits of one full pass."""
    first, second = IDS[:length], IDS[::-1][:length]
    whole = [all_logits(runtime, first), all_logits(runtime, second)]
    runtime.rewind(0, 0)
    half = length // 2
    empty, some = runtime.forward([Chunk(2, first[:3], 0), Chunk(1, second[:half], 2)])
    assert len(empty) == 0
    assert_close(some, whole[1][half - 2 : half])
    assert_close(runtime.forward([Chunk(2, first[3 : half - 1], half - 4)])[0], whole[0][3 : half - 1])
    for n in range(half, length):  # two slots, at different positions
        ahead, behind = runtime.forward([Chunk(1, [second[n]], 1), Chunk(2, [first[n - 1]], 1)])
        assert_close(ahead, whole[1][n : n + 1])
        assert_close(behind, whole[0][n - 1 : n])

    changed = first[: length - 5] + second[:5]
    kept = runtime.rewind(2, length - 5)
    assert kept in (0, length - 5)
    found = runtime.forward([Chunk(2, changed[kept:], 5)])[0].copy()
    assert_close(found, all_logits(runtime, changed)[-5:])
    return kept
