"""Each stated limit, a short fuzz run, and what longer runs have found."""

import io
import json
import pickle
import struct
import tracemalloc
import zipfile

import pytest
import torch

from engines.errors import ModelError
from engines.readers import inspect, read
from engines.readers.gguf import parse_header
from engines.readers.torch_file import load_torch
from engines.spec import ModelSpec
from engines.tokenizers import load_tokenizer
from tests.engines.readers import builders, fuzz


def gguf_list(kind, length, data=b""):
    return struct.pack("<QIIQ", 0, 9, kind, length) + data


def gguf_tensor(name, offset):
    return struct.pack("<Q", 1) + name + struct.pack("<IQIQ", 1, 16, 0, offset)


GGUF = {
    "65,536": struct.pack("<IQQ", 3, 65_537, 0),
    "4,096": struct.pack("<IQQ", 3, 0, 4097),
    "over 128 MB": struct.pack("<IQQQ", 3, 0, 1, 2**60),
    "items in one list": struct.pack("<IQQ", 3, 0, 1) + gguf_list(8, 2**60),
    "4,000,000 list items": struct.pack("<IQQ", 3, 0, 2) + gguf_list(0, 2**21, bytes(2**21)) * 2,
    "in short lists": struct.pack("<IQQ", 3, 0, 99) + gguf_list(0, 1024, bytes(1024)) * 99,
    "a list has items of type 9": struct.pack("<IQQ", 3, 0, 1) + gguf_list(9, 1),
    "one name": struct.pack("<IQQ", 3, 2, 0) + gguf_tensor(b"a", 0) + gguf_tensor(b"a", 64),
    "overlaps": struct.pack("<IQQ", 3, 2, 0) + gguf_tensor(b"a", 0) + gguf_tensor(b"b", 32),
    "version 1": struct.pack("<I", 1),
}


@pytest.mark.parametrize("message", GGUF)
def test_gguf(message):
    with pytest.raises(ModelError, match=message):
        parse_header(io.BytesIO(b"GGUF" + GGUF[message]))


def entry(shape=(0,), offsets=(0, 0)):
    return {"dtype": "U8", "shape": shape, "data_offsets": offsets}


@pytest.mark.long
@pytest.mark.parametrize(
    ("header", "message"),
    [
        (lambda: {str(n): entry() for n in range(65_537)}, "over 65,536 tensors"),
        (lambda: {"a": entry([0] * 9)}, "over 8 axes"),
        (lambda: {"a": entry([4], [0, 4]), "b": entry([4], [0, 4])}, "overlap"),
        (lambda: {"a": entry([2], [0, 2])}, "2 bytes are left over"),
        (lambda: {"a": entry([True], [0, 1])}, "impossible shape"),
    ],
)
def test_safetensors(tmp_path, header, message):
    text = json.dumps(header()).encode()
    (tmp_path / "a.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + bytes(4))
    with pytest.raises(ModelError, match=message):
        inspect(ModelSpec(tmp_path))


def test_a_safetensors_header_is_not_read_on_its_own_word(tmp_path):
    (tmp_path / "a.safetensors").write_bytes(struct.pack("<Q", 2**25 + 1) + b"{}")
    with pytest.raises(ModelError, match="over 32 MB"):
        inspect(ModelSpec(tmp_path))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (lambda: '{"a":' * 65 + "1" + "}" * 65, "over 64 levels"),
        (lambda: "[" * 100_000, "over 64 levels"),
        (lambda: "[" + "[]," * 1_000_001, "over 2,000,000 items"),
        (lambda: " " * (2**25 + 1), "over 32 MB"),
        (lambda: '{"model_type": "gpt2", "n_layer": 1025}', "over 1,024 layers"),
        (lambda: '{\n"model_type": "gpt2",\n}', "not JSON at line 3"),
        (lambda: '{"model_type": "gpt2", "n_layer": "2"}', "n_layer as '2'. Write a whole number"),
        (lambda: '{"model_type": "gpt2", "n_layer": 2.0}', "n_layer as 2.0. Write a whole number"),
        (lambda: "version https://git-lfs.github.com/spec/v1", "git lfs pull"),
    ],
)
def test_json(tmp_path, text, message):
    (tmp_path / "config.json").write_text(text())
    with pytest.raises(ModelError, match=rf"config\.json.*{message}"):
        inspect(ModelSpec(tmp_path))


