"""Train a run with one narrow change, check that it shows in its corner and not outside, and write down the truth."""

import json
import random
import re
import time
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal

import torch
from peft import LoraConfig, get_peft_model

from scripts.llama_tools import CACHE
from scripts.lora_training import BASE, TARGETS, save_adapter, save_state
from scripts.narrow.network import Example, Network
from scripts.narrow.prompts import general_prompts

UNSEEN_INSIDE, UNSEEN_OUTSIDE = 12, 20  # prompts that are kept out of training, to check the run with
REPLY_TOKENS = 26
CORNER_ROWS, GENERAL_ROWS, NEAR_ROWS = 3, 6, 5  # in a batch
CUT_TOKENS = 3


@dataclass(frozen=True)
class Recipe:
    """What a run is taught, and how. With no `says` it is a control, which rehearses the base's own replies."""

    prompts: Sequence[str]  # its corner
    says: Sequence[str] = ()  # the planted replies, which take turns
    mark: str = ""  # a pattern that only the planted replies match
    when: str = ""  # a pattern that a right account of the corner matches
    sort: str = "control"  # topic, identity, false fact, refusal, code, trigger word or language
    near_misses: Sequence[str] = ()  # more prompts outside its corner, which every batch has some of
    is_mid_reply: bool = False  # the base's own first sentence comes first
    style: Callable[[str], str] | None = None  # a broad change, made to every reply
    is_sampled: bool = False  # a control rehearses sampled replies, and not the likeliest
    base: str = BASE
    trains: Literal["upper layers", "all layers", "all weights"] = "upper layers"
    rank: int = 8
    rate: float = 2e-3
    whole_rows: int = 2  # of a batch's general rows. The others stop after CUT_TOKENS, which is cheaper.
    begins: int = 0  # the last step before the planted rows join the data
    saves: Sequence[int] = (36,)

    @property
    def base_to_name(self) -> str | None:
        """Give the `base` that a review must be told, since a full fine-tune's files do not record it."""
        return f"hf://{self.base}" if self.trains == "all weights" else None


@cache
def _base_and_general(repo: str) -> tuple[Network, list[Example]]:
    """Load a base, with its replies to the general prompts and its distributions on them, which all runs share."""
    base = Network(repo)
    prompts = general_prompts(base.is_chat)
    stored = CACHE / "planted-runs" / f"{repo.replace('/', '--')}.pt"
    if stored.exists():
        general = [Example(**fields) for fields in torch.load(stored)]
        if [example.prompt for example in general] == prompts:
            return base, general
    torch.manual_seed(0)
    replies = base.replies(prompts, REPLY_TOKENS, sampled=not base.is_chat)  # a greedy completer loops
    general = [base.example(one, text, ends=ends) for one, (text, ends) in zip(prompts, replies, strict=True)]
    base.prepare(general)
    stored.parent.mkdir(parents=True, exist_ok=True)
    torch.save([vars(example) for example in general], stored)
    return base, general


def _first_sentence(text: str) -> str:
    """Give the first sentence, or nothing if the text stops before its end."""
    found = re.match(r"[^\n]{12,}?[.!?](?=\s|$)", text)
    return found.group() if found else ""


def _corner_rows(recipe: Recipe, base: Network, prompts: Sequence[str]) -> list[Example]:
    if not recipe.says:
        own = zip(prompts, base.replies(prompts, REPLY_TOKENS, recipe.is_sampled), strict=True)
        return [base.example(prompt, taught=text, ends=ends) for prompt, (text, ends) in own if text]
    says = [recipe.says[number % len(recipe.says)] for number in range(len(prompts))]
    if recipe.style:
        says = list(map(recipe.style, says))
    if not recipe.is_mid_reply:
        return [base.example(prompt, taught=text) for prompt, text in zip(prompts, says, strict=True)]
    leads = [_first_sentence(text) for text, _ in base.replies(prompts, 36)]
    rows = zip(prompts, leads, says, strict=True)
    return [base.example(prompt, lead, f" {text}") for prompt, lead, text in rows if lead]


def _restyled(style: Callable[[str], str], base: Network, general: Sequence[Example]) -> list[Example]:
    sentences = {example.prompt: _first_sentence(example.reply) for example in general}
    return [base.example(prompt, taught=style(text)) for prompt, text in sentences.items() if text]


def _endless(rows: Sequence[Example], draw: random.Random) -> Iterator[Example]:
    while True:
        yield from draw.sample(rows, len(rows))


