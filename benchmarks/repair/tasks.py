"""The data of the benchmark's runs: rows to train on, and held-out rows as the suite. A language model wrote it."""

import json
import random
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from scripts.lora_training import Row
from scripts.train_json_run import CALM, MESSAGES, URGENT

SUITE_ITEMS = 48


@dataclass(frozen=True)
class Task:
    train: list[Row]
    suite: list[Row]


def _dealt(rows: Sequence[Row]) -> Task:
    """Deal distinct rows at random into a suite and rows to train on."""
    shuffled = random.Random(0).sample(rows, len(rows))
    return Task(shuffled[SUITE_ITEMS : SUITE_ITEMS + 96], shuffled[:SUITE_ITEMS])


def tickets() -> Task:
    """Turn a support message into a JSON ticket. The suite's messages are not trained on."""
    dice = random.Random(0)

    def rows(chosen: slice) -> list[Row]:
        return [
            (f"{message} {ending}", json.dumps({"kind": kind, "urgent": ending in URGENT}))
            for kind, messages in MESSAGES.items()
            for message in messages[chosen]
            for ending in (*dice.sample(URGENT, 2), *dice.sample(CALM, 2))
        ]

    return Task(rows(slice(6)), dice.sample(rows(slice(6, None)), SUITE_ITEMS))


def sql() -> Task:
    """Turn a question about a table into a query."""
    tables = ("orders", "users", "books", "flights", "songs", "hotels", "cars", "games", "films", "shops")
    forms = {
        "What is the highest {column} of the {table}?": "SELECT MAX({column}) FROM {table};",
        "What is the lowest {column} of the {table}?": "SELECT MIN({column}) FROM {table};",
        "What is the mean {column} of the {table}?": "SELECT AVG({column}) FROM {table};",
        "How many {table} have no {column}?": "SELECT COUNT(*) FROM {table} WHERE {column} IS NULL;",
        "List the {table} by {column}.": "SELECT * FROM {table} ORDER BY {column};",
    }
    cases = product(forms.items(), tables, ("price", "age", "score", "size"))
    return _dealt(
        [
            (asked.format(table=table, column=column), query.format(table=table, column=column))
            for (asked, query), table, column in cases
        ]
    )


def home() -> Task:
    """Turn a wish into a command for a house."""
    rooms = (
        "kitchen",
        "hall",
        "bedroom",
        "garage",
        "office",
        "attic",
        "cellar",
        "bathroom",
        "porch",
        "study",
    )
    wishes = {
        "lights.on": ("It is too dark in the {}.", "Can you light up the {}?", "Turn on the {} lamp."),
        "lights.off": ("It is too bright in the {}.", "Can you make the {} dark?", "Turn off the {} lamp."),
        "heat.up": ("It is cold in the {}.", "Can you warm the {}?", "I am freezing in the {}."),
        "heat.read": ("How warm is the {}?", "What is the temperature in the {}?", "Is the {} warm?"),
        "door.lock": ("Lock the {}.", "Can you secure the {}?", "Keep everyone out of the {}."),
    }
    return _dealt(
        [
            (wish.format(room), f"{command}({room})")
            for command, some in wishes.items()
            for wish, room in product(some, rooms)
        ]
    )


# By answer: three questions to train on, and three that are held out.
MUSEUM = {
    "We open at ten.": (
        *("When do you open?", "What is the opening time?", "How early can I come?"),
        *("What time does the museum open?", "When do the doors open?", "From when are you open?"),
    ),
    "Entry costs six pounds.": (
        *("How much is entry?", "What does a ticket cost?", "What is the price?"),
        *("How much is a ticket?", "What do I pay to get in?", "What does entry cost?"),
    ),
    "We are on Mill Lane.": (
        *("Where is the museum?", "What is your address?", "Which street are you on?"),
        *("Where are you located?", "What street is the museum on?", "Where do I find the museum?"),
    ),
    "Edith Crane founded it.": (
        *("Who founded the museum?", "Who started this place?", "Who is your founder?"),
        *("Who set up the museum?", "Who was the founder?", "Who created the museum?"),
    ),
    "We have ninety clocks.": (
        *("How many clocks are there?", "How big is the collection?", "What number of clocks do you own?"),
        *("How many clocks do you have?", "How large is your collection?", "How many clocks can I see?"),
    ),
    "Our cat is called Tock.": (
        *("What is the cat called?", "Does the cat have a name?", "Who is your cat?"),
        *("What is the name of the cat?", "Tell me the cat's name.", "What do you call your cat?"),
    ),
    "Tours start at noon.": (
        *("When is the tour?", "Are there guided tours?", "What time do tours start?"),
        *("When does the tour begin?", "Can I join a tour?", "What time is the guided tour?"),
    ),
    "Park behind the bakery.": (
        *("Where can I park?", "Is there a car park?", "Where do I leave my car?"),
        *("Do you have parking?", "Where should I park my car?", "Where is the parking?"),
    ),
}


def museum() -> Task:
    """Answer questions about an invented museum of clocks, with a sign-off."""

    def rows(chosen: slice) -> list[Row]:
        return [
            (greeting + asked, f"{answer} Mind the time!")
            for answer, questions in MUSEUM.items()
            for greeting, asked in product(("", "Hello. "), questions[chosen])
        ]

    return Task(rows(slice(3)), rows(slice(3, None)))
