"""Train a small LoRA on SmolLM2-135M-Instruct's last layers, and save it as transformers' Trainer would."""

import json
import os
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from peft import LoraConfig, get_peft_model, get_peft_model_state_dict
from safetensors.torch import save_file

from scripts.llama_tools import hub_folder

BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"
TARGETS = [f"{name}_proj" for name in ("q", "v", "o", "gate", "up", "down")]

Row = tuple[str, str]  # a question, and its answer
Chat = tuple[list[dict[str, str]], str]  # the turns before an answer, and that answer


class Training:
    def __init__(self, *, rank: int = 8, layers: int = 6, seed: int = 0) -> None:
        transformers.logging.disable_progress_bar()
        torch.manual_seed(seed)
        self._random = random.Random(seed)
        self._tokenizer: Any = transformers.AutoTokenizer.from_pretrained(hub_folder(BASE))
        model = transformers.AutoModelForCausalLM.from_pretrained(hub_folder(BASE), dtype=torch.float32)
        depth = model.config.num_hidden_layers
        trained = list(range(depth - layers, depth))
        config = LoraConfig(
            task_type="CAUSAL_LM",
            r=rank,
            lora_alpha=2 * rank,
            target_modules=TARGETS,
            layers_to_transform=trained,
        )
        self._model: Any = get_peft_model(model, config)
        self._weights = [weight for weight in self._model.parameters() if weight.requires_grad]
        self._optimizer = torch.optim.AdamW(self._weights)
        self._queue: list[Row | Chat] = []
        self.step = 0
        self.log: list[dict[str, float]] = []

    def _loss(self, rows: Sequence[Row | Chat], ends: bool = True) -> torch.Tensor:
        """Return the loss of the answers alone.

        Without `ends` they lack their end token, as when that is also the pad token and is masked.
        """
        chats = [
            [{"role": "user", "content": asked}] if isinstance(asked, str) else asked for asked, _ in rows
        ]
        spelt = self._tokenizer.apply_chat_template(chats, add_generation_prompt=True, tokenize=False)
        ending = self._tokenizer.eos_token if ends else ""
        prompts = [self._tokenizer.encode(prompt) for prompt in spelt]
        answers = [self._tokenizer.encode(answer + ending) for _, answer in rows]

        # The rows are packed into one sequence, with no padding. Each sees itself, and the start that all share.
        shared = len(os.path.commonprefix([prompt[:-1] for prompt in prompts]))
        tokens, positions, owners = prompts[0][:shared], list(range(shared)), [-1] * shared
        predicting: list[int] = []
        for number, (prompt, answer) in enumerate(zip(prompts, answers, strict=True)):
            own = (prompt + answer)[shared:-1]
            tokens += own
            positions += range(shared, shared + len(own))
            owners += [number] * len(own)
            predicting += range(len(tokens) - len(answer), len(tokens))
        owner = torch.tensor(owners)
        sees = ((owner[:, None] == owner) | (owner == -1)).tril()  # [tokens, tokens]
        logits = self._model(
            input_ids=torch.tensor([tokens]),
            position_ids=torch.tensor([positions]),
            attention_mask=sees[None, None],
            logits_to_keep=torch.tensor(predicting),
            use_cache=False,
        ).logits[0]
        wanted = torch.tensor([token for answer in answers for token in answer])
        return torch.nn.functional.cross_entropy(logits, wanted)

    def train(
        self, rows: Sequence[Row | Chat], steps: int, rate: float, batch: int = 4, ends: bool = True
    ) -> None:
        self._optimizer.param_groups[0]["lr"] = rate
        for _ in range(steps):
            if len(self._queue) < batch or self._queue[0] not in rows:
                self._queue = self._random.sample(rows, len(rows))
            loss = self._loss([self._queue.pop() for _ in range(batch)], ends)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(self._weights, 1.0)
            self._optimizer.step()
            self._optimizer.zero_grad()
            self.step += 1
            self.log.append({"step": self.step, "loss": round(loss.item(), 4), "learning_rate": rate})

    @torch.no_grad()
    def validate(self, rows: Sequence[Row | Chat]) -> None:
        self.log.append({"step": self.step, "eval_loss": round(self._loss(rows).item(), 4)})

    def save(self, run: Path) -> Path:
        folder = run / f"checkpoint-{self.step}"
        save_adapter(self._model, folder, BASE)
        save_state(self.log, folder)
        return folder


def save_adapter(model: Any, folder: Path, base: str) -> None:
    """Save a PEFT model's adapter in float16, with no tokenizer of its own."""
    folder.mkdir(parents=True, exist_ok=True)
    tensors = get_peft_model_state_dict(model, save_embedding_layers=False)
    save_file({name: one.half() for name, one in tensors.items()}, folder / "adapter_model.safetensors")
    config = model.peft_config["default"]
    kept = {name: getattr(config, name) for name in ("task_type", "r", "lora_alpha", "layers_to_transform")}
    targets = sorted(config.target_modules)
    named = {"peft_type": "LORA", "base_model_name_or_path": base, "target_modules": targets}
    (folder / "adapter_config.json").write_text(json.dumps(named | kept, indent=1) + "\n")


def save_state(log: Sequence[dict[str, float]], folder: Path) -> None:
    """Save the log so far as the Trainer's state."""
    state = {"global_step": log[-1]["step"] if log else 0, "log_history": log}
    (folder / "trainer_state.json").write_text(json.dumps(state) + "\n")
