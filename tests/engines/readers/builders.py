"""Tiny checkpoints with random weights, saved as each project saves them. Each builder returns its path."""

import json
import pickle
import string
import sys
from dataclasses import dataclass
from unittest import mock

import numpy as np
import torch

TEXT = "The ferry left the harbour at 7:45, a little later than the timetable promised.\n"
CHARACTERS = sorted(set(string.ascii_letters + string.digits + " \n.,:!?'#-"))
NANOCHAT_CONTROL = [
    "<|bos|>",
    *(
        f"<|{part}_{edge}|>"
        for part in ("user", "assistant", "python", "output")
        for edge in ("start", "end")
    ),
]
BYTE_VOCABULARY = 257  # every byte, then <|endoftext|>
CHAT_TEMPLATE = (
    "{% for m in messages %}{{ m.role }}: {{ m.content }}<|endoftext|>{% endfor %}"
    "{% if add_generation_prompt %}assistant: {% endif %}"
)


def made(folder):
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def byte_tokenizer(folder, chat_template=None):
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: n for n, letter in enumerate(letters)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|endoftext|>"])
    tokenizer.save(str(made(folder) / "tokenizer.json"))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|endoftext|>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    if chat_template:
        (folder / "chat_template.jinja").write_text(chat_template)
    return folder


def character_tokenizer(folder):
    ids = {character: n for n, character in enumerate(CHARACTERS)}
    meta = {"vocab_size": len(ids), "stoi": ids, "itos": dict(enumerate(CHARACTERS))}
    (made(folder) / "meta.pkl").write_bytes(pickle.dumps(meta))
    return folder / "meta.pkl"


def nanochat_tokenizer(folder, size=267):
    """Every byte, "th", "the", fillers up to `size`, then the nine control tokens."""
    import tiktoken

    pieces = [bytes([n]) for n in range(256)] + [b"th", b"the"] + [b"<%d>" % n for n in range(size - 267)]
    encoding = tiktoken.Encoding(
        "rustbpe",
        pat_str=r" ?\p{L}+|\p{N}{1,2}| ?[^\s\p{L}\p{N}]+|\s+",
        mergeable_ranks={piece: n for n, piece in enumerate(pieces)},
        special_tokens={name: len(pieces) + n for n, name in enumerate(NANOCHAT_CONTROL)},
    )
    (made(folder) / "tokenizer.pkl").write_bytes(pickle.dumps(encoding))
    return folder / "tokenizer.pkl"


def tiny_model(kind="llama", seed=0, **settings):
    """A transformers model whose every weight matters: no norm is all ones, and no bias zero."""
    from transformers import AutoConfig, AutoModelForCausalLM

    sizes = {"vocab_size": BYTE_VOCABULARY, "bos_token_id": None, "eos_token_id": 256, "pad_token_id": None}
    sizes |= {
        "hidden_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "max_position_embeddings": 96,
    }
    if kind != "gpt2":
        sizes |= {"intermediate_size": 48, "num_key_value_heads": 2}
    torch.manual_seed(seed)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **sizes | settings))
    for parameter in model.requires_grad_(False).parameters():
        parameter += 0.15 * torch.randn_like(parameter)
    return model.eval()


def transformers_folder(folder, model=None, chat_template=None, **saving):
    (model or tiny_model()).save_pretrained(folder, **saving)
    return byte_tokenizer(folder, chat_template)


def karpathy_state(model, bias=True):
    """A transformers GPT-2's weights as nanoGPT holds them."""
    state = {}
    for name, value in model.state_dict().items():
        if name.endswith(("c_attn.weight", "c_proj.weight", "c_fc.weight")):
            state[name] = value.T.contiguous()
        elif bias or not name.endswith(".bias"):
            state[name] = value
    return state


def sizes_of(model):
    config = model.config
    sizes = {"n_layer": config.n_layer, "n_head": config.n_head, "n_embd": config.n_embd}
    return sizes | {"block_size": config.n_positions, "vocab_size": config.vocab_size}


