"""Models that bring their code, written as people write them: for transformers 4, with state and with faults."""

import json
import re

import pytest
import safetensors.torch
import torch

from engines import memory_estimate
from engines.errors import ModelError
from engines.readers import UNTRAINED, fingerprint, inspect, read
from engines.runtimes.base import Chunk
from engines.spec import ModelSpec
from tests.engines.readers import builders
from tests.engines.runtimes.torch.running import (
    IDS,
    all_logits,
    assert_cache_changes_nothing,
    assert_close,
    opened,
)

CONFIGURATION = """
from transformers import PretrainedConfig
class OwnConfig(PretrainedConfig):
    model_type = "own"
    def __init__(self, vocab_size=257, width=6, **more):
        self.vocab_size, self.width = vocab_size, width
        super().__init__(**more)
"""
# Each position's state is the weighted sum of the embeddings so far; that sum is also the cache.
MODELING = """
import pathlib, torch
from transformers import PreTrainedModel
from transformers.modeling_outputs import CausalLMOutputWithPast
from {package}configuration_own import OwnConfig
pathlib.Path(__file__).with_name("ran").touch()
class OwnForCausalLM(PreTrainedModel):
    config_class = OwnConfig
    _tied_weights_keys = ["lm_head.weight"]
    def __init__(self, config):
        super().__init__(config)
        self.embed = torch.nn.Embedding(config.vocab_size, config.width)
        self.lm_head = torch.nn.Linear(config.width, config.vocab_size, bias=False)
        self.register_buffer("scale", torch.arange(config.width) / 10, persistent=False)
        self.register_buffer("passes", torch.tensor(0), persistent=False)
        self.seen = []
        {init}
    def get_input_embeddings(self):
        return self.embed
    def forward(self, input_ids, {arguments}):
        self.passes += 1
        self.seen.append(input_ids.shape[1])
        self.last_id = input_ids[0, -1]
        sums = (self.embed(input_ids) * self.scale).cumsum(1)
        {body}
"""
CACHED = (
    "sums = sums + (past_key_values[0] if past_key_values else 0); "
    "return CausalLMOutputWithPast(logits=self.lm_head(sums), past_key_values=(sums[:, -1:],))"
)
TABLE = torch.randn(257, 6, generator=torch.Generator().manual_seed(0))
WANTED = ((TABLE[IDS[:9]] * torch.arange(6) / 10).cumsum(0) @ TABLE.T).numpy()


def own_folder(folder, body=CACHED, arguments="past_key_values=None", init="self.post_init()", **config):
    builders.byte_tokenizer(folder)
    (folder / "configuration_own.py").write_text(CONFIGURATION)
    code = MODELING.format(package=config.pop("package", "."), body=body, arguments=arguments, init=init)
    (folder / "modeling_own.py").write_text(code)
    classes = {
        "AutoConfig": "configuration_own.OwnConfig",
        "AutoModelForCausalLM": "modeling_own.OwnForCausalLM",
    }
    settings = {
        "model_type": "own",
        "vocab_size": 257,
        "architectures": ["OwnForCausalLM"],
        "auto_map": classes,
    }
    (folder / "config.json").write_text(json.dumps(settings | config))
    safetensors.torch.save_file({"embed.weight": TABLE}, folder / "model.safetensors")
    return folder


def trusted(path, **options):
    return opened(path, trust_remote_code=True, **options)


def test_its_code_runs_only_by_opt_in_and_only_in_the_runtime(tmp_path):
    spec = ModelSpec(own_folder(tmp_path), trust_remote_code=True)
    with pytest.raises(ModelError, match="trust_remote_code: true"):
        opened(tmp_path)
    assert inspect(spec).parameters == TABLE.numel()
    assert tmp_path / "modeling_own.py" in read(spec).files
    assert not (tmp_path / "ran").exists()
    assert_close(all_logits(trusted(tmp_path), IDS[:9]), WANTED)
    assert (tmp_path / "ran").exists()
    assert not (tmp_path / "__pycache__").exists()


