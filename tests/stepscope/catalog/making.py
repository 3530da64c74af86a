"""Checkpoints whose headers are sound, made in a millisecond. The catalog never runs them."""

import json
import tempfile
import threading
from pathlib import Path

import gguf
import numpy as np
from safetensors.numpy import save

CONFIG = json.dumps({"model_type": "gpt2", "vocab_size": 64, "n_layer": 1, "n_head": 2, "n_embd": 8})


def values(seed, rows=64):
    return np.random.default_rng(seed).normal(size=(rows, 8)).astype(np.float32)


def weights(seed=0, rows=64, name="wte.weight", **metadata):
    """32 bytes for each row."""
    return save({name: values(seed, rows)}, metadata or None)


def model(seed=0, rows=64, under="", **more):
    """A transformers folder, as {name: content}."""
    held = {"config.json": CONFIG, "model.safetensors": weights(seed, rows), "tokenizer.json": "{}"} | more
    return {under + name: content for name, content in held.items()}


def gguf_files(name="tiny.gguf", seed=0, shards=1):
    with tempfile.TemporaryDirectory() as folder:
        writer = gguf.GGUFWriter(Path(folder, "x.gguf"), "llama", split_max_tensors=int(shards > 1))
        writer.add_uint32("llama.block_count", 1)
        writer.add_string("tokenizer.ggml.model", "gpt2")
        writer.add_token_list([str(n) for n in range(64)])
        for tensor in ["token_embd.weight", *(f"blk.{n}.attn_q.weight" for n in range(shards - 1))]:
            writer.add_tensor(tensor, values(seed))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        stem = name.removesuffix(".gguf")
        return {stem + path.name[1:]: path.read_bytes() for path in sorted(Path(folder).iterdir())}


def trainer_state(step):
    rows = [{"step": n, "loss": 1000 / n, "learning_rate": 1e-4} for n in range(10, step + 1, 10)]
    return json.dumps({"global_step": step, "log_history": rows})


def trainer_checkpoint(step):
    extras = {"trainer_state.json": trainer_state(step), "optimizer.pt": "x", "rng_state.pth": "x"}
    return model(step, under=f"checkpoint-{step}/", **extras)


def write(folder, held):
    for name, content in held.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def entries(catalog):
    return [entry for run in catalog.registry.runs for entry in run.checkpoints]


def ids(catalog):
    return [entry.id for entry in entries(catalog)]


def fetch(catalog, name=None, on_progress=lambda progress: None, cancel=None):
    entry = catalog.add(name) if name else entries(catalog)[0]
    return catalog.fetch(entry, on_progress, cancel or threading.Event())
