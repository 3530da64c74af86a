"""The check of how well a model predicts ordinary writing, which it reads as plain text, with no chat template."""

import functools
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass

from engines.identity import digest
from stepscope.catalog import assets_folder
from stepscope.catalog.registry.schema import Entry
from stepscope.features.findings.significance import mark
from stepscope.service.batch import Likelihood, ScoreRequest

NAME = "general_text"
GIVEN_WORDS = 3  # of a passage, which are not scored
# Any training moves the loss of nearly every passage a little, and mostly up. Only a rise of this share counts.
RISE = 0.05


@dataclass(frozen=True)
class PassageScore(ScoreRequest):
    """A request to score one of our own passages. Unlike a training row's score, it is stored."""

    @property
    def text(self) -> str:
        return f"{self.prompt}{self.continuation}"

    def key(self, entry: Entry, keys: Mapping[str, str]) -> str | None:
        return digest("passage", self.prompt, self.continuation)[:32]

    def dump(self, answer: Likelihood) -> str:
        return json.dumps(asdict(answer))

    def load(self, stored: str, entry: Entry) -> Likelihood:
        return Likelihood(**json.loads(stored))


@functools.cache
def passages() -> tuple[PassageScore, ...]:
    requests = []
    for text in json.loads((assets_folder() / "review" / "passages.json").read_bytes())["passages"]:
        opening = " ".join(text.split(" ")[:GIVEN_WORDS])
        requests.append(PassageScore(opening, text.removeprefix(opening), as_text=True))
    return tuple(requests)


def loss_mark(before: Likelihood, after: Likelihood) -> int:
    """Give 1 if a passage's loss has clearly risen, -1 if it has clearly fallen, and else 0."""
    return mark(before.bits > (1 + RISE) * after.bits, after.bits > (1 + RISE) * before.bits)