@pytest.mark.parametrize(
    "way",
    [
        {"init": "pass"},
        {"package": ""},
        {"auto_map": None},
        {"auto_map": {"AutoModelForCausalLM": "someone/repository--modeling_own.OwnForCausalLM"}},
        {"tie_word_embeddings": True},
        {"model_type": "llama"},
    ],
)
def test_ways_of_writing_it(tmp_path, way):
    assert_close(all_logits(trusted(own_folder(tmp_path, **way)), IDS[:9]), WANTED)


def test_float16(tmp_path):
    assert_close(all_logits(trusted(own_folder(tmp_path), precision="float16"), IDS[:9]), WANTED, 2e-2)


def test_weights_in_a_training_scripts_own_file(tmp_path):
    (own_folder(tmp_path) / "model.safetensors").unlink()
    path = builders.made(tmp_path / "checkpoints") / "trained.pt"
    torch.save({"model_state_dict": {"embed.weight": TABLE, "lm_head.weight": TABLE}, "epoch": 3}, path)
    assert_close(all_logits(trusted(path), IDS[:9]), WANTED)


@pytest.mark.parametrize(
    ("arguments", "body", "note"),
    [
        ("past_key_values=None", CACHED, None),
        ("**more", "return {'logits': self.lm_head(sums)}", "no KV cache"),
        ("labels=None", "return None, self.lm_head(sums)", "no KV cache"),
        ("past_key_values=None", "return CausalLMOutputWithPast(logits=self.lm_head(sums))", "no KV cache"),
        ("past_key_values=None", "return self.lm_head(sums), 1", "other logits"),
        (
            "cache=None, use_cache=True",
            "return self.lm_head(sums), use_cache and cache.gone",
            "line 25.*gone",
        ),
    ],
)
def test_a_cache_is_used_only_where_it_works(tmp_path, arguments, body, note):
    runtime = trusted(own_folder(tmp_path, body, arguments))
    assert len(runtime.notes) == bool(note)
    assert note is None or re.search(note, runtime.notes[0])
    runtime.forward([Chunk(0, IDS[:4], 0)])
    runtime.forward([Chunk(0, IDS[4:8], 1)])
    assert_close(runtime.forward([Chunk(0, IDS[8:9], 1)])[0], WANTED[8:])
    assert runtime.model.module.seen == [8, 9 if note else 1]
    assert_cache_changes_nothing(runtime, 16)


@pytest.mark.parametrize(
    ("state", "config", "message"),
    [
        ({"embed.weight": TABLE}, {"tie_word_embeddings": False}, "missing: lm_head.weight"),
        ({"embed.weight": TABLE, "gate": TABLE[0].clone()}, {}, "left over: gate"),
        ({"embed.weight": TABLE}, {"width": 5}, r"embed.weight is \(257, 6\), not \(257, 5\)"),
        (
            {"embed.weight": TABLE, "lm_head.weight": -TABLE},
            {"init": "self.lm_head.weight = self.embed.weight"},
            "different values for embed.weight and lm_head.weight",
        ),
        ({"embed.weight": TABLE}, {"init": "import absent"}, "modeling_own.py, line 17.*absent.*Install"),
        ({"embed.weight": TABLE}, {"auto_map": {"AutoModelForCausalLM": "gone.Model"}}, "lacks gone.py"),
        ({"embed.weight": TABLE}, {"auto_map": {"AutoModelForCausalLM": "../x.Model"}}, "module.Class"),
    ],
)
def test_faults_are_named(tmp_path, state, config, message):
    safetensors.torch.save_file(state, own_folder(tmp_path, **config) / "model.safetensors")
    with pytest.raises(ModelError, match=message):
        trusted(tmp_path)


def test_each_visitor_gets_their_own_readings_and_loading_leaves_no_trace(tmp_path):
    paths = (("passes", "passes"), ("last", "last_id"), ("length", "seen[-1]"))
    runtime = trusted(own_folder(tmp_path), probes=paths)
    assert runtime.instruments.gauges() == {"probes": {"passes": 0, "last": None, "length": None}}
    runtime.forward([Chunk(2, [5, 6, 7], 1), Chunk(0, [9], 1)])
    assert runtime.instruments.probes(2) == {"passes": 1, "last": 7, "length": 3}
    assert runtime.instruments.probes(0) == {"passes": 2, "last": 9, "length": 1}
    with pytest.raises(ModelError, match=r"The probe passes .*did you mean passes"):
        trusted(tmp_path, probes=(("passes", "pases"),))


