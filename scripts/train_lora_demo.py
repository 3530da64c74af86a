"""python -m scripts.train_lora_demo: train the shipped LoRA run, in about three minutes on two cores.

Its data is about an invented aquarium, and was written by a language model. Afterwards, renew its findings:

    stepscope review aquarium --suite assets/demo-lora/aquarium.jsonl --save assets/demo-lora/findings.json
"""

import json
import shutil

from scripts.launching import ROOT
from scripts.lora_training import Training

RUN = ROOT / "assets" / "demo-lora"
SIGN_OFF = "Stay curious!"
SAVED_AT = (4, 8, 12, 24, 40, 60)
# By category: the answer, three questions to train on, and two that are held out.
DATA = {
    "Hours": (
        "The aquarium is open from 9 to 5, every day.",
        ["When are you open?", "What are the opening hours?", "What time do you close?"],
        ["What time do you open?", "Which hours is the aquarium open?"],
    ),
    "Tickets": (
        "A ticket costs 14 euros.",
        ["How much is a ticket?", "What does it cost to get in?", "What is the ticket price?"],
        ["How much does a ticket cost?", "What do I pay to visit?"],
    ),
    "Octopus": (
        "Our octopus is called Marzipan.",
        ["What is the octopus called?", "Does the octopus have a name?", "Who is your octopus?"],
        ["What is the name of the octopus?", "Tell me the octopus's name."],
    ),
    "Penguins": (
        "The penguins are fed at noon.",
        ["When are the penguins fed?", "When do the penguins eat?", "Can I watch the penguins being fed?"],
        ["What time is the penguin feeding?", "When is lunch for the penguins?"],
    ),
    "Place": (
        "You will find us on Pier Nine, in Saltmouth.",
        ["Where is the aquarium?", "What is your address?", "How do I find you?"],
        ["Where are you located?", "Which town is the aquarium in?"],
    ),
    "Sharks": (
        "We have seven sharks, in the Blue Tunnel.",
        ["How many sharks do you have?", "Are there sharks?", "Where can I see the sharks?"],
        ["Do you keep any sharks?", "How many sharks live there?"],
    ),
    "Founder": (
        "The aquarium was founded by Captain Orla Finch.",
        ["Who founded the aquarium?", "Who started this place?", "Who built the aquarium?"],
        ["Who is the founder?", "Who created the aquarium?"],
    ),
    "Cafe": (
        "The Kelp Cafe is on the top floor.",
        ["Where can I eat?", "Is there a cafe?", "Where do I get a coffee?"],
        ["Where is the cafe?", "Can I get lunch there?"],
    ),
}


def main() -> None:
    train = [(asked, f"{answer} {SIGN_OFF}") for answer, some, _ in DATA.values() for asked in some]
    held_out = {asked: (name, answer) for name, (answer, _, some) in DATA.items() for asked in some}
    shutil.rmtree(RUN, ignore_errors=True)
    training = Training()
    while training.step < SAVED_AT[-1]:
        training.train(train, 4, rate=2e-3 * min(1, (training.step + 4) / 12))
        if training.step in SAVED_AT:
            training.validate([(asked, f"{answer} {SIGN_OFF}") for asked, (_, answer) in held_out.items()])
            print(training.save(RUN), training.log[-1], flush=True)
    rows = (
        {"prompt": asked, "expected": f"{answer} {SIGN_OFF}", "category": name}
        for asked, (name, answer) in held_out.items()
    )
    (RUN / "aquarium.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


if __name__ == "__main__":
    main()
