"""Damage each kind of file that the readers parse. Each must then be read soundly, or refused in one line.

Run from the project's root: python -m tests.engines.readers.fuzz [SECONDS] [SEED]
A file that does neither, or takes too long or too much memory, is saved, and the exit status is 1.
"""

import io
import json
import pickle
import random
import resource
import sys
import tempfile
import time
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
import psutil
import safetensors

from engines import memory_estimate
from engines.errors import ModelError, PromptError
from engines.readers import fingerprint, inspect, read
from engines.spec import ModelSpec
from tests.engines.readers import builders

MAX_SECONDS = 3.0  # of CPU, for one file
MAX_MEMORY = 1_000_000_000  # beyond what the process had before
NUMBERS = [0, 1, 2, 3, 9, 255, 1025, 2**16, 2**24, 2**31 - 1, 2**32 - 1, 2**40, 2**63, 2**64 - 1]
VALUES = [
    None,
    True,
    -1,
    0,
    3,
    2**70,
    1.5,
    float("nan"),
    "",
    "a\nb",
    "../x",
    [],
    [[]],
    [-1],
    ["a"],
    {},
    {"a": 1},
]
OPCODES = [getattr(pickle, name) for name in pickle.__all__ if isinstance(getattr(pickle, name), bytes)]


def samples(root):
    """By name: the spec to open, and the file to damage."""
    small = {"hidden_size": 8, "num_hidden_layers": 1, "max_position_embeddings": 8}
    gpt2 = builders.tiny_model("gpt2", **small)
    zipped = builders.nanogpt(builders.byte_tokenizer(root / "zip") / "ckpt.pt", gpt2)
    legacy = builders.byte_tokenizer(root / "legacy") / "ckpt.pt"
    builders.nanogpt(legacy, gpt2, _use_new_zipfile_serialization=False)
    classy = builders.build_nanogpt(builders.byte_tokenizer(root / "class") / "model_00005.pt", gpt2)
    letters = builders.nanogpt(root / "letters/out/ckpt.pt")
    llmc = builders.llmc(builders.byte_tokenizer(root / "llmc") / "model_00000001.bin", gpt2)
    chat = builders.nanochat(root / "nanochat", stage=None, n_layer=1)
    whole = builders.transformers_folder(root / "whole", gpt2, builders.CHAT_TEMPLATE)
    (whole / "trainer_state.json").write_text('{"global_step": 3, "log_history": [{"loss": 1.0}]}')
    sharded = builders.transformers_folder(root / "sharded", gpt2, max_shard_size="5KB")
    builders.lora_adapter(root / "lora", whole)
    [gguf] = builders.gguf_file(builders.made(root / "gguf") / "a.gguf")
    files = {
        "torch zip": (zipped, zipped),
        "torch legacy": (legacy, legacy),
        "torch with a class": (classy, classy),
        "meta.pkl": (letters, root / "letters/data/letters/meta.pkl"),
        "llm.c": (llmc, llmc),
        "nanochat meta": (chat, chat.with_name("meta_001000.json")),
        "tokenizer.pkl": (chat, chat.with_name("tokenizer.pkl")),
        "shard index": (sharded, sharded / "model.safetensors.index.json"),
        "gguf": (gguf, gguf),
    }
    for name in ("model.safetensors", *(file.name for file in sorted(whole.glob("*.json")))):
        files[name] = (whole, whole / name)
    specs = {name: (ModelSpec(path), file) for name, (path, file) in files.items()}
    return specs | {"adapter": (ModelSpec(root / "lora", base=whole), root / "lora/adapter_config.json")}


def damaged_bytes(data, draw, reach):
    data = bytearray(data)
    for _ in range(draw.choice((1, 1, 2, 6))):
        at = draw.randrange(min(len(data), draw.choice((40, reach))) or 1)
        at = len(data) - 1 - at if draw.random() < 0.15 else at  # a zip's directory is at the end
        width = draw.choice((4, 8))
        match draw.randrange(6):
            case 0 | 1:
                data[at : at + 1] = [draw.randrange(256)]
            case 2:
                at -= at % 4 * draw.randrange(2)
                data[at : at + width] = draw.choice(NUMBERS).to_bytes(8, "little")[:width]
            case 3:
                data[at:at] = draw.choice(OPCODES) * draw.choice((1, 1, 2, 20_000))
            case 4:
                data[at:at] = data[at : at + draw.randrange(40)] * draw.choice((1, 500))
            case 5:
                del data[at : at + draw.choice((1, 9, len(data)))]
    return bytes(data)