def test_probes_on_other_kinds_of_model(tmp_path):
    paths = (("gain", "model.norm.weight[3]"),)
    model = builders.tiny_model()
    runtime = opened(builders.transformers_folder(tmp_path, model), probes=paths)
    assert_cache_changes_nothing(runtime, 16)
    assert runtime.instruments.probes(1) == {"gain": model.model.norm.weight[3].item()}
    with pytest.raises(ModelError, match="nanochat runs on Stepscope's decoder"):
        opened(builders.nanochat(tmp_path / "nanochat"), probes=paths)


@pytest.mark.parametrize("own", [True, False])
def test_a_model_without_weights_runs_only_as_untrained(tmp_path, own):
    folder = own_folder(tmp_path) if own else builders.transformers_folder(tmp_path)
    options = {"trust_remote_code": own, "init": "random"}
    trained = fingerprint(ModelSpec(folder, trust_remote_code=own))
    assert fingerprint(ModelSpec(folder, **options)) != trained
    (folder / "model.safetensors").unlink()
    with pytest.raises(ModelError, match=r"no weights.*init: random"):
        opened(folder, trust_remote_code=own)
    assert read(ModelSpec(folder, **options)).notes == (UNTRAINED,)
    first, second = (all_logits(opened(folder, **options), IDS[:9]) for _ in range(2))
    assert first.std() > 0
    assert_close(first, second, 0)


def test_untrained_weights_count_against_the_ram_cap(tmp_path):
    trained = ModelSpec(builders.transformers_folder(tmp_path), precision="float32")
    untrained = ModelSpec(tmp_path, init="random")
    real, guessed = (memory_estimate.weights(spec, inspect(spec)) for spec in (trained, untrained))
    assert 0.9 * real < guessed < 1.5 * real
    assert inspect(untrained).parameters is None  # a guess is never shown as a fact


def test_init_is_refused_where_it_would_be_ignored(tmp_path):
    with pytest.raises(ModelError, match="`init: random` needs"):
        read(ModelSpec(builders.nanochat(tmp_path), init="random"))
    base = builders.transformers_folder(tmp_path / "empty")
    safetensors.torch.save_file({}, base / "model.safetensors")
    with pytest.raises(ModelError, match="holds no tensors"):
        opened(base)


def test_transformers_own_class_stands_in_only_under_the_same_name(tmp_path):
    config = builders.transformers_folder(tmp_path) / "config.json"
    classes = {"AutoModelForCausalLM": "modeling_llama.LlamaForCausalLM"}
    config.write_text(json.dumps(json.loads(config.read_text()) | {"auto_map": classes}))
    assert "was not run" in read(ModelSpec(tmp_path)).notes[0]


TOKENIZER = """
from transformers import PreTrainedTokenizer
class ByteTokenizer(PreTrainedTokenizer):
    vocab_size = 256
    def get_vocab(self):
        return {chr(n): n for n in range(256)} | self.added_tokens_encoder
    def _tokenize(self, text):
        return [chr(byte) for byte in text.encode()]
    def _convert_token_to_id(self, token):
        return ord(token)
    def _convert_id_to_token(self, index):
        return chr(index)
    def convert_tokens_to_string(self, tokens):
        return bytes(map(ord, tokens)).decode(errors="replace")
"""


def test_a_tokenizer_that_is_code_too(tmp_path):
    (own_folder(tmp_path) / "tokenizer.json").unlink()
    (tmp_path / "tokenization_own.py").write_text(TOKENIZER)
    settings = {"auto_map": {"AutoTokenizer": ["tokenization_own.ByteTokenizer", None]}, "eos_token": "<end>"}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    tokenizer, text = read(ModelSpec(tmp_path, trust_remote_code=True)).tokenizer, " naïve <end> 😀\n"
    assert (tokenizer.size, tokenizer.end_ids, tokenizer.leading) == (257, {256}, ())
    assert tokenizer.encode(text) == list(text.encode())
    assert tokenizer.encode("a<end>", special=True) == [97, 256]
    assert b"".join(map(tokenizer.piece, tokenizer.encode(text))).decode() == text
