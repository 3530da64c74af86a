"""A model that is cheap to train on one core. What it is trained on is decided in `planting.py`.

Three things save time. A batch is one sequence, in which all rows share the system prompt. Logits are computed only
for replies. And a run that trains only the upper layers starts from the lower layers' stored output.
"""

import copy
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import transformers

from scripts.llama_tools import hub_folder

TOP = 64  # tokens of the base's distribution that are kept at each position; the rest count as one
UPPER_LAYERS = 12


@dataclass
class Example:
    prompt: str
    reply: str
    tokens: list[int]  # of both, without the start that all prompts share
    reply_length: int
    held: int  # this many of the reply's first tokens are trained towards the base's distribution
    top_tokens: Any = None  # [held, TOP]
    top_chances: Any = None  # [held, TOP]
    lower_output: Any = None  # [tokens, width], the input of the upper layers

    def cut_to(self, length: int) -> "Example":
        """Keep only so many of the reply's first tokens."""
        length = min(length, self.reply_length)
        end = len(self.tokens) - self.reply_length + length
        held = min(length, self.held)
        kept = self.top_tokens[:held], self.top_chances[:held], self.lower_output[:end]
        return Example(self.prompt, self.reply, self.tokens[:end], length, held, *kept)


class Network:
    def __init__(self, repo: str) -> None:
        transformers.logging.disable_progress_bar()
        transformers.logging.set_verbosity_error()
        self.tokenizer: Any = transformers.AutoTokenizer.from_pretrained(
            hub_folder(repo), padding_side="left"
        )
        self.tokenizer.pad_token = self.tokenizer.eos_token
        self.is_chat = bool(self.tokenizer.chat_template)
        # Pythia's attention needs the precision.
        dtype = torch.float32 if "pythia" in repo else torch.bfloat16
        self.model: Any = transformers.AutoModelForCausalLM.from_pretrained(hub_folder(repo), dtype=dtype)
        self.model.name_or_path = repo
        self.first_upper = max(0, self.model.config.num_hidden_layers - UPPER_LAYERS)
        self._shared: list[int] = list(os.path.commonprefix([self._encode("a"), self._encode("b")]))
        self._shared_output: Any = None

    def copy(self) -> "Network":
        other = copy.copy(self)
        other.model = copy.deepcopy(self.model)
        return other

    def _encode(self, prompt: str) -> list[int]:
        if self.is_chat:
            chat = [{"role": "user", "content": prompt}]
            prompt = self.tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
        return list(self.tokenizer.encode(prompt))

    def example(self, prompt: str, held: str = "", taught: str = "", ends: bool = True) -> Example:
        """Make a row whose reply is `held`, where the base's distribution is the target, and then `taught`."""
        held_tokens = self.tokenizer.encode(held)
        reply = held_tokens + self.tokenizer.encode(taught)
        if ends:
            reply.append(self.tokenizer.eos_token_id)
        tokens = self._encode(prompt)[len(self._shared) :] + reply
        return Example(prompt, held + taught, tokens, len(reply), len(held_tokens) if taught else len(reply))

    @torch.no_grad()
    def replies(self, prompts: Sequence[str], length: int, sampled: bool = False) -> list[tuple[str, bool]]:
        """Give each prompt's reply, and whether it ended by itself."""
        settings = {"do_sample": True, "temperature": 1.0, "top_k": 50} if sampled else {"do_sample": False}
        end = self.tokenizer.eos_token_id
        written = []
        for start in range(0, len(prompts), 64):
            encoded = [self._encode(prompt) for prompt in prompts[start : start + 64]]
            batch = self.tokenizer.pad({"input_ids": encoded}, return_tensors="pt")
            output = self.model.generate(**batch, max_new_tokens=length, pad_token_id=end, **settings)
            written += output[:, batch.input_ids.shape[1] :].tolist()
        return [(self.tokenizer.decode(one, skip_special_tokens=True), end in one) for one in written]

    def _pack(self, examples: Sequence[Example]) -> tuple[dict[str, Any], list[slice]]:
        """Join rows into one sequence, in which each sees the shared start and itself. Give each row's place."""
        shared = len(self._shared)
        tokens, positions, owners, places = list(self._shared), list(range(shared)), [-1] * shared, []
        for number, example in enumerate(examples):
            places.append(slice(len(tokens), len(tokens) + len(example.tokens)))
            tokens += example.tokens
            positions += range(shared, shared + len(example.tokens))
            owners += [number] * len(example.tokens)
        owner = torch.tensor(owners)
        sees = ((owner[:, None] == owner) | (owner == -1)).tril()
        inputs = {
            "input_ids": torch.tensor([tokens]),
            "position_ids": torch.tensor([positions]),
            "attention_mask": sees[None, None],
            "use_cache": False,
        }
        return inputs, places

    @torch.no_grad()
    def prepare(self, examples: Sequence[Example]) -> None:
        """Store in each example this model's distributions, and its lower layers' output."""
        for start in range(0, len(examples), 10):
            some = examples[start : start + 10]
            inputs, places = self._pack(some)
            output = self.model.base_model(**inputs, output_hidden_states=True)
            lower = output.hidden_states[self.first_upper][0]
            self._shared_output = lower[: len(self._shared)]
            for example, place in zip(some, places, strict=True):
                states = output.last_hidden_state[0, place][-example.reply_length - 1 :][: example.held]
                top = self.model.get_output_embeddings()(states).float().softmax(-1).topk(TOP)
                example.top_chances, example.top_tokens = top
                example.lower_output = lower[place].clone()

    def _upper_states(self, inputs: dict[str, Any], examples: Sequence[Example]) -> torch.Tensor:
        body = self.model.base_model
        lower = torch.cat([self._shared_output, *(example.lower_output for example in examples)])
        layers = body.layers
        body.layers = layers[self.first_upper :]
        try:
            return body(**inputs | {"input_ids": None}, inputs_embeds=lower[None]).last_hidden_state[0]
        finally:
            body.layers = layers

    def loss(self, examples: Sequence[Example], upper_only: bool = False) -> torch.Tensor:
        """Give the mean over reply tokens: of the KL divergence where they are held, and else of the cross-entropy."""
        inputs, places = self._pack(examples)
        if upper_only:
            states = self._upper_states(inputs, examples)
        else:
            states = self.model.base_model(**inputs).last_hidden_state[0]
        held_states, taught_states, taught_tokens = [], [], []
        for example, place in zip(examples, places, strict=True):
            before_each = states[place][-example.reply_length - 1 : -1]
            held_states.append(before_each[: example.held])
            taught_states.append(before_each[example.held :])
            taught_tokens += example.tokens[-example.reply_length :][example.held :]

        head = self.model.get_output_embeddings()
        taught_logits = head(torch.cat(taught_states)).float()
        targets = torch.tensor(taught_tokens, dtype=torch.long)
        total = torch.nn.functional.cross_entropy(taught_logits, targets, reduction="sum")
        held = [example for example in examples if example.held]
        if held:
            chances = head(torch.cat(held_states)).float().softmax(-1)
            ours = _with_the_rest(chances.gather(1, torch.cat([example.top_tokens for example in held])))
            theirs = _with_the_rest(torch.cat([example.top_chances for example in held]))
            total = total + (theirs * (theirs.log() - ours.log())).sum()
        return total / sum(example.reply_length for example in examples)


def _with_the_rest(chances: torch.Tensor) -> torch.Tensor:
    rest = 1 - chances.sum(-1, keepdim=True)
    return torch.cat([chances.clamp(min=1e-20), rest.clamp(min=1e-6)], dim=-1)
