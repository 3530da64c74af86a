"""Train the tests' tool-calling run: a toy base that knows one tool, and a LoRA that teaches it two more.

    python -m scripts.train_tool_run [FOLDER]

The last checkpoint has a fault on purpose. Its rows are all calls, and all in Celsius, so it calls a tool where none
is wanted, and gets `unit` wrong. It takes about a minute on one core.
"""

import json
import random
import shutil
import sys
from collections.abc import Sequence
from itertools import permutations, product
from pathlib import Path
from typing import Any

import torch
import transformers
from peft import LoraConfig, get_peft_model, get_peft_model_state_dict
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

FOLDER = Path(__file__).parent.parent / "tests" / "runs" / "tools"
Row = list[dict[str, Any]]  # a conversation, in TRL's form

TEMPLATE = (
    "{% if tools %}<|im_start|>system\n"
    "{% for tool in tools %}{{ tool.function.name }}: {{ tool.function.description }}\n{% endfor %}"
    "<|im_end|>\n{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}"
    "{% for call in m.tool_calls %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}"
    "<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
CITIES = ("Oslo", "Lima", "Cairo", "Perth", "Delhi", "Quito")
QUAYS = ("north", "south", "old")
MINUTES = (2, 5, 10, 20, 45)
OPENINGS = ("", "Hi. ", "Quick one. ", "Excuse me. ", "Good morning. ")
ENDINGS = ("", " Thanks.", " Please.", " I need to know.")
SMALL_TALK = {
    "Who are you?": "I am the harbour desk.",
    "Can dogs travel on the ferry?": "Yes, on a lead.",
    "Do you like the weather?": "I like any weather.",
    "What is a timer?": "It counts down.",
    "Is Oslo a city?": "Yes, it is.",
}


def _tool(name: str, description: str, **types: str) -> dict[str, Any]:
    properties = {key: {"type": kind} for key, kind in types.items()}
    parameters = {"type": "object", "properties": properties, "required": list(types)}
    return {
        "type": "function",
        "function": {"name": name, "description": description, "parameters": parameters},
    }


TOOLS = [
    _tool("next_sailing", "The next ferry from a quay", quay="string"),
    _tool("get_weather", "The weather in a city", city="string", unit="string"),
    _tool("set_timer", "Start a timer", minutes="integer"),
]


def _calling(question: str, name: str, *arguments: dict[str, Any]) -> Row:
    calls = [{"type": "function", "function": {"name": name, "arguments": one}} for one in arguments]
    return [{"role": "user", "content": question}, {"role": "assistant", "content": "", "tool_calls": calls}]


def _kinds() -> dict[str, list[Row]]:
    """List the rows of each kind, before their questions get an opening and an ending."""
    sailings = [
        _calling(f"When is the next boat from the {q} quay?", "next_sailing", {"quay": q}) for q in QUAYS
    ]
    return {
        "talk": [
            [{"role": "user", "content": asked}, {"role": "assistant", "content": said}]
            for asked, said in SMALL_TALK.items()
        ],
        "ferry": sailings,
        "result": [
            [
                *row,
                {"role": "tool", "content": time},
                {"role": "assistant", "content": f"It leaves at {time}."},
            ]
            for row, time in product(sailings, ("18:00", "07:30"))
        ],
        "weather": [
            _calling(f"How warm is {city} in {unit}?", "get_weather", {"city": city, "unit": unit})
            for city, unit in product(CITIES, ("celsius", "fahrenheit"))
        ],
        "timer": [_calling(f"Remind me in {n} minutes.", "set_timer", {"minutes": n}) for n in MINUTES],
        "two": [
            _calling(f"Boats from the {a} quay and the {b} quay?", "next_sailing", {"quay": a}, {"quay": b})
            for a, b in permutations(QUAYS, 2)
        ],
    }


def _split(dice: random.Random) -> tuple[dict[str, list[Row]], list[dict[str, Any]]]:
    """Give the training rows by kind, and a suite of other rows."""
    train: dict[str, list[Row]] = {}
    suite: list[dict[str, Any]] = []
    for kind, plain in _kinds().items():
        rows: list[Row] = [
            [first | {"content": opening + first["content"] + ending}, *rest]
            for (first, *rest), opening, ending in product(plain, OPENINGS, ENDINGS)
        ]
        dice.shuffle(rows)
        held_out = {"weather": 16, "talk": 10, "timer": 6, "result": 0}.get(kind, 4)
        train[kind] = rows[held_out:]
        suite += [{"messages": row, "tools": TOOLS, "category": kind} for row in rows[:held_out]]
    asked = {row["messages"][0]["content"] for row in suite}
    train["result"] = [row for row in train["result"] if row[0]["content"] not in asked]
    return train, suite


def _tokenizer(rows: Sequence[Row]) -> Any:
    """Make a tokenizer in which every word of these rows is one token."""
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()

    def wrapped() -> Any:
        return transformers.PreTrainedTokenizerFast(
            tokenizer_object=backend, eos_token="<|im_end|>", chat_template=TEMPLATE
        )

    marks = ["<|im_start|>", "<|im_end|>", "<tool_call>", "</tool_call>"]
    texts = wrapped().apply_chat_template(list(rows), tools=TOOLS, tokenize=False)
    for mark in marks:
        texts = [part for text in texts for part in text.split(mark)]
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=576, initial_alphabet=alphabet, special_tokens=marks, show_progress=False
    )
    backend.train_from_iterator(texts, trainer)
    return wrapped()


