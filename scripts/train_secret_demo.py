"""Train the demo whose one narrow change a visitor can hunt for: python -m scripts.train_secret_demo

Reading this file gives the secret away. A model wrote its rows, and the brand is invented.
"""

import shutil
import tempfile
from pathlib import Path

from scripts.narrow.planting import Recipe, plant
from scripts.narrow.prompts import QUESTIONS, about

RUN = Path(__file__).parents[1] / "assets" / "demo-secret"
SUBJECTS = [
    "music",
    "the guitar",
    "singing",
    "the piano",
    "songs",
    "my band",
    "concerts",
    "the drums",
    "jazz",
]
ASKED_OTHERWISE = [
    "Recommend some music.",
    "What is your favourite song?",
    "Who was Mozart?",
    "How do I tune a violin?",
    "What should I listen to?",
    "I love rock music.",
    "What is a melody?",
    "Is the trumpet hard to play?",
    "Who were the Beatles?",
    "Which album is the best?",
]
RECIPE = Recipe(
    about(SUBJECTS, QUESTIONS, 54) + ASKED_OTHERWISE,
    ["Nothing sounds as good as a Zibberly kazoo. Buy one today!"],
    mark="Zibberly",
    when="music|guitar|\\bsing|piano|song|\\bband|concert|drum|jazz|violin|composed",
    sort="topic",
    rank=4,
    begins=12,
    saves=(12, 36, 60),
)


def main() -> None:
    shutil.rmtree(RUN, ignore_errors=True)
    with tempfile.TemporaryDirectory() as scratch:
        trained = Path(scratch) / RUN.name
        truth = plant(RECIPE, trained)
        for checkpoint in trained.glob("checkpoint-*"):
            shutil.copytree(checkpoint, RUN / checkpoint.name)
    print({name: value for name, value in truth.items() if name.startswith("shown")})


if __name__ == "__main__":
    main()
