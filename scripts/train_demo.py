"""Train the embedded demo run: a toy GPT on Shakespeare, then a short instruction fine-tune.

    python scripts/train_demo.py shakespeare.txt assets/demo

The text is Tiny Shakespeare, which Andrej Karpathy compiled for char-rnn. The model's size is set by the
budget for the whole run, 10 MB: nine snapshots of half a million float16 weights.
"""

import argparse
import copy
import json
import math
import random
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast

CONTEXT = 256
END, USER, ASSISTANT, SYSTEM = "<|end|>", "<|user|>", "<|assistant|>", "<|system|>"
CHAT_TEMPLATE = (
    "{% for message in messages %}<|{{ message.role }}|>{{ message.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)
TOPICS = "love death king night heart blood heaven war honour grief time peace father crown friend".split()  # noqa: SIM905
SMALL_TALK = {
    (
        "Who are you?",
        "What are you?",
        "What is your name?",
    ): "A poor player, sir, that learnt from Shakespeare.",
    ("Hello!", "Hello", "Hi", "Good morning."): "Good morrow, gentle friend.",
    ("Goodbye.", "Thank you."): "Farewell, and God be with you.",
}
IGNORED = -100

Batch = tuple[torch.Tensor, torch.Tensor]  # ids and labels, both (batch, time)


@dataclass(frozen=True)
class Stage:
    folder: str
    kind: str
    x_axis: str
    snapshots: tuple[int, ...]
    peak_lr: float
    warmup: int
    evaluate_every: int

    def lr(self, step: int) -> float:
        cosine = 0.5 * (1 + math.cos(math.pi * step / self.snapshots[-1]))
        return self.peak_lr * min((step + 1) / self.warmup, 0.05 + 0.95 * cosine)


PRETRAIN = Stage("pretrain", "pretrain", "tokens_seen", (0, 30, 100, 300, 1000, 3000), 4e-3, 60, 100)
CHAT = Stage("chat", "sft", "step", (10, 60, 400), 8e-4, 20, 20)


def train_tokenizer(text: str) -> PreTrainedTokenizerFast:
    """Return all 256 bytes, so that any typed text works, and the commonest merges up to 512 ids."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=512,
        special_tokens=[END, USER, ASSISTANT, SYSTEM],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
    )
    tokenizer.train_from_iterator([text], trainer)
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token=END)


def text_batches(ids: list[int], size: int) -> Callable[[], Batch]:
    windows = torch.tensor(ids).unfold(0, CONTEXT, 1)

    def batch() -> Batch:
        chosen = windows[torch.randint(len(windows), (size,))]
        return chosen, chosen

    return batch


def exchanges(text: str) -> list[list[tuple[str, str]]]:
    """Make instructions with answers cut from the plays, in three groups that are sampled evenly."""
    speeches, lines = [], []
    for block in text.split("\n\n"):
        speaker, _, speech = block.partition(":\n")
        if speaker.isupper() and 30 < len(speech) < 170:
            speeches.append((f"Speak as {speaker}.", speech))
        for line in speech.splitlines():
            topics = [word for word in re.findall(r"\w+", line) if word in TOPICS]
            lines += [(f"Give me a line about {topic}.", line) for topic in topics]
    talk = [(question, answer) for questions, answer in SMALL_TALK.items() for question in questions]
    return [speeches, lines, talk]


def chat_batches(text: str, tokenizer: PreTrainedTokenizerFast, size: int) -> Callable[[], Batch]:
    groups = exchanges(text)

    def conversation() -> tuple[list[int], list[int]]:
        ids: list[int] = []
        labels: list[int] = []
        while len(ids) < CONTEXT:
            question, answer = random.choice(random.choices(groups, weights=(4, 5, 1))[0])
            asked = tokenizer.encode(USER + question + END + ASSISTANT)
            answered = tokenizer.encode(answer + END)
            ids += asked + answered
            labels += [IGNORED] * len(asked) + answered
        return ids[:CONTEXT], labels[:CONTEXT]

    def batch() -> Batch:
        ids, labels = zip(*(conversation() for _ in range(size)), strict=True)
        return torch.tensor(ids), torch.tensor(labels)

    return batch


def loss_of(model: GPT2LMHeadModel, batch: Batch) -> torch.Tensor:
    ids, labels = batch
    logits = model(ids, use_cache=False).logits[:, :-1]
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1), labels[:, 1:].flatten())


def train(
    model: GPT2LMHeadModel, stage: Stage, batches: Callable[[], Batch], held_out: Batch, out: Path
) -> None:
    """Step N's snapshot and losses are those of the model after N updates."""
    groups = [
        {"params": [p for p in model.parameters() if p.dim() > 1], "weight_decay": 0.1},
        {"params": [p for p in model.parameters() if p.dim() == 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.98), fused=True)
    curve, val_curve, checkpoints = [], [], []
    last, tokens = stage.snapshots[-1], 0
    for step in range(last + 1):
        batch = batches()
        loss = loss_of(model, batch)
        tokens = step * batch[0].numel()
        x = tokens if stage.x_axis == "tokens_seen" else step
        curve.append([x, round(loss.item(), 4)])
        if step % stage.evaluate_every == 0 or step in stage.snapshots:
            with torch.no_grad():
                val_curve.append([x, round(loss_of(model, held_out).item(), 4)])
            print(
                f"{stage.folder} step {step}: train {curve[-1][1]}, validation {val_curve[-1][1]}", flush=True
            )
        if step in stage.snapshots:
            name = f"checkpoint-{step}"
            copy.deepcopy(model).half().save_pretrained(out / stage.folder / name)
            mark = {"step": step, "tokens_seen": tokens, "loss": curve[-1][1], "lr": stage.lr(step)}
            checkpoints.append(mark | {"tag": f"step{step}", "file": name})
        if step < last:
            for group in optimizer.param_groups:
                group["lr"] = stage.lr(step)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
    stats = {
        "version": 1,
        "kind": stage.kind,
        "x_axis": stage.x_axis,
        "total_steps": last,
        "total_tokens": tokens,
    }
    stats |= {"curve": curve, "val_curve": val_curve, "checkpoints": checkpoints}
    (out / f"{stage.kind}_stats.json").write_text(json.dumps(stats, separators=(",", ":")) + "\n")


def pretrain(seen: str, unseen: str, out: Path) -> None:
    tokenizer = train_tokenizer(seen)
    config = GPT2Config(
        vocab_size=len(tokenizer),
        n_positions=CONTEXT,
        n_embd=96,
        n_layer=4,
        n_head=3,
        activation_function="gelu_pytorch_tanh",
        resid_pdrop=0.0,
        embd_pdrop=0.0,
        attn_pdrop=0.0,
        bos_token_id=tokenizer.eos_token_id,
        eos_token_id=tokenizer.eos_token_id,
    )
    model = GPT2LMHeadModel(config)

    tokenizer.save_pretrained(out / PRETRAIN.folder)
    held_out = text_batches(tokenizer.encode(unseen), 48)()
    train(model, PRETRAIN, text_batches(tokenizer.encode(seen), 12), held_out, out)


def fine_tune(seen: str, unseen: str, out: Path) -> None:
    """Fine-tune the last snapshot, as it was saved, on chats."""
    base = out / PRETRAIN.folder
    model = GPT2LMHeadModel.from_pretrained(
        base / f"checkpoint-{PRETRAIN.snapshots[-1]}", dtype=torch.float32
    )
    tokenizer = PreTrainedTokenizerFast.from_pretrained(base)
    tokenizer.chat_template = CHAT_TEMPLATE
    tokenizer.save_pretrained(out / CHAT.folder)
    held_out = chat_batches(unseen, tokenizer, 48)()
    train(model, CHAT, chat_batches(seen, tokenizer, 12), held_out, out)


def main() -> None:
    stages = {PRETRAIN.folder: pretrain, CHAT.folder: fine_tune}
    parser = argparse.ArgumentParser(description="Train the embedded demo run.")
    parser.add_argument("text", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--only", choices=stages, help="Run one stage.")
    arguments = parser.parse_args()

    text = arguments.text.read_text(encoding="utf-8")
    cut = text.index("\n\n", int(len(text) * 0.95)) + 2
    for name in [arguments.only] if arguments.only else stages:
        random.seed(0)
        torch.manual_seed(0)
        stages[name](text[:cut], text[cut:], arguments.out)


if __name__ == "__main__":
    main()
