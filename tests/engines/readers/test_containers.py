"""torch's pickles, safetensors and GGUF, against the libraries that write them."""

import argparse
import collections
import io
import os
import pickle
import subprocess
import sys
import tracemalloc

import gguf
import numpy as np
import pytest
import safetensors.torch
import torch

from engines.errors import ModelError
from engines.io.safe_pickle import fields
from engines.readers import fingerprint, inspect, read
from engines.readers.gguf import parse_header
from engines.readers.tensors import load_safetensors
from engines.readers.torch_file import load_torch
from engines.spec import ModelSpec
from engines.tokenizers import load_tokenizer
from tests.conftest import ROOT
from tests.engines.readers import builders

SAVINGS = [{}, {"pickle_protocol": 5}, {"_use_new_zipfile_serialization": False}]


def samples():
    grid = torch.arange(60.0).view(6, 10) / 7
    views = {"transposed": grid.T, "slice": grid[2:5, 1::3], "repeated": grid[0].expand(3, 10)}
    types = {
        str(t): grid.to(t) for t in (torch.bfloat16, torch.float16, torch.float64, torch.int64, torch.bool)
    }
    return views | types | {"scalar": grid[1, 1], "empty": grid[:0], "parameter": torch.nn.Parameter(grid)}


def assert_same_tensors(found, wanted):
    assert found.keys() == wanted.keys()
    for name, tensor in wanted.items():
        values = tensor.detach().float().numpy()
        np.testing.assert_array_equal(found[name].read(), values, strict=True)
        if tensor.ndim:
            np.testing.assert_array_equal(found[name].rows(1, 99).read(), values[1:], strict=True)


@pytest.mark.parametrize("saving", SAVINGS)
def test_torch_tensors(tmp_path, saving):
    torch.save(samples(), tmp_path / "a.pt", **saving)
    assert_same_tensors(load_torch(tmp_path / "a.pt"), samples())


def test_safetensors(tmp_path):
    state = {name: tensor.detach().contiguous().clone() for name, tensor in samples().items()}
    safetensors.torch.save_file(state, tmp_path / "a.safetensors", {"step": "3"})
    assert_same_tensors(load_safetensors(tmp_path / "a.safetensors"), state)


class MakesAFolder:
    class Settings:
        pass

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("saving", SAVINGS)
def test_a_pickle_that_would_run_code_does_not(tmp_path, saving):
    path = builders.nanogpt(
        tmp_path / "out/ckpt.pt", extra={"hook": MakesAFolder(tmp_path / "ran")}, **saving
    )
    assert read(ModelSpec(path)).facts.step == 250
    assert not (tmp_path / "ran").exists()
    torch.load(path, weights_only=False)
    assert (tmp_path / "ran").exists()


def test_nor_does_a_tokenizers(tmp_path):
    (tmp_path / "tokenizer.pkl").write_bytes(pickle.dumps(MakesAFolder(tmp_path / "ran")))
    with pytest.raises(ModelError, match="holds neither"):
        load_tokenizer(tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("saving", SAVINGS)
def test_whatever_else_a_script_saves_is_harmless(tmp_path, saving):
    extra = {
        "args": argparse.Namespace(rate=0.1, out=tmp_path, dtype=torch.bfloat16, device=torch.device("cpu")),
        "iter_num": np.int64(7),
        "best_val_loss": np.float32(2.5),
        "random": (np.random.get_state(), torch.get_rng_state()),
        "history": [collections.deque([1.0]), collections.defaultdict(list, a=[1]), {1, 2}, b"\xff", 1j],
        "shape": torch.Size([2]),
        "nested": MakesAFolder.Settings(),
    }
    path = builders.nanogpt(tmp_path / "out/ckpt.pt", extra=extra, **saving)
    facts = inspect(ModelSpec(path))
    assert (facts.step, facts.loss) == (7, 2.5)
    assert fields(load_torch(path)["args"])["rate"] == 0.1


def test_optimizer_state_never_enters_memory(tmp_path):
    spec = ModelSpec(builders.nanogpt(tmp_path / "out/ckpt.pt", extra={"optimizer": torch.ones(5_000_000)}))
    tracemalloc.start()
    fingerprint(spec)
    count = sum(tensor.read().size for tensor in read(spec).tensors.values())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == inspect(spec).parameters
    assert peak < 2_000_000


def test_an_overwritten_file_is_never_read_as_the_old_one(tmp_path):
    path = builders.nanogpt(tmp_path / "out/ckpt.pt")
    os.utime(path, (1, 1))
    checkpoint = read(ModelSpec(path))
    builders.nanogpt(path, step=251)
    with pytest.raises(ModelError, match="changed while"):
        checkpoint.tensors["wte.weight"].read()


def test_gguf_header_agrees_with_the_library(tmp_path):
    [path] = builders.gguf_file(tmp_path / "a.gguf")
    theirs = gguf.GGUFReader(path)
    header = parse_header(io.BytesIO(path.read_bytes()[: theirs.data_offset]))
    assert [(t.name, t.type, t.shape, t.offset, t.nbytes) for t in header.tensors] == [
        (t.name, t.tensor_type.name, tuple(t.shape[::-1]), t.data_offset, t.n_bytes) for t in theirs.tensors
    ]
    assert (header.metadata["llama.block_count"], len(header.metadata["tokenizer.ggml.tokens"])) == (2, 2000)
    tensors = read(ModelSpec(path)).tensors
    wanted = tensors["token_embd.weight"].read()[5:9]
    np.testing.assert_allclose(tensors["output.weight"].rows(5, 9).read(), wanted, atol=0.02)


def test_gguf_header_from_a_stream_that_trickles(tmp_path):
    data = builders.gguf_file(tmp_path / "a.gguf")[0].read_bytes()

    class Trickle(io.BytesIO):
        def read(self, count):
            return super().read(min(count, 7))

    assert parse_header(Trickle(data)) == parse_header(io.BytesIO(data))


@pytest.mark.long
def test_reading_imports_no_framework(tmp_path):
    paths = [builders.nanochat(tmp_path), builders.transformers_folder(tmp_path / "hf")]
    script = (
        "import sys, pathlib, engines.readers as r, engines.spec as s\n"
        "for path in sys.argv[1:]: r.read(s.ModelSpec(pathlib.Path(path)))\n"
        "print({'torch', 'transformers', 'llama_cpp', 'huggingface_hub'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, *paths, *builders.gguf_file(tmp_path / "a.gguf")]
    assert subprocess.check_output(command, cwd=ROOT, text=True) == "set()\n"
