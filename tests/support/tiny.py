"""Tiny random models in the shapes that training tools save, with transformers and PEFT as the judges."""

import json
from itertools import pairwise
from pathlib import Path

import peft
import pytest
import torch
from packaging.version import Version
from peft import LoraConfig, get_peft_model
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import LlamaConfig, LlamaForCausalLM, LlamaTokenizer, PreTrainedTokenizerFast

TEXT = "The ferry left the quay at six."
TEMPLATE = (
    "{% for m in messages %}[{{ m.role }}]\n{{ m.content }}{{ eos_token }}\n{% endfor %}"
    "{% if add_generation_prompt %}[assistant]\n{% endif %}"
)


def tokenizer(leading="", **more):
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({c: n for n, c in enumerate(alphabet)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(["<s>", "</s>", "<pad>", "<turn>"])  # ids 256 to 259
    if leading:
        named = [(text, backend.token_to_id(text)) for text in leading.split()]
        backend.post_processor = processors.TemplateProcessing(single=f"{leading} $A", special_tokens=named)
    names = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "<pad>"}
    return PreTrainedTokenizerFast(tokenizer_object=backend, **names, **more)


def sentencepiece(kind=LlamaTokenizer, **more):
    """Llama 2's kind: "Paris" alone is "▁Paris", but after a newline it is "Paris"."""
    pieces = [
        "<unk>",
        "<s>",
        "</s>",
        "\n",
        *map(chr, range(33, 127)),
        "▁",
        "Pa",
        "ris",
        "Paris",
        "▁Paris",
        "ri",
    ]
    merges = [("P", "a"), ("r", "i"), ("ri", "s"), ("Pa", "ris"), ("▁", "Paris")]
    return kind(vocab={text: n for n, text in enumerate(pieces)}, merges=merges, **more)


def llama(seed=0, tied=False, rows=260):
    torch.manual_seed(seed)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    sizes |= {"max_position_embeddings": 128, "initializer_range": 0.2, "vocab_size": rows}
    config = LlamaConfig(**sizes, tie_word_embeddings=tied, bos_token_id=256, eos_token_id=257)
    return LlamaForCausalLM(config).eval()


def save(model, folder, tok=None):
    model.save_pretrained(folder)
    (tok or tokenizer()).save_pretrained(folder)
    return Path(folder)


def train(model, seed=1):
    """Stands in for training: it moves every trainable weight."""
    torch.manual_seed(seed)
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data += 0.1 * torch.randn_like(weight)
    return model.eval()


def lora(model, base="base", **more):
    model.name_or_path = str(base)
    usual = {"r": 4, "lora_alpha": 8, "target_modules": ["q_proj", "v_proj"], "task_type": "CAUSAL_LM"}
    ties_targets = more.get("ensure_weight_tying") and "modules_to_save" not in more
    has_own_head_tokens = isinstance(more.get("trainable_token_indices"), dict)
    if (ties_targets or has_own_head_tokens) and Version(peft.__version__) < Version("0.19"):
        pytest.skip("this PEFT does not have that option for tied tables")
    return get_peft_model(model, LoraConfig(**usual | more))


def loss(model, tok=None, text=TEXT):
    ids = torch.tensor([(tok or tokenizer())(text).input_ids])
    with torch.no_grad():
        return torch.nn.functional.cross_entropy(model(input_ids=ids).logits[0, :-1], ids[0, 1:]).item()


def greedy(model, ids, count):
    return model.generate(torch.tensor([ids]), do_sample=False, max_new_tokens=count)[0, len(ids) :].tolist()


def edit(path, **changes):
    Path(path).write_text(json.dumps(json.loads(Path(path).read_text()) | changes))


def state(folder, step, **more):
    history = [{"step": n, "loss": round(3 - n / 200, 3)} for n in range(10, step + 1, 10)]
    Path(folder).mkdir(parents=True, exist_ok=True)
    written = json.dumps({"global_step": step, "log_history": history, **more}, indent=2)
    Path(folder, "trainer_state.json").write_text(written)


def scripted(tok, tokens):
    """A model that, after a newline, writes these distinct tokens in turn."""
    return _chained(tok, tok.encode("\n", add_special_tokens=False) + tokens)


def chained(tok, tokens):
    """A model that follows each of these tokens, given as text, with the next, whatever came before."""
    model = _chained(tok, tok.convert_tokens_to_ids(tokens))
    model.config.max_position_embeddings = 1024
    return model


def _chained(tok, ids):
    model = llama(rows=len(tok))
    for layer in model.model.layers:
        layer.self_attn.o_proj.weight.data.zero_()
        layer.mlp.down_proj.weight.data.zero_()
    table, head = model.model.embed_tokens.weight.data.zero_(), model.lm_head.weight.data.zero_()
    table[:, 31] = 0.01
    for n, (this, following) in enumerate(pairwise(ids)):
        table[this, n], head[following, n] = 1, 4
    return model
