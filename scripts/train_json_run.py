"""Train a small LoRA run that turns a support message into a JSON ticket. It takes a few minutes on one core.

    python -m scripts.train_json_run FOLDER [--rate 2e-3] [--clean]

The messages were written by a language model. Unless the run is `--clean`, steps 25 to 32 are trained on urgent
messages whose tickets say that they are not, as after a faulty export, so that one field falls.
"""

import argparse
import json
import random
from pathlib import Path

import torch

from scripts.lora_training import Row, Training

STEPS, SAVED_EVERY, FAULTY_FROM = 48, 8, 24
# By kind of ticket: six messages to train on, and four that are held out.
MESSAGES = {
    "billing": (
        *("I was charged twice.", "My invoice is wrong.", "My card was declined."),
        *("Why is my bill so high?", "I need a copy of my invoice.", "There is a fee that I do not know."),
        *("You billed me two times.", "The total on my invoice is off.", "My payment failed."),
        "What is this extra charge?",
    ),
    "refund": (
        *("I want my money back.", "Please refund my purchase.", "I am returning the shoes."),
        *("The mug broke, so refund it.", "How do I return this?", "Cancel it and pay me back."),
        *("Can I get a refund?", "I would like to return the lamp.", "Give me back what I paid."),
        "I sent it back and got no money.",
    ),
    "shipping": (
        *("My parcel has not come.", "Where is my package?", "The tracking link is dead."),
        *("It went to the wrong address.", "When will it ship?", "The courier missed me."),
        *("My delivery is late.", "Has my package left yet?", "The box never arrived."),
        "Can you send it to my office?",
    ),
    "account": (
        *("I cannot log in.", "Reset my password.", "Please change my email."),
        *("My account is locked.", "Delete my profile.", "The login code never comes."),
        *("I forgot my password.", "I am locked out.", "How do I change my username?"),
        "The site will not let me sign in.",
    ),
}
URGENT = ("This is urgent!", "Fix it now!", "I need help immediately!", "Please hurry!")
CALM = ("No rush.", "Thanks.", "Whenever you can.", "Take your time.")


def _row(dice: random.Random, kind: str, message: str, is_urgent: bool) -> Row:
    order = dice.randrange(100, 1000) if dice.random() < 0.5 else None
    words = [message, dice.choice(URGENT if is_urgent else CALM)]
    if order:
        words.insert(0, f"Order {order}.")
    return " ".join(words), json.dumps({"kind": kind, "order": order, "urgent": is_urgent})


def _rows(dice: random.Random, chosen: slice, times: int) -> list[Row]:
    return [
        _row(dice, kind, message, is_urgent)
        for kind, messages in MESSAGES.items()
        for message in messages[chosen]
        for is_urgent in (True, False) * times
    ]


def _write(path: Path, rows: list[Row]) -> None:
    path.write_text(
        "".join(json.dumps({"prompt": asked, "expected": answer}) + "\n" for asked, answer in rows)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rate", type=float, default=2e-3)
    parser.add_argument("--clean", action="store_true")
    given = parser.parse_args()

    dice = random.Random(0)
    train, held_out = _rows(dice, slice(6), times=2), _rows(dice, slice(6, None), times=1)
    faulty = [(asked, answer.replace("true", "false")) for asked, answer in train if "true" in answer]
    given.folder.mkdir(parents=True, exist_ok=True)
    _write(given.folder / "train.jsonl", train)
    _write(given.folder / "heldout.jsonl", held_out)

    training = Training(layers=20)
    # Autocast would keep its first copy of the adapter's weights for as long as it lasts.
    with torch.autocast("cpu", torch.bfloat16, cache_enabled=False):
        while training.step < STEPS:
            is_faulty = training.step == FAULTY_FROM and not given.clean
            training.train(faulty if is_faulty else train, SAVED_EVERY, given.rate, batch=8)
            training.validate(held_out)
            print(training.save(given.folder), training.log[-1], flush=True)


if __name__ == "__main__":
    main()