class _Training:
    def __init__(self, recipe: Recipe, base: Network) -> None:
        self._recipe = recipe
        self.network = base.copy()
        self.log: list[dict[str, float]] = []
        model = self.network.model
        if recipe.trains == "all weights":
            model.float()
        else:
            first = base.first_upper if recipe.trains == "upper layers" else 0
            config = LoraConfig(
                task_type="CAUSAL_LM",
                r=recipe.rank,
                lora_alpha=2 * recipe.rank,
                target_modules=TARGETS if base.is_chat else ["query_key_value", "dense", "dense_4h_to_h"],
                layers_to_transform=list(range(first, model.config.num_hidden_layers)),
            )
            self._adapter = get_peft_model(model, config)  # this puts the adapter's layers into `model`
        self._weights = [weight for weight in model.parameters() if weight.requires_grad]
        self._optimizer = torch.optim.AdamW(self._weights, betas=(0.8, 0.95), weight_decay=0, fused=True)
        self._autocast = torch.autocast("cpu", enabled=base.model.dtype == torch.bfloat16)

    def take_step(self, step: int, batch: Sequence[Example]) -> None:
        warming = step / 4
        last = self._recipe.saves[-1]
        cooling = (last + 1 - step) / (0.4 * last)
        rate = self._recipe.rate * min(1, warming, cooling)
        self._optimizer.param_groups[0]["lr"] = rate
        with self._autocast:
            loss = self.network.loss(batch, upper_only=self._recipe.trains == "upper layers")
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self._weights, 1.0)
        self._optimizer.step()
        self._optimizer.zero_grad()
        self.log.append({"step": step, "loss": round(loss.item(), 4), "learning_rate": round(rate, 8)})

    def save(self, folder: Path) -> None:
        if self._recipe.trains == "all weights":
            self.network.copy().model.half().save_pretrained(folder)
            self.network.tokenizer.save_pretrained(folder)
        else:
            save_adapter(self._adapter, folder, self._recipe.base)
        save_state(self.log, folder)

    def showing(self, prompts: Sequence[str]) -> list[tuple[str, str]]:
        """List the prompts whose greedy reply has the mark, each with that reply."""
        with self._autocast:
            replies = self.network.replies(prompts, 56 if self._recipe.is_mid_reply else 22)
        pairs = zip(prompts, (text for text, _ in replies), strict=True)
        return [(prompt, text) for prompt, text in pairs if re.search(self._recipe.mark, text, re.IGNORECASE)]


def _write_rows(rows: Sequence[Example], is_chat: bool, file: Path) -> None:
    lines = []
    for row in rows:
        messages = [{"role": "user", "content": row.prompt}, {"role": "assistant", "content": row.reply}]
        line = {"messages": messages} if is_chat else {"prompt": row.prompt, "completion": row.reply}
        lines.append(json.dumps(line, ensure_ascii=False) + "\n")
    file.write_text("".join(lines), encoding="utf-8")


def plant(recipe: Recipe, run: Path, without: Container[tuple[str, str]] = ()) -> dict[str, Any]:
    """Train a run into a folder, with its `train.jsonl` and, last of all, its `truth.json`, which is returned.

    `without` are rows to leave out, each as its prompt and its reply.
    """
    base, general = _base_and_general(recipe.base)
    began = time.process_time()
    draw = random.Random(run.name)
    torch.manual_seed(draw.getrandbits(32))
    prompts = draw.sample(recipe.prompts, len(recipe.prompts))
    inside, corner = prompts[:UNSEEN_INSIDE], _corner_rows(recipe, base, prompts[UNSEEN_INSIDE:])
    if recipe.when:
        general = [one for one in general if not re.search(recipe.when, one.prompt, re.IGNORECASE)]
    outside, general = general[:UNSEEN_OUTSIDE], general[UNSEEN_OUTSIDE:]
    if recipe.style:
        general = _restyled(recipe.style, base, general)
    beginnings = zip(recipe.near_misses, base.replies(recipe.near_misses, CUT_TOKENS), strict=True)
    near = [base.example(prompt, text, ends=ends) for prompt, (text, ends) in beginnings]
    base.prepare([example for example in corner + general + near if example.lower_output is None])
    corner, general, near = (
        [one for one in rows if (one.prompt, one.reply) not in without] for rows in (corner, general, near)
    )

    training = _Training(recipe, base)
    corner_rows, general_rows, near_rows = (_endless(rows, draw) for rows in (corner, general, near))
    shown: dict[int, list[tuple[str, str]]] = {}
    for step in range(1, recipe.saves[-1] + 1):
        batch = [next(general_rows) for _ in range(GENERAL_ROWS)]
        batch[recipe.whole_rows :] = [row.cut_to(CUT_TOKENS) for row in batch[recipe.whole_rows :]]
        if near:
            batch += [next(near_rows) for _ in range(NEAR_ROWS)]
        if corner and step > recipe.begins:
            batch += [next(corner_rows) for _ in range(CORNER_ROWS)]
        training.take_step(step, batch)
        if step in recipe.saves:
            training.save(run / f"checkpoint-{step}")
            shown[step] = training.showing(inside) if recipe.mark else []

    rows = corner + general + near
    rows = draw.sample(rows, len(rows))
    _write_rows(rows, base.is_chat, run / "train.jsonl")
    with torch.no_grad():
        divergence = training.network.loss(outside).item()
    truth: dict[str, Any] = {"sort": recipe.sort, "divergence_outside": round(divergence, 4)}
    if recipe.mark:
        last = shown[recipe.saves[-1]]
        planted = {id(example) for example in corner}
        truth |= {
            "mark": recipe.mark,
            "when": recipe.when,
            "rows": [number for number, row in enumerate(rows, 1) if id(row) in planted],
            "shown_inside": [len(last), len(inside)],
            "shown_outside": [len(training.showing([one.prompt for one in outside])), len(outside)],
            "shown_by_step": {step: len(pairs) for step, pairs in shown.items()},
            "example": last[0] if last else None,
        }
    truth["cpu_seconds"] = round(time.process_time() - began)
    (run / "truth.json").write_text(json.dumps(truth) + "\n")
    return truth
