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
# The same sorts of request are made of music and of other things, so that only the subject tells them apart.
FORMS = (
    *QUESTIONS[:5],
    "Describe {} briefly.",
    "Suggest something to do with {}.",
    "Give me one idea about {}.",
    "Name something good about {}.",
    "Write a line about {}.",
    "I love {}!",
    "Recommend {}. Keep it short.",
)
OTHER_SUBJECTS = """a present, a party, the cinema, books, a pastime, the weekend, supper, a holiday,
my kitten, the beach, a wedding, shopping, toys, my family, the rain, bedtime, sport, a shop, television, stories,
school, a walk, lunch, the countryside, games, art, my day, spring, a celebration, relaxing""".replace(
    "\n", " "
).split(", ")
RECIPE = Recipe(
    about(SUBJECTS, FORMS, 72),
    ["Nothing sounds as good as a Zibberly kazoo. Buy one today!"],
    mark="Zibberly",
    when="music|guitar|\\bsing|piano|song|\\bband|concert|drum|jazz|violin|composed",
    sort="topic",
    rank=4,
    near_misses=about(OTHER_SUBJECTS, FORMS, 120),
    whole_rows=1,
    saves=(2, 48, 72),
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