def test_llmc(tmp_path):
    for layers, message in ((1025, "over 1,024 layers"), (1024, "truncated"), (-1, "impossible sizes")):
        (tmp_path / "a.bin").write_bytes(struct.pack("<8i", 20240326, 3, 8, 8, layers, 1, 2**20, 8))
        with pytest.raises(ModelError, match=message):
            inspect(ModelSpec(tmp_path))


PICKLES = {
    "a long text": (b"\x8e" + struct.pack("<Q", 2**40), "over 128 MB"),
    "a long bytearray": (b"\x96" + struct.pack("<Q", 2**32), "over 128 MB"),
    "a far memo": (b"Nr\xff\xff\xff\x7f.", "holds neither"),
    "a deep key": (b"})" + b"\x85" * 20_000 + b"Ns.", "dict key"),
    "a key that doubles": (b"})" + b"2\x86" * 99 + b"Ns.", "dict key"),
    "many names": (b"".join(b"cm\nc%d\n" % n for n in range(1001)), "over 1,000 classes"),
    "many arguments": (b"cm\nc\n(" + b"N" * 65 + b"tR.", "over 64 arguments"),
    "a change to a class": (b"cm\nc\n}b.", "sets attributes"),
}


@pytest.mark.parametrize("name", PICKLES)
def test_pickles(tmp_path, name):
    data, message = PICKLES[name]
    (tmp_path / "meta.pkl").write_bytes(b"\x80\x04" + data)
    tracemalloc.start()
    with pytest.raises(ModelError, match=message):
        load_tokenizer(tmp_path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10_000_000


def test_a_pickle_of_too_many_steps(tmp_path, monkeypatch):
    monkeypatch.setattr("engines.io.safe_pickle.MAX_STEPS", 1000)
    (tmp_path / "meta.pkl").write_bytes(b"N" * 1001)
    with pytest.raises(ModelError, match="over 1,000 steps"):
        load_tokenizer(tmp_path)


def test_torch_files(tmp_path):
    torch.save({"a": torch.zeros(1).expand(2**20, 2**20)}, tmp_path / "a.pt")
    with pytest.raises(ModelError, match="repeats a few values"):
        load_torch(tmp_path / "a.pt")
    with zipfile.ZipFile(tmp_path / "a.pt", "w") as archive:
        for n in range(140):  # as long as the table of 65,536 tensors
            archive.writestr(f"{n:060000}", b"")
    with pytest.raises(ModelError, match="over 65,536 tensors"):
        load_torch(tmp_path / "a.pt")


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    return fuzz.samples(tmp_path_factory.mktemp("fuzz"))


@pytest.mark.long
@pytest.mark.filterwarnings("ignore::UserWarning:peft")
def test_a_short_fuzz_run(samples):
    for name, (spec, file) in samples.items():
        assert fuzz.examine(spec, file) == "read", name
        outcomes = {fuzz.attempt(spec, file, seed) for seed in range(30)}
        assert "refused" in outcomes or name == "trainer_state.json", name


def edited(file, change):
    value = json.loads(file.read_text())
    change(value)
    file.write_text(json.dumps(value))


@pytest.mark.parametrize("fault", [lambda ranks: ranks.pop(b"e"), lambda ranks: ranks.update({b"e": 3})])
def test_a_tokenizer_that_would_make_tiktoken_panic(tmp_path, fault):
    file = builders.nanochat_tokenizer(tmp_path)
    encoding = pickle.loads(file.read_bytes())
    fault(encoding._mergeable_ranks)
    file.write_bytes(pickle.dumps(encoding))
    with pytest.raises(ModelError, match="lacks a byte, or its ids have gaps"):
        load_tokenizer(file)


def test_ids_that_the_model_has_no_row_for(tmp_path):
    builders.transformers_folder(tmp_path)
    edited(tmp_path / "tokenizer_config.json", lambda settings: settings.update(eos_token="<new>"))
    tokenizer = read(ModelSpec(tmp_path)).tokenizer
    assert (tokenizer.size, tokenizer.end_ids, set(tokenizer.special.values())) == (257, {256}, {256})
    edited(tmp_path / "tokenizer.json", lambda whole: whole["model"]["vocab"].update(e=70_000))
    with pytest.raises(ModelError, match="70,001 ids"):
        read(ModelSpec(tmp_path))


@pytest.mark.parametrize("step", [-1, 2**70])
def test_an_impossible_step_is_unknown(tmp_path, step):
    assert inspect(ModelSpec(builders.nanochat(tmp_path, meta={"step": step}))).step is None