def nanogpt(path, model=None, *, bias=True, prefix="_orig_mod.", step=250, edit=None, extra=None, **saving):
    """With no model, a character-level run whose meta.pkl is where nanoGPT keeps it: above `path`'s folder."""
    if model is None:
        model = tiny_model("gpt2", seed=step, vocab_size=len(CHARACTERS), activation_function="gelu")
        character_tokenizer(path.parent.parent / "data" / "letters")
    state = karpathy_state(model, bias)
    if edit:
        edit(state)
    saved = {
        "model": {prefix + name: value for name, value in state.items()},
        "optimizer": {"state": {0: {"exp_avg": torch.full((64, 64), float(step))}}},
        "model_args": sizes_of(model) | {"bias": bias, "dropout": 0.0},
        "iter_num": step,
        "best_val_loss": torch.tensor(1.5),
        "config": {"dataset": "letters"},
    }
    made(path.parent)
    torch.save(saved | (extra or {}), path, **saving)
    return path


@dataclass
class GPTConfig:
    __module__ = "__main__"

    block_size: int
    vocab_size: int
    n_layer: int
    n_head: int
    n_embd: int


def build_nanogpt(path, model, step=5000):
    state = karpathy_state(model)
    state["transformer.h.0.attn.bias"] = torch.ones(1, 1, 96, 96).tril()
    saved = {"model": state, "config": GPTConfig(**sizes_of(model)), "step": step, "val_loss": 3.25}
    made(path.parent)
    with mock.patch.object(sys.modules["__main__"], "GPTConfig", GPTConfig, create=True):
        torch.save(saved, path)
    return path


def llmc(path, model, dtype=torch.float32):
    config = model.config
    state = {name.removeprefix("transformer."): value for name, value in karpathy_state(model).items()}
    padding = -config.vocab_size % 128
    header = np.zeros(256, "<i4")
    header[:4] = 20240326, 3 if dtype == torch.float32 else 5, config.n_positions, config.vocab_size
    header[4:8] = config.n_layer, config.n_head, config.n_embd, config.vocab_size + padding
    tensors = [state["wte.weight"], torch.zeros(padding, config.n_embd), state["wpe.weight"]]
    for part in ("ln_1", "attn.c_attn", "attn.c_proj", "ln_2", "mlp.c_fc", "mlp.c_proj"):
        tensors += [state[f"h.{n}.{part}.{end}"] for end in ("weight", "bias") for n in range(config.n_layer)]
    tensors += [state["ln_f.weight"], state["ln_f.bias"]]
    values = torch.cat([tensor.flatten() for tensor in tensors]).to(dtype)
    made(path.parent)
    path.write_bytes(header.tobytes() + values.view(torch.uint8).numpy().tobytes())
    return path


def small_finest_web(path, model, head_bias=None, step=750):
    """The layout has no bias on q, k and v, so the model's is dropped."""
    names = {
        "transformer.": "",
        "wte": "tokenEmbeddingTable",
        "wpe": "positionEmbeddingTable",
        "h.": "blocks.",
    }
    names |= {"ln_f": "ln", "ln_": "ln", "attn.c_attn": "sa.qkv", "attn.c_proj": "sa.proj"}
    names |= {"mlp.c_fc": "ffwd.net.0", "mlp.c_proj": "ffwd.net.2"}
    state = {"lm_head.bias": torch.zeros(model.config.vocab_size) if head_bias is None else head_bias}
    for name, value in karpathy_state(model).items():
        for old, new in names.items():
            name = name.replace(old, new)
        if not name.endswith("qkv.bias"):
            state[name] = value
    made(path.parent)
    torch.save({"model": state, "iter": step, "loss": 4.5}, path)
    return path


def nanochat_state(generation, config, seed=0):
    torch.manual_seed(seed)
    width, layers = config["n_embd"], config["n_layer"]
    kv_width = width // config["n_head"] * config["n_kv_head"]
    rows = config["vocab_size"] + (-config["vocab_size"] % 64 if generation > 1 else 0)

    def matrix(out, into):
        return torch.randn(out, into) / into**0.5

    state = {
        "transformer.wte.weight": torch.randn(rows, width).bfloat16(),
        "lm_head.weight": matrix(rows, width),
    }
    for n in range(layers):
        block = {"attn.c_q": matrix(width, width), "attn.c_proj": matrix(width, width)}
        block |= {"attn.c_k": matrix(kv_width, width), "attn.c_v": matrix(kv_width, width)}
        block |= {"mlp.c_fc": matrix(4 * width, width), "mlp.c_proj": matrix(width, 4 * width)}
        if generation >= 3 and (layers - n) % 2:
            block["attn.ve_gate"] = matrix(config["n_kv_head"], 32 if generation == 3 else 12)
            state[f"value_embeds.{n}.weight"] = torch.randn(rows, kv_width).bfloat16()
        state |= {f"transformer.h.{n}.{part}.weight": value for part, value in block.items()}
    if generation >= 2:
        state |= {"resid_lambdas": 0.7 + torch.rand(layers) / 2, "x0_lambdas": torch.rand(layers)}
    if generation >= 5:
        state |= {"smear_gate.weight": matrix(1, 24), "smear_lambda": torch.tensor([0.8])}
        state["backout_lambda"] = torch.tensor([0.3])
    return state


