"""Train the example model, in about 70 s of one core, and save it into model/.

    python examples/tensor_train/train.py

The text is short exchanges made up below. Each batch trains one rank, so that every rank learns to work.
"""

import json
import math
import random
import time
from pathlib import Path

import torch
from model.configuration_tensor_train import TensorTrainConfig
from model.modeling_tensor_train import TensorTrainForCausalLM
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models

HERE = Path(__file__).parent
STEPS, BATCH, PEAK_LR = 1500, 8, 8e-3
DAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
ANIMALS = ["fox", "owl", "otter", "goat", "crow", "hare", "frog", "bear"]
LOOKS = ["small", "tired", "clever", "hungry", "brave", "grey"]
PLACES = ["river", "mill", "forest", "harbour", "hill", "market"]
FINDS = ["a key", "a boat", "an apple", "a lantern", "a map", "a friend"]
ENDS = ["went home", "fell asleep", "sang all night", "ran away", "told nobody"]


def story() -> str:
    looks, animal, place, find, end = map(random.choice, (LOOKS, ANIMALS, PLACES, FINDS, ENDS))
    return f"A {looks} {animal} walked to the {place}, found {find}, and {end}."


def exchange() -> str:
    day = random.randrange(7)
    question, answer = random.choice(
        [
            ("Tell me a story.", story()),
            ("Tell me another story.", story()),
            (f"What comes after {DAYS[day]}?", f"{DAYS[(day + 1) % 7]} comes next."),
            ("Who are you?", "I am a small model whose rank changes as I write."),
            (random.choice(["Hello!", "Hello", "Hi"]), "Hello! Ask me for a story."),
        ]
    )
    return f"User: {question}\nAssistant: {answer}\n"


def batch(length: int) -> torch.Tensor:
    texts = ("".join(exchange() for _ in range(6)).encode() for _ in range(BATCH))
    return torch.tensor([list(text[: length + 1]) for text in texts])


def train(model: TensorTrainForCausalLM) -> list[dict[str, float]]:
    config, log = model.config, []
    optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.98), weight_decay=0.0, fused=True)
    for step in range(STEPS):
        rate = PEAK_LR * min((step + 1) / 40, 0.5 + 0.5 * math.cos(math.pi * step / STEPS))
        optimizer.param_groups[0]["lr"] = rate
        ids = batch(config.max_position_embeddings)
        hidden, _ = model.model(ids[:, :-1], random.choice(config.rank_levels))
        loss = torch.nn.functional.cross_entropy(model.lm_head(hidden).flatten(0, 1), ids[:, 1:].flatten())
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        if step % 10 == 0 or step == STEPS - 1:
            log.append({"step": step, "loss": round(loss.item(), 4)})
    return log


def save(model: TensorTrainForCausalLM, folder: Path) -> None:
    save_file(
        {name: value.half() for name, value in model.state_dict().items()}, folder / "model.safetensors"
    )
    model.config.architectures = [type(model).__name__]
    model.config.auto_map = {
        "AutoConfig": "configuration_tensor_train.TensorTrainConfig",
        "AutoModelForCausalLM": "modeling_tensor_train.TensorTrainForCausalLM",
    }
    model.config.to_json_file(folder / "config.json")
    # With no merges and no letters, every character falls back to its bytes, and a byte's id is its value.
    tokenizer = Tokenizer(models.BPE({f"<0x{n:02X}>": n for n in range(256)}, [], byte_fallback=True))
    tokenizer.decoder = decoders.ByteFallback()
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)


def main() -> None:
    random.seed(0)
    torch.manual_seed(0)
    torch.set_num_threads(1)
    model, began = TensorTrainForCausalLM(TensorTrainConfig()), time.process_time()
    log = train(model)
    save(model, HERE / "model")
    (HERE / "loss.jsonl").write_text("".join(json.dumps(row) + "\n" for row in log))
    print(f"Loss {log[0]['loss']} to {log[-1]['loss']} in {time.process_time() - began:.0f} s of CPU")


if __name__ == "__main__":
    main()