def damaged_value(value, draw):
    if not isinstance(value, dict | list) or not value or draw.random() < 0.08:
        return draw.choice(VALUES)
    key = draw.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if draw.random() < 0.15:
        del value[key]
    else:
        value[key] = damaged_value(value[key], draw)
    return value


def damaged(data, suffix, draw):
    """Mostly inside the container, where a checksum or the syntax would stop plain damage at the door."""
    if draw.random() < 0.3:
        return damaged_bytes(data, draw, 3000)
    if suffix == ".json":
        return json.dumps(damaged_value(json.loads(data), draw)).encode()
    if suffix == ".safetensors":
        end = 8 + int.from_bytes(data[:8], "little")
        header = json.dumps(damaged_value(json.loads(data[8:end]), draw)).encode()
        return len(header).to_bytes(8, "little") + header + data[end:]
    if not data.startswith(b"PK"):
        return damaged_bytes(data, draw, 3000 if suffix == ".bin" else 40_000)
    archive, result = zipfile.ZipFile(io.BytesIO(data)), io.BytesIO()
    with zipfile.ZipFile(result, "w") as copy:
        for name in archive.namelist():
            part = archive.read(name)
            copy.writestr(name, damaged_bytes(part, draw, len(part)) if name.endswith(".pkl") else part)
    return result.getvalue()


def examine(spec, file):
    """Whether it was read or refused. Anything else is raised."""
    began = time.process_time()
    try:
        facts = inspect(spec)
        assert memory_estimate.estimate(spec, facts) > 0
        counts = [facts.parameters, facts.layers, facts.vocab_size, facts.context, facts.kv_values_per_token]
        assert all(count is None or (type(count) is int and count >= 0) for count in counts), facts
        assert facts.step is None or (type(facts.step) is int and 0 <= facts.step < 2**63), facts
        checkpoint = read(spec)
        fingerprint(spec)
        assert all(np.size(tensor.read()) == tensor.size for tensor in checkpoint.tensors.values())
        if file.suffix == ".safetensors":
            for name, theirs in safetensors.deserialize(without_metadata(file.read_bytes())):
                assert checkpoint.tensors[name].stored().tobytes() == theirs["data"]
        if tokenizer := checkpoint.tokenizer:
            ids = tokenizer.encode(builders.TEXT)
            assert all(0 <= n < tokenizer.size for n in (*ids, *tokenizer.end_ids))
            assert all(isinstance(tokenizer.piece(n), bytes) for n in range(tokenizer.size))
        return "read"
    except (ModelError, PromptError) as error:
        assert len(str(error).splitlines()) == 1 and len(str(error)) < 2000, repr(str(error)[:300])
        assert not isinstance(error.__cause__, MemoryError | RecursionError), error
        return "refused"
    finally:
        assert time.process_time() - began < MAX_SECONDS, "too slow"


def without_metadata(data):
    """The library checks it; we never look at it."""
    end = 8 + int.from_bytes(data[:8], "little")
    header = json.dumps({k: v for k, v in json.loads(data[8:end]).items() if k != "__metadata__"}).encode()
    return len(header).to_bytes(8, "little") + header + data[end:]


def attempt(spec, file, seed):
    sound = file.read_bytes()
    file.write_bytes(damaged(sound, file.suffix, random.Random(seed)))
    try:
        with np.errstate(all="ignore"):
            return examine(spec, file)
    finally:
        file.write_bytes(sound)


def main():
    seconds, first = (float(sys.argv[1]) if sys.argv[1:] else 60), (int(sys.argv[2]) if sys.argv[2:] else 0)
    root = Path(tempfile.mkdtemp(prefix="stepscope-fuzz-"))
    files, tally, findings = samples(root), Counter(), set()
    cap = psutil.Process().memory_info().vms + MAX_MEMORY
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    end, seed = time.process_time() + seconds, first
    while time.process_time() < end:
        seed += 1
        for name, (spec, file) in files.items():
            try:
                tally[name, attempt(spec, file, seed)] += 1
            except KeyboardInterrupt:
                raise
            except BaseException as error:  # a panic in Rust is no Exception
                if (finding := (name, type(error), str(error)[:25])) not in findings:
                    findings.add(finding)
                    kept = root / f"{seed}-{file.name}"
                    kept.write_bytes(damaged(file.read_bytes(), file.suffix, random.Random(seed)))
                    print(f"{name}: {type(error).__name__}: {str(error)[:250]} ({kept})", flush=True)
    for name in files:
        print(f"{name}: {tally[name, 'read']} read, {tally[name, 'refused']} refused")
    print(f"{(seed - first) * len(files):,} files, {len(findings)} findings")
    sys.exit(bool(findings))


if __name__ == "__main__":
    main()