def nanochat(root, generation=5, *, stage="base", step=1000, edit=None, meta=None, **sizes):
    """In nanochat's own folders under `root`, or with `stage=None` flat as on the Hub."""
    config = {"sequence_len": 160, "vocab_size": 267, "n_layer": 3, "n_head": 4, "n_kv_head": 2, "n_embd": 32}
    config |= ({"window_pattern": "SSSL"} if generation > 1 else {}) | sizes
    folder = made(root / f"{stage}_checkpoints" / f"d{config['n_layer']}" if stage else root)
    nanochat_tokenizer(root / "tokenizer" if stage else root, config["vocab_size"])
    state = nanochat_state(generation, config, seed=step)
    if edit:
        edit(state)
    torch.save(state, folder / f"model_{step:06}.pt")
    meta = {"step": step, "val_bpb": 0.9} if meta is None else meta
    (folder / f"meta_{step:06}.json").write_text(json.dumps(meta | {"model_config": config}))
    return folder / f"model_{step:06}.pt"


def lora_adapter(folder, base_folder, added_rows=0, **settings):
    """Returns the adapted model itself, not yet merged, to compare with."""
    import peft
    from transformers import AutoModelForCausalLM

    base = AutoModelForCausalLM.from_pretrained(base_folder, dtype=torch.float32)
    torch.manual_seed(1)
    if added_rows:
        base.resize_token_embeddings(base.config.vocab_size + added_rows, mean_resizing=False)
    model = peft.get_peft_model(base, peft.LoraConfig(r=4, lora_alpha=12, task_type="CAUSAL_LM", **settings))
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    return model.eval()


def gguf_file(path, tensors_per_shard=0, **metadata):
    """A GGUF whose header is sound, with too few tensors to run. Returns the paths of its shards."""
    import gguf

    writer = gguf.GGUFWriter(path, "llama", split_max_tensors=tensors_per_shard)
    sizes = {"block_count": 2, "context_length": 96, "embedding_length": 32, "attention.head_count": 4}
    for key, value in (sizes | {"attention.head_count_kv": 2}).items():
        writer.add_uint32(f"llama.{key}", value)
    for key, value in ({"tokenizer.ggml.model": "gpt2"} | metadata).items():
        writer.add_string(key, value)
    writer.add_token_list([f"token {n}" for n in range(2000)])
    values = np.random.default_rng(0).normal(size=(2000, 32)).astype(np.float32)
    writer.add_tensor("token_embd.weight", values.astype(np.float16))
    writer.add_tensor("output_norm.weight", values[0])
    q8 = gguf.GGMLQuantizationType.Q8_0
    writer.add_tensor("output.weight", gguf.quantize(values, q8), raw_dtype=q8)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return writer.format_shard_names(path)


def as_transformers_nanochat(path):
    """A first-generation checkpoint in transformers' own class."""
    from transformers import NanoChatConfig, NanoChatForCausalLM

    sizes = json.loads(path.with_name(f"meta{path.stem[5:]}.json").read_text())["model_config"]
    config = NanoChatConfig(
        vocab_size=sizes["vocab_size"],
        hidden_size=sizes["n_embd"],
        intermediate_size=4 * sizes["n_embd"],
        num_hidden_layers=sizes["n_layer"],
        num_attention_heads=sizes["n_head"],
        num_key_value_heads=sizes["n_kv_head"],
        rms_norm_eps=torch.finfo(torch.float32).eps,
    )
    names = {"transformer.wte": "model.embed_tokens", "transformer.h": "model.layers"}
    names |= {f"attn.c_{old}": f"self_attn.{new}_proj" for old, new in ("qq", "kk", "vv", ("proj", "o"))}
    names |= {"mlp.c_fc": "mlp.fc1", "mlp.c_proj": "mlp.fc2"}
    state = {}
    for name, value in torch.load(path, weights_only=True).items():
        for old, new in names.items():
            name = name.replace(old, new)
        state[name] = value
    return NanoChatForCausalLM.from_pretrained(None, config=config, state_dict=state, dtype=torch.float32)