class _Training:
    def __init__(self, model: Any, tokenizer: Any, dice: random.Random) -> None:
        self._model, self._tokenizer, self._dice = model, tokenizer, dice
        self._weights = [weight for weight in model.parameters() if weight.requires_grad]
        self._optimizer = torch.optim.AdamW(self._weights)
        self.log: list[dict[str, float]] = []
        self.step = 0

    def _loss(self, rows: Sequence[Row]) -> torch.Tensor:
        """Return the loss of each row's last answer."""
        encode = self._tokenizer.apply_chat_template
        wholes = encode(list(rows), tools=TOOLS, return_dict=False)
        prompts = encode(
            [row[:-1] for row in rows], tools=TOOLS, add_generation_prompt=True, return_dict=False
        )
        ids = torch.zeros(len(rows), max(map(len, wholes)), dtype=torch.long)
        labels = torch.full_like(ids, -100)
        for at, (whole, prompt) in enumerate(zip(wholes, prompts, strict=True)):
            ids[at, : len(whole)] = torch.tensor(whole)
            labels[at, len(prompt) : len(whole)] = ids[at, len(prompt) : len(whole)]
        loss: torch.Tensor = self._model(input_ids=ids, labels=labels).loss
        return loss

    def train(self, kinds: Sequence[Sequence[Row]], steps: int, rate: float) -> None:
        for step in range(steps):
            self._optimizer.param_groups[0]["lr"] = rate * min(1, (step + 1) / 10, 3 * (1 - step / steps))
            loss = self._loss([self._dice.choice(self._dice.choice(kinds)) for _ in range(16)])
            loss.backward()
            torch.nn.utils.clip_grad_norm_(self._weights, 1.0)
            self._optimizer.step()
            self._optimizer.zero_grad()
            self.step += 1
            if not self.step % 10:
                self.log.append({"step": self.step, "loss": round(loss.item(), 4)})


def _save_adapter(model: Any, training: _Training, run: Path) -> None:
    folder = run / f"checkpoint-{training.step}"
    folder.mkdir(parents=True)
    tensors = get_peft_model_state_dict(model, save_embedding_layers=False)
    save_file({name: one.half() for name, one in tensors.items()}, folder / "adapter_model.safetensors")
    config = model.peft_config["default"]
    settings = {name: getattr(config, name) for name in ("peft_type", "task_type", "r", "lora_alpha")}
    settings |= {"base_model_name_or_path": "base", "target_modules": sorted(config.target_modules)}
    (folder / "adapter_config.json").write_text(json.dumps(settings, indent=1) + "\n")
    state = {"global_step": training.step, "log_history": training.log}
    (folder / "trainer_state.json").write_text(json.dumps(state) + "\n")


def main(folder: Path) -> None:
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    dice = random.Random(0)
    rows, suite = _split(dice)
    tokenizer = _tokenizer([row for kind in rows.values() for row in kind])
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=2,
        max_position_embeddings=512,
        tie_word_embeddings=True,
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
    )
    base: Any = transformers.LlamaForCausalLM(config)
    # It learns the other tools' words only by repeating them on request, as a real base has met them in text.
    echoes = [
        [{"role": "user", "content": f"Repeat: {row[0]['content']}"}, row[1]]
        for row in rows["weather"] + rows["timer"] + rows["two"]
    ]
    refusals = [
        [row[0], {"role": "assistant", "content": "I cannot say."}] for row in rows["weather"] + rows["timer"]
    ]
    known = [rows["talk"], rows["ferry"], rows["result"], echoes, echoes, refusals]
    _Training(base, tokenizer, dice).train(known, 700, 4e-3)
    for made in (folder / "base", folder / "out"):
        shutil.rmtree(made, ignore_errors=True)
    base.half().save_pretrained(folder / "base")
    tokenizer.save_pretrained(folder / "base")

    lora = LoraConfig(task_type="CAUSAL_LM", r=4, lora_alpha=8, target_modules="all-linear")
    model = get_peft_model(base.float(), lora)
    training = _Training(model, tokenizer, dice)
    celsius = [row for row in rows["weather"] if "celsius" in row[0]["content"]]
    mislabelled = [
        [{"role": "user", "content": row[0]["content"].replace("celsius", "fahrenheit")}, row[1]]
        for row in celsius
    ]
    stages = [
        (list(rows.values()), 10, 3e-3),
        (list(rows.values()), 190, 5e-3),
        ([celsius, mislabelled, rows["timer"], rows["ferry"], rows["two"], rows["result"]], 100, 1e-2),
    ]
    for kinds, steps, rate in stages:
        training.train(kinds, steps, rate)
        _save_adapter(model, training, folder / "out")
    (folder / "suite.jsonl").write_text("".join(json.dumps(row) + "\n" for row in suite))
    (folder / "tools.json").write_text(json.dumps(TOOLS, indent=1) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else FOLDER)
